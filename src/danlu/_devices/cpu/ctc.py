"""Connectionist temporal classification on its two kernels."""

from __future__ import annotations

from danlu._core import dtypes
from danlu._core.primitive import Call
from danlu._core.spec import Spec
from danlu._devices.cpu.backend import Step, rule
from danlu._native import ctc
from danlu._ops.ctc_loss import CtcLoss, CtcSlope


@rule(CtcLoss, CtcSlope)
def _recursion(call: Call) -> Step | None:
    x, labels = call.inputs[:2]
    real, slope = dtypes.widened(x.dtype), isinstance(call.primitive, CtcSlope)

    def dense(spec: Spec) -> Spec:
        return spec.like(dtype=real if spec.dtype.is_floating_point else dtypes.int64)

    times, samples, classes = x.shape
    kernel = ctc.kernel(slope, real._code, times, samples, classes, labels.shape[1], call.params["blank"])
    return kernel and Step(kernel, list(map(dense, call.inputs)), list(map(dense, call.outputs)))
