"""`hybridize`: once two calls in a row have done the same, later ones replay it without Python."""

from __future__ import annotations

import functools
import operator
import warnings
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from typing import Any
from weakref import ref

import numpy as np

from danlu._core.modes import local
from danlu._core.private_layout import publish
from danlu._core.storage import Storage
from danlu._core.tensor import Tensor
from danlu._core.watching import watchers
from danlu._graph import nests
from danlu._graph.compiled import Compiled, wrapped
from danlu._graph.differences import departure, signature_change
from danlu._graph.facts import Facts
from danlu._graph.replay import Replay
from danlu._graph.signatures import constant, describe, modes
from danlu._graph.tape import Tape
from danlu._graph.watcher import CallWatcher, Obstacle, Trace

_MOST_SIGNATURES = 64
_MOST_REPLAYS = 4  # of one signature: training and evaluation, with and without earlier gradients
_PATIENCE = 2, 5  # calls in a row that met an obstacle, or that differed from the one before, until the warning
_MOST_NEW_VALUES = 20  # calls in a row with arguments, other than tensors, that have not been seen, until the warning
_REST = 100  # calls for which a function that cannot be replayed is not watched, since that costs time


@dataclass
class _Variant:
    """What is known about the calls with one signature."""

    replays: list[Replay] = field(default_factory=list)  # the latest first
    # The last recorded call for each state of the gradients, and its given tensors' storages: None where they vary.
    traces: dict[Any, tuple[Trace, list[ref[Storage] | None]]] = field(default_factory=dict)
    seen: bool = False
    obstructed: int = 0
    differed: int = 0
    outdated: int = 0  # calls in a row that found the replay from the call before out of date
    resting: int = 0
    last_use: int = 0


