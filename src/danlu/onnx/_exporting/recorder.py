"""The stage of `bind` that writes a tape and computes nothing.

It is the last interceptor, since a plan cannot be made for a symbolic size. Writes become new values: a view
remembers how it was taken, writes itself back into its base, and is taken again after any write to that base.
"""

from __future__ import annotations

import linecache
import os
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any, NoReturn

import numpy as np

from danlu._core import arrays, dtypes
from danlu._core.devices import CPU
from danlu._core.dispatch import bind
from danlu._core.modes import switched
from danlu._core.plans import describe, plain_inputs
from danlu._core.primitive import Call, Kind, Primitive
from danlu._core.primitives import Cast, Fill, StridedView
from danlu._core.private_layout import publish
from danlu._core.spec import Spec, contiguous
from danlu._core.storage import Storage
from danlu._core.tensor import Tensor, alias, wrap
from danlu._ops.indexing import Nonzero
from danlu._ops.suppression import Suppress
from danlu.onnx._exporting.composed import COMPOSED, written_back
from danlu.onnx._exporting.errors import PACKAGE, OnnxExporterError, model_line
from danlu.onnx._exporting.sizes import Atom, Real, Varying, hint_of, listener, never_one, roots_of, same, symbol
from danlu.onnx._exporting.tape import Guard, Run, Source, Step, Tape, Value

# What these files compare decides a layout or an error, and never a result.
_LAYOUT = (os.path.join(PACKAGE, "_core", ""), os.path.join(PACKAGE, "_ops", "view_primitives.py"))


class Traced(Storage):
    """In place of memory, the value that a tensor has now. Each view has its own, which leads to that of its `base`."""

    def __init__(
        self, recorder: Recorder, spec: Spec, value: Value, base: Traced | None = None, view: Any = None
    ) -> None:
        self.version = self.writes = 0
        self.private = None
        self.recorder, self.spec, self.value, self.base = recorder, spec, value, base
        self.view = view  # (primitive, further inputs, params, which output)
        self.changes: list[int] = [0] if base is None else base.changes
        self.seen = self.changes[0]

    @property
    def nbytes(self) -> int:
        return self.spec.nbytes

    @property
    def memory(self) -> Any:
        values = arrays.window(self.recorder.known(self))
        low, high = self.spec.byte_reach
        memory = bytearray(high - low)
        np.ndarray(values.shape, values.dtype, memory, -low, self.spec.byte_strides)[...] = values
        return bytes(memory)


def _described(primitive: type[Primitive], inputs: tuple[Any, ...], params: tuple[Any, ...]) -> Call:
    token = never_one.set(True)
    try:
        with suppress(RuntimeError):
            return describe(primitive, inputs, params)[0]
    finally:
        never_one.reset(token)
    return describe(primitive, inputs, params)[0]  # The call needs that 1, which `dynamic` will find.


