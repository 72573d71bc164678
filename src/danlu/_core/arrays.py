"""NumPy arrays as windows on tensors, and tensors on arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from danlu import _native
from danlu._core.devices import CPU
from danlu._core.dtypes import from_numpy_dtype
from danlu._core.spec import Spec, contiguous
from danlu._core.storage import Storage
from danlu._core.tensor import Tensor, allocate, wrap
from danlu._core.watching import obstruct, watchers

Array = Any  # of NumPy, or of a library with its interface
ArrayModule = Any


def window(x: Tensor) -> Array:
    """An array on the memory of a CPU tensor, for use within one call: it follows no change of layout, and writing
    it bumps no version."""
    spec = x._spec
    if spec.device is not CPU:
        where = f"on '{spec.device}'" if spec.device._shown is spec.device else "that is batched by vmap"
        raise RuntimeError(f"the values of a tensor {where} cannot be read, nor can Python branch on them.")
    if watchers:
        obstruct("reads a value, or brings in data from the host")
    if not spec.numel:
        return np.empty(spec.shape, spec.dtype._numpy)
    return np.ndarray(spec.shape, spec.dtype._numpy, x._storage.memory, x._offset, spec.byte_strides)


def highest(xp: ArrayModule, x: Array, floor: float, axis: int | None = None, keepdims: bool = False) -> Array:
    """`x.max(initial=floor)`, which CuPy does not have."""
    if x.size:
        return xp.maximum(x.max(axis, keepdims=keepdims), floor)
    return xp.full_like(x.sum(axis, keepdims=keepdims), floor)


def share(array: Array, *, foreign: bool) -> Tensor:
    """A tensor on the memory of `array`, which is `foreign` if anyone else can still reach it."""
    obstruct("brings in data from the host")
    dtype = from_numpy_dtype(array.dtype)
    if array.flags.c_contiguous:
        spec = contiguous(array.shape, dtype)
    else:
        spec = Spec(array.shape, [stride // dtype.itemsize for stride in array.strides], dtype, CPU)
    low, high = spec.byte_reach
    storage = Storage(_native.Memory.borrow(array, array.ctypes.data + low, high - low))
    if foreign:
        storage.foreign = True
    return wrap(storage, spec, -low, storage)


def copy_of(array: Array) -> Tensor:
    """A contiguous tensor with the values of `array`, in memory of its own."""
    result = allocate(contiguous(array.shape, from_numpy_dtype(array.dtype)))
    window(result)[...] = array
    return result
