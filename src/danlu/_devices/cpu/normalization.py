"""The norms on the native kernels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from danlu._core import dtypes
from danlu._core.primitive import Call
from danlu._core.spec import Spec
from danlu._devices.cpu.backend import Step, rule
from danlu._devices.cpu.channel_layout import ChannelLayout, has_channels_innermost, kernel_dtype
from danlu._native import Kernel, normalization
from danlu._ops.fused import GatedNormGradient
from danlu._ops.norm_primitives import BatchNorm, GroupNorm, LayerNorm, NormGradient, Scheme


def _kernel(x: Spec, scheme: Scheme, layout: ChannelLayout, backward: bool, relu: bool | None) -> Kernel:
    code = layout.dtype._code
    if scheme.trailing:
        _, rows, columns = scheme.grouped(x.shape)
        return normalization.rows(backward, code, rows, columns, scheme.kind == "layer", scheme.eps)
    batch, channels, pixels = scheme.weighted(x.shape)
    sets, groups = (batch, scheme.groups) if scheme.groups else (1, channels)
    frozen = scheme.kind == "frozen"
    norm = (code, batch, channels, pixels, layout.channels_last, sets, groups, frozen, scheme.eps)
    return normalization.channels(backward, *norm) if relu is None else normalization.gated(relu, *norm)


def _step(call: Call, large: Sequence[Spec], small: Sequence[Any], relu: bool | None = None) -> Step | None:
    """`large` are the inputs that are shaped like x, which is the last of them; `small` are the others. A gated
    gradient says whether it is that of a `relu`."""
    x, scheme = large[-1], call.params["scheme"]
    dtype = kernel_dtype(x.dtype)
    if dtype is None or x.numel == 0:
        return None
    layout = ChannelLayout(dtype, not scheme.trailing and has_channels_innermost(x))
    inputs = [*map(layout.input, large), *[spec and spec.like(dtype=dtypes.widened(dtype)) for spec in small]]
    backward, outputs = len(large) == 2, [layout.output(call.outputs[0]), *call.outputs[1:]]
    return Step(_kernel(x, scheme, layout, backward, relu), inputs, outputs, in_step=(0,))


@rule(LayerNorm, BatchNorm)
def normalize(call: Call) -> Step | None:
    return _step(call, call.inputs[:1], call.inputs[1:])


@rule(GroupNorm)
def normalize_groups(call: Call) -> Step | None:
    step = normalize(call)
    return step and replace(step, absent=3)  # batch norm's kernel, without running statistics


@rule(NormGradient)
def differentiate(call: Call) -> Step | None:
    return _step(call, call.inputs[:2], call.inputs[2:])


@rule(GatedNormGradient)
def differentiate_gated(call: Call) -> Step | None:
    return _step(call, call.inputs[:2], call.inputs[2:6], relu=call.inputs[-1] is None)
