"""From the parameter names of a primitive's gradient methods to nodes that save just what those ask for."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import cache
from operator import itemgetter
from typing import Any

from danlu._core import sparse
from danlu._core.nodes import Gradients, Node
from danlu._core.primitive import Call, Primitive
from danlu._core.spent import second_time
from danlu._core.tensor import Tensor

_OUTPUT = re.compile(r"y(\d?)")


def gradient_methods(primitive: type[Primitive]) -> dict[str | None, tuple[str, ...]]:
    """The parameter names of each gradient method, by its input; None is the key of the joint `gradient`."""
    methods: dict[str | None, tuple[str, ...]] = {}
    for key in (None, *primitive.input_names):
        if (method := getattr(primitive, _method_name(key), None)) is not None:
            code = method.__code__
            methods[key] = code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]
    clashes = [name for name in primitive.input_names if name in ("g", "gs", "needs") or _OUTPUT.fullmatch(name)]
    if methods and clashes:
        raise TypeError(f"{primitive.__name__}: an input cannot be called {clashes[0]!r}, which gradients reserve.")
    return methods


def _method_name(key: str | None) -> str:
    return "gradient" if key is None else f"gradient_{key}"


class PrimitiveNode(Node):
    _recipe: Recipe

    def _backward(self, grads: Gradients, needs: Sequence[bool] | None) -> Sequence[Tensor | None]:
        recipe = self._recipe
        if needs is None:
            needs = recipe.needs
        pool = (grads[0], grads, needs, *(self._unpack() if self._saved else ()), *recipe.constants)
        results: Gradients = [None] * len(needs)
        for position, method, arguments in recipe.steps:
            if position is None:
                return method(*arguments(pool))  # type: ignore[no-any-return]
            if needs[position]:
                results[position] = method(*arguments(pool))
        return results

    def _saved_tensor(self, label: int | str) -> Tensor:
        """An input by its position, or with "y" the first output."""
        labels = [*self._recipe.saved_inputs, *["y" if number == 0 else None for number in self._recipe.saved_outputs]]
        if label not in labels:
            raise AttributeError(f"{self._label()} does not save that tensor.")
        if not self._saved:
            raise second_time(self)
        return self._unpack()[labels.index(label)]  # type: ignore[no-any-return]

    _saved_self = property(lambda self: self._saved_tensor(0))
    _saved_other = property(lambda self: self._saved_tensor(1))
    _saved_result = property(lambda self: self._saved_tensor("y"))


@cache
def _node_class(name: str, spends: bool) -> type[PrimitiveNode]:
    return type(name, (PrimitiveNode,), {"_spends": spends})


def _picking(places: Sequence[int]) -> Callable[[tuple[Any, ...]], tuple[Any, ...]]:
    """The function that takes these entries from a tuple."""
    if len(places) > 1:
        return itemgetter(*places)
    return itemgetter(slice(places[0], places[0] + 1) if places else slice(0))


class Recipes(dict[bytes, "Recipe"]):
    """The recipes of one plan, by which inputs need a gradient."""

    def __init__(self, call: Call) -> None:
        self.call = call

    def __missing__(self, needs: bytes) -> Recipe:
        return self.setdefault(needs, Recipe(self.call, tuple(map(bool, needs))))


class Recipe:
    """What the nodes of one plan save and call, given which inputs need a gradient.

    `bind` makes a `node_class` and hangs the `differentiable` outputs on it. The node saves the inputs at
    `saved_inputs`, aliases of the outputs at `saved_outputs` and the numbers at `saved_others`, in that order.
    Each method's arguments are picked from one pool: (g, gs, needs, *saved, *constants).
    """

    __slots__ = (
        "constants", "differentiable", "needs", "node_class", "outputs", "own", "primitive", "saved_inputs",
        "saved_others", "saved_outputs", "saves", "single", "steps",
    )  # fmt: skip

    def __init__(self, call: Call, needs: tuple[bool, ...]) -> None:
        primitive, count = call.primitive, len(call.inputs)
        methods = gradient_methods(type(primitive))
        chosen: list[tuple[int | None, str | None]] = [(None, None)]
        if None not in methods:
            chosen = [(p, key) for p, key in enumerate(primitive.input_names) if key in methods and needs[p]]
        asked = {name for _, key in chosen for name in methods[key]}

        positions = [p for name in primitive.input_names if name in asked for p in primitive.positions(name, count)]
        self.saved_inputs = tuple(p for p in positions if (x := call.inputs[p]) is not None and not x.is_number)
        self.saved_outputs = tuple(sorted(int(found[1] or 0) for found in map(_OUTPUT.fullmatch, asked) if found))
        self.saved_others = tuple(p for p in positions if p not in self.saved_inputs)
        self.saves = bool(positions or self.saved_outputs)
        spends = bool(self.saved_inputs or self.saved_outputs or (positions and primitive.spends_numbers))

        self.primitive = primitive
        self.needs, self.outputs, self.single = needs, call.outputs, call.single
        reached = range(len(call.outputs) if "gs" in asked else len(chosen[:1]))
        self.differentiable = tuple(number for number in reached if call.outputs[number].dtype._differentiable)
        places = enumerate(self.saved_outputs, len(self.saved_inputs))
        self.own = [(place, number) for place, number in places if number in self.differentiable]
        self.node_class = _node_class(primitive.node_name, spends)
        self.constants: list[Any] = []
        self.steps = [
            (position, getattr(primitive, _method_name(key)), self._picker(call, methods[key]))
            for position, key in chosen
        ]
        if sparse.concerns(call):
            self.steps = [(p, sparse.gradient_for(call, p, method), picker) for p, method, picker in self.steps]

    def _picker(self, call: Call, names: Sequence[str]) -> Callable[[tuple[Any, ...]], Sequence[Any]]:
        places = [self._place(call, name) for name in names]
        if not any(isinstance(place, list) for place in places):
            return _picking(places)
        return lambda pool: [tuple(pool[i] for i in p) if isinstance(p, list) else pool[p] for p in places]

    def _place(self, call: Call, name: str) -> Any:
        """Where the value called `name` stands in the pool; a list of places for a variadic input."""
        primitive = call.primitive
        labels = ["g", "gs", "needs", *self.saved_inputs, *[f"y{n or ''}" for n in self.saved_outputs]]
        labels += self.saved_others
        if name in labels:
            return labels.index(name)
        stem = name if name in primitive.input_names else name.removesuffix("_spec")
        if name in call.params:
            constant = call.params[name]
        elif name.removesuffix("_order") in primitive.input_names and stem not in primitive.input_names:
            constant = call.inputs[primitive.input_names.index(name.removesuffix("_order"))].order
        elif stem in primitive.input_names:
            positions = primitive.positions(stem, len(call.inputs))
            many = primitive.variadic and stem == primitive.input_names[-1]
            if stem == name:
                return [labels.index(p) for p in positions] if many else labels.index(positions[0])
            specs = tuple(call.inputs[p] and call.inputs[p].public for p in positions)
            constant = specs if many else specs[0]
        elif name == "y_spec":
            constant = call.outputs[0] if call.single else call.outputs
        else:
            raise TypeError(f"{type(primitive).__name__}: a gradient asks for {name!r}, which the primitive lacks.")
        self.constants.append(constant)
        return len(labels) + len(self.constants) - 1
