"""Memory on a GPU, and pinned memory on the host.

danlu has a pool of its own, so that its figures and `empty_cache` leave other users of CuPy out. The pool
hands a freed block only to the stream that took it, which makes reuse safe without waiting.
"""

from __future__ import annotations

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import numpy as np

from danlu._core import arrays
from danlu._core.arrays import Array
from danlu._core.devices import CPU, device
from danlu._core.spec import Spec
from danlu._core.storage import Storage
from danlu._core.tensor import Tensor, wrap
from danlu._devices.cuda.driver import OutOfMemoryError, cupy

peaks: defaultdict[int, dict[str, int]] = defaultdict(lambda: {"allocated": 0, "reserved": 0})  # by device
_in_flight: deque[tuple[Any, Any]] = deque()  # events, each with what must live until it has passed


@cache
def pool() -> Any:
    return cupy.cuda.MemoryPool()


def figures() -> dict[str, int]:
    """The bytes that the current device has in use, and those that it has taken from the driver."""
    return {"allocated": pool().used_bytes(), "reserved": pool().total_bytes()}


class _Thread(threading.local):
    lender: Callable[[int], Any] | None = None


_thread = _Thread()


@contextmanager
def lent_by(lender: Callable[[int], Any]) -> Iterator[None]:
    """Let `lender` serve this thread's `malloc`, in place of the pool."""
    before, _thread.lender = _thread.lender, lender
    try:
        yield
    finally:
        _thread.lender = before


def malloc(nbytes: int) -> Any:
    """A pointer to new memory on the current device."""
    lender = _thread.lender
    return lender(nbytes) if lender is not None and nbytes else from_pool(nbytes)


def from_pool(nbytes: int) -> Any:
    if _in_flight:
        release_finished()
    index = cupy.cuda.runtime.getDevice()
    try:
        pointer = pool().malloc(nbytes)
    except cupy.cuda.memory.OutOfMemoryError:
        free, total = cupy.cuda.runtime.memGetInfo()
        raise OutOfMemoryError(
            f"CUDA out of memory. 'cuda:{index}' was asked for {nbytes / 2**20:,.1f} MiB, but has {free / 2**20:,.1f} "
            f"of {total / 2**20:,.1f} MiB free; danlu uses {pool().used_bytes() / 2**20:,.1f} MiB. Use a smaller batch."
        ) from None
    peak = peaks[index]
    for name, now in figures().items():
        peak[name] = max(peak[name], now)
    return pointer


@contextmanager
def working_on(place: device) -> Iterator[None]:
    """Make `place` current, with CuPy's temporary arrays in our pool."""
    with cupy.cuda.Device(place.index), cupy.cuda.using_allocator(malloc):
        yield


def current_stream(place: device) -> Any:
    return cupy.cuda.get_current_stream(place.index)


@contextmanager
def on_stream(place: device, stream: Any) -> Iterator[None]:
    """Make `stream` the current one of its device, which itself does not become current."""

    def use(stream: Any) -> None:
        with cupy.cuda.Device(place.index):
            stream.use()

    before = current_stream(place)
    use(stream)
    try:
        yield
    finally:
        use(before)


def keep_until_done(stream: Any, what: Any) -> None:
    """Hold `what` until `stream`, of the current device, has done the work that it has now."""
    release_finished()
    _in_flight.append((stream.record(cupy.cuda.Event(disable_timing=True)), what))


def release_finished() -> None:
    with suppress(IndexError):  # another thread was quicker
        for _ in range(len(_in_flight)):
            if not (entry := _in_flight.popleft())[0].done:
                _in_flight.append(entry)


class DeviceMemory:
    """What a storage on a GPU holds."""

    __slots__ = ("nbytes", "pointer", "streams")

    def __init__(self, pointer: Any, nbytes: int) -> None:
        self.pointer, self.nbytes = pointer, nbytes
        self.streams: tuple[Any, ...] = ()  # those of `danlu.cuda` that use it beside the one that took it

    @property
    def address(self) -> int:
        return int(self.pointer.ptr)

    def __del__(self) -> None:
        for stream in self.streams:
            with cupy.cuda.Device(stream.device.index):
                keep_until_done(stream._stream, self.pointer)


def on_memory(pointer: Any, spec: Spec) -> Tensor:
    """A tensor of a dense spec that owns the memory at `pointer`."""
    storage = Storage(DeviceMemory(pointer, spec.nbytes))
    storage.device = spec.device
    return wrap(storage, spec, 0, storage)


def allocate(spec: Spec) -> Tensor:
    """An uninitialised tensor of a dense spec, whose device must be the current one."""
    return on_memory(malloc(spec.nbytes), spec)


def allocate_pinned(spec: Spec) -> Tensor:
    """The same on the host, in pages that a GPU can read and write while the program goes on."""
    block = cupy.cuda.alloc_pinned_memory(max(spec.nbytes, 1))
    storage = arrays.share(np.frombuffer(block, np.uint8, spec.nbytes), foreign=False)._storage
    storage.pinned = True
    return wrap(storage, Spec(spec.shape, spec.strides, spec.dtype, CPU), 0, storage)


def pointer_to(x: Tensor) -> Any:
    """CuPy's pointer to the first element."""
    return x._storage.memory.pointer + x._offset if x._offset else x._storage.memory.pointer


def window(x: Tensor) -> Array:
    """A CuPy array on the memory of `x`, for use within one call."""
    spec = x._spec
    if not spec.numel:
        return cupy.empty(spec.shape, spec.dtype._numpy)
    return cupy.ndarray(spec.shape, spec.dtype._numpy, pointer_to(x), spec.byte_strides)
