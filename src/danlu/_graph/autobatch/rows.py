"""Moves examples into batches, and their gradients back.

On the CPU that is one native call for an operand, whatever its sources. A recorder, a GPU and a higher derivative must
see operations instead, and get a few for each source.
"""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from danlu._core import dtypes
from danlu._core.devices import CPU
from danlu._core.dispatch import bind
from danlu._core.modes import local
from danlu._core.primitives import Copy, full
from danlu._core.private_layout import publish
from danlu._core.spec import Spec, contiguous
from danlu._core.tensor import Tensor, wrap
from danlu._native import autobatch as native
from danlu._ops.from_data import tensor
from danlu._ops.joining import cat, stack

if TYPE_CHECKING:
    from danlu._graph.autobatch.nodes import BatchNode


class Rows:
    """One output of a batch, with the examples along its first dimension. Nothing ever writes to it."""

    __slots__ = ("_dense", "node", "output", "values")

    def __init__(self, values: Tensor, node: BatchNode | None, output: int) -> None:
        publish(values)
        self.values, self.node, self.output = values, node, output
        self._dense: tuple[Tensor, int] | None = None

    def edge(self, row: int) -> tuple[BatchNode, int] | None:
        if self.node is None:
            return None
        self.node.has_single_edges = True
        return self.node, self.output * self.node.size + row

    def example(self, row: int) -> Tensor:
        values = self.values
        spec, step = _row_of(values._spec)
        result = wrap(values._storage, spec, values._offset + row * step, values._clock)
        result._edge = self.edge(row)
        return result

    def dense(self) -> tuple[Tensor, int]:
        if self._dense is None:
            self._dense = with_contiguous_rows(self.values)
        return self._dense


@lru_cache(maxsize=1024)
def _row_of(batch: Spec) -> tuple[Spec, int]:
    return batch.viewed(batch.shape[1:], batch.strides[1:]), batch.byte_strides[0]


def copied(x: Tensor, spec: Spec) -> Tensor:
    result = bind(Copy, (x,), (spec,))
    publish(result)
    return result


def with_contiguous_rows(batch: Tensor) -> tuple[Tensor, int]:
    """`batch` or a copy, and the bytes from one of its rows to the next."""
    row, step = _row_of(batch._spec)
    return (batch, step) if row.is_contiguous else (copied(batch, batch._spec.like()), row.nbytes)


def can_touch_memory(spec: Spec) -> bool:
    mode = local.mode
    return spec.device is CPU and not mode.grad and mode.recorder is None


def picks_of(pairs: Iterable[tuple[int, int]]) -> bytes:
    """For each row of a batch, the number of its source and its row there."""
    return array("i", [number for pair in pairs for number in pair]).tobytes()


@lru_cache(maxsize=256)
def in_order(size: int) -> bytes:
    return picks_of((0, row) for row in range(size))


def by_source(picks: bytes, live: bytearray | None = None) -> dict[int, tuple[list[int], list[int]]]:
    """For each source, the places that it fills and its rows that fill them."""
    numbers, found = memoryview(picks).cast("i"), dict[int, tuple[list[int], list[int]]]()
    for place, (source, row) in enumerate(zip(numbers[::2], numbers[1::2], strict=True)):
        if live is None or live[place]:
            places, rows = found.setdefault(source, ([], []))
            places.append(place)
            rows.append(row)
    return found


def selected(batch: Tensor, rows: Sequence[int]) -> Tensor:
    return batch.index_select(0, tensor(rows, device=batch.device))


def gathered(sources: Sequence[Rows | Tensor], picks: bytes, example: Spec) -> Tensor:
    """A new batch of the picked rows. A tensor among the sources is a single example."""
    if can_touch_memory(example):
        tensors, steps = [], []
        for source in sources:
            if isinstance(source, Rows):
                x, step = source.dense()
            else:
                x, step = source if source._spec.is_contiguous else copied(source, example.like()), 0
            tensors.append(x)
            steps.append(step)
        spec = contiguous((len(picks) // 8, *example.shape), example.dtype)
        return native.gather(spec, tensors, steps, picks)  # type: ignore[no-any-return]
    parts, order, singles, single_places = [], [], [], []
    for number, (places, rows) in by_source(picks).items():
        if isinstance(source := sources[number], Rows):
            parts.append(selected(source.values, rows))
            order += places
        else:
            singles += [source] * len(places)
            single_places += places
    parts += [stack(singles)] if singles else []
    order += single_places
    joined, back = cat(parts) if len(parts) > 1 else parts[0], sorted(range(len(order)), key=order.__getitem__)
    return joined if back == order == sorted(order) else selected(joined, back)


def spread(g: Tensor, picks: bytes, live: bytearray, totals: list[Any], reached: list[bytearray | None]) -> None:
    """The adjoint of `gathered`: add the `live` rows of `g` to the totals of their sources, and flag the rows reached.

    A total is a contiguous tensor that may be written, a spec that stands for zeros, or None if it is not wanted.
    """
    spec = g._spec
    if can_touch_memory(spec) and (spec.dtype is dtypes.float32 or spec.dtype is dtypes.float64):
        g, step = with_contiguous_rows(g)
        native.scatter(g, step, spec.nbytes // len(live), spec.dtype is dtypes.float64, picks, live, totals, reached)
        return
    for source, (places, rows) in by_source(picks, live).items():
        if (total := totals[source]) is None:
            continue
        if (flags := reached[source]) is None:
            part = g[places[0]] if len(places) == 1 else selected(g, places).sum(0)
            totals[source] = part if isinstance(total, Spec) else total + part
            continue
        start = full(total, 0) if isinstance(total, Spec) else total
        totals[source] = start.index_add(0, tensor(rows, device=g.device), selected(g, places))
        for row in rows:
            flags[row] = 1
