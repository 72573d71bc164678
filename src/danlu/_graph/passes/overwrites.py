"""`y += z` and `relu_(y)` become operations with a result of their own, which the other passes can reason about.

The memory plan puts the result back in place where nothing else needs the old values.
"""

from __future__ import annotations

from danlu._core.primitive import Kind
from danlu._graph.program import Buffer, Op, Program, Role, Window


def rename_overwritten(program: Program) -> None:
    names: dict[int, int] = {}  # the buffer that now holds each recorded one
    for op in program.ops:
        recorded = op.outputs
        if names:
            redirect(op, names)
        if op.call.into and op.call.primitive.kind is Kind.ELEMENTWISE and program.is_whole(target := op.outputs[0]):
            old = program.buffers[target.buffer]
            program.buffers[target.buffer] = Buffer(Role.TEMPORARY, old.nbytes)
            program.buffers.append(old)
            names[recorded[0].buffer] = len(program.buffers) - 1
            op.outputs = (target._replace(buffer=len(program.buffers) - 1),)
    program.renamed.update(names)


def redirect(op: Op, names: dict[int, int]) -> None:
    """Let an operation use other buffers."""
    for field in ("inputs", "outputs", "changed"):
        operands = getattr(op, field)
        for x in operands:
            if type(x) is Window and x.buffer in names:
                moved = [Window(names.get(x.buffer, x.buffer), *x[1:]) if type(x) is Window else x for x in operands]
                setattr(op, field, tuple(moved))
                break
