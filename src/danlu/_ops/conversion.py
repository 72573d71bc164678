"""Copies, casts and moves, and the ways out to Python and NumPy."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from danlu._core import arrays, devices, dtypes
from danlu._core.devices import CPU, DeviceLike, as_device, preserve_format
from danlu._core.dispatch import bind
from danlu._core.dtypes import as_dtype
from danlu._core.modes import local, switched
from danlu._core.primitive import BACKENDS
from danlu._core.primitives import Cast, Copy
from danlu._core.storage import Storage
from danlu._core.tensor import Tensor
from danlu._core.watching import obstruct
from danlu._core.writes import assign
from danlu._ops.memory import expose
from danlu._ops.registry import DANLU, METHOD, method, operator, publish


@operator()
def clone(input: Tensor, *, memory_format: devices.memory_format | None = preserve_format) -> Tensor:
    """A copy, through which gradients flow."""
    return bind(Copy, (input,), (input._spec.formatted(memory_format or preserve_format),))


@operator(METHOD)
def contiguous(input: Tensor, memory_format: devices.memory_format = devices.contiguous_format) -> Tensor:
    """The tensor itself if it lies in `memory_format`, else a copy that does."""
    return input if input.is_contiguous(memory_format) else clone(input, memory_format=memory_format)


@operator(METHOD)
def copy_(
    input: Tensor, src: Tensor | None = None, non_blocking: bool = False, *, other: Tensor | None = None
) -> Tensor:
    """Overwrites the elements with those of `src`, broadcast and cast. `other` is a second name for `src`."""
    if (src is None) == (other is None):
        raise TypeError("expected one tensor to copy from.")
    if non_blocking and "cuda" in BACKENDS:
        with switched(non_blocking=True):
            return assign(input, other if src is None else src)
    return assign(input, other if src is None else src)


def parse_to(*args: Any, **kwargs: Any) -> tuple[devices.device | None, dtypes.dtype | None, bool, Any]:
    """The (device, dtype, copy, memory_format) that arguments of `to` name."""
    device, dtype, rest = kwargs.pop("device", None), kwargs.pop("dtype", None), list(args)
    if "other" in kwargs:
        rest.insert(0, kwargs.pop("other"))
    if rest and isinstance(rest[0], Tensor):
        device, dtype = rest[0].device, rest.pop(0).dtype
    else:
        if rest and not isinstance(rest[0], (dtypes.dtype, type)):
            device = rest.pop(0)
        if rest and not isinstance(rest[0], bool):
            dtype = rest.pop(0)
    flags = dict(zip(("non_blocking", "copy"), rest, strict=False)) | kwargs
    if len(rest) > 2 or flags.keys() - {"non_blocking", "copy", "memory_format"}:
        raise TypeError(f"expected (device, dtype, non_blocking, copy, memory_format=), but got {args} and {kwargs}.")
    return (
        None if device is None else as_device(device),
        None if dtype is None else as_dtype(dtype),
        bool(flags.get("copy")),
        flags.get("memory_format"),
    )


@operator(METHOD)
def to(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """The tensor on another device, in another dtype or in another memory format; itself if nothing changes.

    Takes `(device, dtype)`, `(dtype)` or `(other)`, then `non_blocking`, `copy` and `memory_format=`.
    """
    spec = input._spec
    if len(args) == 1 and not kwargs and (args[0] is spec.device or args[0] is spec.dtype):
        return input
    if "cuda" in BACKENDS and kwargs.get("non_blocking", next((flag for flag in args if type(flag) is bool), False)):
        with switched(non_blocking=True):
            return converted(input, *parse_to(*args, **kwargs))
    return converted(input, *parse_to(*args, **kwargs))


def converted(
    input: Tensor,
    device: devices.device | None,
    dtype: dtypes.dtype | None,
    copy: bool = False,
    memory_format: devices.memory_format | None = None,
) -> Tensor:
    spec, format = input._spec, memory_format or preserve_format
    if device is spec.device._shown:
        device = None
    same = device is None and dtype in (None, spec.dtype)
    if same and not copy and (format is preserve_format or input.is_contiguous(format)):
        return input
    return bind(Cast, (input,), (spec.formatted(format, dtype, device),))


def _cast_method(name: str, dtype: dtypes.dtype) -> None:
    def cast(input: Tensor, *, memory_format: devices.memory_format = preserve_format) -> Tensor:
        return converted(input, None, dtype, False, memory_format)

    cast.__doc__ = f"The tensor as {dtype._name}."
    publish(cast, METHOD, name)


SHORT_NAMES = {
    "bool": dtypes.bool,
    "byte": dtypes.uint8,
    "char": dtypes.int8,
    "short": dtypes.int16,
    "int": dtypes.int32,
    "long": dtypes.int64,
    "half": dtypes.float16,
    "bfloat16": dtypes.bfloat16,
    "float": dtypes.float32,
    "double": dtypes.float64,
    "cfloat": dtypes.complex64,
    "cdouble": dtypes.complex128,
}
for _name, _dtype in SHORT_NAMES.items():
    _cast_method(_name, _dtype)


@operator(METHOD)
def type_as(input: Tensor, other: Tensor) -> Tensor:
    """The tensor with the dtype and device of `other`."""
    return converted(input, other.device, other.dtype)


@operator(METHOD)
def cpu(input: Tensor, memory_format: devices.memory_format = preserve_format) -> Tensor:
    """The tensor on the CPU."""
    return converted(input, CPU, None, False, memory_format)


@operator(METHOD)
def cuda(
    input: Tensor,
    device: DeviceLike = None,
    non_blocking: bool = False,
    memory_format: devices.memory_format = preserve_format,
) -> Tensor:
    """The tensor on a CUDA device."""
    place = as_device((input.device if input.is_cuda else "cuda") if device is None else device)
    if place.type != "cuda":
        raise RuntimeError(f"expected a CUDA device, but got '{place}'. Use .to(device).")
    with switched(non_blocking=non_blocking):
        return converted(input, place, None, False, memory_format)


@method
def pin_memory(self: Tensor) -> Tensor:
    """A copy in memory from which a GPU can copy while the program goes on. Without a GPU, the tensor itself."""
    if self.is_cuda:
        raise RuntimeError(f"only a tensor on the CPU can be pinned, but this is on '{self.device}'.")
    if self._spec.device is not CPU or self.is_sparse or self._storage.pinned:
        return self
    try:
        as_device("cuda")
    except RuntimeError:
        return self
    return assign(BACKENDS["cuda"].empty_pinned(self._spec.formatted(preserve_format)), self)  # type: ignore[attr-defined]


@method
def is_pinned(self: Tensor) -> bool:
    return self._storage.pinned


@method
def record_stream(self: Tensor, stream: Any) -> None:
    """Keep the memory from being used again, once it is freed, until `stream` has done the work that it has then."""
    if not self.is_cuda or self.is_sparse:
        raise NotImplementedError(f"only a dense tensor on 'cuda' has streams, but this is on '{self.device}'.")
    memory = self._storage.memory
    if stream not in memory.streams:
        memory.streams += (stream,)


@operator()
def get_device(input: Tensor) -> int:
    """The index of the tensor's accelerator; -1 on the CPU."""
    index = input.device.index
    return -1 if index is None else index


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


@operator()
def is_floating_point(input: Tensor) -> bool:
    """Whether the dtype is a real floating-point type."""
    return input._spec.dtype.is_floating_point


@operator()
def is_complex(input: Tensor) -> bool:
    """Whether the dtype is complex."""
    return input._spec.dtype.is_complex


@operator()
def is_signed(input: Tensor) -> bool:
    """Whether the dtype has negative values."""
    return input._spec.dtype.is_signed


@operator()
def is_nonzero(input: Tensor) -> bool:
    """Whether the one element is not zero."""
    return bool(input)


@operator()
def is_same_size(input: Tensor, other: Tensor) -> bool:
    """Whether the shapes are equal."""
    return input.shape == other.shape


@operator(DANLU)
def numel(input: Tensor) -> int:
    """The number of elements."""
    return input._spec.numel


@operator(DANLU)
def is_tensor(obj: Any) -> bool:
    """Whether `obj` is a tensor."""
    return isinstance(obj, Tensor)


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


@method
def dim_order(self: Tensor) -> tuple[int, ...]:
    """The dimensions from outermost in memory to innermost."""
    return self._spec.public.order
