"""How much memory danlu holds on a GPU. Before the first use of one, every figure is zero."""

from __future__ import annotations

from danlu._core.devices import DeviceLike
from danlu._core.watching import catch_up
from danlu._devices.cuda import memory as _memory
from danlu._devices.cuda.driver import cupy, has_started
from danlu.cuda._selection import index_of

__all__ = [
    "empty_cache",
    "max_memory_allocated",
    "max_memory_reserved",
    "mem_get_info",
    "memory_allocated",
    "memory_reserved",
    "memory_stats",
    "reset_max_memory_allocated",
    "reset_peak_memory_stats",
    "set_per_process_memory_fraction",
]


def memory_stats(device: DeviceLike = None) -> dict[str, int]:
    """Current and peak bytes, under keys such as "allocated_bytes.all.peak" and "reserved_bytes.all.current"."""
    if not has_started():
        return {}
    catch_up("reads the GPU's memory figures")
    with cupy.cuda.Device(index := index_of(device)):
        _memory.release_finished()
        moments = {"current": _memory.figures(), "peak": _memory.peaks[index]}
    return {f"{kind}_bytes.all.{when}": n for when, figures in moments.items() for kind, n in figures.items()}


def memory_allocated(device: DeviceLike = None) -> int:
    """The bytes that tensors use."""
    return memory_stats(device).get("allocated_bytes.all.current", 0)


def max_memory_allocated(device: DeviceLike = None) -> int:
    """The most bytes that tensors and temporaries have used since the start, or since the peaks were reset."""
    return memory_stats(device).get("allocated_bytes.all.peak", 0)


def memory_reserved(device: DeviceLike = None) -> int:
    """The bytes that have been taken from the driver, whether they are in use or kept for the next tensor."""
    return memory_stats(device).get("reserved_bytes.all.current", 0)


def max_memory_reserved(device: DeviceLike = None) -> int:
    """The peak of `memory_reserved`, in bytes."""
    return memory_stats(device).get("reserved_bytes.all.peak", 0)


def reset_peak_memory_stats(device: DeviceLike = None) -> None:
    """Start the peaks again from the current figures."""
    if has_started():
        with cupy.cuda.Device(index := index_of(device)):
            _memory.peaks[index] = _memory.figures()


reset_max_memory_allocated = reset_peak_memory_stats


def empty_cache() -> None:
    """Give the memory that no tensor uses back to the driver, on every GPU."""
    _memory.release_finished()
    for index in list(_memory.peaks) if has_started() else ():
        with cupy.cuda.Device(index):
            _memory.pool().free_all_blocks()


def mem_get_info(device: DeviceLike = None) -> tuple[int, int]:
    """The free and the total bytes of the GPU, as the driver counts them for all processes."""
    index = index_of(device)
    free, total = cupy.cuda.Device(index).mem_info
    return free, total


def set_per_process_memory_fraction(fraction: float, device: DeviceLike = None) -> None:
    """Let danlu reserve at most this share of the GPU's memory."""
    if not 0 <= fraction <= 1:
        raise ValueError(f"set_per_process_memory_fraction: the fraction must be from 0 to 1, not {fraction}.")
    total = mem_get_info(device)[1]
    with cupy.cuda.Device(index_of(device)):
        _memory.pool().set_limit(size=max(1, int(fraction * total)))  # zero would mean no limit
