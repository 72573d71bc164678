"""Jacobians, Hessians and their products with vectors, for functions of tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import danlu
from danlu._core.tensor import Tensor
from danlu.autograd._passes import grad
from danlu.autograd.grad_mode import enable_grad

__all__ = ["hessian", "hvp", "jacobian", "jvp", "vhp", "vjp"]


def _tensors(values: Any, what: str) -> tuple[Tensor, ...]:
    found = values if isinstance(values, tuple) else (values,)
    if not all(isinstance(x, Tensor) for x in found):
        raise TypeError(f"the {what} must be a tensor or a tuple of tensors.")
    return found


def _shaped_as(model: Any, values: Sequence[Any]) -> Any:
    return tuple(values) if isinstance(model, tuple) else values[0]


def _check_strategy(name: str, strategy: str) -> None:
    if strategy not in ("forward-mode", "reverse-mode"):
        raise ValueError(f"{name} must be 'forward-mode' or 'reverse-mode', not {strategy!r}.")


class _Problem:
    """One evaluation of a function on inputs that require grad."""

    def __init__(self, func: Callable[..., Any], inputs: Any, create_graph: bool, strict: bool) -> None:
        self.given, self.create_graph, self.strict = inputs, create_graph, strict
        self.inputs = [
            x[...] if create_graph and x.requires_grad else x.detach().requires_grad_()
            for x in _tensors(inputs, "inputs")
        ]
        self.result = func(*self.inputs)
        self.outputs = _tensors(self.result, "outputs")

    def pull(self, outputs: Sequence[Tensor], inputs: Sequence[Tensor], v: Sequence[Any], graph: bool) -> list[Tensor]:
        """The product of `v` with the Jacobian; zeros for an input that has no influence."""
        live = [(y, g) for y, g in zip(outputs, v, strict=True) if y.requires_grad]
        found: Sequence[Any] = [None] * len(inputs)
        if live:
            found = grad([y for y, _ in live], inputs, [g for _, g in live], True, graph, allow_unused=True)
        if self.strict and (len(live) < len(outputs) or any(g is None for g in found)):
            raise RuntimeError("strict=True, but an output is independent of an input.")
        return [danlu.zeros_like(x) if g is None else g for x, g in zip(inputs, found, strict=True)]

    def push(self, outputs: Sequence[Tensor], v: Sequence[Any]) -> list[Tensor]:
        """The product of the Jacobian with `v`: the pullback is linear in its vector, so differentiate it."""
        seeds = [danlu.zeros_like(y, requires_grad=True) for y in outputs]
        return self.pull(self.pull(outputs, self.inputs, seeds, True), seeds, v, self.create_graph)

    def slopes(self) -> list[Tensor]:
        if isinstance(self.result, tuple) or self.result.numel() != 1:
            raise RuntimeError("the function must return a tensor with one element.")
        return self.pull(self.outputs, self.inputs, [None], True)

    def vector(self, v: Any, like: Sequence[Tensor]) -> Sequence[Tensor]:
        if v is None and len(like) == 1 and like[0].numel() == 1:
            return [danlu.ones_like(like[0])]
        if v is None or [x.shape for x in _tensors(v, "vector v")] != [x.shape for x in like]:
            raise RuntimeError(f"v must have the shapes {[tuple(x.shape) for x in like]}.")
        return _tensors(v, "vector v")

    def answer(self, model: Any, values: Sequence[Tensor]) -> Any:
        return _shaped_as(model, [x if self.create_graph else x.detach() for x in values])

    def matrix(self, outputs: Sequence[Tensor]) -> list[Any]:
        blocks = []
        for y in outputs:
            rows = [self.pull([element], self.inputs, [None], self.create_graph) for element in y.reshape(-1)]
            columns = [
                danlu.stack([row[i] for row in rows]) if rows else x.new_zeros(0) for i, x in enumerate(self.inputs)
            ]
            shaped = [column.view(y.shape + x.shape) for column, x in zip(columns, self.inputs, strict=True)]
            blocks.append(self.answer(self.given, shaped))
        return blocks


@enable_grad()
def vjp(func: Callable[..., Any], inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """(func(*inputs), v times its Jacobian)."""
    p = _Problem(func, inputs, create_graph, strict)
    return p.answer(p.result, p.outputs), p.answer(
        inputs, p.pull(p.outputs, p.inputs, p.vector(v, p.outputs), create_graph)
    )


@enable_grad()
def jvp(func: Callable[..., Any], inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """(func(*inputs), its Jacobian times v)."""
    p = _Problem(func, inputs, create_graph, strict)
    return p.answer(p.result, p.outputs), p.answer(p.result, p.push(p.outputs, p.vector(v, p.inputs)))


@enable_grad()
def vhp(func: Callable[..., Any], inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """(func(*inputs), v times its Hessian)."""
    p = _Problem(func, inputs, create_graph, strict)
    return p.answer(p.result, p.outputs), p.answer(
        inputs, p.pull(p.slopes(), p.inputs, p.vector(v, p.inputs), create_graph)
    )


@enable_grad()
def hvp(func: Callable[..., Any], inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """(func(*inputs), its Hessian times v)."""
    p = _Problem(func, inputs, create_graph, strict)
    return p.answer(p.result, p.outputs), p.answer(inputs, p.push(p.slopes(), p.vector(v, p.inputs)))


@enable_grad()
def jacobian(
    func: Callable[..., Any],
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:
    """For each output and each input, a block of shape output.shape + input.shape. The last two arguments are hints."""
    _check_strategy("jacobian: strategy", strategy)
    p = _Problem(func, inputs, create_graph, strict)
    return _shaped_as(p.result, p.matrix(p.outputs))


@enable_grad()
def hessian(
    func: Callable[..., Any],
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:
    """The Jacobian of the gradient of a function with one value. The last two arguments are hints."""
    _check_strategy("hessian: outer_jacobian_strategy", outer_jacobian_strategy)
    p = _Problem(func, inputs, create_graph, strict)
    return _shaped_as(inputs, p.matrix(p.slopes()))
