"""Who is still in the job. MPI does not say, so every rank keeps a connection to a log of events on rank 0."""

from __future__ import annotations

import contextlib
import json
import os
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from danlu.distributed._errors import DistBackendError, DistNetworkError, ranks_in_words
from danlu.distributed._stores import TCPStore

Counts = dict[str, int]  # how many collectives a rank has begun in each group, by the group's name


def never_joined(rank: int, size: int, others: Sequence[int]) -> list[int]:
    """Those of the `others` that `danlu launch` has seen end, which they may do before they reach the roster."""
    folder = os.environ.get("DANLU_LAUNCH_NOTES")
    if folder is None or (os.environ.get("RANK"), os.environ.get("WORLD_SIZE")) != (str(rank), str(size)):
        return []
    return [other for other in others if os.path.exists(f"{folder}/{other}.ended")]


class Roster:
    """One rank's knowledge of the others, which a thread keeps up to date."""

    def __init__(self, store: TCPStore, rank: int, size: int) -> None:
        self.store, self.rank, self.size = store, rank, size
        self.begun: Counts = {}  # by this rank
        self.world = ""  # the name of the latest default group
        self.failures: dict[int, str] = {}  # what has happened to ranks that ended badly, the first one first
        self.departures: dict[tuple[str, int], tuple[int, float]] = {}  # (group, rank) -> its count, and since when
        self.ended: set[int] = set()
        self._stalls: dict[int, tuple[str, float]] = {}  # the ranks that wait in vain: in what, and since when
        self._positions: dict[int, Counts] = {}
        self._changed = threading.Condition()
        store._request("will", ["append", "events", json.dumps(["gone", rank, None]) + "\n"])
        listener = TCPStore(store.host, store.port, timeout=store.timeout)
        threading.Thread(target=self._listen, args=(listener,), name="danlu roster", daemon=True).start()

    def post(self, kind: str, detail: Any = None) -> None:
        with contextlib.suppress(DistNetworkError):  # the listener reports that rank 0 has gone
            self.store._request("append", "events", json.dumps([kind, self.rank, detail]) + "\n")

    def _listen(self, listener: TCPStore) -> None:
        start = 0
        try:
            while True:
                news = listener._request("tail", "events", start)
                start += len(news)
                for line in news.splitlines():
                    self._note(*json.loads(line))
        except DistNetworkError:
            self._note("gone", 0, None)
            with self._changed:
                self.ended.update(range(self.size))  # nothing more will be heard of anybody
                self._changed.notify_all()

    def _note(self, kind: str, rank: int, detail: Any) -> None:
        if kind == "roll call":
            return self.post("position", dict(self.begun))
        with self._changed:
            if kind == "position":
                self._positions[rank] = detail
            elif kind == "stalled":
                self._stalls.pop(rank, None)
                if detail is not None:
                    self._stalls[rank] = detail, time.monotonic()
            elif kind == "left":
                self.departures.update({(name, rank): (count, time.monotonic()) for name, count in detail.items()})
            elif rank not in self.ended:  # "gone", or "ended" with the cause of a failure
                if kind == "gone" or detail is not None:
                    self.failures[rank] = detail or "has died"
                self.ended.add(rank)
            self._changed.notify_all()

    def await_news(self, condition: Callable[[], object], seconds: float | None) -> None:
        with self._changed:
            self._changed.wait_for(condition, seconds)

    def first_failure(self) -> str | None:
        return next((f"rank {rank} {cause}" for rank, cause in list(self.failures.items())), None)

    def behind(self, group: str, ranks: Sequence[int], number: int) -> list[int]:
        """Those of `ranks` that have not begun the group's collective `number`, or do not answer."""
        positions = self._roll_call(ranks)
        return [rank for rank in ranks if positions.get(rank, {}).get(group, 0) < number]

    def _roll_call(self, ranks: Sequence[int]) -> dict[int, Counts]:
        positions: dict[int, Counts] = {}
        self._positions = positions
        self.post("roll call")
        self.await_news(lambda: all(rank in positions for rank in ranks), 2)
        return positions

    def deadlock(self, seconds: float) -> str | None:
        """What the ranks wait in, if all have been stalled for so long. One that a debugger holds may yet go on."""
        stalls = dict(self._stalls)
        if len(stalls.keys() | self.ended) < self.size or not stalls:
            return None
        if time.monotonic() - max(since for _, since in stalls.values()) < seconds:
            return None
        if stalls.keys() - self._roll_call(list(stalls)).keys() or stalls != self._stalls:
            return None
        sides: dict[str, list[int]] = {}
        for rank, (label, _) in sorted(stalls.items()):
            sides.setdefault(label, []).append(rank)
        return "; ".join(f"{ranks_in_words(ranks)}: {label}" for label, ranks in sides.items())

    def exchange(self, key: str, text: str, ranks: Sequence[int], seconds: float) -> list[str]:
        """The text that each of `ranks` gives for `key`. This is for the times when they have no communicator."""
        deadline, keys = time.monotonic() + seconds, [f"{key}/{rank}" for rank in ranks]
        try:
            self.store._request("set", f"{key}/{self.rank}", text)
            while True:
                ended = self.ended | {*never_joined(self.rank, self.size, ranks)}
                values = self.store._values(keys, 0.2)
                missing = [rank for rank, value in zip(ranks, values, strict=True) if value is None]
                if not missing:
                    return [value or "" for value in values]
                if gone := [rank for rank in missing if rank in ended]:
                    cause = self.first_failure() or f"{ranks_in_words(gone)} ended without joining"
                    raise DistBackendError(f"the group cannot form: {cause}.")
                if time.monotonic() > deadline:
                    raise DistBackendError(f"{ranks_in_words(missing)} did not join within {seconds:g} seconds.")
        except DistNetworkError:
            self.await_news(lambda: self.failures, 1)
            raise DistBackendError(f"the group cannot form: {self.first_failure() or 'rank 0 has ended'}.") from None
