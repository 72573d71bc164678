"""A program that is ready to run: its launches in native form, and the table of values that they name."""

from __future__ import annotations

import time
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from danlu._core.primitive import BACKENDS
from danlu._devices.cpu.backend import writing
from danlu._devices.cpu.packed_weights import Packed, packed_memory
from danlu._graph.arena import shared_arenas
from danlu._graph.lines import Line
from danlu._graph.lowering import Launch, Place, lower
from danlu._graph.memory_plan import plan_memory
from danlu._graph.passes import PASSES
from danlu._graph.passes.cleanup import drop_dead_code
from danlu._graph.passes.recompute import recompute_until
from danlu._graph.program import Number, Op, Program, Role, Window
from danlu._graph.prologue import Prologue, Sources, tensor_on
from danlu._native import Memory
from danlu._native.executor import Run, Stages, fences_temporaries

_ATTEMPTS = 6  # to meet a budget, each of which aims a tenth lower


class Executable:
    """The table of a run holds the buffers, the arena, the packed weights and the numbers, in that order."""

    def __init__(self, program: Program, budget: int | None = None) -> None:
        self.program, self.recorded = program, len(program.ops)
        self._numbers = 1 + max((x.slot for op in program.ops for x in op.inputs if type(x) is Number), default=-1)
        for rewrite in PASSES:
            rewrite(program)
        origins = {now: recorded for recorded, now in program.renamed.items()}
        self._outputs = [
            (origins.get(number, number), number, buffer.nbytes)
            for number, buffer in enumerate(program.buffers)
            if buffer.role is Role.OUTPUT
        ]
        self.output_bytes = sum(nbytes for _, _, nbytes in self._outputs)
        self._slots = len(program.buffers)  # those that are added from here on lie in the arena
        self._plan(budget)
        self._prologue = Prologue(program) if program.prologue else None
        self._packed: dict[tuple[Place, Any], Packed] = {
            (launch.operands[1], launch.packed.form): launch.packed  # type: ignore[misc]
            for launch in self.launches
            if launch.packed is not None
        }
        self._first_number = self._slots + 1 + len(self._packed)
        slots = {use: slot for slot, use in enumerate(self._packed, self._slots + 1)}
        self._stages = Stages(
            [self._stage(launch, slots) for launch in self.launches], self._first_number + self._numbers
        )
        self._runners: dict[Op, Any] = {}
        self._arenas = shared_arenas()
        self._latest: tuple[Run, dict[int, float]] | None = None
        self.runs = 0

    def _plan(self, budget: int | None) -> None:
        """Gaps and the kernels' own copies come on top of what is alive, so a budget may take several attempts."""
        program, reachable = self.program, True
        for attempt in range(_ATTEMPTS + 1):
            self.launches = lower(program)
            self.memory = plan_memory(program.buffers, self.launches)
            needed = self.memory.nbytes + self.output_bytes
            if budget is None or needed <= budget:
                return
            if not reachable or attempt == _ATTEMPTS:
                break
            reachable = recompute_until(program, budget - attempt * budget // 10)
            drop_dead_code(program)
        warnings.warn(
            f"memory_budget is {budget:,} bytes, but this program needs {needed:,}, of which {self.output_bytes:,} "
            "outlive the call. Use a smaller batch, and put the backward pass inside the function.",
            stacklevel=2,
        )

    def _stage(self, launch: Launch, packed_slots: Mapping[Any, int]) -> Any:
        operands = [self._locate(x) for x in launch.operands]
        fences = [self._temporaries(launch)] if fences_temporaries else []
        if launch.packed is None:
            return launch.kernel, operands, None, -1, *fences
        packed_slot = packed_slots[launch.operands[1], launch.packed.form]
        return launch.kernel, operands, launch.packed.kernel, packed_slot, *fences

    def _temporaries(self, launch: Launch) -> list[tuple[int, int, int]]:
        offsets, buffers = self.memory.offsets, self.program.buffers
        own = [x.buffer for x in launch.operands if isinstance(x, Place) and x.buffer in offsets]
        return [(self._slots, offsets[buffer], buffers[buffer].nbytes) for buffer in own]

    def _locate(self, operand: Place | Number | None) -> tuple[int, int]:
        """A slot of the table, and bytes into it."""
        if isinstance(operand, Place):
            start = self.memory.offsets.get(operand.buffer)
            return operand if start is None else (self._slots, start + operand.offset)
        return -1 if operand is None else self._first_number + operand.slot, 0

    def run(
        self, sources: Sources, numbers: Sequence[Any], results: dict[int, Memory], lines: Mapping[int, Line]
    ) -> None:
        """Fill `results` with the outputs, by their recorded numbers. After an error it has those that are complete."""
        if self._prologue is not None:
            sources = {**sources, **self._prologue.constants(sources, numbers)}
        values: list[Any] = [None] * (self._slots + 1)
        shifts = [0] * self._slots
        for buffer, (_, memory, shift) in sources.items():
            values[buffer], shifts[buffer] = memory, shift
        for ((buffer, offset), _), packed in self._packed.items():
            storage, memory, shift = sources[buffer]
            values.append(packed_memory(storage, memory, shift + offset, packed))
        values += numbers[: self._numbers]
        arena = values[self._slots] = self._arenas.take(self.memory.nbytes)
        run = None
        try:
            for _, buffer, nbytes in self._outputs:
                values[buffer] = Memory(nbytes)
            run = Run(self._stages, values, shifts)
            self._walk(run, values, shifts)
        except BaseException as error:
            if run is not None:
                unfinished = {x.buffer for launch in self.launches[run.place :] for x in launch.op.writes()}
                results.update({name: values[buffer] for name, buffer, _ in self._outputs if buffer not in unfinished})
                if isinstance(error, Exception) and run.place < len(self.launches):
                    _name_origin(error, self.launches[run.place].op, lines)
            raise
        finally:
            self._arenas.idle.append(arena)
        for name, buffer, _ in self._outputs:
            results[name] = values[buffer]

    def _walk(self, run: Run, values: list[Any], shifts: list[int]) -> None:
        seconds = {}
        while (place := run.advance()) < len(self.launches):
            if self.launches[place].kernel is None:
                start = time.perf_counter()
                self._run_in_python(self.launches[place].op, values, shifts)
                seconds[place] = time.perf_counter() - start
                run.place = place + 1
        self._latest = run, seconds
        self.runs += 1

    def _run_in_python(self, op: Op, values: list[Any], shifts: list[int]) -> None:
        def value(x: Window | Number | None) -> Any:
            if isinstance(x, Window):
                slot, start = self._locate(Place(x.buffer, 0))
                return tensor_on(values[slot], x, start + (shifts[slot] if slot < self._slots else 0))
            return x and values[self._first_number + x.slot]

        backend = BACKENDS["cpu"]
        if op not in self._runners:
            self._runners[op] = backend.plan(op.call)
        inputs, outputs = tuple(map(value, op.inputs)), list(map(value, op.outputs))
        if op.call.into:
            self._runners[op](inputs, inputs[0] if op.inputs[0] == op.outputs[0] else outputs[0])
            return
        results = self._runners[op](inputs)
        for target, result in zip(outputs, [results] if op.call.single else results, strict=True):
            backend.plan(writing(result._spec, target._spec))((result,), target)

    def seconds(self, place: int) -> float | None:
        """What a launch took in the latest complete run."""
        if self._latest is None:
            return None
        run, in_python = self._latest
        return in_python.get(place, run.seconds(place))


def _name_origin(error: Exception, op: Op, lines: Mapping[int, Line]) -> None:
    if len(error.args) == 1 and isinstance(message := error.args[0], str):
        name, line = op.call.primitive.name, lines.get(op.position)
        where = "" if line is None else f"\n  recorded at {line}"
        error.args = (f"{message}{where}" if message.startswith(name) else f"{name}: {message}{where}",)
