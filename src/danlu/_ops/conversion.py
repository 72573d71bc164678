"""Copies, casts, and moves between devices."""

from __future__ import annotations

from typing import Any

from danlu._core import devices, dtypes
from danlu._core.devices import CPU, DeviceLike, as_device, preserve_format
from danlu._core.dispatch import bind
from danlu._core.dtypes import as_dtype
from danlu._core.modes import switched
from danlu._core.primitive import BACKENDS
from danlu._core.primitives import Cast, Copy
from danlu._core.tensor import Tensor
from danlu._core.writes import assign
from danlu._ops.registry import METHOD, method, operator, publish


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


def asks_not_to_block(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """The `non_blocking` among the arguments of `to`."""
    return bool(kwargs.get("non_blocking", next((flag for flag in args if type(flag) is bool), False)))


@operator(METHOD)
def to(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """The tensor on another device, in another dtype or in another memory format; itself if nothing changes.

    Takes `(device, dtype)`, `(dtype)` or `(other)`, then `non_blocking`, `copy` and `memory_format=`.
    """
    spec = input._spec
    if len(args) == 1 and not kwargs and (args[0] is spec.device or args[0] is spec.dtype):
        return input
    if "cuda" in BACKENDS and asks_not_to_block(args, kwargs):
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
