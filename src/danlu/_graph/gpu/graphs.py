"""A replay on one GPU, as CUDA graphs.

A graph freezes addresses and arguments. So everything lies at a fixed place (`layout.py`), and the kernels whose
numbers may change read them from a table, which is uploaded before each launch. A step that cannot be captured runs
between two graphs, as it would without them.
"""

from __future__ import annotations

import struct
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import numpy as np

from danlu._core.devices import device
from danlu._core.lines import Line
from danlu._devices.cuda.capturing import Uncapturable, capture
from danlu._devices.cuda.driver import OutOfMemoryError, cupy
from danlu._devices.cuda.memory import DeviceMemory, current_stream, from_pool, lent_by, working_on
from danlu._devices.cuda.rules import Prepared
from danlu._graph.gpu.layout import Layout, Request, rehearse
from danlu._graph.gpu.steps import Frame, Home, Step, home_on, new_memory
from danlu._graph.program import Number, Op
from danlu._graph.prologue import Sources
from danlu._graph.runnable import Runnable, name_origin

if TYPE_CHECKING:
    from danlu._graph.gpu.executable import GpuExecutable

_LEAST_TABLE = 1 << 14  # bytes. A table that grows moves, and its graphs are then captured again.
_in_use = threading.Lock()  # the arenas, and the streams that capture. A thread that finds it held does without graphs.


class _Block:
    """Memory that grows as it is needed, and then moves."""

    def __init__(self) -> None:
        self.pointer: Any = None
        self.nbytes = -1

    def at_least(self, nbytes: int) -> Any:
        if nbytes > self.nbytes:
            self.pointer, self.nbytes = None, -1
            self.pointer, self.nbytes = from_pool(nbytes), nbytes
        return self.pointer


class _Arena:
    """The private pool of all the graphs that are launched on one stream, which runs them one after another."""

    def __init__(self, stream: Any) -> None:
        self.stream, self.buffers, self.table = stream, _Block(), _Block()


_arenas: WeakValueDictionary[tuple[device, int], _Arena] = WeakValueDictionary()  # each goes with its last user


class _Segment:
    """Neighbouring steps that make one graph."""

    def __init__(self, steps: Sequence[Step], places: range) -> None:
        self.places = places
        self.staged = [place for place in places if steps[place].staged is not None]
        self.frozen = [  # the numbers that the graph holds by value: whose, and which
            (place, x.slot)
            for place in places
            for x in steps[place].op.inputs
            if type(x) is Number and steps[place].staged is None
        ]
        self.graph: Any = None
        self.numbers: Sequence[Any] = ()  # of the run that has captured it
        self.conditions: Any = None  # all else that it was captured for


