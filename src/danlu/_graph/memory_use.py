"""How much memory the tensors of this process take."""

from __future__ import annotations

from danlu import _native
from danlu._devices.cpu.packed_weights import held_bytes
from danlu._graph.arena import shared_arenas


def memory_stats() -> dict[str, int]:
    """Bytes on the CPU. `current` are in use and `peak` is the most that were; `cached` are free and held for reuse.
    Of those in use, `arena` serve the graph modes and `packed` are weights in the kernels' own order."""
    native = _native.memory_stats()
    parts = {"arena": sum(arena.nbytes for arena in list(shared_arenas().idle)), "packed": held_bytes()}
    return {"current": native["current"], "peak": native["peak"], "cached": native["cached"], **parts}


def reset_peak_memory_stats() -> None:
    """Start the `peak` of `memory_stats()` again from the current use."""
    _native.reset_peak_memory()
