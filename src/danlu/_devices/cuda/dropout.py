"""Dropout, with the mask that the CPU draws from the same key and counter."""

from __future__ import annotations

from typing import Any

from danlu._core import dtypes
from danlu._core.primitive import Call
from danlu._core.tensor import Tensor
from danlu._devices.cuda.launching import from_file
from danlu._devices.cuda.memory import allocate
from danlu._devices.cuda.rules import FLOATS, Prepared, Staged, laid_out, rule
from danlu._ops.dropout import Dropout


@rule(Dropout)
def dropout(call: Call) -> Staged | None:
    output, threshold, scale = call.outputs[0], call.params["threshold"], float(call.params["scale"])
    if output.dtype not in FLOATS:
        return None
    dense, kernel = output.like(), from_file("dropout", element=output.dtype, real=dtypes.widened(output.dtype))

    def launch(prepared: Prepared, table: Any, inputs: tuple[Any, ...]) -> Tensor:
        x, y = laid_out(inputs[0], dense), allocate(dense)
        kernel(-(-dense.numel // 4), x, y, dense.numel, table, *prepared.numbers, threshold, scale)
        return laid_out(y, output)

    return Staged(lambda inputs: Prepared(inputs[1:]), launch)
