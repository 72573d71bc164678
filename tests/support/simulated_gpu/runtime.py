"""Devices, memory, streams and events. Work is done at once, except that pinned memory is written only at a wait, and
that a stream which is being captured keeps its work for a graph."""

import contextlib
import ctypes
import itertools
import threading
import time
import weakref
from collections import Counter

import numpy as np

COUNT, CAPACITY = 2, 1 << 30
counts = Counter()  # of uploads, downloads, waits, launches, captures and graphs' launches


class MixedMemory(BaseException):
    """Not an Exception, so that nothing in danlu can catch it or pass it off as its own."""


class CUDARuntimeError(RuntimeError):
    pass


class OutOfMemoryError(MemoryError):
    pass


class _Thread(threading.local):
    def __init__(self):
        self.device, self.streams, self.allocator, self.linalg = 0, {}, None, "ignore"


thread = _Thread()


@contextlib.contextmanager
def setting(name, value):
    before = getattr(thread, name)
    setattr(thread, name, value)
    try:
        yield
    finally:
        setattr(thread, name, before)


def require_current(device_id):
    if device_id != thread.device:
        raise MixedMemory(f"memory or a stream of device {device_id} is used while device {thread.device} is current")


class Device:
    mem_info = (CAPACITY // 2, CAPACITY)

    def __init__(self, device=None):
        assert device is None or 0 <= device < COUNT
        self.id = thread.device if device is None else device

    def __enter__(self):
        self._before, thread.device = thread.device, self.id

    def __exit__(self, *_):
        thread.device = self._before

    compute_capability = "86"

    def synchronize(self):
        invalidate("the device is synchronised", *_capturing)
        _wait()

    @property
    def cublas_handle(self):
        return 1 + self.id


blocks = weakref.WeakValueDictionary()  # by address


class Memory:
    def __init__(self, size, pool):
        self.size, self.device_id, self._pool = size, thread.device, pool
        room = np.full(size + 513, 0xFF, np.uint8)  # NaN, for whoever reads what nobody wrote
        self._bytes = room[-room.ctypes.data % 512 :][:size]
        self.ptr = self._bytes.ctypes.data
        blocks[self.ptr] = self

    def __del__(self):
        self._pool._used[self.device_id] -= self.size


class UnownedMemory:
    def __init__(self, ptr, size, owner, device_id):
        self.ptr, self.size, self.device_id = ptr, size, device_id
        self._bytes = bytes_at(ptr, size, device_id) if size else np.empty(0, np.uint8)


def submit(work, used=()):
    """Do `work`, or keep it for a graph. It may look at nothing but device memory, such as the blocks `used`."""
    stream = get_current_stream()
    if stream._nodes is None:
        return work()
    stream._nodes.append((work, [(block.ptr, block.size) for block in used if block.size]))


def invalidate(action, *streams):
    """What CUDA does about an illegal call on streams that are being captured; by default, on the current one."""
    for stream in streams or [get_current_stream()]:
        if stream._nodes is not None:
            stream._invalid = True
            raise CUDARuntimeError(f"cudaErrorStreamCaptureUnsupported: {action}")


def refuse(what, error=RuntimeError):
    """What CuPy does itself, before CUDA hears of the call."""
    if get_current_stream().is_capturing():
        raise error(f"the current stream is capturing, so {what} are disallowed")


def bytes_at(address, size, device_id=None):
    """The device memory at a raw address, which must lie within one live block."""
    for block in list(blocks.values()):
        if block.ptr <= address and address + size <= block.ptr + block.size:
            if block.device_id != (thread.device if device_id is None else device_id):
                raise MixedMemory(f"a pointer leads to device {block.device_id}")
            return block._bytes[address - block.ptr :][:size]
    raise MixedMemory("a pointer does not lead to device memory, or reaches beyond its block")


def array_at(address, shape, strides, dtype):
    """The same as an array. The strides count elements."""
    size = np.dtype(dtype).itemsize
    span = 1 + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True))
    return np.ndarray(shape, dtype, bytes_at(address, span * size), 0, [stride * size for stride in strides])


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self.ptr, self.device_id = mem, mem.ptr + offset, mem.device_id

    def __add__(self, offset):
        return MemoryPointer(self.mem, self.ptr - self.mem.ptr + offset)

    def _span(self, size):
        require_current(self.device_id)
        start = self.ptr - self.mem.ptr
        assert 0 <= start <= self.mem.size - size
        return self.mem._bytes[start : start + size]

    def copy_from_host_async(self, mem, size, stream=None):
        refuse("H2D transfers")
        counts["uploads"] += 1
        if any(low <= mem < low + len(block) for low, block in list(_pinned.items())):
            _arrive()
        ctypes.memmove(self._span(size).ctypes.data, mem, size)

    def copy_to_host_async(self, mem, size, stream=None):
        refuse("D2H transfers")
        counts["downloads"] += 1
        _arriving.append((mem, self._span(size).tobytes()))

    def copy_from_device_async(self, src, size, stream=None):
        target, source = self._span(size), src._span(size)
        submit(lambda: np.copyto(target, source), [self.mem, src.mem])


