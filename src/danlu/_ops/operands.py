"""What an argument may be, and how operators read tensors, numbers and sizes alike."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from danlu._core import dtypes
from danlu._core.geometry import Shape, as_size, as_sizes
from danlu._core.modes import local
from danlu._core.plans import spec_of
from danlu._core.spec import result_dtype
from danlu._core.tensor import Tensor
from danlu._ops.registry import Operand

Sizes = int | Sequence[int]
Values = Any  # a tensor or an array, in a formula that serves both
_Operand = TypeVar("_Operand", bound=Operand)


def plain_number(value: Any) -> Any:
    """A number of NumPy's, or a tensor's one element, as a Python number."""
    return value.item() if isinstance(value, (Tensor, np.generic)) else value


def as_number(value: Any) -> Any:
    """An argument that is a constant, as a Python number."""
    if isinstance(value, Tensor) and local.mode.grad and value.requires_grad:
        raise TypeError("expected a number, but got a tensor that requires grad, whose gradient would be lost.")
    return plain_number(value)


def conjugate(x: _Operand) -> _Operand:
    """The complex conjugate of a tensor or a number. For complex f, the gradient is g times the conjugate of f'."""
    if isinstance(x, Tensor) and not x._spec.dtype.is_complex:
        return x
    return x.conj() if isinstance(x, Tensor) else x.conjugate()  # type: ignore[return-value]


def result_type(*operands: Operand) -> dtypes.dtype:
    return result_dtype(*map(spec_of, operands))


def number_for(value: Any, dtype: dtypes.dtype) -> Any:
    """A Python number that is to be stored in `dtype`, as a number of that category. It must fit."""
    if dtype is dtypes.bool:
        return bool(value)
    if dtype.is_complex or not isinstance(value, (int, float, complex)):
        return value
    real = value.real
    if dtype.is_floating_point:
        fits = abs(real) <= 65504 or not dtypes.finfo(dtype).max < abs(real) < float("inf")
    else:
        bits = 8 * dtype.itemsize - dtype.is_signed
        fits = -(2**bits) <= real < 2**bits
    if not fits or value.imag:
        raise RuntimeError(f"the value {value} cannot be converted to {dtype} without overflow.")
    return float(real) if dtype.is_floating_point else int(real)


def given_size(sizes: tuple[Any, ...], size: Sizes | None) -> Shape:
    """The shape from `f(2, 3)`, `f((2, 3))` or `f(size=(2, 3))`."""
    if (size is None) != bool(sizes):
        raise TypeError("the size must be given once, one by one or as a sequence.")
    return as_sizes(*sizes) if size is None else as_sizes(size)


def per_axis(name: str, value: Any, rank: int, least: int) -> Shape:
    """An argument given once, or once for each of `rank` axes."""
    values = tuple(value) if isinstance(value, Sequence) or np.ndim(value) else (value,)
    sizes = tuple(map(as_size, values))
    if len(sizes) not in (1, rank):
        raise RuntimeError(f"{name} must be one number, or one for each of {rank} dimensions, but is {sizes}.")
    if min(sizes) < least or max(sizes) >= 2**31:
        raise RuntimeError(f"{name} must be at least {least} and below 2**31, but is {sizes}.")
    return sizes * (rank // len(sizes))
