"""`danlu.onnx.export`."""

from __future__ import annotations

import enum
import inspect
import os
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import IO, Any

import danlu
from danlu import nn
from danlu._core import dtypes
from danlu._core.extras import import_extra
from danlu._core.modes import local
from danlu._core.primitives import full
from danlu._core.spec import contiguous
from danlu._core.tensor import Tensor
from danlu._graph import nests
from danlu.onnx._exporting import composed_layers, elementwise, int8, layers, moves  # noqa: F401 (they fill the tables)
from danlu.onnx._exporting.builder import Builder, Node, Wire
from danlu.onnx._exporting.dynamic import are_close, check_sizes, resized
from danlu.onnx._exporting.errors import OnnxExporterError, line_among
from danlu.onnx._exporting.program import ONNXProgram
from danlu.onnx._exporting.recorder import Recorder
from danlu.onnx._exporting.sizes import Atom, FixedSize, Real, Varying, concrete, symbol
from danlu.onnx._exporting.tape import Source

DEFAULT_OPSET, OLDEST_OPSET = 20, 11
Axes = dict[int, str]


class TrainingMode(enum.Enum):
    """The mode in which `export` runs the model."""

    EVAL, PRESERVE, TRAINING = 0, 1, 2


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

    `dynamic_axes` maps an input's name to {axis: name}; `dynamic_shapes` has the same, by argument. The file is right
    for every size of those axes, or an `OnnxExporterError` names the line that fixed one.
    Without `dynamo` it returns None.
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
    subject = _Subject(model, args, kwargs or {}, TrainingMode(training))
    names = _named("input_names", input_names, subject.names)
    recorder = subject.record(opset, names, _declared(subject, names, dynamic_axes, dynamic_shapes))
    tape = recorder.tape
    check_sizes(tape, lambda inputs: subject.run(inputs, recorder.written))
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
        expected = subject.run([x.clone() for x in subject.examples], recorder.written)
        for name, ours, theirs in zip(results, expected, program(*subject.examples), strict=True):
            if not are_close(ours, theirs):
                raise OnnxExporterError(f"ONNX Runtime gives other values than the model for '{name}'.")
    if f is not None:
        program.save(f, external_data=None if external_data else False)
    return program if dynamo else None


