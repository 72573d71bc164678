"""`danlu.onnx.export`."""

from __future__ import annotations

import enum
import os
from collections.abc import Callable, Mapping, Sequence
from typing import IO, Any

from danlu._core.extras import import_extra
from danlu._core.modes import local
from danlu.onnx._exporting import composed_layers, elementwise, int8, layers, moves  # noqa: F401 (they fill the tables)
from danlu.onnx._exporting.axes import axes_of, declared_axes
from danlu.onnx._exporting.builder import Builder, Node, Wire
from danlu.onnx._exporting.dynamic import are_close
from danlu.onnx._exporting.errors import OnnxExporterError
from danlu.onnx._exporting.program import ONNXProgram
from danlu.onnx._exporting.recorder import Recorder
from danlu.onnx._exporting.sizes import Varying
from danlu.onnx._exporting.subject import Subject, TrainingMode

DEFAULT_OPSET, OLDEST_OPSET = 20, 11


class OperatorExportTypes(enum.Enum):
    """Only standard operators are written."""

    ONNX = 0


def is_in_onnx_export() -> bool:
    """Whether `export` is recording this thread."""
    return isinstance(local.mode.recorder, Recorder)


def export(
    model: Callable[..., Any],
    args: Any = (),
    f: str | os.PathLike[str] | IO[bytes] | None = None,
    *,
    kwargs: dict[str, Any] | None = None,
    verbose: bool | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    opset_version: int | None = None,
    dynamo: bool = True,
    external_data: bool = True,
    dynamic_shapes: Any = None,
    custom_translation_table: Any = None,
    report: bool = False,
    optimize: bool = True,
    verify: bool = False,
    profile: bool = False,
    dump_exported_program: bool = False,
    artifacts_dir: str | os.PathLike[str] = ".",
    export_params: bool = True,
    keep_initializers_as_inputs: bool | None = False,
    dynamic_axes: Mapping[str, Mapping[int, str] | Sequence[int]] | None = None,
    training: TrainingMode = TrainingMode.EVAL,
    operator_export_type: OperatorExportTypes = OperatorExportTypes.ONNX,
    do_constant_folding: bool = True,
    custom_opsets: Mapping[str, int] | None = None,
    export_modules_as_functions: Any = False,
    autograd_inlining: bool = True,
) -> ONNXProgram | None:
    """Record `model(*args, **kwargs)` and write it to `f`. Tensors become inputs, and other arguments constants.

    `dynamic_axes` maps an input's name to {axis: name}; `dynamic_shapes` has the same by argument, and also takes
    `export.Dim`. The file is right for every size of those axes, or an `OnnxExporterError` names the line that fixed
    one. Without `dynamo` it returns None.
    """
    unsupported = {
        "custom_translation_table": custom_translation_table,
        "report": report,
        "profile": profile,
        "dump_exported_program": dump_exported_program,
        "artifacts_dir": os.fspath(artifacts_dir) != ".",
        "operator_export_type": operator_export_type is not OperatorExportTypes.ONNX,
        "custom_opsets": custom_opsets,
        "export_modules_as_functions": export_modules_as_functions,
        "autograd_inlining": not autograd_inlining,
    }
    if asked := [name for name, value in unsupported.items() if value]:
        raise NotImplementedError(f"export: only the default is implemented for {', '.join(asked)}.")
    onnx, opset = import_extra("onnx", "onnx"), DEFAULT_OPSET if opset_version is None else opset_version
    if not OLDEST_OPSET <= opset <= onnx.defs.onnx_opset_version():
        raise ValueError(
            f"export: opset_version must be from {OLDEST_OPSET} to {onnx.defs.onnx_opset_version()}, not {opset}."
        )
    if not callable(model):
        raise TypeError(f"export: expected a module or a function, but got a {type(model).__name__}.")
    if f is None and not dynamo:
        raise ValueError("export: with dynamo=False nothing is returned, so give a file as f.")
    args = args if type(args) is tuple else (args,)
    if not dynamo and kwargs is None and args and type(args[-1]) is dict:  # the older way to give keywords
        args, kwargs = args[:-1], args[-1]
    subject = Subject(model, args, kwargs or {}, TrainingMode(training))
    names = _named("input_names", input_names, subject.names)
    recorder = subject.record(opset, names, declared_axes(subject.arguments, names, dynamic_axes, dynamic_shapes))
    tape = recorder.tape
    count = len(tape.outputs)
    results = _named("output_names", output_names, [f"output_{n}" if count > 1 else "output" for n in range(count)])
    if len({*names, *results}) < len(names) + count:
        raise ValueError(f"export: the names of inputs and outputs must differ, but are {names} and {results}.")
    if unknown := set(dynamic_axes or ()) - {*names, *results}:
        raise ValueError(
            f"export: dynamic_axes names {sorted(unknown)}, but the inputs are {names} and the outputs {results}."
        )
    weights_as_inputs = bool(keep_initializers_as_inputs) or not export_params
    g = Builder(tape, opset, optimize and do_constant_folding, not weights_as_inputs, [*names, *results])
    outputs = _renamed(g, g.translate(), results, dynamic_axes or {})
    program = ONNXProgram(
        g, [Wire(x.name, x.shape, x.dtype) for x in tape.inputs], outputs, (export_params, weights_as_inputs)
    )
    program._check()
    if verbose:
        print(onnx.printer.to_text(program._bare))
    if verify:
        expected = subject.run(subject.examples, recorder.written)
        for name, ours, theirs in zip(results, expected, program(*subject.examples), strict=True):
            if not are_close(ours, theirs):
                raise OnnxExporterError(f"ONNX Runtime gives other values than the model for '{name}'.")
    if f is not None:
        program.save(f, external_data=None if external_data else False)
    return program if dynamo else None


def _named(argument: str, given: Sequence[str] | None, defaults: list[str]) -> list[str]:
    if isinstance(given, str) or not all(isinstance(name, str) and name for name in given or ()):
        raise TypeError(f"export: {argument} must be a list of names, not {given!r}.")
    if len(given or ()) > len(defaults):
        raise ValueError(f"export: {argument} has {len(given or ())} names, but there are {len(defaults)} tensors.")
    return [*(given or ()), *defaults[len(given or ()) :]]


def _renamed(g: Builder, wires: list[Wire], names: list[str], dynamic_axes: Mapping[str, Any]) -> list[Wire]:
    """The outputs under their own names, and their dynamic axes too."""
    made, renaming, outputs = {name for node in g.nodes for name in node.outputs}, dict[str, str](), []
    for wire, name in zip(wires, names, strict=True):
        if wire.name in made and wire.name not in renaming:
            renaming[wire.name] = name
        else:
            g.nodes.append(Node("Identity", [wire.name], [name], {}))
        axes = axes_of(entry, name, wire.ndim) if isinstance(entry := dynamic_axes.get(name), Mapping) else {}
        shape = [axes[dim].name if dim in axes and isinstance(n, Varying) else n for dim, n in enumerate(wire.shape)]
        outputs.append(Wire(name, shape, wire.dtype))
    for node in g.nodes:
        for listed in (node.inputs, node.outputs):
            listed[:] = [renaming.get(name, name) for name in listed]
    return outputs
