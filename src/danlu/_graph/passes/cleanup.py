"""Work that need not be done: results that nobody reads, and results that exist already."""

from __future__ import annotations

from typing import Any

from danlu._graph.passes.overwrites import redirect
from danlu._graph.program import Op, Program, Role, Uses, Window


def drop_dead_code(program: Program) -> None:
    needed = [buffer.role is not Role.TEMPORARY for buffer in program.buffers]
    kept = []
    for op in reversed(program.ops):
        if op.pinned or any(needed[window.buffer] for window in op.writes()):
            kept.append(op)
            for window in op.reads():
                needed[window.buffer] = True
    program.ops = kept[::-1]


def share_common_results(program: Program) -> None:
    """Numbers are inputs, so only operations on tensors alone can be known to be equal."""
    writers = Uses(program).writers
    stamps = [0] * len(program.buffers)  # how often each has been written so far
    earlier: dict[Any, Op] = {}
    names: dict[int, int] = {}
    kept = []
    for op in program.ops:
        if names:
            redirect(op, names)
        pure = op.outputs and not (op.pinned or op.changed or op.call.into)
        if pure and all(len(writers[window.buffer]) == 1 for window in op.outputs):
            key = id(op.call), op.inputs, *[stamps[x.buffer] for x in op.inputs if type(x) is Window]
            twin = earlier.setdefault(key, op)
            if twin is not op and all(program.buffers[x.buffer].role is Role.TEMPORARY for x in op.outputs):
                names.update({x.buffer: y.buffer for x, y in zip(op.outputs, twin.outputs, strict=True)})
                continue
        for window in op.writes():
            stamps[window.buffer] += 1
        kept.append(op)
    program.ops = kept
