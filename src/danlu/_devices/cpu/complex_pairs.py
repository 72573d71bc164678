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
    real = dtype.to_real()
    *inputs, output = [Spec((*x.shape, 2), (*[2 * stride for stride in x.strides], 1), real, x.device) for x in specs]
    return Step(walk(replace(call, inputs=tuple(inputs)), loop, real, range(len(inputs)), output).kernel)
