"""A graph that is ready to run, and the loop that runs it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import danlu
from danlu import Tensor
from danlu.onnx._importing.table import OPERATORS
from danlu.onnx._importing.values import MOST_KNOWN, Known, Value, known, to_array, unrecorded

Body = Callable[..., list[Value]]  # a subgraph, as an operator gets it

_CPU = danlu.device("cpu")
_MOST_REMEMBERED = 16384
# By a node's signature and inputs, so that all layers share their shape arithmetic. None stands for a large result.
_remembered: dict[tuple[Any, ...], tuple[Known, ...] | None] = {}


class Call(NamedTuple):
    """What all graphs of a model share during one call."""

    weights: Sequence[Tensor]
    device: danlu.device


@dataclass
class Node:
    kind: str
    name: str
    inputs: list[str]  # "" where an optional one is left out
    outputs: list[str]
    attributes: dict[str, Any] = field(default_factory=dict)
    subgraphs: dict[str, Graph] = field(default_factory=dict)
    direct: bool = True  # the table's function takes this node
    definition: Callable[[list[Value]], Graph] | None = None  # a graph that does the same for these inputs
    signature: str | None = None  # if the node folds
    last_uses: list[str] = field(default_factory=list)

    @property
    def reads(self) -> list[str]:
        return [name for name in self.inputs if name] + [n for graph in self.subgraphs.values() for n in graph.captured]

    def run(self, values: dict[str, Value], call: Call) -> Sequence[Value]:
        inputs = [values[name] for name in self.inputs]
        if self.signature is not None and all(x is None or type(x) is Known for x in inputs):
            results = self._fold(inputs)
            if results is not None:
                return results
        attributes = self.attributes
        if self.subgraphs:
            bodies = {name: functools.partial(graph.run, call, values) for name, graph in self.subgraphs.items()}
            attributes = attributes | bodies
        return self._apply(inputs, attributes, values, call)

    def _apply(
        self, inputs: list[Value], attributes: dict[str, Any], values: dict[str, Value], call: Call
    ) -> Sequence[Value]:
        result = OPERATORS[self.kind](inputs, attributes, call.device) if self.direct else NotImplemented
        if result is not NotImplemented:
            return result if isinstance(result, tuple) else (result,)
        if self.definition is None:
            raise NotImplementedError("this form of the operator is not supported.")
        graph = self.definition(inputs)
        return graph.run(call, values, *inputs, *[None] * (len(graph.inputs) - len(inputs)))

    def _fold(self, inputs: list[Value]) -> tuple[Known, ...] | None:
        key = (self.signature, *inputs)
        try:
            return _remembered[key]
        except KeyError:
            pass
        with unrecorded():
            made = self._apply(inputs, self.attributes, {}, Call((), _CPU))
            small = all(type(x) is Known or (isinstance(x, Tensor) and x.numel() <= MOST_KNOWN) for x in made)
            results = tuple(x if type(x) is Known else known(to_array(x)) for x in made) if small else None
        if len(_remembered) >= _MOST_REMEMBERED:
            _remembered.clear()
        _remembered[key] = results
        return results


@dataclass
class Graph:
    inputs: list[str]
    outputs: list[str]
    nodes: list[Node]
    constants: dict[str, Known]
    weights: dict[str, int]  # places in `Call.weights`
    captured: list[str]  # from the graphs around it

    def run(self, call: Call, outer: dict[str, Value], *inputs: Value) -> list[Value]:
        if len(inputs) != len(self.inputs):
            raise ValueError(f"a subgraph takes {len(self.inputs)} inputs, but gets {len(inputs)}.")
        values: dict[str, Value] = {"": None, **self.constants}
        values.update((name, call.weights[place]) for name, place in self.weights.items())
        values.update((name, outer[name]) for name in self.captured)
        values.update(zip(self.inputs, inputs, strict=True))
        for node in self.nodes:
            try:
                results = node.run(values, call)
                if len(results) < len(node.outputs):
                    raise ValueError(f"it gives {len(results)} outputs, but {len(node.outputs)} are asked for.")
            except (ValueError, RuntimeError, IndexError, TypeError) as error:
                error.args = (f"{error}\n  in the {node.kind} node {node.name!r}",)
                raise
            values.update(zip(node.outputs, results, strict=False))
            values[""] = results = None  # type: ignore[assignment]
            for name in node.last_uses:
                del values[name]
        return [values[name] for name in self.outputs]
