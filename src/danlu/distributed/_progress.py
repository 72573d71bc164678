"""Operations in flight. Each is a generator that yields the MPI requests that it has to wait for.

Only MPI's non-blocking calls are used, since its blocking ones spin and never give up. Whoever waits polls, and sleeps
longer and longer while nothing moves. A thread polls for operations that nobody waits for yet.
"""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Hashable
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from danlu.distributed._errors import UNEVEN_BATCHES, DistBackendError, DistError, ranks_in_words
from danlu.distributed._mpi import library

if TYPE_CHECKING:
    from danlu.distributed._groups import ProcessGroup

Steps = Generator[list[Any], None, Any]

_BUSY = 40e-6  # CPU seconds: a poll that takes longer has moved data
_SPIN = 150e-6  # seconds without movement, after which a waiter starts to sleep
_LONGEST_NAP = 2e-3
_SECOND_LOOK = 0.25  # seconds: a rank that has failed may have done its part first
_LAST_WORDS = 2.0  # seconds for the messages of a rank that has left to arrive
_STALL = 5.0  # seconds of waiting for others to arrive, after which a rank says so; as many again make a deadlock

lock = threading.RLock()  # held round every call of MPI
_lanes: dict[Hashable, deque[Work]] = {}  # the operations of a lane run one after another
_unattended = threading.Event()
_waiters: list[Work] = []
_poller: threading.Thread | None = None
_from_threads = threading.Event()  # the program communicates in several, so one that waits does not hold up the rank


