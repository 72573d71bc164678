"""Listens to one recorded call of a hybridized function, and sums it up for comparing with the next."""

from __future__ import annotations

import pickle
import random
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple
from weakref import ref

from danlu._core.devices import device
from danlu._core.generator import Generator, default_generator, generator_of, gpu_generators
from danlu._core.lines import Line, current_line
from danlu._core.nodes import AccumulateGrad, Node, next_order
from danlu._core.primitive import Primitive
from danlu._core.storage import Clock, Storage
from danlu._core.tensor import Tensor
from danlu._graph.facts import Facts
from danlu._graph.signatures import constant, describe
from danlu._graph.tape import Key, Tape


class Obstacle(Exception):
    """Why a call cannot be replayed. `action` completes the sentence "it ..."."""

    def __init__(self, action: str, line: Line | None = None) -> None:
        super().__init__(action)
        self.action, self.line = action, line

    def __str__(self) -> str:
        return f"it {self.action}" + ("" if self.line is None else f", at {self.line}")


class Setting(NamedTuple):
    """A number that is read from an optimizer's group before each replay."""

    group: int  # its id
    name: str
    entry: int | None  # in a pair such as `betas`


class Draws(NamedTuple):
    """The key of a counter-based generator, or with `skip` a counter that far behind the call's first."""

    generator: Generator
    skip: int | None


class GradUse(NamedTuple):
    leaf: ref[Tensor]
    reads: bool  # the call looked at the gradient that was there before
    before: Tensor | None


class Trace(NamedTuple):
    """Two calls with equal traces did the same. A *given* tensor is an argument, or a `.grad` that the call found."""

    key: Key | None
    numbers: tuple[Any, ...]
    origins: dict[int, tuple[int | ref[Storage], int]]  # by buffer: a given tensor or a captured storage, and an offset
    grads: tuple[tuple[int | ref[Tensor], bool, bool], ...]  # whose, whether it is read, whether there was one
    given: tuple[Any, ...]
    result: Any


def random_places(primitive: Primitive) -> tuple[int, ...]:
    """Where the counter-based generator's key and counter stand among a primitive's inputs, if it takes them."""
    names = primitive.input_names
    return (names.index("key"), names.index("counter")) if primitive.draws_random and "counter" in names else ()


def _counters() -> dict[Generator, int]:
    return {generator: generator._counter for generator in (default_generator, *gpu_generators.values())}


def _host_random_state() -> list[Any]:
    """Two calls may take the same branch by chance, as when layers are dropped at random."""
    states: list[Any] = [random.getstate()]
    if (module := sys.modules.get("numpy.random")) is not None:
        states.append(pickle.dumps(module.get_state(legacy=False)))
    return states


