"""How to make again what a call has left behind: its results, their autograd history, and the leaves' gradients.

The objects of the recorded call are walked once. Whatever the call made becomes a step that makes its like, and
whatever was there before is shared. So a replayed forward pass has a graph, and differentiates, like an eager one.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter, itemgetter
from typing import Any

from danlu._core.devices import CPU, device
from danlu._core.generator import Generator
from danlu._core.nodes import AccumulateGrad, Node, next_order
from danlu._core.private_layout import PrivateLayout
from danlu._core.recipes import PrimitiveNode
from danlu._core.spec import Spec
from danlu._core.storage import Clock, Storage
from danlu._core.tensor import Tensor, wrap
from danlu._core.writes import CopySlices
from danlu._graph.watcher import CallWatcher, Draws, Obstacle, random_places
from danlu._native import Memory

_RESULTS, _DRAWS, _GIVEN = range(3)  # the first places of the pool
Stream = Mapping[Generator, tuple[int, int]]  # the keys and the first counters of a replay


def drawn(stream: Stream, draws: Draws) -> int:
    """As a kernel's signed argument."""
    key, first = stream[draws.generator]
    value = key if draws.skip is None else (first + draws.skip) % 2**64
    return value - 2**64 if value >= 2**63 else value


class Blueprint:
    """Steps over a pool of values. Each calls a function on some places of the pool, and fills another."""

    def __init__(self, watcher: CallWatcher, made: Mapping[Storage, int], roots: Sequence[Any]) -> None:
        drafter = _Drafter(watcher, made)
        self._roots = [drafter.place(root) for root in roots]
        drafter.fill_nodes()
        self._pool, self._steps, self.buffers = drafter.pool, drafter.steps, drafter.buffers

    def build(self, given: list[Tensor], results: Mapping[int, Memory], stream: Stream) -> list[Any]:
        pool = self._pool.copy()
        pool[: _GIVEN + len(given)] = results, stream, *given
        for place, function, arguments in self._steps:
            pool[place] = function(*arguments(pool))
        return [pool[place] for place in self._roots]


