"""Checks of a tensor's values that are part of the computation, so that Python need not read a value to make them."""

from __future__ import annotations

from danlu._core.arrays import Array, ArrayModule
from danlu._core.primitive import Primitive
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor
from danlu._ops.families import apply


class Checked(Primitive):
    """x itself, or an error that names the first element that is not `valid`."""

    def infer(self, x: Spec, valid: Spec, *, error: type[Exception], rule: str) -> Spec:
        return x.like()

    def compute(self, xp: ArrayModule, x: Array, valid: Array, *, error: type[Exception], rule: str) -> Array:
        if not valid.all():
            raise error(f"{rule}, but holds {x[~valid][0]:g}.")
        return x

    def gradient_x(self, g: Tensor) -> Tensor:
        return g


def checked(x: Tensor, valid: Tensor, error: type[Exception], rule: str) -> Tensor:
    """A copy of `x`, if `valid` holds for every element. `rule` begins the error's message."""
    return apply(Checked, (x, valid), None, (error, rule))
