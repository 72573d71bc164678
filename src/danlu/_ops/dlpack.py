"""Sharing memory with other libraries through DLPack. NumPy speaks the protocol for us."""

from __future__ import annotations

from typing import Any

import numpy as np

from danlu._core.devices import DeviceLike
from danlu._core.tensor import Tensor
from danlu._ops.from_data import as_tensor
from danlu._ops.host_values import exported
from danlu._ops.registry import DANLU, method, operator

_CPU = (1, 0)  # DLPack's device type and index


@method
def __dlpack__(self: Tensor, **options: Any) -> Any:
    if self.requires_grad:
        raise BufferError("a tensor that requires grad cannot be exported. Use tensor.detach().")
    return exported(self).__dlpack__(**{name: value for name, value in options.items() if value is not None})


@method
def __dlpack_device__(self: Tensor) -> tuple[int, int]:
    if not self.is_cpu:
        raise ValueError(f"a tensor on '{self.device}' has no DLPack device.")
    return _CPU


@operator(DANLU)
def to_dlpack(tensor: Tensor) -> Any:
    """A capsule that shares the tensor's memory, for one consumer."""
    return exported(tensor).__dlpack__()


class _Capsule:
    def __init__(self, capsule: Any) -> None:
        self.capsule = capsule

    def __dlpack__(self, **options: Any) -> Any:
        return self.capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CPU


class _Writable:
    """A bare capsule carries no flags and is writable by convention, but NumPy marks it read-only."""

    def __init__(self, array: np.ndarray[Any, Any]) -> None:
        self.array = array
        self.__array_interface__ = {**array.__array_interface__, "data": (array.ctypes.data, False)}


@operator(DANLU)
def from_dlpack(ext_tensor: Any, *, device: DeviceLike = None, copy: bool | None = None) -> Tensor:
    """A tensor on the memory of another library's array, or of a DLPack capsule."""
    if isinstance(ext_tensor, Tensor):
        return ext_tensor.detach().to(device, copy=bool(copy))
    bare = not hasattr(ext_tensor, "__dlpack__")
    if bare and '"dltensor' not in repr(ext_tensor):  # a consumer renames the capsule
        raise RuntimeError("expected an object with __dlpack__, or a DLPack capsule that has not been used yet.")
    array = np.from_dlpack(_Capsule(ext_tensor) if bare else ext_tensor)
    if bare:
        array = np.asarray(_Writable(array))
    return as_tensor(array, device="cpu" if device is None else device).to(copy=bool(copy))
