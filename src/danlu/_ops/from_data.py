"""Tensors from the user's data: numbers, sequences, arrays and buffers."""

from __future__ import annotations

import warnings
from array import array as typed_array
from typing import Any

import numpy as np

from danlu._core import arrays, dtypes
from danlu._core.arrays import Array
from danlu._core.devices import CPU, DeviceLike, as_device
from danlu._core.dispatch import empty
from danlu._core.dtypes import Category, as_dtype
from danlu._core.modes import local
from danlu._core.primitive import BACKENDS
from danlu._core.spec import Spec, contiguous
from danlu._core.tensor import Tensor
from danlu._core.watching import obstruct, watchers
from danlu._ops.creation import DtypeLike, finished
from danlu._ops.operands import number_for
from danlu._ops.registry import DANLU, METHOD, operator


@operator(DANLU)
def from_numpy(ndarray: np.ndarray[Any, Any]) -> Tensor:
    """A tensor on the memory of an array: each sees the other's writes."""
    if not isinstance(ndarray, np.ndarray):
        raise TypeError(f"expected a NumPy array, but got a {type(ndarray).__name__}.")
    dtypes.from_numpy_dtype(ndarray.dtype)
    if not _shareable(ndarray):
        raise ValueError(
            "the array's bytes are swapped or not aligned to its elements. Use torch.tensor(), which copies."
        )
    if not ndarray.flags.writeable:
        # Writing to read-only pages would end the process.
        warnings.warn("from_numpy: the array is read-only, so the tensor is a copy of it.", stacklevel=3)
        return arrays.copy_of(ndarray)
    return arrays.share(ndarray, foreign=True)


def _shareable(array: Array) -> bool:
    whole = array.flags.c_contiguous or not any(stride % array.itemsize for stride in array.strides)
    return bool(array.dtype.isnative and array.flags.aligned and whole)


def _read(data: Any) -> tuple[Array, dtypes.dtype]:
    """Nested sequences as an array, with the dtype that they imply: Python's numbers take the default types."""
    if type(data) is list and data and type(data[0]) in _CATEGORIES and len(kinds := set(map(type, data))) == 1:
        return _regular(data), dtypes.default_of(_CATEGORIES[kinds.pop()])
    if isinstance(data, (np.ndarray, np.generic)):
        return np.asarray(data), dtypes.from_numpy_dtype(data.dtype)
    if isinstance(data, (str, bytes)):
        raise TypeError(f"a {type(data).__name__} cannot become a tensor: give numbers, or sequences of them.")
    found: set[dtypes.dtype] = set()
    array = _regular(_plain_nest(data, found, 0))
    kind = found.pop() if found else dtypes.get_default_dtype()
    for other in found:
        kind = dtypes.promote_types(kind, other)
    return array, kind


def _regular(nest: Any) -> Array:
    try:
        array = np.array(nest)
    except ValueError:
        raise ValueError("the sequences differ in length or depth, so they form no tensor.") from None
    return array.astype(np.float64) if array.dtype.hasobject else array  # an integer beyond 64 bits


_CATEGORIES = {bool: Category.BOOL, int: Category.INTEGER, float: Category.FLOAT, complex: Category.COMPLEX}


def _plain_nest(data: Any, found: set[dtypes.dtype], depth: int) -> Any:
    """`data` without tensors in it. The dtypes of its leaves are added to `found`."""
    if isinstance(data, (np.ndarray, np.generic)):
        found.add(dtypes.from_numpy_dtype(data.dtype))
        return data
    if isinstance(data, Tensor):
        found.add(data.dtype)
        if data.numel() != 1:
            raise ValueError("a list of tensors with several elements cannot become a tensor. Use torch.stack().")
        return data.item()
    for kind, category in _CATEGORIES.items():
        if isinstance(data, kind):
            found.add(dtypes.default_of(category))
            return data
    if isinstance(data, (str, dict)) or not hasattr(data, "__getitem__") or not hasattr(data, "__len__"):
        raise (ValueError if isinstance(data, str) else RuntimeError)(
            f"a tensor holds numbers, but the data holds a {type(data).__name__}."
        )
    if depth == 64:
        raise ValueError("the sequences are nested more than 64 deep.")
    kinds = set(map(type, data))
    if kinds <= _CATEGORIES.keys():
        found.update(dtypes.default_of(_CATEGORIES[kind]) for kind in kinds)
        return data if isinstance(data, (list, tuple)) else list(data)
    return [_plain_nest(item, found, depth + 1) for item in data]


