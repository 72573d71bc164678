"""The programs of one function, by what was recorded."""

from __future__ import annotations

import gc
from collections import deque
from collections.abc import Callable
from itertools import count

from danlu._core.concurrency import after_fork
from danlu._graph.differences import difference
from danlu._graph.executable import Executable
from danlu._graph.gpu.forms import GpuForm
from danlu._graph.runnable import Runnable
from danlu._graph.tape import Key, program_of

# The cache is bounded by the operations that it holds. A short program counts as more than it has.
_MOST_OPERATIONS, _LEAST_WEIGHT = 30_000, 400
_MOST_PARTS = 16  # of one call that `explain` shows

_next_use = count().__next__


class Programs:
    def __init__(self, budget: int | None) -> None:
        self.budget = budget
        self.latest: list[Runnable] = []  # those that ran in the latest call
        self.reasons: deque[str] = deque(maxlen=8)  # why the latest recordings were needed
        self.built = 0
        self._known: dict[Key, Runnable] = {}
        self._before: Key | None = None

    def __len__(self) -> int:
        return len(self._known)

    def find(self, key: Key) -> Runnable:
        executable = self._known.get(key)
        if executable is None:
            executable = _without_collection(lambda: self._build(key))
            self.built += 1
            if self._before is not None and not self.latest:
                self.reasons.append(difference(self._before, key)[0])
            self._make_room()
            self._known[key] = executable
        executable.last_use = _next_use()
        if not self.latest:
            self._before = key
        if len(self.latest) < _MOST_PARTS:
            self.latest.append(executable)
        return executable

    def _build(self, key: Key) -> Runnable:
        if any(type(entry[0]) is GpuForm for entry in key[0]):
            from danlu._graph.gpu.executable import GpuExecutable

            return GpuExecutable(program_of(key), self.budget)
        return Executable(program_of(key), self.budget)

    def _make_room(self) -> None:
        held = 0
        for key, _ in sorted(self._known.copy().items(), key=lambda entry: -entry[1].last_use):
            if held > _MOST_OPERATIONS:
                self._known.pop(key, None)
            held += max(len(key[0]), _LEAST_WEIGHT)


_paused = False  # whether a thread has switched the collector off here


def _without_collection(build: Callable[[], Runnable]) -> Runnable:
    """The passes make many short-lived objects and no cycles. Collections among them would double their time."""
    global _paused
    if not gc.isenabled() or _paused:
        return build()
    try:
        _paused = True
        gc.disable()
        return build()
    finally:
        _paused = False
        gc.enable()


@after_fork
def _resume_collection() -> None:
    global _paused
    if _paused:
        _paused = False
        gc.enable()