class Recorder:
    exports = True  # for `compiler.is_exporting`

    def __init__(self, opset: int, names: dict[Any, str]) -> None:
        self.tape, self.opset, self._names = Tape(), opset, names
        self.written: list[Tensor] = []  # real tensors that the model would have changed
        self._real: dict[Storage, dict[Any, Traced]] = {}
        self._made: list[weakref.ref[Tensor]] = []
        self._asked: set[Any] = set()
        self._run: Run | None = None

    @contextmanager
    def recording(self) -> Iterator[None]:
        token = listener.set(self._note)
        try:
            with switched(interceptors=(self._intercept,), recorder=self, watcher=None, deferred=None, grad=False):
                yield
        finally:
            listener.reset(token)

    def input(self, example: Tensor, shape: tuple[Any, ...], name: str) -> Tensor:
        value = Value(shape, example.dtype, name=name)
        self.tape.inputs[value] = example
        return self._tensor(contiguous(shape, example.dtype), value)

    def value_of(self, x: Tensor) -> Value:
        return self._current(self._traced(x))

    def known(self, traced: Traced) -> Tensor:
        """The values for Python to read, if no input can change them."""
        if not (value := self._current(traced)).static:
            self._refuse_reading()
        return self._computed(value)

    def release(self) -> None:
        """Give real values to the tensors that the model has kept, as in a cache."""
        for reference in self._made:
            if (x := reference()) is not None and isinstance(x._storage, Traced):
                x._adopt(self._computed(self.value_of(x)).clone())

    # What the core asks of `mode.recorder`.

    def run(self, plan: Any, inputs: tuple[Any, ...], into: Tensor | None = None) -> NoReturn:
        raise OnnxExporterError(f"{plan.call.primitive.name} runs outside the recording, at {model_line()}")

    def empty(self, spec: Spec) -> Tensor:
        return bind(Fill, (0,), (spec,))

    def convert(self, whole: Tensor, relabel: Iterator[None]) -> bool:
        return False

    def item(self, x: Tensor) -> Any:
        value = self.value_of(x)
        if not value.static and (x.dtype is dtypes.bool or x.dtype.is_complex):
            self._refuse_reading()
        with switched(interceptors=(), recorder=None):
            number = self._computed(value).item()
        if value.static:
            return number
        if value.step is not None and value.step.primitive is Suppress:
            return symbol(self._found(max(number, 2), 0, Source(value, None)))
        root = self._found(number, -np.inf, Source(value, None))
        return Real(root) if isinstance(number, float) else symbol(root)

    def _refuse_reading(self) -> NoReturn:
        raise OnnxExporterError(
            f"Python reads values that depend on the inputs, at {model_line()}\n"
            "The file would keep the example's. Compute with tensors instead, as torch.where does."
        )

    def _found(self, hint: Any, least: float, source: Source) -> Atom:
        root = Atom(None, (), hint, least, f"found_{len(self.tape.found)}")
        self.tape.found[root] = source
        return root

    def _computed(self, value: Value) -> Tensor:
        self._run = self._run or Run(self.tape, self.tape.inputs, {})
        return self._run.results([value])[0]

    def _note(self, difference: Varying, comparison: Callable[[Any, Any], bool], frame: FrameType) -> None:
        file, number = frame.f_code.co_filename, frame.f_lineno
        if file.startswith(_LAYOUT) or (key := (difference.key, comparison, file, number)) in self._asked:
            return
        self._asked.add(key)
        this, following = (linecache.getline(file, number + step).strip() for step in (0, 1))
        if not (this.startswith("assert ") or (this.startswith("if ") and following.startswith("raise "))):
            self.tape.guards.append(Guard(difference, comparison, model_line(), file.startswith(PACKAGE)))

    def _tensor(self, spec: Spec, value: Value, base: Traced | None = None, view: Any = None) -> Tensor:
        traced = Traced(self, spec, value, base, view)
        token = listener.set(None)
        x = wrap(traced, spec, -spec.byte_reach[0] if value.static and not roots_of(spec.strides) else 0, traced)
        listener.reset(token)
        self._made.append(weakref.ref(x))
        return x

    def _traced(self, x: Tensor) -> Traced:
        if isinstance(x._storage, Traced):
            return x._storage
        if x._spec.is_sparse or x.device is not CPU:
            kind = "sparse" if x._spec.is_sparse else f"on '{x.device}'"
            raise OnnxExporterError(f"a tensor is {kind}, but must be dense and on the CPU, at {model_line()}")
        with switched(interceptors=(), recorder=None):
            publish(x)
        windows, key = self._real.setdefault(x._storage, {}), (x._spec, x._offset)
        if key not in windows:
            name = self._names.get((x._storage, *key), "")
            windows[key] = Traced(self, x._spec, Value(x._spec.shape, x.dtype, True, None, alias(x), name))
        if any(other.changes[0] for other in windows.values() if other is not windows[key]):
            raise OnnxExporterError(f"a tensor is read after a write through an older view of it, at {model_line()}")
        return windows[key]

    def _current(self, traced: Traced) -> Value:
        if traced.base is not None and traced.seen != traced.changes[0]:
            primitive, rest, params, which = traced.view
            base = self._tensor(traced.base.spec, self._current(traced.base))
            traced.value, traced.seen = self._apply(primitive, (base, *rest), params)[1][which], traced.changes[0]
        return traced.value

    def _intercept(self, primitive: Any, inputs: tuple[Any, ...], params: tuple[Any, ...], into: Tensor | None) -> Any:
        if primitive is StridedView and not isinstance(inputs[0]._storage, Traced):
            with switched(recorder=None):
                return bind(primitive, inputs, params)
        with switched(interceptors=(self._intercept,)):
            call, values = self._apply(primitive, inputs, params)
            if into is not None:
                value, spec = values[0], into._spec.public
                if value.dtype is not spec.dtype or not same(value.shape, spec.shape):
                    value = self._apply(Cast, (self._tensor(call.outputs[0], value),), (spec,))[1][0]
                self._write(self._traced(into), value)
                return into
        base = self._traced(inputs[0]) if primitive.kind is Kind.VIEW else None
        results = [
            None
            if value is None
            else self._tensor(
                spec if isinstance(spec, Spec) else contiguous(value.shape, value.dtype),
                value,
                base,
                base and (primitive, inputs[1:], params, which),
            )
            for which, (spec, value) in enumerate(zip(call.outputs, values, strict=True))
        ]
        return results[0] if call.single else tuple(results)

    def _write(self, traced: Traced, value: Value) -> None:
        chain = [(traced, value)]
        while (base := traced.base) is not None:
            whole = written_back(
                self._tensor(base.spec, self._current(base)), self._tensor(traced.spec, value), *traced.view
            )
            traced, value = base, self.value_of(whole)
            chain.append((traced, value))
        if traced.value.tensor is not None:
            self.written.append(traced.value.tensor)
        traced.changes[0] += 1
        for traced, value in chain:
            traced.value, traced.seen = value, traced.changes[0]

    def _apply(
        self, primitive: type[Primitive], inputs: tuple[Any, ...], params: tuple[Any, ...]
    ) -> tuple[Call, list[Any]]:
        token = listener.set(None)
        try:
            plain = plain_inputs(tuple(map(hint_of, inputs)))
            inputs = tuple(old if isinstance(old, Varying) else new for old, new in zip(inputs, plain, strict=True))
            operands = tuple(self.value_of(x) if isinstance(x, Tensor) else x for x in inputs)
            call = _described(primitive, plain, params)
        finally:
            listener.reset(token)
        if (compose := COMPOSED.get(primitive)) is not None and (
            result := compose(self.opset, call, inputs)
        ) is not NotImplemented:
            return call, [None if x is None else self.value_of(x) for x in ((result,) if call.single else result)]
        if call.written or primitive is StridedView:
            raise OnnxExporterError(f"ONNX has no counterpart of {primitive.name}, at {model_line()}")
        values, roots = (
            [x for x in operands if isinstance(x, Value)],
            roots_of((tuple(x for x in operands if not isinstance(x, Value)), params)),
        )
        sources = [self.tape.found[root].value for root in roots if root in self.tape.found]
        static = not roots and not primitive.draws_random and all(x.static for x in values)
        step = Step(primitive, operands, params, model_line(), len(self.tape.steps), values + sources)
        self.tape.steps.append(step)
        step.outputs = [Value(getattr(spec, "shape", ()), spec.dtype, static, step) for spec in call.outputs]
        for spec, value in zip(call.outputs, step.outputs, strict=True):
            if not isinstance(spec, Spec):
                self._measure(value)
        return call, step.outputs

    def _measure(self, value: Value) -> None:
        """Find a shape that depends on values. Sizes under 2 would take the shortcuts for empty tensors and for 1."""
        assert value.step is not None
        if not value.static and value.step.primitive is not Nonzero:
            raise OnnxExporterError(f"ONNX has no counterpart of {value.step.primitive.name}, at {model_line()}")
        first, *rest = self._computed(value).shape
        value.shape = (first if value.static else symbol(self._found(max(first, 2), 0, Source(value, 0))), *rest)
