"""Bessel's and Airy's functions. All but the values of i0 need SciPy."""

from __future__ import annotations

from typing import Any

from danlu._core.arrays import Array, ArrayModule
from danlu._core.dispatch import bind
from danlu._core.extras import import_extra
from danlu._core.tensor import Tensor
from danlu._ops.families import unary
from danlu._ops.registry import DANLU, METHOD, SPECIAL, operator, publish
from danlu._ops.selection import where
from danlu._ops.special.normal import RealFunction


class ScipyFunction(RealFunction):
    """The function that scipy.special has under the name `function`."""

    function: str

    def compute(self, xp: ArrayModule, x: Array) -> Array:
        return getattr(import_extra("scipy.special", "scipy"), self.function)(x)


def _over(y: Tensor, x: Tensor) -> Tensor:
    """y / x, for a function of order 1, which is x / 2 near zero."""
    return where(x == 0, 0.5, y / x.masked_fill(x == 0, 1))


class I0(RealFunction):
    """the modified Bessel function of the first kind and order 0."""

    def compute(self, xp: ArrayModule, x: Array) -> Array:
        return xp.i0(x.astype(xp.float64))

    def gradient_x(self, g: Tensor, x: Tensor) -> Any:
        return g * bind(I1, (x,))


class I1(ScipyFunction):
    """the modified Bessel function of the first kind and order 1."""

    function = "i1"

    def gradient_x(self, g: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return g * (x.i0() - _over(y, x))


class I0e(ScipyFunction):
    """y = e^-|x| i0(x)."""

    function = "i0e"

    def gradient_x(self, g: Tensor, x: Tensor, y: Tensor) -> Any:
        return g * (bind(I1e, (x,)) - x.sign() * y)


class I1e(ScipyFunction):
    """y = e^-|x| i1(x)."""

    function = "i1e"

    def gradient_x(self, g: Tensor, x: Tensor, y: Tensor) -> Any:
        return g * (bind(I0e, (x,)) - x.sign() * y - _over(y, x))


class BesselJ0(ScipyFunction):
    """the Bessel function of the first kind and order 0."""

    function = "j0"

    def gradient_x(self, g: Tensor, x: Tensor) -> Any:
        return -g * bind(BesselJ1, (x,))


class BesselJ1(ScipyFunction):
    """the Bessel function of the first kind and order 1."""

    function = "j1"

    def gradient_x(self, g: Tensor, x: Tensor, y: Tensor) -> Any:
        return g * (bind(BesselJ0, (x,)) - _over(y, x))


class BesselY0(ScipyFunction):
    """the Bessel function of the second kind and order 0."""

    function = "y0"

    def gradient_x(self, g: Tensor, x: Tensor) -> Any:
        return -g * bind(BesselY1, (x,))


class BesselY1(ScipyFunction):
    """the Bessel function of the second kind and order 1."""

    function = "y1"

    def gradient_x(self, g: Tensor, x: Tensor, y: Tensor) -> Any:
        return g * (bind(BesselY0, (x,)) - y / x)


class ModifiedBesselK0(ScipyFunction):
    """the modified Bessel function of the second kind and order 0."""

    function = "k0"

    def gradient_x(self, g: Tensor, x: Tensor) -> Any:
        return -g * bind(ModifiedBesselK1, (x,))


class ModifiedBesselK1(ScipyFunction):
    """the modified Bessel function of the second kind and order 1."""

    function = "k1"

    def gradient_x(self, g: Tensor, x: Tensor, y: Tensor) -> Any:
        return -g * (bind(ModifiedBesselK0, (x,)) + y / x)


class ScaledModifiedBesselK0(ScipyFunction):
    """y = e^x k0(x)."""

    function = "k0e"

    def gradient_x(self, g: Tensor, x: Tensor, y: Tensor) -> Any:
        return g * (y - bind(ScaledModifiedBesselK1, (x,)))


class ScaledModifiedBesselK1(ScipyFunction):
    """y = e^x k1(x)."""

    function = "k1e"

    def gradient_x(self, g: Tensor, x: Tensor, y: Tensor) -> Any:
        return g * (y - bind(ScaledModifiedBesselK0, (x,)) - y / x)


class SphericalBesselJ0(RealFunction):
    """y = sin x / x; 1 at 0, and 0 at infinity."""

    def compute(self, xp: ArrayModule, x: Array) -> Array:
        return xp.where(x == 0, 1, xp.where(xp.isinf(x), 0, xp.sin(x) / x))

    def gradient_x(self, g: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return g * (x.cos() - y) / x.masked_fill(x == 0, 1)


class Airy(RealFunction):
    """Airy's function Ai, or its derivative."""

    def compute(self, xp: ArrayModule, x: Array, *, derivative: bool) -> Array:
        return import_extra("scipy.special", "scipy").airy(x)[derivative]

    def gradient_x(self, g: Tensor, x: Tensor, derivative: bool) -> Any:
        return g * x * bind(Airy, (x,), (False,)) if derivative else g * bind(Airy, (x,), (True,))


@operator(SPECIAL)
def airy_ai(input: Tensor) -> Tensor:
    """Element by element: Airy's function Ai."""
    return bind(Airy, (input,), (False,))


publish(unary(I0, places=DANLU | METHOD | SPECIAL), SPECIAL, "modified_bessel_i0")
unary(I1, "i1", "modified_bessel_i1", places=SPECIAL, inplace=False)
for _primitive in (
    *(I0e, I1e, BesselJ0, BesselJ1, BesselY0, BesselY1, SphericalBesselJ0),
    *(ModifiedBesselK0, ModifiedBesselK1, ScaledModifiedBesselK0, ScaledModifiedBesselK1),
):
    unary(_primitive, places=SPECIAL, inplace=False)
