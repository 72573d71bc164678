"""Who is still in the job. MPI does not say, so every rank keeps a connection to a log of events on rank 0."""

from __future__ import annotations

import contextlib
import json
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from danlu.distributed._errors import DistBackendError, DistNetworkError, ranks_in_words
from danlu.distributed._stores import TCPStore

Counts = dict[str, int]  # how many collectives a rank has begun in each group, by the group's name


class Roster:
    """One rank's knowledge of the others, which a thread keeps up to date."""

    def __init__(self, store: TCPStore, rank: int, size: int) -> None:
        self.store, self.rank, self.size = store, rank, size
        self.begun: Counts = {}  # by this rank
        self.world = ""  # the name of the latest default group
        self.failures: dict[int, str] = {}  # what has happened to ranks that ended badly, the first one first
        self.departures: dict[tuple[str, int], tuple[int, float]] = {}  # (group, rank) -> its count, and since when
        self.ended: set[int] = set()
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
        positions: dict[int, Counts] = {}
        self._positions = positions
        self.post("roll call")
        self.await_news(lambda: all(rank in positions for rank in ranks), 2)
        return [rank for rank in ranks if positions.get(rank, {}).get(group, 0) < number]

    def exchange(self, key: str, text: str, ranks: Sequence[int], seconds: float) -> list[str]:
        """The text that each of `ranks` gives for `key`. This is for the times when they have no communicator."""
        deadline, keys = time.monotonic() + seconds, [f"{key}/{rank}" for rank in ranks]
        try:
            self.store._request("set", f"{key}/{self.rank}", text)
            while True:
                ended = set(self.ended)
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
