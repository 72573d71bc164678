"""A program that is ready to run: its launches in native form, and the table of values that they name."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from danlu._core.lines import Line
from danlu._core.primitive import BACKENDS
from danlu._devices.cpu.backend import writing
from danlu._devices.cpu.packed_weights import Packed, packed_memory
from danlu._graph.arena import shared_arenas
from danlu._graph.lowering import Launch, Place, lower
from danlu._graph.memory_plan import plan_memory
from danlu._graph.passes import PASSES
from danlu._graph.program import Number, Op, Program, Window
from danlu._graph.prologue import Prologue, Sources, tensor_on
from danlu._graph.runnable import Runnable, name_origin
from danlu._native import Memory
from danlu._native.executor import Run, Stages, fences_temporaries


class Executable(Runnable):
    """The table of a run holds the buffers, the arena, the packed weights and the numbers, in that order."""

    def __init__(self, program: Program, budget: int | None = None) -> None:
        self._numbers = 1 + max((x.slot for op in program.ops for x in op.inputs if type(x) is Number), default=-1)
        super().__init__(program, PASSES)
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

    def _lay_out(self) -> int:
        self.launches = lower(self.program)
        self.memory = plan_memory(self.program.buffers, self.launches)
        return self.memory.nbytes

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
            for _, buffer, nbytes in self.outputs:
                values[buffer] = Memory(nbytes)
            run = Run(self._stages, values, shifts)
            self._walk(run, values, shifts)
        except BaseException as error:
            if run is not None:
                unfinished = {x.buffer for launch in self.launches[run.place :] for x in launch.op.writes()}
                results.update({name: values[buffer] for name, buffer, _ in self.outputs if buffer not in unfinished})
                if isinstance(error, Exception) and run.place < len(self.launches):
                    name_origin(error, self.launches[run.place].op, lines)
            raise
        finally:
            self._arenas.idle.append(arena)
        for name, buffer, _ in self.outputs:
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

    def report(self) -> Iterator[tuple[Op, str, float | None]]:
        for op, group in groupby(range(len(self.launches)), lambda place: self.launches[place].op):
            places, seconds = list(group), None
            if self._latest is not None:
                run, in_python = self._latest
                seconds = sum(in_python.get(place, run.seconds(place)) for place in places)
            several = f"{len(places)} kernels" if places[1:] else ""
            yield op, "in Python" if self.launches[places[0]].kernel is None else several, seconds

    def temporaries(self) -> str:
        return f"Arena: {self.memory.nbytes:,} bytes."
