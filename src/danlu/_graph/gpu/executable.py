"""A program that uses a GPU. Python queues its steps one by one, and the pool's memory serves its temporaries."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

from danlu._core.devices import CPU
from danlu._core.lines import Line
from danlu._core.primitive import Call, Kind
from danlu._devices.cuda.rules import OnDevice
from danlu._graph.gpu.graphs import CudaGraphs
from danlu._graph.gpu.steps import Frame, Step
from danlu._graph.passes.chains import fuse_chains
from danlu._graph.passes.cleanup import drop_dead_code, share_common_results
from danlu._graph.passes.overwrites import rename_overwritten
from danlu._graph.program import Op, Program, Role
from danlu._graph.prologue import Sources
from danlu._graph.runnable import Runnable, name_origin


def _slots_for(call: Call) -> int:
    """Half the kernel's arguments that a link may add, as CUDA allows 512 of them; 0 if the call cannot be one."""
    runner = call.notes.get("cuda")
    if not (call.primitive.kind is Kind.ELEMENTWISE and isinstance(runner, OnDevice) and runner.by_rule):
        return 0
    return (len(call.inputs) + 1) * (len(call.outputs[0].shape) + 2) // 2 + 1


_PASSES = (
    rename_overwritten,
    share_common_results,
    drop_dead_code,
    partial(fuse_chains, slots_for=_slots_for, sums=False),
)


class GpuExecutable(Runnable):
    def __init__(self, program: Program, budget: int | None = None) -> None:
        super().__init__(program, _PASSES)
        self._plan(budget)

    def _lay_out(self) -> int:
        self.steps, buffers = list(map(Step, self.program.ops)), self.program.buffers
        self.spans: dict[int, tuple[int, int]] = {}  # by buffer: the first and the last step that uses it
        for place, step in enumerate(self.steps):
            for x in step.windows:
                self.spans[x.buffer] = self.spans.get(x.buffer, (place,))[0], place
        change = [0] * (len(self.steps) + 1)
        for buffer, (first, last) in self.spans.items():
            if buffers[buffer].role is Role.TEMPORARY:
                self.steps[last].dying.append(buffer)
                change[first] += buffers[buffer].nbytes
                change[last + 1] -= buffers[buffer].nbytes
        self._fullest = max(accumulate(change))
        return self._fullest

    def run(
        self,
        sources: Sources,
        numbers: Sequence[Any],
        results: dict[int, Any],
        lines: Mapping[int, Line],
        perform: Callable[[Step, Frame], None] = Step.perform,
    ) -> None:
        frame, done = Frame(self.program, sources, numbers), 0
        try:
            for step in self.steps:
                perform(step, frame)
                done += 1
                for buffer in step.dying:
                    del frame.homes[buffer]
        except Exception as error:
            name_origin(error, self.steps[done].op, lines)
            raise
        finally:
            unfinished = {x.buffer for step in self.steps[done:] for x in step.op.writes()}
            for name, buffer, _ in self.outputs:
                if buffer not in unfinished:
                    results[name] = frame.memory(buffer)

    def for_replay(self, moving: Collection[int]) -> Runnable:
        places = {x.spec.device for step in self.steps for x in step.windows} - {CPU}
        return CudaGraphs(self, places.pop(), moving) if len(places) == 1 else self

    def report(self) -> Iterator[tuple[Op, str, float | None]]:
        return ((step.op, "", None) for step in self.steps)

    def temporaries(self) -> str:
        return f"Temporaries: at most {self._fullest:,} bytes at once."