class Hybridized(Compiled):
    """A function that is replayed where it can be, and compiled where it cannot."""

    def __init__(self, function: Callable[..., Any], memory_budget: int | None = None) -> None:
        super().__init__(function, memory_budget)
        self._variants: dict[Any, _Variant] = {}
        self._next_use = count().__next__
        self._latest: tuple[Any, ...] | None = None  # signature
        self._replayed = 0  # calls in a row
        self._new_values = 0
        self._obstacle: str | None = None
        self._warned = False

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any], leaves: list[Any], structure: Any) -> Any:
        mode = local.mode
        if mode.packers or mode.observers or mode.function_modes:  # they want to see each operation
            return super()._call(args, kwargs, leaves, structure)
        tensors, others = [], list[Any]()
        for leaf in leaves:
            if isinstance(leaf, Tensor):
                if leaf._storage.private is not None:
                    publish(leaf)  # the function might do so, and a replay would not
                tensors.append(leaf)
                others.append(None)
            else:
                others.append(constant(leaf))
        variant = self._variant((structure, describe(tensors), tuple(others), modes(mode)))
        reason = None
        for replay in variant.replays:
            refusal, result = replay.attempt(tensors)
            if refusal is None:
                self._replayed += 1
                variant.obstructed = variant.differed = variant.outdated = 0
                self._programs.latest = [] if replay.executable is None else [replay.executable]
                return result
            reason = reason or refusal
        if reason is not None and self._replayed:
            self._programs.reasons.append(reason)
        self._replayed = 0
        if variant.resting:
            variant.resting -= 1
            return super()._call(args, kwargs, leaves, structure)
        return self._watch(variant, args, kwargs, leaves, tensors, reason)

    def _variant(self, signature: tuple[Any, ...]) -> _Variant:
        variant, latest, self._latest = self._variants.get(signature), self._latest, signature
        if variant is not None:
            self._new_values = 0
        else:
            if latest is not None:
                self._programs.reasons.append(signature_change(latest, signature))
                self._new_values = self._new_values + 1 if latest[2] != signature[2] else 0
                if self._new_values == _MOST_NEW_VALUES:
                    self._warn(Obstacle("takes a new number or object in each call, where a replay needs a tensor"))
            by_age = sorted(self._variants.copy().items(), key=lambda entry: entry[1].last_use)
            for old, _ in by_age[:-_MOST_SIGNATURES]:
                self._variants.pop(old, None)
            variant = self._variants.setdefault(signature, _Variant())
        variant.last_use = self._next_use()
        return variant

    def _watch(
        self,
        variant: _Variant,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        leaves: list[Any],
        tensors: list[Tensor],
        refusal: str | None,
    ) -> Any:
        facts, variant.seen = Facts(leaves) if variant.seen else None, True
        if facts is not None:
            facts.add_functions(self._function)
        watcher = CallWatcher(tensors, facts)
        for leaf in leaves:
            if isinstance(leaf, (np.ndarray, set, deque, bytearray)):
                kind = "NumPy array" if isinstance(leaf, np.ndarray) else type(leaf).__name__
                watcher.obstruct(f"takes a {kind}, whose values can change unseen")
        before = _arguments(args, kwargs)
        recorder = self._recorder(leaves, watcher)
        try:
            watchers.append(watcher)
            result = recorder.call(self._function, args, kwargs)
        finally:
            if watcher in watchers:
                watchers.remove(watcher)
        try:
            if facts is not None:
                facts.close()
            after = _arguments(args, kwargs)
            if after[0] != before[0] or not all(map(operator.is_, after[1], before[1])):
                raise Obstacle("changes a list, dict or dataclass among its arguments")
            if self._learn(variant, watcher, recorder.tape, result) and refusal is not None:
                variant.outdated += 1
                if variant.outdated > _PATIENCE[1]:
                    self._give_up(variant, Obstacle(f"finds before each call that {refusal}"))
        except Obstacle as obstacle:
            variant.obstructed += 1
            if variant.obstructed >= _PATIENCE[0]:
                self._give_up(variant, obstacle)
        return result

    def _learn(self, variant: _Variant, watcher: CallWatcher, tape: Tape, result: Any) -> bool:
        """Whether a replay has come of it."""
        trace, traces = watcher.trace(tape, _outline(result)), variant.traces
        latest: Any = [(None, []), *traces.values()][-1]
        earlier, storages = traces.pop(trace.grads, latest)
        for old in list(traces)[:-_MOST_REPLAYS]:
            traces.pop(old, None)
        if trace != earlier:
            traces[trace.grads], variant.obstructed = (trace, [ref(x._storage) for x in watcher.given]), 0
            variant.differed += earlier is not None
            if earlier is not None and variant.differed >= _PATIENCE[1]:
                self._give_up(variant, departure(earlier, trace, tape))
            return False
        storages = [
            old if old and old() is x._storage else None for old, x in zip(storages, watcher.given, strict=True)
        ]
        traces[trace.grads] = trace, storages
        if watcher.facts is None:  # this was the first call to start, and another thread's has overtaken it
            return False
        pinned = [place for place, storage in enumerate(storages) if storage is not None]
        variant.replays = [Replay(watcher, tape, trace, result, pinned), *variant.replays][:_MOST_REPLAYS]
        variant.obstructed = variant.differed = 0
        self._obstacle = None
        return True

    def _give_up(self, variant: _Variant, obstacle: Obstacle) -> None:
        variant.resting, variant.obstructed, variant.differed, variant.outdated = _REST, 0, 0, 0
        self._warn(obstacle)

    def _warn(self, obstacle: Obstacle) -> None:
        self._obstacle = str(obstacle)
        if not self._warned:
            self._warned = True
            message = f"hybridize: {self._name} stays under compile, with the same results, because {obstacle}"
            if obstacle.line is None:
                warnings.warn(message, stacklevel=2)
            else:
                warnings.warn_explicit(message, UserWarning, *obstacle.line)

    def _status(self) -> str:
        if self._replayed:
            return f"hybridized, and replayed for the last {self._replayed} calls"
        if self._obstacle is not None:
            return f"hybridized, but running under compile because {self._obstacle}"
        return "hybridized, and recorded in the latest call"


def _arguments(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[nests.Structure, list[Any]]:
    leaves: list[Any] = []
    return nests.flatten((args, kwargs), leaves), leaves


def _outline(result: Any) -> Any:
    leaves: list[Any] = []
    structure = nests.flatten(result, leaves)
    return structure, [x._spec if isinstance(x, Tensor) else constant(x) for x in leaves]


def hybridize(model: Any = None, *, memory_budget: int | None = None) -> Any:
    """Like `compile`, but once two calls in a row have recorded the same program, later ones replay it without Python.

    Modules, optimizers, gradients and random numbers stay live; other side effects of Python no longer happen.
    What cannot be replayed stays under `compile`, with one warning.
    """
    if model is None:
        return functools.partial(hybridize, memory_budget=memory_budget)
    return wrapped(Hybridized, "hybridize", model, memory_budget)
