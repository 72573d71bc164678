"""Pooling over boxes, non-maximum suppression and deformable convolution on the native kernels."""

from __future__ import annotations

from danlu._core import dtypes
from danlu._core.primitive import Call
from danlu._core.spec import Spec
from danlu._devices.cpu.backend import Step, rule
from danlu._devices.cpu.channel_layout import ChannelLayout, has_channels_innermost
from danlu._native import detection
from danlu._native.detection import DeformationPass, RegionPass
from danlu._ops.deformable import DeformedConvolution, DeformedPatches, DeformedScatter, DeformedSlopes
from danlu._ops.regions import Binning, Cut, RegionAverage, RegionMax, RegionScatter, RegionSpread
from danlu._ops.suppression import Suppress

_REGION_PASSES: dict[type, RegionPass] = {
    RegionAverage: RegionPass.AVERAGE,
    RegionSpread: RegionPass.AVERAGE_BACKWARD,
    RegionMax: RegionPass.MAX,
    RegionScatter: RegionPass.MAX_BACKWARD,
}
_DEFORMATION_PASSES: dict[type, DeformationPass] = {
    DeformedConvolution: DeformationPass.CONVOLVE,
    DeformedPatches: DeformationPass.GATHER,
    DeformedScatter: DeformationPass.SCATTER,
    DeformedSlopes: DeformationPass.SLOPES,
}
_WIDE = 16  # channels from which a convolution wants its gradient channels-last


def _with_flat_planes(spec: Spec) -> tuple[int, int, int]:
    """The strides of a dense (N, C, H, W) as those of (N, C, H * W)."""
    return spec.strides[0], spec.strides[1], spec.strides[3]


@rule(*_REGION_PASSES)
def _regions(call: Call) -> Step | None:
    which, (given, boxes, *places), result = _REGION_PASSES[type(call.primitive)], call.inputs, call.outputs[0]
    if not (given.numel and result.numel):
        return None
    dtype, binning = dtypes.widened(given.dtype), call.params.get("binning", Binning(Cut.INCLUSIVE, (1, 1), 1.0))
    forward, spreads = which in (RegionPass.AVERAGE, RegionPass.MAX), which is RegionPass.AVERAGE_BACKWARD
    source = ChannelLayout(dtype, not places and has_channels_innermost(given)).input(given)
    target = ChannelLayout(dtype, spreads and not binning.sensitive and result.shape[1] >= _WIDE).output(result)
    maps, pooled = (source, target) if forward else (target, source)
    if binning.sensitive:  # A task has one bin of many boxes, so the bins lie outermost.
        pooled = pooled.ordered((2, 3, 0, 1))
        source, target = (maps, pooled) if forward else (pooled, maps)
    shapes = maps.shape, _with_flat_planes(maps), pooled.shape, _with_flat_planes(pooled)
    cut = detection.Cut[binning.cut.name]
    kernel = detection.regions(which, dtype._code, *shapes, cut, binning.scale, binning.samples, binning.sensitive)
    outputs = [target, target.like(dtype=dtypes.int64 if dtype is dtypes.float64 else dtypes.int32)]
    inputs = [source, boxes.like(dtype=dtype), *(spec.like() for spec in places)]
    return kernel and Step(kernel, inputs, outputs[: len(call.outputs)])


@rule(Suppress)
def _suppress(call: Call) -> Step | None:
    (boxes, scores, groups, _), dtype = call.inputs, call.operand_dtypes[0]
    kernel = detection.suppress(dtype._code, scores.numel) if dtype and scores.numel else None
    inputs = boxes.like(dtype=dtype), scores.like(dtype=dtype), groups and groups.like(dtype=dtypes.int64)
    return kernel and Step(kernel, inputs)


@rule(*_DEFORMATION_PASSES)
def _deform(call: Call) -> Step | None:
    which, d, (first, offset, *_) = _DEFORMATION_PASSES[type(call.primitive)], call.params["deformation"], call.inputs
    if not all(spec.numel for spec in (*call.inputs, *call.outputs) if spec is not None):
        return None
    dtype, shape = dtypes.widened(offset.dtype), call.params.get("shape", first.shape)
    counts = shape[0], shape[1], call.outputs[0].shape[1], d.groups, offset.shape[1] // (2 * d.kernel[0] * d.kernel[1])
    axes = shape[2:], offset.shape[2:], d.kernel, d.stride, d.padding, d.dilation
    kernel = detection.deform(which, dtype._code, *counts, axes)
    inputs = [spec and ChannelLayout(dtype, spec.ndim == 4).input(spec) for spec in call.inputs]
    outputs = [ChannelLayout(dtype, spec.ndim == 4).output(spec) for spec in call.outputs]
    return kernel and Step(kernel, inputs, outputs)