@operator(DANLU)
def tensor(
    data: Any,
    *,
    dtype: DtypeLike = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """A new tensor with a copy of `data`: a number, nested sequences, an array or a tensor."""
    if isinstance(data, Tensor):
        return finished(data.detach().to(device, dtype, copy=True), requires_grad)
    if (device is not None or local.mode.devices) and (place := as_device(device)).type == "cuda":
        return finished(tensor(data, dtype=dtype, device=CPU).to(place), requires_grad)
    if type(data) is list and (dtype or dtypes.get_default_dtype()) is dtypes.float32 and {*map(type, data)} == {float}:
        # The commonest list skips NumPy's cast, which takes long to be told not to warn of overflow.
        result = _for_host_data(contiguous((len(data),), dtypes.float32, as_device(device)))
        if result._spec.device is CPU:
            memoryview(result._storage.memory).cast("f")[:] = typed_array("f", data)
        return finished(result, requires_grad)
    if (dtype is None or dtype is dtypes.int64) and (made := _of_integers(data, device)) is not None:
        return finished(made, requires_grad)
    array, natural = _read(data)
    spec = contiguous(array.shape, natural if dtype is None else as_dtype(dtype), as_device(device))
    if not spec.numel:  # nothing comes from the host, so it is no obstacle to a replay
        return finished(empty(spec), requires_grad)
    result = _for_host_data(spec)
    if spec.device is CPU:
        if array.dtype == spec.dtype._numpy:
            arrays.window(result)[...] = array
        else:
            _store_converted(result, array, checked=not isinstance(data, (np.ndarray, np.generic)))
    return finished(result, requires_grad)


def _of_integers(data: Any, device: DeviceLike) -> Tensor | None:
    """Labels and indices, which some programs make for every example, without NumPy. None for other data."""
    shape: tuple[int, ...]
    if type(data) is int:
        data, shape = [data], ()
    elif type(data) is list and data and type(data[0]) is int and (len(data) == 1 or {*map(type, data)} == {int}):
        shape = (len(data),)
    else:
        return None
    if as_device(device) is not CPU:
        return None
    try:
        values = typed_array("q", data)
    except OverflowError:
        return None
    result = _for_host_data(contiguous(shape, dtypes.int64, CPU))
    memoryview(result._storage.memory).cast("q")[:] = values
    return result


def _for_host_data(spec: Spec) -> Tensor:
    """An uninitialised tensor that no recorder defers, since it is filled at once."""
    if watchers:
        obstruct("brings in data from the host")
    return BACKENDS[spec.device._backend].empty(spec)


def _store_converted(result: Tensor, array: Array, checked: bool) -> None:
    if checked and result.dtype._category is Category.INTEGER and array.size:
        for extreme in (array.min(), array.max()):
            number_for(extreme.item(), result.dtype)
    if array.dtype.kind == "c" and not result.dtype.is_complex:
        if checked:
            raise TypeError(f"complex numbers cannot be stored in {result.dtype}. Take their real part or abs().")
        array = array.real
    with np.errstate(all="ignore"):
        np.copyto(arrays.window(result), array, casting="unsafe")


@operator(DANLU)
def as_tensor(data: Any, dtype: DtypeLike = None, device: DeviceLike = None) -> Tensor:
    """`data` as a tensor, sharing its memory and history where the dtype and device allow it."""
    if isinstance(data, np.ndarray) and data.flags.writeable and _shareable(data):
        return from_numpy(data).to(as_device(device), dtype)
    if isinstance(data, Tensor):
        return data.to(device, dtype)
    return tensor(data, dtype=dtype, device=device)


@operator(DANLU)
def asarray(
    obj: Any,
    *,
    dtype: DtypeLike = None,
    device: DeviceLike = None,
    copy: bool | None = None,
    requires_grad: bool | None = None,
) -> Tensor:
    """`as_tensor` with control over copying; a buffer is read as elements of `dtype`."""
    if hasattr(obj, "untyped"):  # a storage
        obj = obj.untyped()._elements().view(as_dtype(dtype) if dtype else dtypes.get_default_dtype())
    elif isinstance(obj, (bytes, bytearray, memoryview)):
        obj = frombuffer(obj, dtype=as_dtype(dtype) if dtype else dtypes.get_default_dtype())
    result = as_tensor(obj, dtype, device)
    shared = result is obj or (isinstance(obj, np.ndarray) and result._storage.foreign)
    if copy is False and not shared:
        raise ValueError("copy=False was asked for, but this data cannot be used without a copy.")
    result = result.clone() if copy and shared else result
    return result if requires_grad in (None, result.requires_grad) else finished(result.detach(), bool(requires_grad))


@operator(DANLU)
def frombuffer(
    buffer: Any, *, dtype: dtypes.dtype, count: int = -1, offset: int = 0, requires_grad: bool = False
) -> Tensor:
    """A one-dimensional tensor on the memory of a buffer; a copy if that is read-only or not aligned."""
    return finished(as_tensor(np.frombuffer(buffer, dtype._numpy, count, offset), device=CPU), requires_grad)


@operator(METHOD)
def new_tensor(
    input: Tensor, data: Any, *, dtype: DtypeLike = None, device: DeviceLike = None, requires_grad: bool = False
) -> Tensor:
    """`tensor` with this tensor's dtype and device."""
    place = input.device if device is None else device
    return tensor(data, dtype=dtype or input.dtype, device=place, requires_grad=requires_grad)
