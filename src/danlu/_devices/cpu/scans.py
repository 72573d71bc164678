"""Running sums, products and extremes, and ranges, on the native kernels."""

from __future__ import annotations

from danlu._core import dtypes
from danlu._core.primitive import Call
from danlu._devices.cpu.backend import Step, rule
from danlu._devices.cpu.reductions import lines
from danlu._native import scans
from danlu._ops.creation import Arange
from danlu._ops.scans import Cummax, Cummin, Cumprod, Cumsum, DiscountedSums


@rule(Cumsum, Cumprod)
def _scan(call: Call) -> Step | None:
    dense = call.outputs[0].like(dtype=dtypes.widened(call.outputs[0].dtype))
    kernel = scans.scan(isinstance(call.primitive, Cumprod), dense.dtype._code, *lines(dense, call.params["dim"]))
    return kernel and Step(kernel, [dense], [dense])


@rule(DiscountedSums)
def _discounted_sums(call: Call) -> Step | None:
    dense = call.outputs[0].like(dtype=dtypes.widened(call.outputs[0].dtype))
    kernel = scans.discounted_sums(dense.dtype._code, *lines(dense, call.params["dim"]))
    return kernel and Step(kernel, [dense, dense], [dense])


@rule(Cummax, Cummin)
def _running_extreme(call: Call) -> Step | None:
    values, places = call.outputs
    dense, largest = values.like(dtype=dtypes.widened(values.dtype)), type(call.primitive) is Cummax
    kernel = scans.running_extreme(largest, dense.dtype._code, *lines(dense, call.params["dim"]))
    return kernel and Step(kernel, [dense], [dense, places])


@rule(Arange)
def _range(call: Call) -> Step | None:
    output, whole = call.outputs[0], not any(number.dtype.is_floating_point for number in call.inputs)
    kernel = scans.progression(whole, output.dtype._code, output.numel)
    return kernel and Step(kernel)
