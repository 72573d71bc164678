"""Gives every temporary its place in the arena, by when it is in use."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from danlu._graph.lowering import Launch, Place
from danlu._graph.program import Buffer, Role
from danlu._native.executor import place_in_arena


class MemoryPlan(NamedTuple):
    offsets: dict[int, int]  # by buffer
    nbytes: int


def plan_memory(buffers: Sequence[Buffer], launches: Sequence[Launch]) -> MemoryPlan:
    first: dict[int, int] = {}
    last: dict[int, int] = {}
    for place, launch in enumerate(launches):
        for operand in launch.operands:
            if type(operand) is Place and buffers[operand.buffer].role is Role.TEMPORARY:
                first.setdefault(operand.buffer, place)
                last[operand.buffer] = place

    # A result that is born where one of its inputs dies takes over that input's block.
    blocks: dict[int, int] = {}
    lifetimes: list[tuple[int, int, int]] = []
    for buffer, start in first.items():
        launch = launches[start]
        dying = [x for x in launch.may_reuse if last.get(x) == start and x in blocks]
        if dying and launch.op.outputs[0].buffer == buffer:
            block = blocks[buffer] = blocks[dying[0]]
            lifetimes[block] = (*lifetimes[block][:2], last[buffer])
        else:
            blocks[buffer] = len(lifetimes)
            lifetimes.append((buffers[buffer].nbytes, start, last[buffer]))

    offsets = place_in_arena(lifetimes)
    nbytes = max((offset + lifetime[0] for offset, lifetime in zip(offsets, lifetimes, strict=True)), default=0)
    return MemoryPlan({buffer: offsets[block] for buffer, block in blocks.items()}, nbytes)
