"""The table of operators. A function's signature says how it wants a node's inputs.

Positional parameters are the inputs, converted by their annotation. Attributes are passed by name, so one that later
opsets made an input needs no second case. A function that returns NotImplemented leaves the node to the body with which
ONNX defines the operator.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from danlu import Tensor
from danlu.onnx._importing.values import Known, Value, as_tensor, flat, number

Weight: TypeAlias = Tensor  # a layer's weight, which is trained
Fixed: TypeAlias = Tensor  # never trained
Operand: TypeAlias = Any  # a tensor, or a number in place of a known scalar
Ints: TypeAlias = list[int]
Floats: TypeAlias = list[float]
Number: TypeAlias = Any
Setting: TypeAlias = Any  # a `Value`, which is `Known` if the file stores it

_CONVERTERS: dict[str, Callable[[Value, Any], Any]] = {
    **dict.fromkeys(("Tensor", "Weight", "Fixed"), as_tensor),
    **dict.fromkeys(("Ints", "Floats"), lambda value, _: flat(value)),
    **dict.fromkeys(("Value", "Setting"), lambda value, _: value),
    "Number": lambda value, _: number(value),
    "Operand": lambda value, to: value.flat[0] if type(value) is Known and not value.ndim else as_tensor(value, to),
}
READ_BY_PYTHON = frozenset({"Ints", "Floats", "Number", "Setting"})
# Keyword parameters that are no attributes: the node's opset, its number of outputs, and where tensors are made.
CONTEXT = frozenset({"opset", "outputs", "device"})


class Operator:
    """With `folds`, a node whose inputs are all known is computed once, and its results are known too."""

    def __init__(self, function: Callable[..., Any], folds: bool, attributes_of: Callable[..., Any] | None) -> None:
        parameters = [p for p in inspect.signature(function).parameters.values() if p.kind is not p.VAR_KEYWORD]
        if attributes_of is not None:
            parameters += [p for p in inspect.signature(attributes_of).parameters.values() if p.kind is p.KEYWORD_ONLY]
        inputs = [p for p in parameters if p.kind is not p.KEYWORD_ONLY]
        self.function, self.folds = function, folds
        self.kinds = ["Tensor" if p.annotation is p.empty else p.annotation.split()[0] for p in inputs]
        self.variadic = any(p.kind is p.VAR_POSITIONAL for p in inputs)
        self.names = {p.name for p in parameters}
        self.required = [p.name for p in parameters if p.default is p.empty and p.kind is not p.VAR_POSITIONAL]
        self.input_names = [p.name for p in inputs]

    def kind(self, place: int) -> str:
        return self.kinds[min(place, len(self.kinds) - 1)]

    def __call__(self, inputs: list[Value], attributes: dict[str, Any], device: Any) -> Any:
        given = [x if x is None else _CONVERTERS[self.kind(place)](x, device) for place, x in enumerate(inputs)]
        if "device" in self.names:
            return self.function(*given, **attributes, device=device)
        return self.function(*given, **attributes)


OPERATORS: dict[str, Operator] = {}  # outside the default domain, a name starts with its domain and a dot
_Function = TypeVar("_Function", bound=Callable[..., Any])


def operator(
    *names: str, folds: bool = True, attributes_of: Callable[..., Any] | None = None
) -> Callable[[_Function], _Function]:
    """With `attributes_of`, the function takes that one's attributes too, to hand them on."""

    def register(function: _Function) -> _Function:
        OPERATORS.update(dict.fromkeys(names, Operator(function, folds, attributes_of)))
        return function

    return register


def choose(name: str, value: Any, options: dict[Any, Any]) -> Any:
    """The entry for an attribute's value."""
    if value not in options:
        raise NotImplementedError(f"{name}={value!r} is not supported, only {', '.join(map(repr, options))}.")
    return options[value]


def from_front(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise IndexError(f"there is no axis {axis} among {rank}.")
    return axis % rank
