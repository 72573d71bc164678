"""The squared and the Huber error: one elementwise loop, then one reduction."""

from __future__ import annotations

from dataclasses import replace

from danlu._core import dtypes
from danlu._core.primitive import Call
from danlu._devices.cpu.backend import Step, rule
from danlu._devices.cpu.walks import apply_loop
from danlu._ops.reductions import Mean, Sum
from danlu._ops.regression_losses import HuberLoss, MseLoss, SmoothL1Loss


@rule(MseLoss, HuberLoss, SmoothL1Loss)
def _error(call: Call) -> Step | None:
    loop = "squared_error" if type(call.primitive) is MseLoss else "huber_error"
    x, reduction = call.inputs[0], call.params["reduction"]
    if reduction == "none":
        return apply_loop(call, loop)
    terms = x.like(dtype=dtypes.widened(call.outputs[0].dtype)).ordered(x.order)
    elementwise = replace(call, outputs=(terms,), into=True)  # as for a given output: in exactly these strides
    step = apply_loop(elementwise, loop)
    if step is None:
        return None
    params = {"dims": tuple(range(x.ndim)), "keepdim": False}
    reduce = Call(Mean() if reduction == "mean" else Sum(), (terms,), params, call.outputs, single=True)
    return replace(step, then=reduce)
