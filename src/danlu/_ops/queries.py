"""Small questions about a tensor."""

from __future__ import annotations

from typing import Any

from danlu._core.tensor import Tensor
from danlu._ops.registry import DANLU, method, operator


@operator()
def get_device(input: Tensor) -> int:
    """The index of the tensor's accelerator; -1 on the CPU."""
    index = input.device.index
    return -1 if index is None else index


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


@method
def dim_order(self: Tensor) -> tuple[int, ...]:
    """The dimensions from outermost in memory to innermost."""
    return self._spec.public.order
