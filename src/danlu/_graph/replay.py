"""A recorded call that can run again without its Python: the guards, the program, and the effects."""

from __future__ import annotations

import gc
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any
from weakref import ref

from danlu._core.concurrency import Locks, holding
from danlu._core.nodes import AccumulateGrad
from danlu._core.spent import cut_intact
from danlu._core.tensor import Tensor
from danlu._graph import nests
from danlu._graph.blueprint import Blueprint, drawn
from danlu._graph.signatures import describe
from danlu._graph.tape import Tape
from danlu._graph.variables import CONTENTS, contents_of
from danlu._graph.watcher import CallWatcher, Draws, Obstacle, Setting, Trace
from danlu._native import Memory
from danlu._native.executor import first_false


class Replay:
    def __init__(self, watcher: CallWatcher, tape: Tape, trace: Trace, result: Any, pinned: Sequence[int]) -> None:
        """`pinned` are the given tensors that were on one storage in every recording. The function may reach it
        in another way too, which only a recording with another tensor can show."""
        assert watcher.facts is not None
        self.executable, self._lines, self._facts = tape.executable, tape.lines, watcher.facts
        self._given, self._pinned = trace.given, [(place, ref(watcher.given[place]._storage)) for place in pinned]
        self._bind_buffers(watcher, tape, trace)
        if self.executable is not None:
            self.executable = self.executable.for_replay({buffer for buffer, at, _ in self._passed if at not in pinned})
        self._bind_numbers(watcher, tape, trace)
        self._bind_effects(watcher, tape, result)
        self._frozen = tuple(self._facts.all)
        if (fact := first_false(self._frozen)) is not None:
            raise Obstacle(f"changes {self._facts.describe(fact)}", watcher.assignments.get(id(fact[1])))

    def _bind_buffers(self, watcher: CallWatcher, tape: Tape, trace: Trace) -> None:
        self._passed = [(buffer, at, shift) for buffer, (at, shift) in trace.origins.items() if isinstance(at, int)]
        self._captured = []
        for buffer, storage, offset, base in tape.origins():
            if storage not in watcher.holders:
                self._captured.append((buffer, storage, offset))
                self._facts.add(base)
                if storage.private is not None:  # `base` may be an alias, which is gone when the layout changes
                    self._facts.add_attribute(storage, "private")
        self._captured_storages = {storage for _, storage, _ in self._captured}
        if self.executable is not None:
            self._check_reach(watcher)
        places = {id(x._clock): place for place, x in enumerate(watcher.given)}
        self._clocks = list(Counter(places.get(id(clock), clock) for clock, _ in watcher.written).items())
        self._written = list(Counter(watcher.holders.get(storage, storage) for _, storage in watcher.written).items())

    def _check_reach(self, watcher: CallWatcher) -> None:
        """The next arguments' storages may end where the arguments do."""
        assert self.executable is not None
        limits = {}
        for buffer, holder, shift in self._passed:
            first = watcher.given[holder]
            sharers = [
                (x._offset - first._offset - shift, x._spec) for x in watcher.given if x._storage is first._storage
            ]
            ends = [start + end for start, spec in sharers for end in spec.byte_reach]
            limits[buffer] = min(ends), max(ends)
        for op in self.executable.program.ops:
            for x in (*op.reads(), *op.outputs):
                if x.buffer in limits and x.spec.numel:
                    (low, high), (start, end) = limits[x.buffer], x.spec.byte_reach
                    if x.offset + start < low or x.offset + end > high:
                        raise Obstacle("reaches memory outside its arguments", self._lines.get(op.position))

    def _bind_numbers(self, watcher: CallWatcher, tape: Tape, trace: Trace) -> None:
        self._numbers, self._draws = tape.numbers, watcher.draws
        self._random = [(slot, x) for slot, x in enumerate(trace.numbers) if type(x) is Draws]
        settings = [(slot, x) for slot, x in enumerate(trace.numbers) if type(x) is Setting]
        self._settings = [(slot, watcher.groups[x.group][0], x.name, x.entry) for slot, x in settings]
        live = {(x.group, x.name) for _, x in settings}
        for group, before in (*self._facts.groups, *watcher.groups.values()):
            if first_false(((CONTENTS, group, None, contents_of(before)[3]),)) is not None:
                raise Obstacle("changes the settings of an optimizer")
        for number, (group, _) in watcher.groups.items():
            for name in group:
                if (number, name) not in live:
                    self._facts.add_item(group, name)

    def _bind_effects(self, watcher: CallWatcher, tape: Tape, result: Any) -> None:
        leaves: list[Any] = []
        self._structure = nests.flatten(result, leaves)
        self._reads = [(owner, use.before is not None) for owner, use in watcher.leaves if use.reads]
        self._locks = _locks_of(owner for owner, _ in self._reads if not isinstance(owner, int))
        self._takes_leaves = any(isinstance(owner, int) for owner, _ in self._reads)
        self._settles, self._owners, grads = watcher.settles, [], []
        for owner, use in watcher.leaves:
            grad = (watcher.given[owner] if isinstance(owner, int) else owner)._grad
            self._facts.add(owner)
            if not use.reads or grad is not use.before:
                self._owners.append(owner)
                grads.append(grad)
        made: dict[Any, int] = {
            storage: buffer for buffer, weak in tape.made.items() if (storage := weak()) is not None
        }
        self._blueprint = Blueprint(watcher, made, [*grads, *leaves])
        others = [buffer for buffer in made.values() if buffer not in self._blueprint.buffers]
        made.clear()
        storage = None
        if others:
            gc.collect()
        for buffer in others:
            if tape.made[buffer]() is not None:
                position = max((place for place, entry in enumerate(tape.log) if entry[1] <= buffer), default=0)
                raise Obstacle("keeps a tensor that it does not return", tape.lines.get(position))

    # Replaying

    def attempt(self, arguments: list[Tensor]) -> tuple[str | None, Any]:
        """(None, the result), or (why this replay does not fit, None)."""
        if not self._reads:
            return self._attempt(arguments.copy())
        # It adds to gradients, as other threads may.
        locks = self._locks
        if self._takes_leaves:
            locks = _locks_of(arguments[owner] if isinstance(owner, int) else owner for owner, _ in self._reads)
        return holding(locks, self._attempt, arguments.copy())

    def _attempt(self, given: list[Tensor]) -> tuple[str | None, Any]:
        refusal = self._refusal(given)
        return refusal, self._run(given) if refusal is None else None

    def _refusal(self, given: list[Tensor]) -> str | None:
        """Why this replay does not fit, or None. It appends to `given`, the arguments, the gradients that it reads."""
        if (fact := first_false(self._frozen)) is not None:
            return f"{self._facts.describe(fact)} has changed"
        if self._reads:
            count = len(given)
            for owner, present in self._reads:
                grad = (given[owner] if isinstance(owner, int) else owner)._grad
                if (grad is not None) != present:
                    return "a .grad has become None" if present else "a .grad is no longer None"
                if grad is not None:
                    given.append(grad)
            if len(given) > count and describe(given) != self._given:
                return "a .grad has another layout"
        for place, storage in self._pinned:
            if given[place]._storage is not storage():
                return "an argument that had always been the same tensor is another"
        if not self._captured_storages.isdisjoint([x._storage for x in given]):
            return "an argument shares memory with a tensor that the function uses by itself"
        for target, _ in self._written:
            if (given[target]._storage if isinstance(target, int) else target).exposed:
                return "a tensor that it writes is now shared with NumPy or another process"
        for slot, group, name, entry in self._settings:
            if name != "lr" and entry is None and bool(group[name]) != bool(self._numbers[slot]):
                return f"the setting {name!r} has been switched on or off"
        return None

    def _run(self, given: list[Tensor]) -> Any:
        numbers, stream = self._numbers.copy(), {}
        for slot, group, name, entry in self._settings:
            numbers[slot] = float(group[name] if entry is None else group[name][entry])
        if self._draws:
            stream = {generator: generator._reserve(count) for generator, count in self._draws.items()}
            for slot, draws in self._random:
                numbers[slot] = drawn(stream, draws)
        sources = {buffer: (storage, storage.memory, shift) for buffer, storage, shift in self._captured}
        for buffer, holder, shift in self._passed:
            x = given[holder]
            sources[buffer] = x._storage, x._storage.memory, x._offset + shift
        owners = [given[owner] if isinstance(owner, int) else owner for owner in self._owners]
        for leaf in owners:
            leaf._grad = None  # first, so that the new gradients can take the memory of the old
        results: dict[int, Memory] = {}
        try:
            if self.executable is not None:
                self.executable.run(sources, numbers, results, self._lines)
            self._count_writes(given)
        except BaseException:  # some may have happened, or Ctrl-C has come while they were counted
            self._count_writes(given)
            raise
        values = iter(self._blueprint.build(given, results, stream))
        for leaf in owners:
            leaf._grad = next(values)
        if self._settles:
            cut_intact()
        return nests.rebuild(self._structure, values)

    def _count_writes(self, given: list[Tensor]) -> None:
        for clock, count in self._clocks:
            (given[clock]._clock if isinstance(clock, int) else clock).version += count
        for target, count in self._written:
            (given[target]._storage if isinstance(target, int) else target).writes += count


def _locks_of(leaves: Iterable[Tensor]) -> list[Locks]:
    """Those that guard their `.grad`, in the one order that keeps threads from blocking each other for ever."""
    nodes = [leaf._edge[0] for leaf in leaves if leaf._edge is not None]
    return sorted([node._locks for node in nodes if isinstance(node, AccumulateGrad)], key=id)
