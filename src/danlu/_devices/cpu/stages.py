"""A call as data: the kernels that its runner would launch, for the executor of the graph modes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from danlu._core.primitive import Call, Kind
from danlu._core.spec import Spec
from danlu._devices.cpu.backend import Step, choice_for, conversions, first_part, writing
from danlu._devices.cpu.packed_weights import Packed
from danlu._native import Kernel


class Stage(NamedTuple):
    """One launch. Operands are numbered: the call's inputs, its outputs, then the routine's temporaries."""

    kernel: Kernel
    operands: tuple[int | None, ...]
    packed: Packed | None = None
    copies: bool = False  # it is needless when its two operands are one tensor
    in_step: tuple[int, ...] = ()  # the call's inputs that the call's first output may lie on


class Routine(NamedTuple):
    stages: list[Stage]
    outputs: list[Spec]  # with the strides that they really get
    temporaries: list[int]  # in bytes


class _NeedsPython(Exception):
    pass


def routine_for(call: Call) -> Routine | None:
    """None if any part of the call has no native kernel."""
    if "routine" not in call.notes:
        try:
            call.notes["routine"] = _Builder(call).routine
        except _NeedsPython:
            call.notes["routine"] = None
    return call.notes["routine"]  # type: ignore[no-any-return]


class _Builder:
    def __init__(self, call: Call) -> None:
        inputs, self._count = len(call.inputs), len(call.inputs) + len(call.outputs)
        self.routine, self._first_output = Routine([], [], []), inputs
        self.routine.outputs.extend(self._add(call, choice_for(call), range(inputs), range(inputs, self._count)))

    def _temporary(self, spec: Spec) -> int:
        self.routine.temporaries.append(spec.nbytes)
        return self._count + len(self.routine.temporaries) - 1

    def _copy(self, source: int, source_spec: Spec, target: int, target_spec: Spec) -> None:
        call = writing(source_spec, target_spec)
        self._add(call, choice_for(call), [source], [target])

    def _add(self, call: Call, step: object, inputs: Sequence[int], outputs: Sequence[int]) -> Sequence[Spec]:
        """Append the stages of a step, and return the actual specs of its outputs."""
        if not isinstance(step, Step):
            raise _NeedsPython
        stages = self.routine.stages
        if step.then is not None:
            between = [self._temporary(step.then.inputs[0])]
            self._add(*first_part(call, step), inputs, between)
            return self._add(step.then, choice_for(step.then), between, outputs)
        if step.updates_copy:
            self._copy(inputs[0], call.inputs[0], outputs[0], call.outputs[0])
            stages[-1] = stages[-1]._replace(copies=call.inputs[0] is call.outputs[0])
            return self._add(*first_part(call, step), inputs, outputs)
        copies, produced, _, converted = conversions(call, step)
        read, made = list(inputs), list(outputs)
        for position, spec in copies.items():
            read[position] = self._temporary(spec)
            self._copy(inputs[position], call.inputs[position], read[position], spec)
        for number in converted:
            made[number] = self._temporary(produced[number])
        in_step = range(len(inputs)) if call.primitive.kind is Kind.ELEMENTWISE and len(outputs) == 1 else step.in_step
        direct = () if converted or not outputs or outputs[0] != self._first_output else in_step
        operands = (*read, *[None] * step.absent, *made)
        stages.append(
            Stage(step.kernel, operands, step.packed, in_step=tuple(read[p] for p in direct if p not in copies))
        )
        for number in converted:
            self._copy(made[number], produced[number], outputs[number], call.outputs[number])
            produced[number] = call.outputs[number]
        for position in call.written if copies else ():
            if position in copies:
                self._copy(read[position], copies[position], inputs[position], call.inputs[position])
        return produced
