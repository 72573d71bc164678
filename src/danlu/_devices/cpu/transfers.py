"""Plans the loops of the kernel that moves elements between a table and a plain tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from danlu._core import geometry
from danlu._core.spec import Spec
from danlu._native import thread_count, transfers

_SHORT_ROW = 4  # elements; a shorter innermost loop trades places with a longer one
_ENOUGH_TO_SHARE = 16  # steps of a loop


class Port(NamedTuple):
    """One of the kernel's arguments, with its stride along each loop."""

    position: int
    strides: Sequence[int]
    offset: int = 0


class Chooser(NamedTuple):
    """An index tensor, and the dimension of the table that it indexes."""

    port: Port
    dim: int
    size: int
    stride: int


def transfer(
    shape: Sequence[int],
    table: Port,
    plain: Port,
    choosers: Sequence[Chooser] = (),
    *,
    writes_table: bool = False,
    shared_out: bool = True,
) -> transfers.Transfer:
    """The walk over `shape`. Where several steps write one place of the table, the last in that shape comes last.

    It cannot be `shared_out` among threads if the table's strides overlap.
    """
    ports = [table, plain, *[chooser.port for chooser in choosers]]
    every = zip(shape, zip(*[port.strides for port in ports], strict=True), strict=True)
    loops = [(size, strides) for size, strides in every if size > 1]
    may_reorder = not writes_table or sum(strides[0] == 0 for _, strides in loops) <= 1

    def step_in_table(strides: tuple[int, ...]) -> int:
        return abs(strides[0]) + sum(abs(own.stride) for own, moves in zip(choosers, strides[2:], strict=True) if moves)

    if may_reorder:
        plain_leads = all(strides[1] for _, strides in loops)  # unless it is broadcast
        loops.sort(key=lambda loop: -(abs(loop[1][1]) if plain_leads else step_in_table(loop[1])))
    merged: list[tuple[int, tuple[int, ...]]] = []
    for size, strides in loops:
        joins = merged and merged[-1][1] == tuple([size * stride for stride in strides])
        merged.append((merged.pop()[0] * size if joins else size, strides))
    if may_reorder and len(merged) > 1 and merged[-1][0] < _SHORT_ROW <= merged[-2][0]:
        merged[-2:] = merged[-1], merged[-2]
    sizes, steps = zip(*merged or [(1, (0,) * len(ports))], strict=True)

    free = [axis for axis, strides in enumerate(steps) if sizes[axis] > 1 and (strides[0] or not writes_table)]
    # The outermost loop that divides evenly gives each thread the memory that other kernels give it too.
    even = [axis for axis in free if sizes[axis] >= _ENOUGH_TO_SHARE or sizes[axis] % thread_count() == 0]
    shared = even[0] if even else max(free, key=sizes.__getitem__, default=-1)
    native = [transfers.Port(p.position, p.offset, own) for p, own in zip(ports, zip(*steps, strict=True), strict=True)]
    indices = [transfers.Index(port, *chooser[1:]) for port, chooser in zip(native[2:], choosers, strict=True)]
    return transfers.Transfer(sizes, shared if shared_out else -1, native[0], native[1], indices)


def in_private_order(output: Spec, inputs: Sequence[Spec]) -> Spec:
    """`output`, stored in the order of the first input that is in a private layout and has as many dimensions."""
    for spec in inputs:
        if spec.reported is not None and spec.ndim == output.ndim and output.is_contiguous:
            return output.stored_as(geometry.dense_strides(output.shape, spec.order))
    return output