class _Subject:
    """The model and its example arguments. Whatever is done with it leaves the model as it was."""

    def __init__(self, model: Any, args: tuple[Any, ...], kwargs: dict[str, Any], training: TrainingMode) -> None:
        self.model, self.training, self.leaves = model, training, list[Any]()
        self.structure = nests.flatten((args, kwargs), self.leaves)
        self.examples = [leaf.detach() for leaf in self.leaves if isinstance(leaf, Tensor)]
        try:
            parameters = list(inspect.signature(getattr(model, "forward", model)).parameters.values())
        except (TypeError, ValueError):
            parameters = []
        plain = [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
        self.arguments = {plain[n] if n < len(plain) else f"input_{n}": value for n, value in enumerate(args)} | kwargs
        self.names = [
            name if isinstance(value, Tensor) else f"{name}_{n}"
            for name, value in self.arguments.items()
            for n in range(len(_tensors(value)))
        ]

    @contextmanager
    def _borrowed(self) -> Iterator[None]:
        modules = list(self.model.modules()) if isinstance(self.model, nn.Module) else []
        tables: list[Any] = [
            table for module in modules for table in (vars(module), module._buffers, module._parameters)
        ]
        before = [(table, dict(table)) for table in tables]
        try:
            if modules and self.training is not TrainingMode.PRESERVE:
                self.model.train(self.training is TrainingMode.TRAINING)
            with danlu.no_grad(), danlu.random.fork_rng():
                yield
        finally:
            for table, content in before:
                for name in table.keys() - content.keys():
                    del table[name]
                table.update(content)

    def _call(self, inputs: list[Tensor]) -> list[Tensor]:
        given = iter(inputs)
        args, kwargs = nests.rebuild(self.structure, (next(given) if isinstance(x, Tensor) else x for x in self.leaves))
        leaves, outputs = list[Any](), []
        nests.flatten(self.model(*args, **kwargs), leaves)
        for leaf in leaves:
            if isinstance(leaf, (int, float, Varying)):
                kind = (
                    dtypes.float32
                    if isinstance(leaf, (float, Real))
                    else dtypes.bool
                    if isinstance(leaf, bool)
                    else dtypes.int64
                )
                leaf = full(contiguous((), kind), leaf)
            if isinstance(leaf, Tensor):
                outputs.append(leaf)
            elif leaf is not None:
                raise OnnxExporterError(f"the model returns a {type(leaf).__name__}, but a file can give only tensors.")
        if not outputs:
            raise OnnxExporterError("the model returns no tensor.")
        return outputs

    def run(self, inputs: list[Tensor], written: list[Tensor]) -> list[Tensor]:
        buffers = (
            list(self.model.buffers())
            if isinstance(self.model, nn.Module) and self.training is not TrainingMode.EVAL
            else []
        )
        saved = [(x, x.clone()) for x in (*written, *buffers)]
        with self._borrowed():
            try:
                return [y.clone() for y in self._call(inputs)]
            finally:
                for x, values in saved:
                    x.copy_(values)

    def record(self, opset: int, names: list[str], declared: list[Axes]) -> Recorder:
        state = (
            [*self.model.named_parameters(), *self.model.named_buffers()] if isinstance(self.model, nn.Module) else []
        )
        recorder = Recorder(opset, {(x._storage, x._spec, x._offset): name for name, x in state})
        inputs, roots, sizes = [], dict[str, Atom](), dict[str, int]()
        for example, name, axes in zip(self.examples, names, declared, strict=True):
            shape: list[Any] = list(example.shape)
            for axis, label in axes.items():
                if shape[axis] == 0:
                    raise ValueError(
                        f"export: the example of '{name}' is empty along its dynamic axis {axis}. Give a larger one."
                    )
                if sizes.setdefault(label, shape[axis]) != shape[axis]:
                    raise ValueError(
                        f"export: the axes named '{label}' have the sizes {sizes[label]} and {shape[axis]}."
                    )
                # A size of 1 would broadcast, so it is recorded as 2.
                shape[axis] = symbol(roots.setdefault(label, Atom(None, (), max(shape[axis], 2), 1, label)))
            inputs.append(recorder.input(resized(example, concrete(tuple(shape), {})), tuple(shape), name))
            for axis, label in axes.items():
                recorder.tape.axes.setdefault(roots[label], Source(recorder.value_of(inputs[-1]), axis))
        try:
            with self._borrowed(), recorder.recording():
                recorder.tape.outputs = [recorder.value_of(y) for y in self._call(inputs)]
        except OnnxExporterError:
            raise
        except Exception as error:
            line = line_among(reversed(list(traceback.walk_tb(error.__traceback__))))
            if isinstance(error, FixedSize):
                axes_used = sorted(root.name for root in error.args[0].roots if root in recorder.tape.axes)
                what = (
                    f"the dynamic axis '{axes_used[0]}'"
                    if len(axes_used) == len(error.args[0].roots)
                    else "a number that depends on values"
                )
                raise OnnxExporterError(
                    f"{what} is fixed at {line}\nPython needs a plain number there, as for len, int, range or a loop. "
                    "Use x.shape[i] in arithmetic and in operators only."
                ) from error
            self.run([x.clone() for x in self.examples], recorder.written)  # raises if the model itself is at fault
            ones = [label for label, size in sizes.items() if size == 1]
            what = (
                f"the dynamic axis '{ones[0]}' is fixed to 1"
                if ones
                else "a size is fixed"
                if roots
                else "recording fails"
            )
            raise OnnxExporterError(f"{what} at {line}\n{type(error).__name__}: {error}") from error
        inputs.clear()
        recorder.release()
        return recorder


def _tensors(value: Any) -> list[Tensor]:
    leaves: list[Any] = []
    nests.flatten(value, leaves)
    return [leaf for leaf in leaves if isinstance(leaf, Tensor)]


def _named(argument: str, given: Sequence[str] | None, defaults: list[str]) -> list[str]:
    if isinstance(given, str) or not all(isinstance(name, str) and name for name in given or ()):
        raise TypeError(f"export: {argument} must be a list of names, not {given!r}.")
    if len(given or ()) > len(defaults):
        raise ValueError(f"export: {argument} has {len(given or ())} names, but there are {len(defaults)} tensors.")
    return [*(given or ()), *defaults[len(given or ()) :]]


def _axes(entry: Any, name: str, ndim: int) -> Axes:
    pairs = (
        entry.items()
        if isinstance(entry, Mapping)
        else [(axis, f"{name}_dynamic_axes_{n + 1}") for n, axis in enumerate(entry)]
    )
    for axis, label in pairs:
        if type(axis) is not int or not -ndim <= axis < ndim:
            raise ValueError(f"export: '{name}' has {ndim} dimensions, so {axis!r} cannot be a dynamic axis of it.")
        if not isinstance(label, str):
            raise TypeError(f"export: a dynamic axis is named by a string, but axis {axis} of '{name}' has {label!r}.")
    return {axis % ndim: label for axis, label in pairs}


def _declared(subject: _Subject, names: list[str], by_name: Any, by_argument: Any) -> list[Axes]:
    """The dynamic axes of each input."""

    def entries(value: Any, entry: Any) -> Iterator[Any]:
        if entry is None:
            yield from [{}] * len(_tensors(value))
        elif isinstance(value, Tensor):
            pairs = entry.items() if isinstance(entry, Mapping) else enumerate(entry)
            yield {axis: label for axis, label in pairs if label is not None and type(label) is not int}
        elif isinstance(value, Mapping) and isinstance(entry, Mapping) and entry.keys() <= value.keys():
            for key, item in value.items():
                yield from entries(item, entry.get(key))
        elif (
            isinstance(value, (Mapping, list, tuple)) and isinstance(entry, (list, tuple)) and len(entry) == len(value)
        ):
            for item, own in zip(value.values() if isinstance(value, Mapping) else value, entry, strict=True):
                yield from entries(item, own)
        else:
            raise ValueError(
                f"export: dynamic_shapes has {entry!r}, which does not match the arguments {list(subject.arguments)}."
            )

    if by_name and by_argument is not None:
        raise ValueError("export: give dynamic_axes or dynamic_shapes, not both.")
    given = [by_name.get(name, {}) for name in names] if by_name else entries(subject.arguments, by_argument)
    return [_axes(entry, name, x.ndim) for entry, name, x in zip(given, names, subject.examples, strict=True)]


def _renamed(g: Builder, wires: list[Wire], names: list[str], dynamic_axes: Mapping[str, Any]) -> list[Wire]:
    """The outputs under their own names, and their dynamic axes too."""
    made, renaming, outputs = {name for node in g.nodes for name in node.outputs}, dict[str, str](), []
    for wire, name in zip(wires, names, strict=True):
        if wire.name in made and wire.name not in renaming:
            renaming[wire.name] = name
        else:
            g.nodes.append(Node("Identity", [wire.name], [name], {}))
        labels = _axes(entry, name, wire.ndim) if isinstance(entry := dynamic_axes.get(name), Mapping) else {}
        outputs.append(
            Wire(
                name,
                [labels.get(axis, n) if isinstance(n, Varying) else n for axis, n in enumerate(wire.shape)],
                wire.dtype,
            )
        )
    for node in g.nodes:
        for listed in (node.inputs, node.outputs):
            listed[:] = [renaming.get(name, name) for name in listed]
    return outputs
