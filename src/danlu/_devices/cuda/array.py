"""Runs a primitive's `compute` on CuPy, as `_devices/array.py` does on NumPy."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from danlu._core import arrays, dtypes
from danlu._core.arrays import Array
from danlu._core.devices import CPU, device
from danlu._core.dtypes import dtype
from danlu._core.primitive import BACKENDS, Call, Runner
from danlu._core.spec import Spec, Unknown, contiguous
from danlu._core.tensor import Tensor
from danlu._devices import array as on_numpy
from danlu._devices.array import castable, converted
from danlu._devices.cuda import transfers
from danlu._devices.cuda.driver import cupy
from danlu._devices.cuda.memory import allocate, on_memory, window
from danlu._devices.cuda.namespace import xp


def plan(call: Call, place: device) -> Runner:
    """The runner must be called with `place` as the current device."""
    compute, params, outputs, written = call.primitive.compute, call.params, call.outputs, call.written
    readers = [
        _reader(spec, wanted, place, position in written)
        for position, (spec, wanted) in enumerate(zip(call.inputs, call.operand_dtypes, strict=True))
    ]
    stored = [position for position in written if call.inputs[position].device is not CPU]
    updates_first = call.primitive.updates_first

    def run(inputs: tuple[Any, ...], into: Tensor | None = None) -> Any:
        operands = [read(x) for read, x in zip(readers, inputs, strict=True)]
        if updates_first and into is not inputs[0]:
            operands[0] = operands[0].copy()
        results = compute(xp, *operands, **params)
        for position in stored:
            if inputs[position].dtype._narrow:  # otherwise `compute` has written the tensor itself
                _store(inputs[position], operands[position])
        if into is not None:
            if not (updates_first and into is inputs[0] and results is operands[0] and not into.dtype._narrow):
                _store(into, results)
            return into
        owned = [x._storage.memory.pointer.mem for x in inputs if isinstance(x, Tensor) and x._spec.device is place]
        if call.single:
            return _deliver(results, outputs[0], place, owned)
        return tuple([_deliver(y, spec, place, owned) for y, spec in zip(results or (), outputs, strict=True)])

    return run


def _reader(spec: Spec | None, wanted: dtype | None, place: device, written: bool) -> Callable[[Any], Any]:
    if spec is None or (spec.is_number and wanted is None):
        return lambda value: value
    kind = dtypes.widened(wanted or spec.dtype)._numpy
    if spec.is_number:
        return lambda value: _scalar(on_numpy.number(value), kind)
    if spec.device is not CPU:
        return window if kind == spec.dtype._numpy else lambda x: converted(window(x), kind)
    if written:  # an optimizer's step count, which stays on the host
        return arrays.window
    if not spec.ndim:
        return lambda x: _scalar(arrays.window(x), kind)
    upload = transfers.plan(spec, contiguous(spec.shape, dtypes.widened(wanted or spec.dtype), place))
    return lambda x: window(upload((x,)))


def _scalar(value: Array, kind: np.dtype[Any]) -> Array:
    """A host's value without dimensions, which reaches the device as a kernel's argument."""
    with np.errstate(all="ignore"):
        return cupy.full((), converted(value, kind)[()], kind)


def _as_array(values: Any) -> Array:
    return cupy.full((), values, np.asarray(values).dtype) if np.isscalar(values) else values


def _store(target: Tensor, values: Any) -> None:
    memory = window(target)
    cupy.copyto(memory, castable(_as_array(values), memory.dtype), "unsafe")


def _deliver(values: Any, spec: Spec | Unknown, place: device, owned: list[Any]) -> Tensor:
    """A tensor with these values. It takes over their memory, unless that is among the `owned`."""
    array = _as_array(values)
    if isinstance(spec, Unknown):
        spec = contiguous(array.shape, spec.dtype, place)
    if array.shape == spec.shape and array.dtype == spec.dtype._numpy and array.strides == spec.byte_strides:
        block = array.data.mem
        whole = array.data.ptr == block.ptr and block.size <= spec.nbytes + 512  # the pool rounds sizes up to that
        if whole and not any(block is other for other in owned):
            owned.append(block)
            return on_memory(array.data, spec)
    _store(result := allocate(spec), array)
    return result


def through_host(call: Call) -> Runner:
    """For the few primitives that only the CPU has: their operands go there, and their results come back."""

    def on_host(spec: Any) -> Any:
        return spec if spec is None or spec.device is CPU else contiguous(spec.shape, spec.dtype, CPU)

    inputs = tuple(map(on_host, call.inputs))
    outputs = tuple([transfers.moved(spec, CPU) for spec in call.outputs])
    params = {name: transfers.moved(p, CPU) if isinstance(p, Spec) else p for name, p in call.params.items()}
    compute = BACKENDS["cpu"].plan(replace(call, inputs=inputs, outputs=outputs, params=params))
    fetch = [None if a is b else transfers.plan(a, b) for a, b in zip(call.inputs, inputs, strict=True)]
    send = [None if b.device is CPU else transfers.plan(a, b) for a, b in zip(outputs, call.outputs, strict=True)]

    def carried(movers: list[Runner | None], values: Any) -> tuple[Any, ...]:
        return tuple([x if move is None else move((x,)) for move, x in zip(movers, values, strict=True)])

    def run(inputs: tuple[Any, ...]) -> Any:
        results = compute(carried(fetch, inputs))
        return carried(send, (results,))[0] if call.single else carried(send, results)

    return run
