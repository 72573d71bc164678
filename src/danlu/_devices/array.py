"""Runs a primitive's `compute` on NumPy, and makes NumPy behave as PyTorch does."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from danlu._core import dtypes
from danlu._core.arrays import Array, share, window
from danlu._core.dtypes import dtype
from danlu._core.primitive import Call, Runner
from danlu._core.spec import Spec, Unknown, contiguous
from danlu._core.tensor import Tensor, allocate

_WORTH_ADOPTING = 1 << 15  # bytes from which taking over NumPy's buffer beats copying it


def plan(call: Call) -> Runner:
    readers = [_reader(spec, wanted) for spec, wanted in zip(call.inputs, call.operand_dtypes, strict=True)]
    compute, params, outputs, written = call.primitive.compute, call.params, call.outputs, call.written
    updates_first = call.primitive.updates_first

    def run(inputs: tuple[Any, ...], into: Tensor | None = None) -> Any:
        with np.errstate(all="ignore"):
            operands = [read(x) for read, x in zip(readers, inputs, strict=True)]
            if updates_first and into is not inputs[0]:
                operands[0] = np.array(operands[0], order="K")
            results = compute(np, *operands, **params)
            for position in written:
                _store(inputs[position], operands[position])
            if into is not None:
                if not (updates_first and into is inputs[0] and results is operands[0] and not into.dtype._narrow):
                    _store(into, results)
                return into
            if call.single:
                return _deliver(results, outputs[0])
            return tuple([_deliver(result, spec) for result, spec in zip(results or (), outputs, strict=True)])

    return run


def _reader(spec: Spec | None, wanted: dtype | None) -> Callable[[Any], Any]:
    if spec is None or (spec.is_number and wanted is None):
        return lambda value: value
    kind = dtypes.widened(wanted or spec.dtype)._numpy
    if spec.is_number:
        return lambda value: converted(number(value), kind)
    return window if kind == spec.dtype._numpy else lambda x: converted(window(x), kind)


def number(value: Any) -> Array:
    array = np.asarray(value)
    if array.dtype == object:
        raise OverflowError(f"the integer {value} does not fit in 64 bits.")
    return array


def converted(array: Array, kind: np.dtype[Any]) -> Array:
    return castable(array, kind).astype(kind)


def castable(array: Array, kind: np.dtype[Any]) -> Array:
    """`array` in a form that NumPy casts to `kind` silently, and as PyTorch does."""
    if array.dtype.kind == "c" and kind.kind not in "cb":
        array = array.real
    if array.dtype.kind in "fV" and kind.kind in "ui" and kind.itemsize < 4:
        return array.astype(np.int64)  # out-of-range values wrap
    return array


def _store(target: Tensor, values: Any) -> None:
    memory = window(target)
    np.copyto(memory, castable(np.asarray(values), memory.dtype), casting="unsafe")


def _deliver(values: Any, spec: Spec | Unknown) -> Tensor:
    array = np.asarray(values)
    if isinstance(spec, Unknown):
        spec = contiguous(array.shape, spec.dtype)
    fits = array.shape == spec.shape and array.dtype == spec.dtype._numpy and array.strides == spec.byte_strides
    if fits and spec.nbytes >= _WORTH_ADOPTING and array.flags.owndata and array.flags.writeable:
        result = share(array, foreign=False)
        result._spec = spec
        array.flags.writeable = False  # so that it is adopted only once
        return result
    result = allocate(spec)
    _store(result, array)
    return result
