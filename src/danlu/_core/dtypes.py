"""Element types, and the rules that promote them."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from enum import IntEnum
from typing import Any

import numpy as np

from danlu._core.concurrency import computed_once

__all__ = [
    "bfloat16",
    "bool",
    "can_cast",
    "complex64",
    "complex128",
    "dtype",
    "finfo",
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e5m2",
    "float8_e5m2fnuz",
    "float8_e8m0fnu",
    "float16",
    "float32",
    "float64",
    "get_default_dtype",
    "iinfo",
    "int8",
    "int16",
    "int32",
    "int64",
    "promote_types",
    "set_default_dtype",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
]


class Category(IntEnum):
    BOOL = 0
    INTEGER = 1
    FLOAT = 2
    COMPLEX = 3


BY_NAME: dict[str, dtype] = {}


class dtype:
    """The type of a tensor's elements. There is one object for each type."""

    def __init__(self, name: str, code: int, itemsize: int, category: Category) -> None:
        self._name = name
        self._code = code  # `Dtype` in native/runtime/kernel.h; -1 where native code has none
        self._category = category
        self.itemsize = itemsize
        self.is_floating_point = category is Category.FLOAT
        self.is_complex = category is Category.COMPLEX
        self.is_signed = category is not Category.BOOL and not name.startswith("u")
        self._differentiable = category >= Category.FLOAT
        self._narrow = self.is_floating_point and itemsize < 4  # computed in float32
        BY_NAME[name] = self

    @computed_once
    def _numpy(self) -> np.dtype[Any]:
        if self._narrow and self._name != "float16":
            import ml_dtypes

            return np.dtype(getattr(ml_dtypes, self._name))  # type: ignore[no-any-return]
        return np.dtype(self._name)

    def to_real(self) -> dtype:
        return {complex64: float32, complex128: float64}.get(self, self)

    def to_complex(self) -> dtype:
        return complex128 if self in (float64, complex128) else complex64

    def __repr__(self) -> str:
        return f"torch.{self._name}"  # libraries parse this

    def __reduce__(self) -> str:
        return self._name


bool = dtype("bool", 0, 1, Category.BOOL)
uint8 = dtype("uint8", 1, 1, Category.INTEGER)
int8 = dtype("int8", 2, 1, Category.INTEGER)
int16 = dtype("int16", 3, 2, Category.INTEGER)
int32 = dtype("int32", 4, 4, Category.INTEGER)
int64 = dtype("int64", 5, 8, Category.INTEGER)
float16 = dtype("float16", 6, 2, Category.FLOAT)
bfloat16 = dtype("bfloat16", 7, 2, Category.FLOAT)
float32 = dtype("float32", 8, 4, Category.FLOAT)
float64 = dtype("float64", 9, 8, Category.FLOAT)
complex64 = dtype("complex64", 10, 8, Category.COMPLEX)
complex128 = dtype("complex128", 11, 16, Category.COMPLEX)
uint16 = dtype("uint16", 12, 2, Category.INTEGER)
uint32 = dtype("uint32", 13, 4, Category.INTEGER)
uint64 = dtype("uint64", 14, 8, Category.INTEGER)
float8_e4m3fn = dtype("float8_e4m3fn", -1, 1, Category.FLOAT)
float8_e4m3fnuz = dtype("float8_e4m3fnuz", -1, 1, Category.FLOAT)
float8_e5m2 = dtype("float8_e5m2", -1, 1, Category.FLOAT)
float8_e5m2fnuz = dtype("float8_e5m2fnuz", -1, 1, Category.FLOAT)
float8_e8m0fnu = dtype("float8_e8m0fnu", -1, 1, Category.FLOAT)

_default = float32
on_default_change: list[Callable[[], None]] = []


def get_default_dtype() -> dtype:
    """The type that Python floats and the factories take."""
    return _default