_arriving, _pinned = [], weakref.WeakValueDictionary()


def _arrive():
    while _arriving:
        address, data = _arriving.pop(0)
        ctypes.memmove(address, data, len(data))


def _wait():
    counts["waits"] += 1
    _arrive()


def alloc_pinned_memory(size):
    block = np.zeros(size, np.uint8)
    _pinned[block.ctypes.data] = block
    return memoryview(block)


class MemoryPool:
    def __init__(self):
        self._used, self._total, self._limit = Counter(), Counter(), {}

    def malloc(self, size):
        size, device = -(-size // 512) * 512, thread.device
        if self._used[device] + size > self._total[device] and get_current_stream()._strict:
            invalidate("cudaMalloc")
        if self._used[device] + size > self._limit.get(device, CAPACITY):
            raise OutOfMemoryError
        self._used[device] += size
        self._total[device] = max(self._total[device], self._used[device])
        return MemoryPointer(Memory(size, self), 0)

    def used_bytes(self):
        return self._used[thread.device]

    def total_bytes(self):
        return self._total[thread.device]

    def free_all_blocks(self):
        self._total[thread.device] = self._used[thread.device]

    def set_limit(self, size):
        self._limit[thread.device] = size or CAPACITY


def alloc(size):
    assert thread.allocator is not None, "CuPy's own pool is used, which danlu's figures do not count"
    return thread.allocator(size)


class Event:
    def __init__(self, block=False, disable_timing=False):
        self._device, self._timed = thread.device, not disable_timing

    def record(self, stream=None):
        require_current(self._device)
        (stream or get_current_stream())._check()
        assert not (stream or get_current_stream()).is_capturing(), "events within graphs are not simulated"
        self._time, self._waits = time.perf_counter(), counts["waits"]

    @property
    def done(self):
        return counts["waits"] > self._waits

    def synchronize(self):
        _wait()


def get_elapsed_time(start_event, end_event):
    assert start_event._timed and end_event._timed
    return (end_event._time - start_event._time) * 1000


class Stream:
    _handles = itertools.count(2)
    _nodes, _invalid, _strict = None, False, False  # of a capture

    def __init__(self, null=False, non_blocking=False, priority=None):
        self.ptr, self.device_id = (0, -1) if null else (next(self._handles), thread.device)

    def _check(self):
        if self.device_id >= 0:
            require_current(self.device_id)

    done = property(lambda self: not _arriving)

    def use(self):
        self._check()
        thread.streams[thread.device] = self

    def synchronize(self):
        invalidate("the stream is synchronised", self)
        _wait()

    def record(self, event):
        event.record(self)
        return event

    def wait_event(self, event):
        assert hasattr(event, "_time")

    def is_capturing(self):
        if self._invalid:
            raise RuntimeError("an error has invalidated the capture")
        return self._nodes is not None

    def begin_capture(self, mode=2):
        """Only the mode 2, the relaxed one, lets the pool grow."""
        self._check()
        if not self.ptr:
            raise RuntimeError("cannot capture on the default stream")
        assert self._nodes is None
        counts["captures"] += 1
        self._nodes, self._strict = [], mode != 2
        _capturing.add(self)

    def end_capture(self):
        nodes, invalid = self._nodes, self._invalid
        self._nodes, self._invalid, self._strict = None, False, False
        _capturing.discard(self)
        if nodes is None or invalid:
            raise CUDARuntimeError("cudaErrorStreamCaptureInvalidated")
        return Graph(nodes)


_capturing = set()


class Graph:
    def __init__(self, nodes):
        self._nodes, self._device = nodes, thread.device

    def launch(self, stream=None):
        require_current(self._device)
        assert not get_current_stream().is_capturing()
        counts["graphs"] += 1
        for work, spans in self._nodes:
            for address, size in spans:
                bytes_at(address, size)  # a graph keeps no memory alive
            work()


Stream.null = Stream(null=True)


def get_current_stream(device_id=-1):
    return thread.streams.get(thread.device if device_id < 0 else device_id, Stream.null)


def copy_between(dst, dstDevice, src, srcDevice, size, stream):
    submit(lambda: np.copyto(bytes_at(dst, size, dstDevice), bytes_at(src, size, srcDevice)))


def properties(device):
    return {"name": b"Simulated GPU", "major": 8, "minor": 6, "totalGlobalMem": CAPACITY, "multiProcessorCount": 4}
