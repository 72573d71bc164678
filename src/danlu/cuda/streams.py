"""Streams, which are queues of work on a GPU, and events, which mark a place in one."""

from __future__ import annotations

from typing import Any

from danlu._core import devices
from danlu._core.devices import DeviceLike
from danlu._core.watching import catch_up
from danlu._devices.cuda.driver import cupy, has_started
from danlu.cuda._selection import current_device, index_of, set_device

__all__ = [
    "Event",
    "Stream",
    "StreamContext",
    "current_stream",
    "default_stream",
    "is_current_stream_capturing",
    "set_stream",
    "stream",
]


class Stream:
    """A new queue, which is not ordered against any other. A lower `priority` is more urgent."""

    def __init__(self, device: DeviceLike = None, priority: int = 0) -> None:
        self.device = devices.device("cuda", index_of(device))
        with self._current():
            self._stream = cupy.cuda.Stream(non_blocking=True, priority=priority)
        self._contexts: list[StreamContext] = []

    @classmethod
    def _of(cls, index: int, stream: Any) -> Stream:
        self = object.__new__(cls)
        self.device, self._stream, self._contexts = devices.device("cuda", index), stream, []
        return self

    def _current(self) -> Any:
        """The default stream is that of the current device, so every call on a stream selects its device."""
        catch_up("uses a CUDA stream or event")
        return cupy.cuda.Device(self.device.index)

    @property
    def cuda_stream(self) -> int:
        """CUDA's handle, for other libraries."""
        return int(self._stream.ptr)

    def query(self) -> bool:
        """Whether all its work is done."""
        with self._current():
            return bool(self._stream.done)

    def synchronize(self) -> None:
        """Wait until all its work is done."""
        with self._current():
            self._stream.synchronize()

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event: Event) -> None:
        """Let its later work wait for `event`. The program goes on."""
        if event._event is not None:
            with self._current():
                self._stream.wait_event(event._event)

    def wait_stream(self, stream: Stream) -> None:
        """Let its later work wait for what `stream` has now."""
        self.wait_event(stream.record_event())

    def __enter__(self) -> Stream:
        self._contexts.append(StreamContext(self))
        self._contexts[-1].__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._contexts.pop().__exit__()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and (self.device, self.cuda_stream) == (other.device, other.cuda_stream)

    def __hash__(self) -> int:
        return hash((self.device, self.cuda_stream))

    def __repr__(self) -> str:
        return f"<danlu.cuda.Stream device={self.device} cuda_stream={self.cuda_stream:#x}>"


class Event:
    """It belongs to the GPU on which it is first recorded. With `blocking`, a thread that waits for it sleeps."""

    def __init__(self, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False) -> None:
        if interprocess:
            raise NotImplementedError("Event: events cannot be shared between processes.")
        self._timed, self._blocking = enable_timing, blocking
        self._event: Any = None
        self.device: devices.device | None = None

    def record(self, stream: Stream | None = None) -> None:
        """Mark the end of the work that `stream`, by default the current one, has now."""
        stream = stream or current_stream()
        if self.device not in (None, stream.device):
            raise RuntimeError(f"Event.record: the event is on '{self.device}', and the stream on '{stream.device}'.")
        with stream._current():
            if self._event is None:
                self._event = cupy.cuda.Event(block=self._blocking, disable_timing=not self._timed)
                self.device = stream.device
            self._event.record(stream._stream)

    def wait(self, stream: Stream | None = None) -> None:
        (stream or current_stream()).wait_event(self)

    def query(self) -> bool:
        """Whether the work before it is done."""
        return self._event is None or bool(self._event.done)

    def synchronize(self) -> None:
        if self._event is not None:
            self._event.synchronize()

    def elapsed_time(self, end_event: Event) -> float:
        """The milliseconds from this event to `end_event`."""
        if not all(event._timed and event._event is not None for event in (self, end_event)):
            raise ValueError("elapsed_time: both events must be made with enable_timing=True, and recorded.")
        if not (self.query() and end_event.query()):
            raise RuntimeError("elapsed_time: the GPU has not reached both events. Call synchronize() first.")
        return float(cupy.cuda.get_elapsed_time(self._event, end_event._event))


def current_stream(device: DeviceLike = None) -> Stream:
    """The stream on which this thread's operations on that GPU run."""
    index = index_of(device)
    return Stream._of(index, cupy.cuda.get_current_stream(index))


def default_stream(device: DeviceLike = None) -> Stream:
    """The stream that a GPU uses unless another is chosen."""
    return Stream._of(index_of(device), cupy.cuda.Stream.null)


def set_stream(stream: Stream | None) -> None:
    """Make `stream` and its GPU the current ones."""
    if stream is not None:
        catch_up("changes the CUDA stream")
        set_device(stream.device)
        stream._stream.use()


class StreamContext:
    """A context in which `stream` and its GPU are the current ones. None changes nothing."""

    def __init__(self, stream: Stream | None) -> None:
        self.stream = stream

    def __enter__(self) -> None:
        if self.stream is not None:
            self._before = current_device(), current_stream(self.stream.device)
            set_stream(self.stream)

    def __exit__(self, *_: object) -> None:
        if self.stream is not None:
            set_stream(self._before[1])
            set_device(self._before[0])


def stream(stream: Stream | None) -> StreamContext:
    """A context in which `stream` is the current one. None changes nothing."""
    return StreamContext(stream)


def is_current_stream_capturing() -> bool:
    """Whether another library is capturing the current stream into a CUDA graph."""
    return has_started() and bool(cupy.cuda.get_current_stream().is_capturing())