def set_default_dtype(d: dtype, /) -> None:
    """Choose the floating-point type that Python floats and the factories take."""
    global _default
    if d not in (float16, bfloat16, float32, float64):
        raise TypeError(f"set_default_dtype: the default must be a floating-point dtype, not {d}.")
    if d is not _default:
        _default = d
        for listener in on_default_change:
            listener()


def default_of(category: Category) -> dtype:
    """The type that a Python number of this category takes when no tensor decides."""
    return (bool, int64, _default, _default.to_complex())[category]


def floating(d: dtype) -> dtype:
    """The result type of a function such as `exp`: integers become the default float."""
    return d if d._differentiable else _default


def widened(d: dtype) -> dtype:
    """The type in which `d` is computed."""
    return float32 if d._narrow else d


def promote_types(type1: dtype, type2: dtype) -> dtype:
    """The smallest type that holds both."""
    if type1 is type2:
        return type1
    low, high = sorted((type1, type2), key=lambda d: (d._category, d.itemsize))
    if high.is_complex:
        return complex128 if low is float64 else high
    if low._category is not high._category:
        return high
    if high.is_floating_point and low.itemsize > 1:
        return float32 if high.itemsize == 2 else high
    if high.is_floating_point or {low, high} & {uint16, uint32, uint64}:
        raise RuntimeError(f"{type1} and {type2} have no common type. Convert one of them with .to(dtype).")
    return int16 if high.itemsize == 1 else high


def can_cast(from_: dtype, to: dtype) -> builtins.bool:
    """Whether a result of type `from_` may be written into a tensor of type `to`."""
    return from_._category <= to._category


_BY_NUMPY: dict[np.dtype[Any], dtype] = {}


def from_numpy_dtype(kind: np.dtype[Any]) -> dtype:
    if (found := _BY_NUMPY.get(kind)) is not None:
        return found
    if kind.name not in BY_NAME:
        raise TypeError(f"a NumPy array of {kind} cannot become a tensor: its elements must be numbers or booleans.")
    return _BY_NUMPY.setdefault(kind, BY_NAME[kind.name])


def as_dtype(value: object) -> dtype:
    """Read a `dtype=` argument; Python's own number types stand for their widest dtype."""
    if isinstance(value, dtype):
        return value
    for python, ours in ((builtins.bool, bool), (int, int64), (float, float64), (complex, complex128)):
        if value is python:
            return ours
    raise TypeError(f"dtype must be a dtype such as torch.float32, not {value!r}.")


class finfo:
    """The limits of a floating-point type."""

    def __init__(self, type: dtype | builtins.type[float] | None = None) -> None:
        real = (_default if type is None else as_dtype(type)).to_real()
        if not real.is_floating_point:
            raise TypeError(f"finfo: {real} is not a floating-point type. Use iinfo.")
        limits: Any = (__import__("ml_dtypes") if real._narrow else np).finfo(real._numpy)
        self.bits, self.dtype = real.itemsize * 8, real._name
        self.eps, self.max, self.min = float(limits.eps), float(limits.max), float(limits.min)
        self.tiny = self.smallest_normal = float(limits.smallest_normal)
        self.resolution = 10.0 ** -int(limits.precision)

    def __repr__(self) -> str:
        fields = ("resolution", "min", "max", "eps", "smallest_normal", "tiny")
        return f"finfo({', '.join(f'{name}={getattr(self, name):g}' for name in fields)}, dtype={self.dtype})"


class iinfo:
    """The limits of an integer type."""

    def __init__(self, type: dtype | builtins.type[int]) -> None:
        integer = as_dtype(type)
        if integer._category is not Category.INTEGER:
            raise TypeError(f"iinfo: {integer} is not an integer type. Use finfo for floats.")
        limits = np.iinfo(integer._numpy)
        self.bits, self.dtype, self.min, self.max = limits.bits, integer._name, int(limits.min), int(limits.max)

    def __repr__(self) -> str:
        return f"iinfo(min={self.min}, max={self.max}, dtype={self.dtype})"


dtype.__module__ = "danlu"  # pickles name the public place
