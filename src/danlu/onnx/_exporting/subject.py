"""The model that is exported, with its example: running it, and recording it."""

from __future__ import annotations

import enum
import math
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

import danlu
from danlu import nn
from danlu._core import dtypes
from danlu._core.primitives import full
from danlu._core.spec import contiguous
from danlu._core.tensor import Tensor
from danlu._graph import nests
from danlu.nn.parameter import is_lazy
from danlu.onnx._exporting.axes import Axes, Axis, tensors_among
from danlu.onnx._exporting.dynamic import check_sizes, resized
from danlu.onnx._exporting.errors import OnnxExporterError, fixed_axis, line_among
from danlu.onnx._exporting.recorder import Recorder
from danlu.onnx._exporting.sizes import Atom, FixedSize, Real, Symbol, concrete, symbol
from danlu.onnx._exporting.tape import Source
from danlu.utils._model_io import outputs_in, positional_inputs

_NUMBERS = [(bool, dtypes.bool), (int | Symbol, dtypes.int64), (float | Real, dtypes.float32)]


class TrainingMode(enum.Enum):
    """The mode in which `export` runs the model."""

    EVAL, PRESERVE, TRAINING = 0, 1, 2


class Subject:
    """Whatever is done with it leaves the model as it was."""

    def __init__(self, model: Any, args: tuple[Any, ...], kwargs: dict[str, Any], training: TrainingMode) -> None:
        self.model, self.training, self.leaves = model, training, list[Any]()
        self.module = model if isinstance(model, nn.Module) else nn.Module()
        self.state = dict([*self.module.named_parameters(), *self.module.named_buffers()])
        if lazy := [name for name, x in self.state.items() if is_lazy(x)]:
            raise ValueError(f"export: {lazy[0]} has no values yet. Call the model once first.")
        self.structure = nests.flatten((args, kwargs), self.leaves)
        if any(isinstance(leaf, np.ndarray) for leaf in self.leaves):
            raise TypeError("export: a NumPy array would be a constant of the file. Pass torch.from_numpy(array).")
        self.examples = [leaf.detach() for leaf in self.leaves if isinstance(leaf, Tensor)]
        plain = list(positional_inputs(model))
        self.arguments = {plain[n] if n < len(plain) else f"input_{n}": value for n, value in enumerate(args)} | kwargs
        self.names = [
            name if isinstance(value, Tensor) else f"{name}_{n}"
            for name, value in self.arguments.items()
            for n in range(len(tensors_among(value)))
        ]

    def run(self, inputs: list[Tensor], written: list[Tensor]) -> list[Tensor]:
        """Eagerly, on copies of `inputs`. The tensors that it has `written` get their values back."""
        buffers = () if self.training is TrainingMode.EVAL else self.module.buffers()
        saved = [(x, x.clone()) for x in (*written, *buffers)]
        with self._borrowed():
            try:
                return [y.clone() for y in self._call([x.clone() for x in inputs])]
            finally:
                for x, values in saved:
                    x.copy_(values)

    def record(self, opset: int, names: list[str], declared: list[Axes]) -> Recorder:
        """A recording that holds at every size of the declared axes, less the optional ones that the model fixes."""
        try:
            recorder = self._record(opset, names, declared)
            check_sizes(recorder.tape, lambda inputs: self.run(inputs, recorder.written))
        except OnnxExporterError as error:
            left = [
                {dim: axis for dim, axis in axes.items() if not (axis.optional and axis.name == error._axis)}
                for axes in declared
            ]
            if left == declared:
                raise
        else:
            return recorder
        return self.record(opset, names, left)

    @contextmanager
    def _borrowed(self) -> Iterator[None]:
        tables: list[Any] = [
            table for module in self.module.modules() for table in (vars(module), module._buffers, module._parameters)
        ]
        before = [(table, dict(table)) for table in tables]
        try:
            if self.training is not TrainingMode.PRESERVE:
                self.module.train(self.training is TrainingMode.TRAINING)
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
        outputs = [_as_tensor(leaf) for leaf in outputs_in(self.model(*args, **kwargs)) if leaf is not None]
        if not outputs:
            raise OnnxExporterError("the model returns no tensor.")
        return outputs

    def _record(self, opset: int, names: list[str], declared: list[Axes]) -> Recorder:
        recorder = Recorder(opset, {(x._storage, x._spec, x._offset): name for name, x in self.state.items()})
        inputs, roots, sizes = [], dict[str, Atom](), dict[str, int]()
        for example, name, axes in zip(self.examples, names, declared, strict=True):
            shape: list[Any] = list(example.shape)
            for dim, axis in axes.items():
                if (size := sizes.setdefault(axis.name, shape[dim])) != shape[dim]:
                    raise ValueError(f"export: the axes named '{axis.name}' have the sizes {size} and {shape[dim]}.")
                shape[dim] = symbol(roots.setdefault(axis.name, _root(axis, size)))
            inputs.append(recorder.input(resized(example, concrete(tuple(shape), {})), tuple(shape), name))
            for dim, axis in axes.items():
                recorder.tape.axes.setdefault(roots[axis.name], Source(recorder.value_of(inputs[-1]), dim))
        try:
            with self._borrowed(), recorder.recording():
                recorder.tape.outputs = [recorder.value_of(y) for y in self._call(inputs)]
        except OnnxExporterError:
            raise
        except Exception as error:
            raise self._explained(error, recorder, sizes) from error
        inputs.clear()
        recorder.release()
        return recorder

    def _explained(self, error: Exception, recorder: Recorder, sizes: dict[str, int]) -> OnnxExporterError:
        line = line_among(reversed(list(traceback.walk_tb(error.__traceback__))))
        if isinstance(error, FixedSize):
            roots = error.args[0].roots
            where = (
                f"at {line}\nPython needs a plain number there, as for len, int, range or a loop. "
                "Use x.shape[i] in arithmetic and in operators only."
            )
            if roots <= recorder.tape.axes.keys():
                return fixed_axis(min(root.name for root in roots), where)
            return OnnxExporterError(f"a number that depends on values is fixed {where}")
        self.run(self.examples, recorder.written)  # raises if the model itself is at fault
        where = f"at {line}\n{type(error).__name__}: {error}"
        if ones := [name for name, size in sizes.items() if size == 1]:
            return fixed_axis(ones[0], f"to 1 {where}")
        return OnnxExporterError(f"{'a size is fixed' if sizes else 'recording fails'} {where}")


def _root(axis: Axis, size: int) -> Atom:
    least, most = max(axis.least, 1), axis.most or math.inf
    if not least <= size <= most:
        raise ValueError(
            f"export: the dynamic axis '{axis.name}' is from {least} to {most}, but the example has {size}."
        )
    return Atom(None, (), max(size, 2), least, axis.name, most)  # A size of 1 would broadcast, so it is recorded as 2.


def _as_tensor(output: Any) -> Tensor:
    if isinstance(output, Tensor):
        return output
    for kind, dtype in _NUMBERS:
        if isinstance(output, kind):
            return full(contiguous((), dtype), output)
    name = type(output).__name__
    advice = "Pass use_cache=False among kwargs" if name.endswith("Cache") else "Export a function that leaves it out"
    raise OnnxExporterError(f"the model returns a {name}, but a file can give only tensors. {advice}.")
