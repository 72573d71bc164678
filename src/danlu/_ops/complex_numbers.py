"""Complex tensors, their parts, and angles. Conjugation always copies: there is no lazy conjugate."""

from __future__ import annotations

import math

from danlu._core import dtypes
from danlu._core.arrays import Array, ArrayModule
from danlu._core.dispatch import bind
from danlu._core.primitive import REALS, Elementwise, require
from danlu._core.tensor import Tensor
from danlu._core.writes import assign
from danlu._ops.families import unary
from danlu._ops.registry import DANLU, METHOD, Operand, attribute, operator, publish
from danlu._ops.views import view_as_real


class Conj(Elementwise):
    """y = Re x - i Im x."""

    def compute(self, xp: ArrayModule, x: Array) -> Array:
        return xp.conjugate(x)

    def gradient_x(self, g: Tensor) -> Tensor:
        return conj(g)


@operator()
def conj(input: Tensor) -> Tensor:
    """The complex conjugate; a real tensor itself."""
    return bind(Conj, (input,)) if input._spec.dtype.is_complex else input


publish(conj, DANLU | METHOD, "conj_physical", inplace=DANLU | METHOD)


@operator(aliases=["resolve_neg"])
def resolve_conj(input: Tensor) -> Tensor:
    """The tensor itself, since no conjugation or negation is ever left pending."""
    return input


@operator(aliases=["is_neg"])
def is_conj(input: Tensor) -> bool:
    """False, since no conjugation or negation is ever left pending."""
    return False


@attribute("mH")
@operator()
def adjoint(input: Tensor) -> Tensor:
    """The conjugate transpose of the last two dimensions. For a real tensor it is a view."""
    return conj(input.mT)


@attribute("H")
def _hermitian_transpose(input: Tensor) -> Tensor:
    """The conjugate transpose of a matrix."""
    if input.ndim not in (0, 2):
        raise RuntimeError(f"expected a matrix, but the shape is {tuple(input.shape)}. For a batch, use .mH.")
    return conj(input.T)


def _set_real(input: Tensor, value: Operand) -> None:
    assign(real(input), value)


def _set_imag(input: Tensor, value: Operand) -> None:
    assign(imag(input), value)


@attribute("real", _set_real)
@operator(DANLU)
def real(input: Tensor) -> Tensor:
    """A view of the real parts."""
    return view_as_real(input)[..., 0] if input._spec.dtype.is_complex else input


@attribute("imag", _set_imag)
@operator(DANLU)
def imag(input: Tensor) -> Tensor:
    """A view of the imaginary parts."""
    return view_as_real(input)[..., 1]


@operator()
def isreal(input: Tensor) -> Tensor:
    """Whether each element has no imaginary part."""
    return imag(input) == 0 if input.dtype.is_complex else input.new_ones(input.shape, dtype=dtypes.bool)


class Complex(Elementwise):
    """y = a + i b."""

    def output_dtype(self, common: dtypes.dtype) -> dtypes.dtype:
        return common.to_complex()

    def compute(self, xp: ArrayModule, a: Array, b: Array) -> Array:
        y = xp.empty(xp.broadcast_shapes(a.shape, b.shape), xp.result_type(a, xp.complex64))
        y.real, y.imag = a, b  # a product with i would turn an infinite part into NaN
        return y

    def gradient_a(self, g: Tensor) -> Tensor:
        return real(g)

    def gradient_b(self, g: Tensor) -> Tensor:
        return imag(g)


def _check_parts(first: Tensor, second: Tensor) -> None:
    if first.dtype is not second.dtype or first.dtype not in (dtypes.float32, dtypes.float64):
        raise RuntimeError(f"both parts must be float32 or both float64, but are {first.dtype} and {second.dtype}.")


@operator(DANLU, name="complex")
def from_parts(real: Tensor, imag: Tensor) -> Tensor:
    """The complex tensor real + i imag."""
    _check_parts(real, imag)
    return bind(Complex, (real, imag))


@operator(DANLU)
def polar(abs: Tensor, angle: Tensor) -> Tensor:
    """The complex tensor with these magnitudes and angles."""
    _check_parts(abs, angle)
    return from_parts(abs * angle.cos(), abs * angle.sin())


class Angle(Elementwise):
    """the angle of x in the complex plane, from -π to π."""

    floating = True

    def output_dtype(self, common: dtypes.dtype) -> dtypes.dtype:
        return common.to_real()

    def compute(self, xp: ArrayModule, x: Array) -> Array:
        return xp.angle(x if x.dtype.kind == "c" else x + 0)  # adding zero turns -0 into 0

    def gradient_x(self, g: Tensor, x: Tensor) -> Tensor:
        if not x.dtype.is_complex:
            return g.new_zeros(g.shape)
        return (g * 1j / conj(x.masked_fill(x == 0, 1))).masked_fill(x == 0, 0)


unary(Angle, inplace=False)


@operator(inplace=DANLU | METHOD)
def deg2rad(input: Tensor) -> Tensor:
    """Angles in radians, from degrees."""
    require(input.dtype, REALS)
    return input * (math.pi / 180)


@operator(inplace=DANLU | METHOD)
def rad2deg(input: Tensor) -> Tensor:
    """Angles in degrees, from radians."""
    require(input.dtype, REALS)
    return input * (180 / math.pi)
