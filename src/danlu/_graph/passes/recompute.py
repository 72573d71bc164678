"""Trades time for memory: a result that lies unused through the fullest moment is dropped, and made again later."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate

from danlu._graph.passes.overwrites import redirect
from danlu._graph.program import Op, Program, Role, Uses, Window

_LONGEST_CHAIN = 6  # operations that are repeated for one result
_PATIENCE = 24  # rounds that together lower the peak by less than a hundredth
_FLOPS_PER_BYTE = 8  # that take as long as moving the byte


def recompute_until(program: Program, budget: int) -> bool:
    """Bring the bytes that are alive at once within `budget`, or as near as repeating work can. Whether it has."""
    least, idle = math.inf, 0
    while (state := _State(program)).fullest > budget:
        least, idle = (state.fullest, 0) if state.fullest < 0.99 * least else (least, idle + 1)
        if idle > _PATIENCE or not state.relieve(state.fullest - budget):
            return False
    return True


class _State:
    def __init__(self, program: Program) -> None:
        self.program, self.uses = program, Uses(program)
        change = [0] * (len(program.ops) + 1)
        for buffer, readers, writers in zip(program.buffers, self.uses.readers, self.uses.writers, strict=True):
            if buffer.role is Role.OUTPUT:
                change[0] += buffer.nbytes
            elif buffer.role is Role.TEMPORARY and writers:
                change[writers[0]] += buffer.nbytes
                change[max(readers[-1:] + writers[-1:]) + 1] -= buffer.nbytes
        alive = list(accumulate(change))
        self.fullest = max(alive)
        self.peak = alive.index(self.fullest)

    def relieve(self, excess: int) -> bool:
        """Repeat the work that frees most bytes at the peak for its cost. False if there is none."""
        ops, offers = self.program.ops, sorted(self._offers(), reverse=True)
        dropped: set[int] = set()
        needed: set[int] = set()  # by the repetitions, so dropping them too would gain nothing
        insertions = []
        for worth, nbytes, buffer, needed_at, chain in offers:
            if excess <= 0 or worth < offers[0][0] / 2:
                break
            reads = {x.buffer for place in chain for x in ops[place].reads()}
            if buffer not in needed and dropped.isdisjoint(reads):
                insertions.append((needed_at, buffer, self._repeat(buffer, needed_at, chain)))
                dropped.add(buffer)
                needed |= reads
                excess -= nbytes
        for place, _, copies in sorted(insertions, reverse=True):
            ops[place:place] = copies
        return bool(insertions)

    def _offers(self) -> Iterator[tuple[float, int, int, int, list[int]]]:
        """For each buffer that could be dropped: bytes per cost, bytes, its number, its next use, and what makes it."""
        for number, buffer in enumerate(self.program.buffers):
            readers, writers = self.uses.readers[number], self.uses.writers[number]
            if buffer.role is not Role.TEMPORARY or len(writers) != 1 or writers[0] >= self.peak:
                continue
            later = bisect_right(readers, self.peak - 1)
            if later == len(readers) or readers[later] == self.peak or buffer.nbytes * 1000 < self.fullest:
                continue
            chain: list[int] = []
            if self._gather(number, readers[later], chain):
                worth = buffer.nbytes / sum(_cost(self.program.ops[place]) for place in chain)
                yield worth, buffer.nbytes, number, readers[later], chain

    def _gather(self, buffer: int, needed_at: int, chain: list[int]) -> bool:
        """Add to `chain` the places of the operations that make a buffer from what is alive at the peak anyway."""
        writers = self.uses.writers[buffer]
        if len(writers) != 1 or len(chain) >= _LONGEST_CHAIN:
            return False
        if (place := writers[0]) in chain:
            return True
        op = self.program.ops[place]
        if op.pinned or (op.changed and not op.call.primitive.only_tracks):
            return False
        if not all(self.program.is_whole(x) for x in op.outputs if x.spec.numel):
            return False
        chain.append(place)
        for x in op.reads():
            if x in op.changed:
                continue
            if self.uses.is_written(x.buffer, place, needed_at):
                return False
            gone = self.program.buffers[x.buffer].role is Role.TEMPORARY and self.uses.readers[x.buffer][-1] < self.peak
            if gone and not self._gather(x.buffer, needed_at, chain):
                return False
        return True

    def _repeat(self, buffer: int, needed_at: int, chain: list[int]) -> list[Op]:
        """Turn the later readers to a new buffer, and return the operations that make it."""
        program = self.program
        names: dict[int, int] = {}
        copies = [replace(program.ops[place]) for place in sorted(chain)]
        for op in copies:
            # Statistics must not move twice, so the repetition tracks them in memory that nobody reads.
            aside = {x: program.add_temporary(x.spec, x.spec.byte_reach[1]) for x in op.changed}
            op.inputs = tuple(aside.get(x, x) if type(x) is Window else x for x in op.inputs)
            op.changed = tuple(aside.values())
            names.update({x.buffer: program.add_temporary(x.spec).buffer for x in op.outputs})
            redirect(op, names)
        for place in self.uses.readers[buffer]:
            if place >= needed_at:
                redirect(program.ops[place], {buffer: names[buffer]})
        return copies


def _cost(op: Op) -> float:
    moved = sum(x.spec.nbytes for x in (*op.reads(), *op.outputs))
    return 1 + moved + op.call.primitive.flops(op.call) / _FLOPS_PER_BYTE
