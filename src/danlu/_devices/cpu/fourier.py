"""Fourier transforms on the native kernel, which makes a pass for each dimension."""

from __future__ import annotations

import math

from danlu._core.primitive import Call
from danlu._core.spec import Spec
from danlu._devices.cpu.backend import Step, rule
from danlu._devices.cpu.reductions import lines
from danlu._native import fourier
from danlu._native.fourier import Signal
from danlu._ops.fourier import ComplexFourier, InverseRealFourier, RealFourier


def _pass(signal: Signal, spec: Spec, dim: int) -> fourier.Pass:
    return fourier.Pass(signal, *lines(spec, dim))


@rule(ComplexFourier, RealFourier, InverseRealFourier)
def _transform(call: Call) -> Step | None:
    (x,), (y,), dims, norm = call.inputs, call.outputs, call.params["dims"], call.params["norm"]
    if not y.numel:
        return None
    *others, last = dims
    halved_last = [*[dim for dim in range(x.ndim) if dim != last], last]
    if isinstance(call.primitive, ComplexFourier):
        source, target, inverse = y, y, call.params["inverse"]
        passes = [_pass(Signal.COMPLEX, y, dim) for dim in sorted(dims, reverse=True)]
        if not x.dtype.is_complex and x.ndim - 1 in dims:
            source, passes[0] = x.like(), _pass(Signal.WHOLE_FROM_REAL, y, x.ndim - 1)
    else:
        source, target = x.like().ordered(halved_last), y.ordered(halved_last)
        inverse = isinstance(call.primitive, InverseRealFourier)
        passes = [_pass(Signal.COMPLEX, source if inverse else target, dim) for dim in others]
        if inverse:
            passes.append(_pass(Signal.TO_REAL, target, last))
        else:
            passes.insert(0, _pass(Signal.FROM_REAL, source, last))
    count = math.prod((y if inverse else x).shape[dim] for dim in dims)
    scale = count**-0.5 if norm == "ortho" else 1 / count if (norm == "backward") == inverse else 1.0
    kernel = fourier.transform(y.dtype.to_real()._code, passes, inverse, scale)
    return kernel and Step(kernel, [source], [target])
