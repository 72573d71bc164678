"""Fixed addresses for all that a CUDA graph touches: its buffers, and the memory that its operations ask for.

What an operation asks for is learned in a rehearsal, an ordinary run whose allocations are noted.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from danlu._core.devices import CPU
from danlu._devices.cuda.memory import from_pool, lent_by, pointer_to
from danlu._graph.gpu.steps import Frame, Step
from danlu._graph.program import Program, Role
from danlu._graph.prologue import Sources
from danlu._native.executor import place_in_arena

_GRAIN = 512  # bytes, as in CuPy's pool, so that a kernel or an engine finds the alignment of the rehearsal


class Request(NamedTuple):
    nbytes: int
    address: int  # in the rehearsal. Of two requests that got the same one, the first was dead by the second.
    buffer: int | None = None  # if the memory became that of an output


def rehearse(step: Step, frame: Frame) -> list[Request]:
    """Perform a step, and return its allocations."""
    requests: list[Request] = []

    def note(nbytes: int) -> object:
        pointer = from_pool(nbytes)
        requests.append(Request(nbytes, pointer.ptr))
        return pointer

    with lent_by(note):
        step.perform(frame)
    if step.needs_host:
        return []
    latest = {request.address: number for number, request in enumerate(requests)}
    for x in () if step.fills else step.op.outputs:
        if (number := latest.get(pointer_to(frame.tensor(x)).ptr)) is not None:
            requests[number] = requests[number]._replace(buffer=x.buffer)
    return requests


class Reach(NamedTuple):
    """The bytes of an argument that a program uses, counted as its windows are."""

    low: int
    high: int
    written: bool


def _reaches(steps: Sequence[Step], buffers: Collection[int]) -> dict[int, Reach]:
    found: dict[int, Reach] = {}
    for step in steps:
        for x in step.windows:
            if x.buffer in buffers and x.spec.device is not CPU and x.spec.numel:
                low, high = (x.offset + end for end in x.spec.byte_reach)
                old = found.get(x.buffer, Reach(low, high, False))
                found[x.buffer] = Reach(min(low, old.low), max(high, old.high), old.written or x in step.op.writes())
    return found


def _address(sources: Sources, buffer: int) -> int:
    _, memory, shift = sources[buffer]
    return int(memory.address) + shift


class Layout:
    """Offsets in an arena. Nothing stays there between runs: arguments are copied in, and outputs out."""

    def __init__(
        self,
        program: Program,
        steps: Sequence[Step],
        spans: Mapping[int, tuple[int, int]],
        requests: Sequence[Sequence[Request]],
        moving: Collection[int],
        sources: Sources,
    ) -> None:
        """`requests`, by step, and `sources` are those of the rehearsal."""
        self.arguments, end = _reaches(steps, moving), len(steps)
        on_gpu = {x.buffer for step in steps for x in step.windows if x.spec.device is not CPU}
        self._staying = {buffer: _address(sources, buffer) for buffer in (on_gpu & sources.keys()) - {*moving}}
        self.shifts: dict[int, int] = {}  # from an argument's block to where its windows count from
        blocks: dict[object, tuple[int, int, int]] = {}  # by buffer, or by step and address: bytes, first and last step
        for buffer, (low, high, written) in self.arguments.items():
            self.shifts[buffer] = (sources[buffer][2] + low) % _GRAIN - low
            blocks[buffer] = self.shifts[buffer] + high, 0, end if written else spans[buffer][1]
        made = sorted(on_gpu - sources.keys())
        for buffer in made:
            (role, nbytes), (first, last) = program.buffers[buffer], spans[buffer]
            blocks[buffer] = nbytes, first, end if role is Role.OUTPUT else last
        keys = [
            [(place, x.address) if x.buffer is None else x.buffer for x in own] for place, own in enumerate(requests)
        ]
        for place, own in enumerate(requests):
            for key, request in zip(keys[place], own, strict=True):
                nbytes, first, last = blocks.get(key, (0, place, place))
                blocks[key] = max(nbytes, request.nbytes), first, last
        lifetimes = [(-(-nbytes // _GRAIN) * _GRAIN, first, last) for nbytes, first, last in blocks.values()]
        offsets = dict(zip(blocks, place_in_arena(lifetimes), strict=True))
        self.nbytes = max((start + own[0] for start, own in zip(offsets.values(), lifetimes, strict=True)), default=0)
        self.buffers = {buffer: (offsets[buffer], blocks[buffer][0]) for buffer in (*self.arguments, *made)}
        self.answers = [  # by step: the offset and the bytes of each request
            [(offsets[key], request.nbytes) for key, request in zip(names, own, strict=True)]
            for names, own in zip(keys, requests, strict=True)
        ]

    def moved(self, sources: Sources) -> list[int]:
        """The buffers that are used where they lie, and no longer lie there: other slices of one tensor, say."""
        return [buffer for buffer, address in self._staying.items() if _address(sources, buffer) != address]
