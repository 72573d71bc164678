"""Moves to the prologue what depends on weights and numbers alone: a cast, a folded norm, a mask."""

from __future__ import annotations

from danlu._graph.program import Buffer, Program, Role, Uses

# A constant stays in memory, so it must be small, or not much larger than what it is made from.
_ALWAYS_SMALL = 256 << 10


def fold_constants(program: Program) -> None:
    buffers, writers = program.buffers, Uses(program).writers
    steady = [
        buffer.role in (Role.WEIGHT, Role.CONSTANT) and not own for buffer, own in zip(buffers, writers, strict=True)
    ]
    sources = [buffer.nbytes for buffer in buffers]  # for a constant, the bytes of the weights behind it
    kept = []
    for op in program.ops:
        fixed = op.outputs and not (op.pinned or op.changed or op.call.primitive.draws_random)
        if fixed and all(steady[x.buffer] for x in op.reads()):
            behind = sum(
                sources[x.buffer] if buffers[x.buffer].role is Role.CONSTANT else x.spec.byte_reach[1]
                for x in op.reads()
            )
            if sum(x.spec.nbytes for x in op.outputs) <= max(_ALWAYS_SMALL, 2 * behind) and all(
                buffers[x.buffer].role is Role.TEMPORARY and len(writers[x.buffer]) == 1 and program.is_whole(x)
                for x in op.outputs
            ):
                for x in op.outputs:
                    buffers[x.buffer] = Buffer(Role.CONSTANT, x.spec.nbytes)
                    steady[x.buffer], sources[x.buffer] = True, behind
                program.prologue.append(op)
                continue
        kept.append(op)
    program.ops = kept
