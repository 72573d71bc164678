"""The rules for the special functions that have a native loop."""

from __future__ import annotations

from danlu._core.primitive import Call
from danlu._devices.cpu.backend import Step, rule
from danlu._devices.cpu.walks import apply_loop
from danlu._ops.arithmetic import FloorDivide, TruncDivide
from danlu._ops.binary import Logaddexp
from danlu._ops.probability_losses import BinaryCrossEntropy
from danlu._ops.special.gamma import Digamma, Lgamma, Polygamma
from danlu._ops.special.logarithms import Xlogy
from danlu._ops.special.normal import Erfc, Erfinv


@rule(Erfc, Erfinv, Lgamma, Digamma, Logaddexp, Xlogy, BinaryCrossEntropy, FloorDivide, TruncDivide)
def _namesake(call: Call) -> Step | None:
    return apply_loop(call, call.primitive.name)


@rule(Polygamma)
def _polygamma(call: Call) -> Step | None:
    return apply_loop(call, "trigamma") if call.params["n"] == 1 else None
