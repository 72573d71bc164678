"""What this package's interceptors share. Each sees the operations of a model as its own Python makes them."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Any

from danlu import Tensor
from danlu._core.dispatch import bind
from danlu._core.modes import Interceptor, switched
from danlu._core.writes import bind_into
from danlu._ops.convolution import Convolution
from danlu._ops.precision import without_autocast
from danlu._ops.products import Linear, Matmul
from danlu._ops.view_primitives import Permute

PRODUCTS = (Convolution, Linear, Matmul)  # whose second input may be a weight


def intercepting(stage: Interceptor) -> AbstractContextManager[Any]:
    return switched(interceptors=(*without_autocast(), stage), grad=False)


def passed_on(primitive: Any, inputs: tuple[Any, ...], params: tuple[Any, ...], into: Tensor | None) -> Any:
    return bind(primitive, inputs, params) if into is None else bind_into(into, primitive, inputs, params)


def is_transposition(primitive: Any, params: tuple[Any, ...]) -> bool:
    return primitive is Permute and params == ((1, 0),)


def results_of(result: Any) -> tuple[Tensor, ...]:
    return (result,) if isinstance(result, Tensor) else tuple(result)