class CallWatcher:
    """Without `facts`, it skips what only the making of a replay needs."""

    def __init__(self, arguments: list[Tensor], facts: Facts | None) -> None:
        self.arguments, self.facts = arguments, facts
        self.obstacle: Obstacle | None = None
        self.settles = False
        self.written: list[tuple[Clock, Storage]] = []  # one entry for each write to what the call did not make
        self.groups: dict[int, tuple[dict[str, Any], dict[str, Any]]] = {}  # by id, each with a copy
        self.assignments: dict[int, Line] = {}  # by the id of a module's attributes
        self.first_order, self._first_counters = next_order(), _counters()
        self.draws: dict[Generator, int] = {}  # how many counters the call has taken
        self._host_draws = _host_random_state()
        self.given = list(arguments)
        self.holders: dict[Storage, int] = {}  # the first given tensor on each storage
        self.leaves: list[tuple[int | Tensor, GradUse]] = []  # an argument's place or a captured tensor
        self._grads: dict[int, GradUse] = {}
        self._settings: dict[int, tuple[float, Setting]] = {}  # by the number's id
        self._metadata = [(x._storage, x._spec, x._offset, x._history()) for x in arguments]

    # The events of `_core/watching.py`

    def obstruct(self, action: str) -> None:
        if self.obstacle is None:
            self.obstacle = Obstacle(action, current_line())

    def depend_on(self, subject: Any) -> None:
        if self.facts is not None:
            self.facts.add(subject)

    def depend_on_groups(self, groups: Sequence[dict[str, Any]]) -> None:
        for group in groups:
            self.groups.setdefault(id(group), (group, dict(group)))

    def assign(self, owner: Any) -> None:
        self.assignments[id(vars(owner))] = current_line()

    def live_settings(self, group: dict[str, Any]) -> dict[str, Any]:
        def live(value: Any, name: str, entry: int | None) -> Any:
            if type(value) not in (int, float):
                return value
            own = float.fromhex(float(value).hex())  # a new object, which is known by its identity
            self._settings[id(own)] = own, Setting(id(group), name, entry)
            return own

        return {
            name: tuple(live(item, name, n) for n, item in enumerate(value))
            if name != "params" and type(value) in (tuple, list)
            else live(value, name, None)
            for name, value in group.items()
        }

    def touch_grad(self, leaf: Tensor, reads: bool) -> None:
        known = self._grads.get(id(leaf))
        if known is None or known.leaf() is not leaf:
            self._grads[id(leaf)] = GradUse(ref(leaf), reads, leaf._grad if reads else None)

    def differentiate(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if type(node) is not AccumulateGrad:
                if node._order < self.first_order:
                    self.obstruct("differentiates through operations from before the call")
            elif any(x._edge and x._edge[0] is node for x in self.arguments):
                if node._hooks is not None:
                    self.obstruct("runs the hooks of an argument, and the next argument may have others")
            elif self.facts is not None:
                self.facts.add_attribute(node, "_hooks")
                if node._hooks is not None:
                    self.facts.add_object(node._hooks)
                    hooks = node._hooks
                    self.facts.add_functions(*[hook for _, hook in hooks.tensors.values()], *hooks.accumulated.values())

    def settle(self) -> None:
        self.settles = True

    # Afterwards

    def trace(self, tape: Tape, result: Any) -> Trace:
        """Raises the obstacle, if there is one."""
        if self.obstacle is not None:
            raise self.obstacle
        for x, before in zip(self.arguments, self._metadata, strict=True):
            if any(
                a is not b and a != b for a, b in zip((x._storage, x._spec, x._offset, x._edge), before, strict=True)
            ):
                raise Obstacle("changes the shape or the history of an argument in place")
        if _host_random_state() != self._host_draws:
            raise Obstacle("draws from Python's or NumPy's random numbers")
        self.draws = {own: count for own, now in _counters().items() if (count := self._drawn_before(own, now))}
        self._sort_grads({weak() for weak in tape.made.values()})
        origins: dict[int, tuple[int | ref[Storage], int]] = {}
        for buffer, storage, offset, _ in tape.origins():
            holder = self.holders.get(storage)
            origins[buffer] = (
                (ref(storage), offset) if holder is None else (holder, offset - self.given[holder]._offset)
            )
        grads = tuple(
            (owner if isinstance(owner, int) else id(owner), use.reads, use.before is not None)
            for owner, use in self.leaves
        )
        return Trace(tape.key, self._numbers(tape), origins, grads, describe(self.given), result)

    def _sort_grads(self, made: set[Any]) -> None:
        places = {id(x): place for place, x in reversed(list(enumerate(self.arguments)))}
        inner = made | {x._storage for x in self.arguments}
        for use in self._grads.values():
            leaf = use.leaf()
            if leaf is not None and (id(leaf) in places or leaf._storage not in inner):
                self.leaves.append((places.get(id(leaf), leaf), use))
                if use.before is not None:
                    self.given.append(use.before)
        for place, x in enumerate(self.given):
            self.holders.setdefault(x._storage, place)

    def _numbers(self, tape: Tape) -> tuple[Any, ...]:
        numbers = [self._settings[id(x)][1] if id(x) in self._settings else constant(x) for x in tape.numbers]
        for form, _, first, *_ in tape.log:
            if places := random_places(form.call.primitive):
                key, counter = (first + form.numbers.index(place) for place in places)
                numbers[key], numbers[counter] = self.draws_of(form.call.outputs[0].device, tape.numbers[counter])
        return tuple(numbers)

    def _drawn_before(self, generator: Generator, counter: int) -> int:
        return (counter - self._first_counters.get(generator, 0)) % 2**64

    def draws_of(self, place: device, counter: int) -> tuple[Draws, Draws]:
        """What stands for the key and for this counter of an operation at `place`."""
        generator = generator_of(place)
        self.draws.setdefault(generator, 0)
        return Draws(generator, None), Draws(generator, self._drawn_before(generator, counter))
