"""Before data moves, the ranks compare what they are about to do. MPI itself would hang or corrupt memory."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from danlu.distributed._errors import UNEVEN_BATCHES, DistBackendError, ranks_in_words
from danlu.distributed._mpi import library
from danlu.distributed._progress import Steps


def agreed(comm: Any, ranks: Sequence[int], label: str, details: str, steps: Steps | None) -> Steps:
    """`steps`, if all ranks have the same `label` and the same lines of `details`. Otherwise they all raise."""
    mpi, text = library(), f"{label}\n{details}".encode()
    digest = int.from_bytes(hashlib.blake2b(text, digest_size=7).digest(), "little")
    extremes = np.array([digest, -digest], np.int64)
    yield [comm.Iallreduce(mpi.IN_PLACE, extremes, mpi.MAX)]
    if extremes[0] != -extremes[1]:
        texts = yield from gathered_bytes(comm, text)
        raise DistBackendError(_difference(ranks, [text.decode().splitlines() for text in texts]))
    return None if steps is None else (yield from steps)


def gathered_bytes(comm: Any, data: bytes) -> Steps:
    """Every rank's bytes, of any length."""
    lengths, own = np.empty(comm.size, np.int64), np.array([len(data)], np.int64)
    yield [comm.Iallgather(own, lengths)]
    joined = np.empty(lengths.sum(), np.uint8)
    yield [comm.Iallgatherv(np.frombuffer(data, np.uint8), [joined, lengths.tolist()])]
    return [part.tobytes() for part in np.split(joined, lengths.cumsum()[:-1])]


def _difference(ranks: Sequence[int], reports: Sequence[Sequence[str]]) -> str:
    rows = enumerate(itertools.zip_longest(*reports, fillvalue="nothing more"))
    number, lines = next((number, lines) for number, lines in rows if len(set(lines)) > 1)
    sides: dict[str, list[int]] = {}
    for rank, line in zip(ranks, lines, strict=True):
        sides.setdefault(line, []).append(rank)
    views = "; ".join(f"{ranks_in_words(side)}: {line}" for line, side in sides.items())
    if number:
        return f"the ranks disagree in {reports[0][0]}. {views}."
    if len({line.split()[0] for line in lines}) == 1:
        return f"the ranks disagree about a collective. {views}."
    return f"the ranks are in different collectives. {views}. All must call them in one order. {UNEVEN_BATCHES}"
