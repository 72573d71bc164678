"""From operations to launches: each operation's kernels, with the copies and the packing that they need."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from danlu._core.primitive import Call
from danlu._devices.cpu.backend import lies_as, writing
from danlu._devices.cpu.packed_weights import Packed
from danlu._devices.cpu.stages import Routine, routine_for
from danlu._graph.program import Buffer, Number, Op, Operand, Program, Role, Window
from danlu._native import Kernel

_USES_WORTH_PACKING = 3  # of a weight that changes in every run, as in an unrolled loop


class Place(NamedTuple):
    """Where a kernel finds a tensor."""

    buffer: int
    offset: int


@dataclass(slots=True)
class Launch:
    op: Op
    kernel: Kernel | None  # None: Python runs the whole operation
    operands: list[Place | Number | None]
    packed: Packed | None = None  # for a weight that stays packed between runs
    may_reuse: Sequence[int] = ()  # buffers that the operation's first output may overwrite as they are read


def lower(program: Program) -> list[Launch]:
    """Adds to the program the buffers that the launches need between them."""
    lowering = _Lowering(program)
    for op in program.ops:
        lowering.add(op)
    return lowering.with_packing()


def _place(operand: Operand) -> Place | Number | None:
    return Place(operand.buffer, operand.offset) if isinstance(operand, Window) else operand


class _Lowering:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.launches: list[Launch] = []
        self.writes = [0] * len(program.buffers)  # so far
        self.weights: list[tuple[Launch, Any]] = []  # the launches that can use a packed weight, and which

    def _temporary(self, nbytes: int) -> Place:
        self.program.buffers.append(Buffer(Role.TEMPORARY, nbytes))
        return Place(len(self.program.buffers) - 1, 0)

    def add(self, op: Op) -> None:
        inputs, outputs = [_place(x) for x in op.inputs], [_place(x) for x in op.outputs]
        routine = routine_for(op.call)
        if routine is None:
            self.launches.append(Launch(op, None, inputs + outputs))
        else:
            self._add_native(op, routine, inputs, outputs)
        for window in op.writes():
            self.writes[window.buffer] += 1

    def _add_native(self, op: Op, routine: Routine, inputs: list[Any], outputs: list[Any]) -> None:
        made, copies = list(outputs), list[tuple[Call, int]]()
        for number, (own, window) in enumerate(zip(routine.outputs, op.outputs, strict=True)):
            if not lies_as(own, window.spec):
                made[number] = self._temporary(own.nbytes)
                copies.append((writing(own.viewed(own.shape, own.strides), window.spec), number))
        self._add_routine(op, routine, inputs + made)
        if routine.stages[-1].in_step and not copies:
            self.launches[-1].may_reuse = self._read_in_step(op, routine.stages[-1].in_step)
        for call, number in copies:
            copy = routine_for(call)
            assert copy is not None
            self._add_routine(op, copy, [made[number], outputs[number]])

    def _add_routine(self, op: Op, routine: Routine, places: list[Any]) -> None:
        places = places + [self._temporary(nbytes) for nbytes in routine.temporaries]
        for stage in routine.stages:
            operands = [None if number is None else places[number] for number in stage.operands]
            if stage.copies and operands[0] == operands[1]:
                continue
            self.launches.append(launch := Launch(op, stage.kernel, operands, stage.packed))
            if stage.packed is not None:
                weight: Any = operands[1]
                self.weights.append((launch, (weight, stage.packed.form, self.writes[weight.buffer])))

    def _read_in_step(self, op: Op, in_step: Sequence[int]) -> list[int]:
        """The buffers of which an operation reads each element just where it writes one."""
        result, windows = op.outputs[0], {place: x for place, x in enumerate(op.inputs) if isinstance(x, Window)}
        if not self.program.is_whole(result):
            return []
        layout = result.spec.shape, result.spec.byte_strides, result.spec.nbytes
        others = {
            x.buffer
            for place, x in windows.items()
            if place not in in_step
            or not self.program.is_whole(x)
            or (x.spec.shape, x.spec.byte_strides, x.spec.nbytes) != layout
        }
        return [x.buffer for x in windows.values() if x.buffer not in others]

    def with_packing(self) -> list[Launch]:
        """A weight that outlives the run unchanged is packed by the cache. Another is packed here, if it pays."""
        counts = Counter(use for _, use in self.weights)
        forms: dict[Any, Place] = {}
        before: dict[int, Launch] = {}
        for launch, use in self.weights:
            weight, packed = use[0], launch.packed
            assert packed is not None
            role = self.program.buffers[weight.buffer].role
            if role in (Role.INPUT, Role.WEIGHT, Role.CONSTANT) and not self.writes[weight.buffer]:
                continue
            launch.packed = None
            if counts[use] >= _USES_WORTH_PACKING:
                if use not in forms:
                    forms[use] = self._temporary(packed.nbytes)
                    before[id(launch)] = Launch(launch.op, packed.pack, [weight, forms[use]])
                launch.kernel, launch.operands[1] = packed.kernel, forms[use]
        if not before:
            return self.launches
        return [each for launch in self.launches for each in (before.get(id(launch)), launch) if each is not None]
