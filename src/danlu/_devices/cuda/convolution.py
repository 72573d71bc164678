"""Convolution and its two adjoints, by cuDNN."""

from __future__ import annotations

from typing import Any

from danlu._core import dtypes
from danlu._core.primitive import Call, Runner
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor
from danlu._devices.cuda.cudnn import graph_of
from danlu._devices.cuda.memory import window
from danlu._devices.cuda.rules import laid_out, rule, seen
from danlu._ops.convolution import Convolution, ConvolutionTranspose, ConvolutionWeight, Sliding


def _planar(spec: Spec) -> Spec:
    """cuDNN has no convolution of one dimension, so a line is an image of one row."""
    if spec.ndim > 3:
        return spec
    row = spec.shape[2] * spec.strides[2]
    return spec.viewed((*spec.shape[:2], 1, spec.shape[2]), (*spec.strides[:2], row, spec.strides[2]))


def _settings(sliding: Sliding) -> dict[str, list[int]]:
    """cuDNN finds the groups from the channels. What is never read needs no negative padding: sizes round down."""
    missing = len(sliding.stride) == 1
    return {
        "pre_padding": [0] * missing + list(sliding.before),
        "post_padding": [0] * missing + [max(n, 0) for n in sliding.after],
        "stride": [1] * missing + list(sliding.stride),
        "dilation": [1] * missing + list(sliding.dilation),
    }


@rule(Convolution, ConvolutionTranspose, ConvolutionWeight)
def convolution(call: Call) -> Runner | None:
    sliding, output, primitive = call.params["sliding"], call.outputs[0], call.primitive
    if output.ndim > 5 or any(a < 0 or -b >= s for a, b, s in zip(*sliding[1:3], sliding.stride, strict=True)):
        return None
    settings = _settings(sliding)

    def node(graph: Any, first: Any, second: Any) -> Any:
        if isinstance(primitive, ConvolutionWeight):
            return graph.conv_wgrad(image=second, loss=first, **settings)
        if isinstance(primitive, ConvolutionTranspose):
            return graph.conv_dgrad(loss=first, filter=second, **settings)
        return graph.conv_fprop(image=first, weight=second, **settings)

    specs = (*call.inputs[:2], output)
    # Tensor cores want the channels last. Float32 does not use them, so it stays as it lies.
    last = output.dtype is not dtypes.float32 or any(x.is_channels_last and not x.is_contiguous for x in specs)
    *sources, made = [spec.like().channels_last() if last else spec.like() for spec in specs]
    graph = graph_of(node, list(map(_planar, sources)), [_planar(made)])
    if graph is None:
        return None

    def run(inputs: tuple[Any, ...]) -> Tensor:
        y = laid_out(seen(graph(*map(laid_out, inputs[:2], sources))[0], made), output)
        if len(inputs) > 2 and inputs[2] is not None:
            values = window(y)
            values += window(inputs[2]).reshape(-1, *[1] * (output.ndim - 2))
        return y

    return run
