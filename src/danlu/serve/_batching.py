"""One thread runs the model. Requests that arrive while it is busy share its next batch, so none waits for company."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from danlu._core.arrays import Array

Arrays = Sequence[Array]


class _Job(NamedTuple):
    inputs: Arrays
    rows: int
    shapes: Any  # of its rows; None if it must run alone
    future: asyncio.Future[Arrays]


def padded_size(rows: int, most: int) -> int:
    """The next of 1, 2, 3, 4, 6, 8, 12, ...: each size is a program with memory of its own."""
    unit = 1 << max(rows.bit_length() - 2, 0)
    return min(-(-rows // unit) * unit, most)


class Batcher:
    """Joins requests along their first axis, up to `most` rows. With 1, they reach the model as they came."""

    def __init__(self, model: Callable[[Arrays], Arrays], most: int, count_batch: Callable[[int], None]) -> None:
        self._model, self._most, self._count_batch = model, most, count_batch
        self._waiting: list[_Job] = []
        self._changed, self._closed = threading.Condition(), False
        self._thread = threading.Thread(target=self._work, name="danlu-model", daemon=True)
        self._thread.start()

    def submit(self, inputs: Arrays) -> asyncio.Future[Arrays]:
        counts = {len(x) if x.ndim else 0 for x in inputs}
        rows = counts.pop() if len(counts) == 1 and self._most > 1 else 0
        job = _Job(
            inputs, rows, [x.shape[1:] for x in inputs] if rows else None, asyncio.get_running_loop().create_future()
        )
        with self._changed:
            self._waiting.append(job)
            self._changed.notify()
        return job.future

    def close(self) -> None:
        """Returns when all that was submitted has run."""
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._thread.join()

    def _work(self) -> None:
        while jobs := self._take():
            outcomes, loop = self._outcomes(jobs), jobs[0].future.get_loop()
            if not loop.is_closed():
                loop.call_soon_threadsafe(_deliver, jobs, outcomes)

    def _take(self) -> list[_Job]:
        """The oldest request, and those that fit beside it."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closed)
            taken, others, self._waiting = self._waiting[:1], self._waiting[1:], []
            rows = sum(job.rows for job in taken)
            for job in others:
                fits = job.rows > 0 and job.shapes == taken[0].shapes and rows + job.rows <= self._most
                (taken if fits else self._waiting).append(job)
                rows += job.rows * fits
            return taken

    def _outcomes(self, jobs: list[_Job]) -> list[Arrays | Exception]:
        """A batch that fails is halved until the request at fault is alone."""
        try:
            if jobs[0].rows:
                return list(self._together(jobs))
        except Exception:
            if len(jobs) > 1:
                return self._outcomes(jobs[: len(jobs) // 2]) + self._outcomes(jobs[len(jobs) // 2 :])
        try:
            outputs = self._model(jobs[0].inputs)
        except Exception as error:
            return [error.with_traceback(None)]
        self._count_batch(1)
        return [outputs]

    def _together(self, jobs: list[_Job]) -> list[Arrays]:
        inputs, pieces = [np.concatenate(parts) for parts in zip(*[job.inputs for job in jobs], strict=True)], []
        for start in range(0, len(inputs[0]), self._most):
            rows = min(len(inputs[0]) - start, self._most)
            size = padded_size(rows, self._most)
            outputs = self._model(
                [x[start : start + rows] if size == rows else x[start + np.arange(size) % rows] for x in inputs]
            )
            if any(y.shape[:1] != (size,) for y in outputs):
                raise ValueError("an output does not have a row for each row of the inputs.")
            pieces.append([y[:rows] for y in outputs])
        self._count_batch(len(jobs))
        whole = pieces[0] if len(pieces) == 1 else [np.concatenate(parts) for parts in zip(*pieces, strict=True)]
        ends = np.cumsum([job.rows for job in jobs]).tolist()
        return [[y[end - job.rows : end] for y in whole] for job, end in zip(jobs, ends, strict=True)]


def _deliver(jobs: list[_Job], outcomes: list[Arrays | Exception]) -> None:
    for job, outcome in zip(jobs, outcomes, strict=True):
        if job.future.cancelled():
            continue
        if isinstance(outcome, Exception):
            job.future.set_exception(outcome)
        else:
            job.future.set_result(outcome)
