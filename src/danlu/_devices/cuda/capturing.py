"""Stream capture, which turns the work that some Python queues into a CUDA graph without running it."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

from danlu._devices.cuda.driver import cupy


class Uncapturable(RuntimeError):
    pass


def refuse_capture(why: str) -> None:
    """For work that CUDA might let into a graph, although it would not be right there."""
    if cupy.cuda.get_current_stream().is_capturing():
        raise Uncapturable(why)


@cache
def _stream(index: int) -> Any:
    """The default stream cannot be captured. Nothing ever runs on this one."""
    return cupy.cuda.Stream(non_blocking=True)


def capture(work: Callable[[], None]) -> Any:
    """The graph of what `work` queues on the current device. One thread at a time may call this.

    CuPy's default mode, the relaxed one, lets other threads and finalizers go on using the GPU meanwhile.
    """
    before, stream = cupy.cuda.get_current_stream(), _stream(cupy.cuda.runtime.getDevice())
    try:
        stream.use()
        stream.begin_capture()
        work()
    except BaseException:
        with suppress(RuntimeError):  # if CUDA has already declared the capture invalid
            stream.end_capture()
        raise
    else:
        return stream.end_capture()
    finally:
        before.use()
