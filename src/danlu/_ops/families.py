"""What the families of operators share: calling a primitive, publishing one as it is, and laying out a result."""

from __future__ import annotations

from typing import Any

from danlu._core.arrays import Array, ArrayModule
from danlu._core.dispatch import bind
from danlu._core.primitive import Elementwise, Primitive
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor
from danlu._core.writes import bind_into
from danlu._ops.registry import DANLU, METHOD, Function, Operand, Place, publish


def apply(primitive: type[Primitive], inputs: tuple[Any, ...], into: Tensor | None, params: Any = ()) -> Tensor:
    """`bind`, or `bind_into` where there is a tensor to write."""
    return bind(primitive, inputs, params) if into is None else bind_into(into, primitive, inputs, params)


def unary(primitive: type[Primitive], *names: str, places: Place = DANLU | METHOD, inplace: bool = True) -> Function:
    """Publish a primitive of one input under `names`, by default its own."""

    def function(input: Tensor, *, into: Any = None) -> Tensor:
        return bind(primitive, (input,)) if into is None else bind_into(into, primitive, (input,))

    names = names or (primitive.name,)
    function.__name__, function.__doc__ = names[0], f"Element by element: {primitive.__doc__}"
    publish(function, places, *names, inplace=places & (DANLU | METHOD) if inplace else False)
    return function


def binary(primitive: type[Primitive], *names: str, inplace: bool = True) -> Function:
    """Publish a primitive of two inputs under `names`, by default its own."""

    def function(input: Operand, other: Operand, *, into: Any = None) -> Tensor:
        return bind(primitive, (input, other)) if into is None else bind_into(into, primitive, (input, other))

    names = names or (primitive.name,)
    function.__name__, function.__doc__ = names[0], f"Element by element: {primitive.__doc__}"
    publish(function, DANLU | METHOD, *names, inplace=inplace)
    return function


class Pairwise(Elementwise):
    """A function of two inputs that NumPy has under the name `ufunc`."""

    ufunc: str

    def compute(self, xp: ArrayModule, a: Array, b: Array) -> Array:
        return getattr(xp, self.ufunc)(a, b)


def keeping_channels_last(result: Spec, x: Spec) -> Spec:
    """`result`, laid out channels-last if `x` is a batch of images or volumes that lies so."""
    return result.channels_last() if x.ndim in (4, 5) and x.is_channels_last and not x.is_contiguous else result
