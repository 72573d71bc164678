"""Softmax, its logarithm and their gradients."""

from __future__ import annotations

import math
from typing import Any

from danlu._core import dtypes
from danlu._core.primitive import Call, Runner
from danlu._core.tensor import Tensor
from danlu._devices.cuda.launching import THREADS, from_file
from danlu._devices.cuda.memory import allocate
from danlu._devices.cuda.rules import FLOATS, laid_out, rule
from danlu._ops.softmax import LogSoftmax, LogSoftmaxBackward, Softmax, SoftmaxBackward


@rule(Softmax, SoftmaxBackward, LogSoftmax, LogSoftmaxBackward)
def softmax(call: Call) -> Runner | None:
    output, dim = call.outputs[0], call.params["dim"]
    if not output.ndim or output.dtype not in FLOATS or any(spec.dtype is not output.dtype for spec in call.inputs):
        return None
    dense, length, inner = output.like(), output.shape[dim], math.prod(output.shape[dim + 1 :])
    lines, by_block = output.numel // length, inner == 1 and length > 32
    block = min(THREADS, -(-length // 128) * 32) if by_block else THREADS
    kernel = from_file(
        "softmax",
        element=output.dtype,
        real=dtypes.widened(output.dtype),
        logarithmic=isinstance(call.primitive, (LogSoftmax, LogSoftmaxBackward)),
        backward=len(call.inputs) == 2,
        by_block=by_block,
    )

    def run(inputs: tuple[Any, ...]) -> Tensor:
        operands, y = [laid_out(x, dense) for x in inputs], allocate(dense)
        kernel(lines * block if by_block else lines, operands[0], operands[-1], y, lines, length, inner, block=block)
        return laid_out(y, output)

    return run
