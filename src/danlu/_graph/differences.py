"""Says in words why a call was recorded again, or cannot be replayed."""

from __future__ import annotations

from typing import Any

from danlu._graph.tape import Key, Tape
from danlu._graph.watcher import Obstacle, Trace


def difference(old: Key, new: Key) -> tuple[str, int | None]:
    """How a recording departs from another, and at which operation."""
    for position, (a, b) in enumerate(zip(old[0], new[0], strict=False)):
        if a != b:
            before, now = _named(a[0].call), _named(b[0].call)
            if before == now:
                return f"operation {position}, {now}, has other operands, strides or settings", position
            return f"operation {position} is {now}, where it was {before}", position
    if len(old[0]) != len(new[0]):
        return f"there are {len(new[0])} operations, where there were {len(old[0])}", min(len(old[0]), len(new[0]))
    return "other results are kept after the call, or other tensors are being trained", None


def _named(call: Any) -> str:
    tensors = [spec for spec in call.inputs if spec is not None and not spec.is_number]
    shown = [f"{str(spec.dtype).removeprefix('torch.')}{list(spec.shape)}" for spec in tensors[:4]]
    return f"{call.primitive.name}({', '.join(shown + ['...'] * (len(tensors) > 4))})"


def signature_change(old: tuple[Any, ...], new: tuple[Any, ...]) -> str:
    """Why a signature is new."""
    if old[0] != new[0] or len(old[1]) != len(new[1]):
        return "there are other arguments"
    for place, (a, b) in enumerate(zip(old[1], new[1], strict=True)):
        if a[1].shape != b[1].shape:
            return f"tensor argument {place} has the shape {b[1].shape}, where it had {a[1].shape}"
        if a != b:
            return f"tensor argument {place} differs in dtype, strides, requires_grad or the memory that it shares"
    return (
        "an argument that is no tensor has another value" if old[2] != new[2] else "grad mode or autocast has changed"
    )


def departure(old: Trace, new: Trace, tape: Tape) -> Obstacle:
    """How a call differs from the one before."""
    if old.key != new.key:
        text, position = difference(old.key, new.key) if old.key and new.key else ("one had no operations", None)
        return Obstacle(f"does something else in each call ({text})", tape.lines.get(position or 0))
    for position, (form, _, first, *places) in enumerate(tape.log):
        own = slice(first, first + len(form.numbers))
        if old.numbers[own] != new.numbers[own]:
            return Obstacle("uses a Python number that changes from call to call", tape.lines.get(position))
        if any(old.origins.get(buffer) != new.origins.get(buffer) for buffer in places[::2]):
            return Obstacle("uses another tensor in each call, which is no argument", tape.lines.get(position))
    return Obstacle("returns other Python objects, or reaches other gradients, in each call")
