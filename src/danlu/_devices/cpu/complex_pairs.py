"""Arithmetic on complex tensors of one dtype, as on real ones with a last dimension of two. No tile parts a pair."""

from __future__ import annotations

from dataclasses import replace

from danlu._core.primitive import Call, Primitive
from danlu._core.primitives import Add
from danlu._core.spec import Spec
from danlu._devices.cpu.backend import Step, rule
from danlu._devices.cpu.walks import walk
from danlu._ops.arithmetic import Mul, Sub
from danlu._ops.complex_numbers import Conj

_LOOPS: dict[type[Primitive], str] = {Add: "add", Sub: "sub", Mul: "complex_mul", Conj: "conjugate"}


@rule(Conj)
def on_pairs(call: Call) -> Step | None:
    loop, dtype, specs = _LOOPS.get(type(call.primitive)), call.outputs[0].dtype, (*call.inputs, *call.outputs)
    if (
        loop is None
        or not dtype.is_complex
        or dtype.itemsize < 8
        or any(x.is_number or x.dtype is not dtype for x in specs)
    ):
        return None
    real, (result,) = dtype.to_real(), call.outputs
    # A walk would transpose an operand a pair at a time, and a copy does it in tiles.
    read = [
        x.like().ordered(result.order) if x.shape == result.shape and x.order != result.order else x
        for x in call.inputs
    ]
    *inputs, output = [Spec((*x.shape, 2), (*[2 * s for s in x.strides], 1), real, x.device) for x in (*read, result)]
    return Step(walk(replace(call, inputs=tuple(inputs)), loop, real, range(len(inputs)), output).kernel, read)