class CudaGraphs(Runnable):
    """The first run is the rehearsal, and the second captures."""

    def __init__(self, executable: GpuExecutable, place: device, moving: Collection[int]) -> None:
        super().__init__(executable.program, passes=())
        self.recorded, self._plain, self._steps = executable.recorded, executable, executable.steps
        self._place, self._moving = place, set(moving)
        self._layout: Layout | None = None
        self._outside = {place: "it needs the host" for place, step in enumerate(self._steps) if step.needs_host}
        self._segments: dict[int, _Segment] = {}  # by their first step
        self._arena: _Arena | None = None
        self._start: int | None = None  # the arena's address, as the graphs hold it
        self._homes: dict[int, Home] = {}

    def run(self, sources: Sources, numbers: Sequence[Any], results: dict[int, Any], lines: Mapping[int, Line]) -> None:
        if not _in_use.acquire(blocking=False):
            return self._plain.run(sources, numbers, results, lines)
        try:
            with working_on(self._place):
                if self._layout is None or (moved := self._layout.moved(sources)):
                    self._moving.update(() if self._layout is None else moved)
                    self._rehearse(sources, numbers, results, lines)
                elif self._move_in(self._layout):
                    self._replay(self._layout, Frame(self.program, sources, numbers, self._homes), results, lines)
                else:
                    self._plain.run(sources, numbers, results, lines)
        finally:
            _in_use.release()

    def _rehearse(
        self, sources: Sources, numbers: Sequence[Any], results: dict[int, Any], lines: Mapping[int, Line]
    ) -> None:
        requests: list[list[Request]] = []
        self._layout = self._start = None
        self._plain.run(sources, numbers, results, lines, lambda step, frame: requests.append(rehearse(step, frame)))
        self._layout = Layout(self.program, self._steps, self._plain.spans, requests, self._moving, sources)

    def _move_in(self, layout: Layout) -> bool:
        """Take the current stream's arena, and drop the graphs if that has moved. False if there is no room."""
        stream = current_stream(self._place)
        self._arena = _arenas.setdefault((self._place, stream.ptr), _Arena(stream))
        try:
            start = self._arena.buffers.at_least(layout.nbytes).ptr
        except OutOfMemoryError:
            return False
        if start != self._start:
            self._segments = {}
            self._homes = {
                buffer: home_on(
                    DeviceMemory(self._at(start + offset, size), size), self._place, layout.shifts.get(buffer, 0)
                )
                for buffer, (offset, size) in layout.buffers.items()
            }
            self._start = start
        return True

    def _at(self, address: int, nbytes: int) -> Any:
        return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(address, nbytes, None, self._place.index), 0)

    def _replay(self, layout: Layout, frame: Frame, results: dict[int, Any], lines: Mapping[int, Line]) -> None:
        written = []
        for buffer, reach in layout.arguments.items():
            (_, memory, shift), (home, own_shift) = frame.sources[buffer], self._homes[buffer]
            given, fixed = memory.pointer + (shift + reach.low), home.memory.pointer + (own_shift + reach.low)
            fixed.copy_from_device_async(given, reach.high - reach.low)
            if reach.written:
                written.append((given, fixed, reach.high - reach.low))
        try:
            self._walk(frame, lines)
        finally:
            for given, fixed, nbytes in written:
                given.copy_from_device_async(fixed, nbytes)
        for name, buffer, nbytes in self.outputs:
            if buffer in self._homes:
                results[name] = new_memory(nbytes, self._place)
                results[name].pointer.copy_from_device_async(frame.memory(buffer).pointer, nbytes)
            else:
                results[name] = frame.memory(buffer)

    def _walk(self, frame: Frame, lines: Mapping[int, Line]) -> None:
        place, count, prepared = 0, len(self._steps), dict[int, Prepared]()
        try:
            while place < count:
                if place in self._outside:
                    self._steps[place].perform(frame, prepared.get(place))
                    place += 1
                    continue
                if place not in self._segments:
                    end = min((other for other in self._outside if other > place), default=count)
                    self._segments[place] = _Segment(self._steps, range(place, end))
                if self._launch(self._segments[place], frame, prepared):
                    place = self._segments[place].places.stop
                else:
                    del self._segments[place]
        except Exception as error:
            if place in self._outside:
                name_origin(error, self._steps[place].op, lines)
            raise

    def _launch(self, segment: _Segment, frame: Frame, prepared: dict[int, Prepared]) -> bool:
        """False if some of its steps have just proved to belong outside, so that nothing has been queued."""
        assert self._arena is not None
        if segment.graph is not None:
            old, new = segment.numbers, frame.numbers
            if changed := [place for place, n in segment.frozen if old[n] is not new[n] and old[n] != new[n]]:
                self._outside.update(dict.fromkeys(changed, "its numbers change"))
                return False
        numbers: list[float] = []
        starts, choices = {}, []
        for place in segment.staged:
            if place not in prepared:
                prepared[place] = self._steps[place].prepare(frame)
            starts[place] = len(numbers)
            numbers += prepared[place].numbers
            choices.append(prepared[place].choices)
        table = self._arena.table.at_least(max(8 * len(numbers), _LEAST_TABLE))
        if (conditions := (table.ptr, choices)) != segment.conditions:
            tables = {place: table + 8 * start for place, start in starts.items()}
            if (graph := self._capture(segment.places, frame, prepared, tables)) is None:
                return False
            segment.graph, segment.numbers, segment.conditions = graph, frame.numbers, conditions
        if numbers:  # memory that is not pinned has been read by the time that the call returns
            words = np.frombuffer(struct.pack("".join(["q" if type(n) is int else "d" for n in numbers]), *numbers))
            table.copy_from_host_async(words.ctypes.data, words.nbytes)
        segment.graph.launch()
        return True

    def _capture(self, places: range, frame: Frame, prepared: Mapping[int, Prepared], tables: Mapping[int, Any]) -> Any:
        """None if it fails, in which case the step that is to blame stays outside from now on."""
        assert self._layout is not None
        answers, suspects = self._layout.answers, places

        def queue() -> None:
            nonlocal suspects
            for place in places:
                suspects, remaining = range(place, place + 1), answers[place][::-1]
                with lent_by(lambda nbytes: self._answer(remaining, nbytes)):  # noqa: B023
                    self._steps[place].perform(frame, prepared.get(place), tables.get(place))
            suspects = places

        try:
            return capture(queue)
        except Exception as error:  # Nothing has run. If the fault is not capture's, the step raises it again.
            self._outside.update(dict.fromkeys(suspects, " ".join(str(error).split()) or type(error).__name__))
            return None

    def _answer(self, remaining: list[tuple[int, int]], nbytes: int) -> Any:
        if not remaining or remaining[-1][1] != nbytes:
            raise Uncapturable("it asks for other memory in each run")
        assert self._start is not None
        return self._at(self._start + remaining.pop()[0], nbytes)

    def _lay_out(self) -> int:
        return 0 if self._layout is None else self._layout.nbytes

    def report(self) -> Iterator[tuple[Op, str, float | None]]:
        for place, step in enumerate(self._steps):
            yield step.op, f"not captured: {self._outside[place]}" if place in self._outside else "", None

    def temporaries(self) -> str:
        if not self._segments:
            return f"No CUDA graph has been captured. {self._plain.temporaries()}"
        return f"CUDA graphs: {len(self._segments)}, in an arena of {self._lay_out():,} bytes."
