"""Tools for state that other threads, a fork or Ctrl-C may meet half changed.

Python changes threads and raises KeyboardInterrupt only where a function starts, a loop jumps back or a native call
has returned. So a row of plain assignments is one step, and so is a loop that runs inside one native call.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress, starmap
from operator import methodcaller
from typing import Any, Generic, TypeVar

T = TypeVar("T")

forks = [0]  # how many lie between the first process and this one


def after_fork(function: Callable[[], None]) -> Callable[[], None]:
    """Call `function` in each child, where the other threads have stopped for ever wherever they were."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=function)
    return function


@after_fork
def _count_fork() -> None:
    forks[0] += 1


class Locks(dict[int, "threading.RLock"]):
    """`with locks[forks[0]]:` takes a reentrant lock that a forked child finds free."""

    __slots__ = ()

    def __missing__(self, process: int) -> threading.RLock:
        return self.setdefault(process, threading.RLock())


_acquire, _release = methodcaller("acquire"), methodcaller("release")


def holding(every: Sequence[Locks], function: Callable[..., T], *args: Any) -> T:
    """Call `function` under many locks, which all callers must list in one order."""
    locks, held = [each[forks[0]] for each in every], list[bool]()
    releases = map(_release, compress(locks, held))
    try:
        held += map(_acquire, locks)
        return function(*args)
    finally:
        any(releases)


def assignments(changes: Iterable[tuple[object, str, Any]]) -> Iterator[None]:
    """Sets no attribute yet. `any()` of the result sets them all in one step."""
    return starmap(object.__setattr__, list(changes))


class computed_once(Generic[T]):
    """`functools.cached_property` without its lock, which before Python 3.12 a fork can leave taken."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        return vars(instance).setdefault(self._compute.__name__, self._compute(instance))  # type: ignore[no-any-return]
