"""Non-maximum suppression and RoIAlign."""

from __future__ import annotations

from typing import Any

from danlu._core import dtypes
from danlu._core.primitive import Call, Runner
from danlu._core.tensor import Tensor
from danlu._devices.cuda.driver import cupy
from danlu._devices.cuda.launching import from_file
from danlu._devices.cuda.memory import allocate, window
from danlu._devices.cuda.namespace import xp
from danlu._devices.cuda.rules import laid_out, rule
from danlu._ops.regions import Cut, RegionAverage, RegionSpread, images_of
from danlu._ops.suppression import Suppress

_SWEEPERS = 512  # threads


@rule(Suppress)
def suppress(call: Call) -> Runner:
    real, count, grouped = call.operand_dtypes[0], call.inputs[1].numel, call.inputs[2] is not None
    assert real is not None
    kernel = from_file("suppression", real=real, grouped=grouped)

    def run(inputs: tuple[Any, ...]) -> tuple[Tensor, Tensor]:
        boxes, scores = (window(laid_out(x, x._spec.like(dtype=real))) for x in inputs[:2])
        order = count - 1 - xp.argsort(scores[::-1], kind="stable")[::-1]  # NaN first, and ties in their order
        groups = window(inputs[2]).astype(cupy.int64)[order] if grouped else order
        kept, total = map(allocate, call.outputs)
        window(kept)[...] = -1
        arguments = boxes[order], groups, order, cupy.zeros(count, bool), kept, total, count, float(inputs[3])
        kernel(_SWEEPERS, *arguments, block=_SWEEPERS)
        return kept, total

    return run


@rule(RegionAverage, RegionSpread)
def align(call: Call) -> Runner | None:
    binning, output, adjoint = call.params["binning"], call.outputs[0], isinstance(call.primitive, RegionSpread)
    if binning.cut not in (Cut.SAMPLED, Cut.CENTRED):
        return None
    real, centred = dtypes.widened(output.dtype), binning.cut is Cut.CENTRED
    kernel = from_file("regions", real=real, adjoint=adjoint, centred=centred, sensitive=binning.sensitive)

    def run(inputs: tuple[Any, ...]) -> Tensor:
        source, boxes = (laid_out(x, x._spec.like(dtype=real)) for x in inputs)
        result = allocate(output.like(dtype=real))
        maps, bins = (result, source) if adjoint else (source, result)
        images_of(cupy, window(boxes), len(maps))  # refuses a box that the kernel could not follow
        if adjoint:
            window(maps)[...] = 0
        sizes = bins.numel(), *maps.shape[1:], *binning.size, binning.samples
        kernel(bins.numel(), maps, boxes, bins, *sizes, float(binning.scale))
        return laid_out(result, output)

    return run
