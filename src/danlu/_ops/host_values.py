"""The ways out of a tensor: to Python's numbers and functions, to NumPy, and to a raw address."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from danlu._core import arrays, devices, dtypes
from danlu._core.devices import CPU
from danlu._core.modes import local
from danlu._core.primitive import BACKENDS
from danlu._core.storage import Storage
from danlu._core.tensor import Tensor
from danlu._core.watching import obstruct
from danlu._core.writes import assign
from danlu._ops.memory import expose
from danlu._ops.registry import METHOD, method, operator


@method
def item(self: Tensor) -> Any:
    """The one element, as a Python number."""
    if self._spec.numel != 1:
        raise RuntimeError(f"a tensor with {self._spec.numel} elements cannot be converted to a Python number.")
    if (recorder := local.mode.recorder) is not None and hasattr(recorder, "item"):
        return recorder.item(self)  # an export answers with a symbol
    return _readable(self).item()


@method
def tolist(self: Tensor) -> Any:
    """The elements as nested lists of Python numbers."""
    return _readable(self).tolist()


def host_window(x: Tensor) -> arrays.Array:
    """The values of `x` for reading within one call; those on a GPU are fetched."""
    if x._spec.device._backend == "cuda":
        x = BACKENDS["cuda"].copy(x, x._spec.formatted(devices.contiguous_format, None, CPU))
    return arrays.window(x)


def _readable(x: Tensor) -> arrays.Array:
    array = arrays.window(x) if x._spec.device is CPU else host_window(x)
    return array.astype(np.float32) if x._spec.dtype._narrow else array


@method
def __bool__(self: Tensor) -> bool:
    if self._spec.numel != 1:
        raise RuntimeError(f"the truth of a tensor with {self.numel()} elements is ambiguous. Use .any() or .all().")
    return bool(self.item())


def _only(x: Tensor) -> Any:
    if x._spec.numel != 1:
        raise ValueError(f"only a tensor with one element can become a Python number; this has {x._spec.numel}.")
    return x.item()


@method
def __int__(self: Tensor) -> int:
    return int(_only(self))


@method
def __float__(self: Tensor) -> float:
    return float(_only(self))


@method
def __complex__(self: Tensor) -> complex:
    return complex(_only(self))


@method
def __index__(self: Tensor) -> int:
    if self._spec.numel != 1 or self._spec.dtype._differentiable:
        raise TypeError("only an integer tensor with one element can be used as an index.")
    return int(self.item())


@method
def __contains__(self: Tensor, element: Any) -> bool:
    if not isinstance(element, (Tensor, int, float, complex, np.generic)):
        raise RuntimeError(f"a tensor can contain numbers or tensors, not a {type(element).__name__}.")
    return bool((self == element).any())


class _Export:
    """The base of an array that was handed out. While it lives, the storage is exposed."""

    def __init__(self, storage: Storage, array: arrays.Array) -> None:
        self._storage, self._array = storage, array
        self.__array_interface__ = array.__array_interface__
        storage.exports += 1

    def __del__(self) -> None:
        self._storage.exports -= 1
        self._storage.writes += 1


def exported(x: Tensor) -> arrays.Array:
    """An array on the memory of `x` that others may keep and write."""
    expose(x)
    array = arrays.window(x)
    if x._spec.dtype._narrow and x._spec.dtype is not dtypes.float16:  # the array interface has no name for these
        return np.asarray(_Export(x._storage, array.view(f"u{array.itemsize}"))).view(array.dtype)
    return np.asarray(_Export(x._storage, array))


@method
def numpy(self: Tensor, *, force: bool = False) -> np.ndarray[Any, Any]:
    """An array on the tensor's memory: each sees the other's writes."""
    if not force and local.mode.grad and self._history() is not None:
        raise RuntimeError("Can't call numpy() on a tensor that requires grad. Use tensor.detach().numpy().")
    if self._spec.device is not CPU:
        if force and self._spec.device._backend == "cuda":
            return self.detach().cpu().numpy()  # type: ignore[no-any-return]
        advice = " Use .cpu() to copy it to the host first." if self.is_cuda else ""
        raise TypeError(f"a tensor on '{self.device}' cannot become a NumPy array.{advice}")
    return exported(self)  # type: ignore[no-any-return]


@method
def __array__(self: Tensor, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
    array = self.numpy()
    return np.array(array, dtype) if copy else np.asarray(array, dtype)


@method
def __array_wrap__(self: Tensor, array: Any, context: Any = None, return_scalar: bool = False) -> Tensor:
    return arrays.share(np.asarray(array), foreign=True)


@method
def data_ptr(self: Tensor) -> int:
    """The address of the first element. Whoever has it may write, so this counts as a write for the caches."""
    if self._spec.device._backend not in ("cpu", "cuda") or not self._spec.numel:
        return 0
    obstruct("asks for a tensor's address")
    expose(self)
    address = int(self._storage.memory.address + self._offset)
    self._storage.writes += 1
    return address


@operator(METHOD)
def apply_(input: Tensor, callable: Callable[[Any], Any]) -> Tensor:
    """Replaces each element by `callable(element)`, in Python and so slowly."""
    return _mapped(input, callable, input)


@operator(METHOD)
def map_(input: Tensor, tensor: Tensor, callable: Callable[[Any, Any], Any]) -> Tensor:
    """Replaces each element by `callable(element, other)`, with the elements of `tensor` broadcast beside it."""
    return _mapped(input, callable, input, tensor.expand(input.shape))


def _mapped(target: Tensor, function: Callable[..., Any], *operands: Tensor) -> Tensor:
    if any(x.requires_grad for x in operands):
        raise RuntimeError("a Python function cannot be mapped over a tensor that requires grad. Use .detach().")
    values = list(map(function, *[x.reshape(-1).tolist() for x in operands]))
    return assign(target, target.new_tensor(values).view(target.shape))