class Work:
    """An operation that was started with `async_op=True`, `isend` or `irecv`."""

    def __init__(self, group: ProcessGroup, label: str, steps: Steps, number: int = 0, peer: int | None = None) -> None:
        """A collective has its `number` within the group. A message has its `peer`, unless any rank may send it."""
        self._group, self._label, self._number, self._peer = group, label, number, peer
        self._timeout = group._timeout
        self._steps: Steps | None = steps
        self._requests: list[Any] = []
        self._rounds = 0  # of requests so far. In the first, it waits for the others to arrive.
        self._value: Any = None
        self._stalled = False  # as the roster has been told
        self._error: Exception | None = None
        self._outputs: list[Any] = []
        self._on_arrival: Callable[[], None] | None = None  # runs in the thread that learns of the end
        if threading.current_thread() is not threading.main_thread():
            _from_threads.set()
        with lock:
            _lanes.setdefault(group if number else self, deque()).append(self)
            _poll()

    def is_completed(self) -> bool:
        with lock:
            _poll()
        if self._steps is None:
            self._arrive()
        return self._steps is None or self._obstacle() is not None

    def is_success(self) -> bool:
        return self.is_completed() and self.exception() is None

    def exception(self) -> Exception | None:
        return self._error if self._steps is None else self._obstacle()

    def wait(self, timeout: timedelta | None = None) -> bool:
        """Block until the operation has ended. Raises if it has failed, or after `timeout` or the group's."""
        if self._steps is not None:
            _waiters.append(self)
            try:
                self._block((timeout or self._timeout).total_seconds())
            finally:
                _waiters.remove(self)
                self._tell(stalled=False)
        if self._error is not None:
            raise self._error
        self._arrive()
        return True

    def result(self) -> list[Any]:
        """The tensors that the operation has written."""
        self.wait()
        return self._outputs

    def _source_rank(self) -> int:
        self.wait()
        return int(self._value)

    def _detached(self) -> Work:
        """Let the operation go on while the caller does something else."""
        global _poller
        if self._steps is not None:
            if _poller is None:
                _poller = threading.Thread(target=_poll_unattended, name="danlu progress", daemon=True)
                _poller.start()
            _unattended.set()
        return self

    def _arrive(self) -> None:
        on_arrival, self._on_arrival = self._on_arrival, None
        if on_arrival is not None:
            on_arrival()

    def _block(self, seconds: float) -> None:
        start = moved = hopeful = time.monotonic()
        while True:
            with lock:
                busy = _poll()
            if self._steps is None:
                return
            now = time.monotonic()
            if busy:
                moved = now
            if (obstacle := self._obstacle()) is None:
                hopeful = now
            elif now - hopeful > _SECOND_LOOK:
                raise obstacle
            if now - start > seconds:
                raise self._lateness(seconds)
            if now - start > _STALL:
                self._look_for_deadlock()
            if now - moved > _SPIN:  # sched_yield would cost a whole time slice on a crowded core
                time.sleep(min((now - moved) / 8, _LONGEST_NAP))

    def _tell(self, stalled: bool) -> None:
        if stalled != self._stalled:
            self._stalled, group = stalled, self._group
            where = (
                "" if group._name == group._roster.world else f" in another group, of {ranks_in_words(group._ranks)}"
            )
            group._roster.post("stalled", f"{self._label}{where}" if stalled else None)

    def _look_for_deadlock(self) -> None:
        """Ranks that wait in different groups, or all for messages, never get to compare what they are doing."""
        self._tell(not _from_threads.is_set() and all(work._rounds <= 1 for work in in_flight()))
        if self._stalled and (views := self._group._roster.deadlock(_STALL)):
            raise DistBackendError(f"the ranks all wait for one another. {views}. {UNEVEN_BATCHES}")

    def _advance(self) -> bool:
        """Go as far as is possible without waiting, and return whether that was the end."""
        assert self._steps is not None
        mpi = library()
        try:
            while not self._requests or mpi.Request.Testall(self._requests):
                self._requests = next(self._steps)
                self._rounds += 1
            return False
        except StopIteration as end:
            self._value = end.value
        except mpi.Exception as error:  # most often a peer has died, which the roster is about to hear
            roster = self._group._roster
            roster.await_news(lambda: roster.failures, 2)
            self._error = self._obstacle() or DistBackendError(f"{self._label} failed on rank {roster.rank}: {error}")
        except Exception as error:
            self._error = error
        self._steps, self._requests = None, []
        return True

    def _obstacle(self) -> DistError | None:
        """Why the operation will never end, if that is known."""
        group, roster = self._group, self._group._roster
        if not roster.failures and not roster.departures:
            return None
        others = [rank for rank in group._ranks if rank != roster.rank and self._peer in (None, rank)]
        left = {rank: roster.departures[key] for rank in others if (key := (group._name, rank)) in roster.departures}
        if self._number:
            absent = [rank for rank, (count, _) in left.items() if count < self._number]
        else:
            absent = [rank for rank, (_, since) in left.items() if time.monotonic() - since > _LAST_WORDS]
            absent = absent if len(absent) == len(others) else []
        if not absent and not any(rank in roster.failures for rank in others):
            return None
        advice = f". {UNEVEN_BATCHES}" if self._number else ""
        cause = roster.first_failure() or f"{ranks_in_words(absent)} left without taking part{advice}"
        return DistBackendError(f"rank {roster.rank} waits in {self._label}, but {cause.rstrip('.')}.")

    def _lateness(self, seconds: float) -> DistError:
        group, roster = self._group, self._group._roster
        late = roster.behind(group._name, group._ranks, self._number) if self._number else []
        missing = f", which {ranks_in_words(late)} did not reach" if late else ""
        return DistBackendError(f"rank {roster.rank} has waited {seconds:g} seconds in {self._label}{missing}.")


def _poll() -> bool:
    """Advance the head of every lane, and return whether anything moved."""
    start, ended = time.thread_time(), False
    for key, lane in list(_lanes.items()):
        while lane and lane[0]._advance():
            lane.popleft()
            ended = True
        if not lane:
            del _lanes[key]
    return ended or time.thread_time() - start > _BUSY


def _poll_unattended() -> None:
    """Each poll takes the core and the GIL from the program, so they become rare while a peer is not ready."""
    nap = _LONGEST_NAP
    while _unattended.wait():
        busy = False
        if not _waiters:
            with lock:
                _poll()  # slow after a nap whether or not anything moves, as the caches are cold
                busy = _poll()
                if not _lanes:
                    _unattended.clear()
                    nap = 0.0
        nap = 0.0 if busy else min(2 * nap + _SPIN, 8 * _LONGEST_NAP)
        if nap:
            time.sleep(nap)


def in_flight() -> list[Work]:
    with lock:
        return [work for lane in _lanes.values() for work in lane]


def abandon() -> None:
    """Make no further call of MPI for the operations in flight. Their buffers stay, since MPI may still write them."""
    with lock:
        _abandoned.extend(in_flight())
        _lanes.clear()


_abandoned: list[Work] = []
