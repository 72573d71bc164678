"""Weights that do not change, kept in the form in which a kernel reads them.

A weight is packed when it is used for the second time with no write in between, so training, which writes every weight
in every step, keeps nothing. A packed form goes with its storage, or when the storage is next used after a write.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary

from danlu._core.primitive import Call
from danlu._core.storage import Storage
from danlu._native import Kernel, Memory

if TYPE_CHECKING:
    from danlu._devices.cpu.backend import Step

# When so much is held, further weights stay unpacked. Evicting would not help: a model uses its weights in a cycle.
LIMIT_BYTES = 256 << 20
_MOST_WINDOWS = 64  # of one storage, such as the slices of a stacked weight
_SEEN_ONCE = object()


class Packed(NamedTuple):
    pack: Kernel  # (weight, packed memory)
    kernel: Kernel  # reads that memory in place of the weight
    nbytes: int
    form: Hashable  # equal for the calls that can share one packed weight


@dataclass
class _Uses:
    """What one storage has been used as since its last write."""

    writes: int
    windows: dict[Hashable, Any] = field(
        default_factory=dict
    )  # _SEEN_ONCE, the packed memory, or None if it did not fit
    nbytes: int = 0


_uses: WeakKeyDictionary[Storage, _Uses] = WeakKeyDictionary()


def held_bytes() -> int:
    """The size of all packed weights."""
    entries = (_uses.get(storage) for reference in _uses.keyrefs() if (storage := reference()) is not None)
    return sum(uses.nbytes for uses in entries if uses is not None)


def packed_memory(storage: Storage, source: Memory, offset: int, packed: Packed) -> Memory | None:
    """Count one use of the weight at `offset` in `source`, the memory of `storage`, and give its packed form if any."""
    pack, _, nbytes, form = packed
    if storage.exposed:
        _uses.pop(storage, None)
        return None
    uses = _uses.get(storage)
    if uses is None or uses.writes != storage.writes:
        uses = _uses[storage] = _Uses(storage.writes)
    key, windows = (offset, form), uses.windows
    if key not in windows:
        if len(windows) < _MOST_WINDOWS:
            windows[key] = _SEEN_ONCE
        return None
    memory: Any = windows[key]
    if memory is _SEEN_ONCE:
        memory = Memory(nbytes) if held_bytes() + nbytes <= LIMIT_BYTES else None
        if memory is not None:
            pack(Memory.borrow(source, source.address + offset, 0), memory)
            uses.nbytes += nbytes
        windows[key] = memory
    return memory  # type: ignore[no-any-return]


def with_packed_weight(call: Call, step: Step, packed: tuple[Kernel, Kernel, int] | None, use: Hashable) -> Step:
    """`step`, to be run in its `packed` form once the call's second input has been packed. Calls whose weights have one
    spec and whose `use` is equal share the packed memory."""
    weight, wanted = call.inputs[1], step.inputs[1] if step.inputs else None
    if packed is None or call.into or weight.reported is not None or wanted not in (None, weight):
        return step
    return replace(step, packed=Packed(*packed, (weight, use)))