class _Drafter:
    def __init__(self, watcher: CallWatcher, made: Mapping[Storage, int]) -> None:
        self.watcher, self.made = watcher, made
        self.pool: list[Any] = [None] * (_GIVEN + len(watcher.given))
        self.steps: list[tuple[int, Callable[..., Any], Callable[[list[Any]], Sequence[Any]]]] = []
        self.buffers: set[int] = set()  # the outputs that have been met
        self._varying = set(range(len(self.pool)))
        self._places: dict[int, int] = {}  # by id
        self._clocks: dict[int, int] = {}  # apart, since a storage may be a clock in this call and not in the next
        self._nodes: list[Node] = []
        self._parts: dict[int, tuple[Callable[[Any], Any], int]] = {}  # of given tensors, by id
        for place, x in enumerate(watcher.given, _GIVEN):
            self._places.setdefault(id(x), place)
            for read in (attrgetter("_storage"), attrgetter("_edge"), attrgetter("_base"), _base_edge):
                if (part := read(x)) is not None:
                    self._parts.setdefault(id(part), (read, place))

    def _constant(self, value: Any) -> int:
        self.pool.append(value)
        return len(self.pool) - 1

    def _step(self, function: Callable[..., Any], *places: int) -> int:
        place = self._constant(None)
        self._varying.add(place)
        self.steps.append(
            (place, function, itemgetter(*places) if places[1:] else itemgetter(slice(places[0], places[0] + 1)))
        )
        return place

    def place(self, value: Any) -> int:
        """Where the pool will hold what stands for `value`."""
        if id(value) not in self._places:
            self._places[id(value)] = self._draft(value)
        return self._places[id(value)]

    def _draft(self, value: Any) -> int:
        if id(value) in self._parts:
            return self._step(*self._parts[id(value)])
        if isinstance(value, Tensor):
            return self._tensor(value)
        if isinstance(value, Node):
            return self._node(value)
        if isinstance(value, Storage) and value in self.made:
            self.buffers.add(self.made[value])
            details = self.made[value], value.version, value.writes, value.private and value.private.spec, value.device
            return self._step(_new_storage, _RESULTS, *map(self._constant, details))
        if isinstance(value, tuple):
            places = [self.place(item) for item in value]
            if not self._varying.isdisjoint(places):
                return self._step(_new_tuple, self._constant(type(value)), *places)
        return self._constant(value)

    def _clock(self, clock: Clock, of_new_tensor: bool = False) -> int:
        if id(clock) not in self._clocks:
            owner = next((place for place, x in enumerate(self.watcher.given, _GIVEN) if x._clock is clock), None)
            if owner is not None:
                place = self._step(attrgetter("_clock"), owner)
            elif type(clock) is Clock and of_new_tensor:
                place = self._step(_new_clock, self._constant(clock.version))
            else:
                place = self.place(clock)
            self._clocks[id(clock)] = place
        return self._clocks[id(clock)]

    def _tensor(self, x: Tensor) -> int:
        storage, edge, origin = self.place(x._storage), self.place(x._edge), self.place(x._origin)
        if self._varying.isdisjoint((storage, edge, origin)):
            return self._constant(x)
        if type(x) is not Tensor or vars(x) or x._grad is not None:
            raise Obstacle("returns a tensor of a subclass, or one with attributes or a gradient")
        holder = self.watcher.holders.get(x._storage)
        if holder is None:
            offset = self._constant(x._offset)
        else:
            offset = self._step(
                _shifted, _GIVEN + holder, self._constant(x._offset - self.watcher.given[holder]._offset)
            )
        clock = self._clock(x._clock, storage in self._varying)
        return self._step(_new_tensor, storage, self._constant(x._spec), offset, clock, edge, origin)

    def _node(self, node: Node) -> int:
        if isinstance(node, AccumulateGrad):
            leaf = node.variable
            if leaf is not None and (leaf._storage in self.made or leaf._storage in self.watcher.holders):
                raise Obstacle("makes a tensor that requires grad, and returns it or something that depends on it")
        elif node._order >= self.watcher.first_order and (node._edges or not node._spent):
            if node._hooks is not None or node._packed or not isinstance(node, (PrimitiveNode, CopySlices)):
                what = "a hook" if isinstance(node, (PrimitiveNode, CopySlices)) else node._label()
                raise Obstacle(f"leaves {what} for a later backward pass, which needs Python")
            self._nodes.append(node)
            return self._step(object.__new__, self._constant(type(node)))
        return self._constant(node)

    def fill_nodes(self) -> None:
        """Nodes are made blank and filled here, so that a deep graph needs no deep recursion."""
        fillings = []
        for node in self._nodes:  # grows on the way
            edges, saved = self.place(node._edges), self._saved(node)
            lags = tuple(clock.version - version for clock, version in node._clocks)
            fixed = {name: value for name, value in vars(node).items() if name not in ("_edges", "_saved", "_clocks")}
            clocks = [self._clock(clock) for clock, _ in node._clocks]
            places = self.place(node), self._constant(fixed), edges, saved, self._constant(lags), *clocks
            fillings.append((node._order, places))
        for _, places in sorted(fillings):
            self._step(_fill_node, *places)

    def _saved(self, node: Node) -> int:
        if not (isinstance(node, PrimitiveNode) and node._saved and (inputs := random_places(node._recipe.primitive))):
            return self.place(node._saved)
        places, others = [self.place(item) for item in node._saved], node._recipe.saved_others
        key, counter = (len(places) - len(others) + others.index(position) for position in inputs)
        draws = self.watcher.draws_of(node._outputs[0].device, node._saved[counter])
        places[key], places[counter] = (self._step(drawn, _DRAWS, self._constant(own)) for own in draws)
        return self._step(_new_tuple, self._constant(tuple), *places)


def _base_edge(x: Tensor) -> Any:
    return x._origin and x._origin[1]


def _shifted(x: Tensor, shift: int) -> int:
    return x._offset + shift


def _new_tuple(kind: type[tuple[Any, ...]], *items: Any) -> tuple[Any, ...]:
    return items if kind is tuple else tuple.__new__(kind, items)


def _new_clock(version: int) -> Clock:
    clock = Clock()
    clock.version = version
    return clock


def _new_storage(
    results: Mapping[int, Memory], buffer: int, version: int, writes: int, private: Spec | None, place: device
) -> Storage:
    storage = Storage(results[buffer])
    storage.version, storage.writes = version, writes
    if place is not CPU:
        storage.device = place
    if private is not None:
        storage.private = PrivateLayout(wrap(storage, private, 0, storage))
    return storage


def _new_tensor(storage: Storage, spec: Spec, offset: int, clock: Clock, edge: Any, origin: Any) -> Tensor:
    x = wrap(storage, spec, offset, clock)
    x._edge, x._origin = edge, origin
    if storage.private is not None:
        storage.private.track(x)
    return x


def _fill_node(
    node: Node, fixed: dict[str, Any], edges: Any, saved: Any, lags: tuple[int, ...], *clocks: Clock
) -> None:
    vars(node).update(fixed)
    node._edges, node._saved, node._order = edges, saved, next_order()
    if clocks:
        node._clocks = [(clock, clock.version - lag) for clock, lag in zip(clocks, lags, strict=True)]
