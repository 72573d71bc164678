"""What flows along a graph's edges: tensors, lists of values, None, and values that are known without any data."""

from __future__ import annotations

import functools
from typing import Any, TypeAlias

import numpy as np

import danlu
from danlu import Tensor
from danlu._core import arrays, dtypes
from danlu._core.extras import import_extra
from danlu._core.modes import Mode, switched


class _OnFirstUse:
    """Stands for the onnx package, so that these modules can be imported without it."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name != "__version__":
            raise AttributeError(name)
        return vars(self).setdefault(name, getattr(import_extra("onnx", "onnx"), name))


onnx = _OnFirstUse()

Array: TypeAlias = np.ndarray[Any, Any]
Value: TypeAlias = Any

MOST_KNOWN = 256  # elements of a result that is kept as `Known`
# Integers of less than a byte are held in whole bytes.
NARROW_RANGES = {"int4": (-8, 7), "uint4": (0, 15), "int2": (-2, 1), "uint2": (0, 3)}


_PLAIN_MODE = {name: getattr(Mode(), name) for name in Mode.__slots__ if name != "batching"}  # those blocks stay open


def unrecorded() -> switched:
    """Operations run at once, unseen by graph modes and autocast. Only for what follows from shapes and constants."""
    return switched(**_PLAIN_MODE)


class Known:
    """A value that follows from constants and shapes alone, so that Python may read it in a replayed call too.

    `known` interns them. Every call thus meets the same tensor, which `hybridize` takes for a captured constant.
    """

    def __init__(self, array: Array) -> None:
        self.array, self.shape, self.ndim = array, array.shape, array.ndim
        self._tensors: dict[danlu.device, Tensor] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return known, (self.array,)

    def on(self, device: danlu.device) -> Tensor:
        tensor = self._tensors.get(device)
        if tensor is None:
            with unrecorded():
                tensor = self._tensors[device] = from_array(self.array).to(device)
            vars(tensor)["_is_known"] = True
        return tensor

    @functools.cached_property
    def flat(self) -> list[Any]:
        return list(self.array.ravel().tolist())


@functools.lru_cache(maxsize=8192)
def _interned(dtype: np.dtype[Any], shape: tuple[int, ...], data: bytes) -> Known:
    return Known(np.frombuffer(data, dtype).reshape(shape))


def known(data: Any, dtype: Any = None) -> Known:
    array = np.asarray(data, dtype)
    return _interned(array.dtype, array.shape, array.tobytes())


def from_array(array: Array) -> Tensor:
    if array.dtype.name in NARROW_RANGES:
        array = array.astype(np.int8 if NARROW_RANGES[array.dtype.name][0] else np.uint8)
    return arrays.copy_of(array)


def to_array(x: Tensor) -> Array:
    array: Array = arrays.window(x.detach().cpu()).copy()
    return array


def as_tensor(value: Value, device: danlu.device) -> Tensor:
    if type(value) is Known:
        return value.on(device)
    if not isinstance(value, Tensor):
        raise TypeError(f"a tensor is needed, but this is {'a sequence' if isinstance(value, list) else 'empty'}.")
    return value


def flat(value: Value) -> list[Any]:
    """The elements as Python's numbers. Reading those of a tensor keeps a call from being replayed."""
    return value.flat if type(value) is Known else list(value.reshape(-1).tolist())


def number(value: Value) -> Any:
    items = flat(value)
    if len(items) != 1:
        raise ValueError(f"one number is needed, but there are {len(items)}.")
    return items[0]


def numpy_dtype(code: int) -> np.dtype[Any]:
    """For a member of TensorProto.DataType."""
    if code not in onnx.helper.get_all_tensor_dtypes():
        raise ValueError(f"{code} is no element type of ONNX {onnx.__version__}.")
    dtype: np.dtype[Any] = onnx.helper.tensor_dtype_to_np_dtype(code)
    return dtype


def dtype_of(code: int) -> danlu.dtype:
    found = dtypes.BY_NAME.get(numpy_dtype(code).name)
    if found is None:
        raise NotImplementedError(f"danlu has no tensors of the type {onnx.TensorProto.DataType.Name(code)}.")
    return found
