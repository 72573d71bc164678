"""Finds the layers that exporters spell out in small operators, and gives them to the fused kernels."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

from danlu.onnx._importing.graph import Node
from danlu.onnx._importing.values import Array

# A pattern is (operator, *inputs), a list of alternatives, a number, or a name that binds a value. A name that starts
# with "#" binds a stored scalar, and one with "$" a stored vector or matrix.
Pattern = Any
Match = tuple[dict[str, str], tuple[Node, ...]]

_CENTRED = ("Sub", "x", ("ReduceMean", "x"))
_VARIANCE = ("ReduceMean", [("Pow", _CENTRED, 2.0), ("Mul", _CENTRED, _CENTRED)])
_NORMAL = ("Div", _CENTRED, ("Sqrt", ("Add", _VARIANCE, "#epsilon")))
_SCALED = ("Mul", _NORMAL, "$weight")
_RMS = ("Sqrt", ("Add", ("ReduceMean", [("Pow", "x", 2.0), ("Mul", "x", "x")]), "#epsilon"))
_UNIT = [("Div", "x", _RMS), ("Mul", "x", [("Reciprocal", _RMS), ("Div", 1.0, _RMS)])]
_ERF = ("Erf", [("Div", "x", math.sqrt(2)), ("Mul", "x", math.sqrt(0.5))])
_CUBE = [("Pow", "x", 3.0), ("Mul", "x", ("Mul", "x", "x"))]
_TANH = ("Tanh", ("Mul", ("Add", "x", ("Mul", _CUBE, 0.044715)), math.sqrt(2 / math.pi)))
_PRODUCT = ("MatMul", "query", "keys")
_SCORES = [("Div", _PRODUCT, "#divisor"), ("Mul", _PRODUCT, "#factor"), _PRODUCT]
_WEIGHTS = ("Softmax", [("Add", _SCORES, "mask"), *_SCORES])


def _gelu(curve: Pattern) -> Pattern:
    """x · (1 + curve) / 2, multiplied in any order."""
    gate = ("Add", curve, 1.0)
    return [("Mul", ("Mul", "x", gate), 0.5), ("Mul", ("Mul", "x", 0.5), gate), ("Mul", ("Mul", gate, 0.5), "x")]


# The new node's operator, its inputs, and what it replaces
_FUSIONS: list[tuple[str, str, Pattern]] = [
    ("danlu.LayerNorm", "x $weight $bias", [("Add", _SCALED, "$bias"), _SCALED, _NORMAL]),
    ("danlu.RMSNorm", "x $weight", [("Mul", _UNIT, "$weight"), _UNIT]),
    ("danlu.Linear", "x $weight $bias", ("Add", ("MatMul", "x", "$weight"), "$bias")),
    (
        "danlu.Attention",
        "query keys values mask",
        ("MatMul", [_WEIGHTS, ("Where", ("IsNaN", _WEIGHTS), 0.0, _WEIGHTS)], "values"),
    ),
    ("Gelu", "x", _gelu(_ERF)),
    ("danlu.TanhGelu", "x", _gelu(_TANH)),
    ("Swish", "x", ("Mul", "x", ("Sigmoid", "x"))),
]


def fuse(nodes: list[Node], stored: dict[str, Array], outputs: list[str]) -> list[Node]:
    """The last node of each match is replaced, and the others are dropped."""
    finder, kept = _Finder(nodes, stored, outputs), []
    gone: set[int] = set()
    for node in reversed(nodes):
        if id(node) not in gone:
            fused, parts = next(finder.replacements(node), (node, ()))
            gone.update(map(id, parts))
            kept.append(fused)
    return kept[::-1]


class _Finder:
    def __init__(self, nodes: list[Node], stored: dict[str, Array], outputs: list[str]) -> None:
        self.stored = stored
        self.makers = {node.outputs[0]: node for node in nodes if node.direct and len(node.outputs) == 1}
        self.readers = Counter([name for node in nodes for name in node.reads] + outputs)

    def replacements(self, root: Node) -> Iterator[tuple[Node, tuple[Node, ...]]]:
        if root.kind not in ("Add", "Mul", "Div", "MatMul") or not root.outputs:
            return
        for kind, inputs, pattern in _FUSIONS:
            for names, parts in self._matches(pattern, root.outputs[0], ({}, ())):
                sources = [names.get(name, "") for name in inputs.split()]
                inside = Counter(name for part in {id(part): part for part in parts}.values() for name in part.inputs)
                inner = [part.outputs[0] for part in parts if part is not root]
                if all(inside[name] == self.readers[name] and name not in sources for name in inner):
                    attributes = {name[1:]: self.stored[x].item() for name, x in names.items() if name[0] == "#"}
                    for part in parts:
                        if part.kind == "Softmax":
                            attributes |= part.attributes
                        elif part.kind == "IsNaN":
                            attributes["guarded"] = True
                    yield Node(kind, root.name, sources, root.outputs, attributes), parts

    def _matches(self, pattern: Pattern, value: str, match: Match) -> Iterator[Match]:
        names, parts = match
        array = self.stored.get(value)
        scalar = array is not None and array.ndim == 0
        if isinstance(pattern, list):
            for alternative in pattern:
                yield from self._matches(alternative, value, match)
        elif isinstance(pattern, float):
            if array is not None and scalar and math.isclose(array.item(), pattern, rel_tol=1e-7):
                yield match
        elif isinstance(pattern, str):
            fits = {"#": scalar, "$": array is not None and array.ndim in (1, 2)}.get(pattern[0], True)
            if fits and names.get(pattern, value) == value:
                yield names | {pattern: value}, parts
        elif (node := self.makers.get(value)) is not None and node.kind == pattern[0]:
            if any(part.kind == "Softmax" == node.kind and part is not node for part in parts):
                return
            inputs = self._plain_inputs(node)
            if len(inputs) == len(pattern) - 1:
                for order in (inputs, inputs[::-1]) if node.kind in ("Add", "Mul") else (inputs,):
                    found = [(names, (*parts, node))]
                    for inner, name in zip(pattern[1:], order, strict=True):
                        found = [longer for shorter in found for longer in self._matches(inner, name, shorter)]
                    yield from found

    def _plain_inputs(self, node: Node) -> list[str]:
        """None at all for a node whose attributes make it something else than the patterns mean."""
        if node.kind != "ReduceMean":
            return [] if "broadcast" in node.attributes else node.inputs
        axes = self.stored.get(node.inputs[1]) if len(node.inputs) > 1 else node.attributes.get("axes")
        last = axes is not None and getattr(axes, "ndim", 1) == 1 and list(axes) == [-1]
        return node.inputs[:1] if last and node.attributes.get("keepdims", 1) else []
