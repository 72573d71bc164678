"""Attention in 16-bit floats, causal or not but without a mask or dropout, by cuDNN's fused kernels.

cuDNN keeps the logarithm of each row's sum of exponentials. As the "largest score", with a sum of one, that means the
same as the primitive's two statistics, so either pass may run on arrays while the other runs here.
"""

from __future__ import annotations

from typing import Any

from danlu._core import dtypes
from danlu._core.primitive import Call, Runner
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor
from danlu._devices.cuda.cudnn import graph_of
from danlu._devices.cuda.driver import cupy
from danlu._devices.cuda.memory import allocate, window
from danlu._devices.cuda.rules import laid_out, rule
from danlu._ops.attention import Attention, AttentionGradient


def _dense(spec: Spec) -> Spec:
    """As it lies if the heads are side by side, so that they need no copy."""
    return spec.like().ordered((0, 2, 1, 3)) if spec.strides[1] < spec.strides[2] else spec.like()


@rule(Attention, AttentionGradient)
def attention(call: Call) -> Runner | None:
    (q, k, v, mask), options = call.inputs[:4], call.params["options"]
    widths = q.shape[3], v.shape[3]
    if mask is not None or options.dropout or q.dtype.itemsize != 2 or any(n % 8 or n > 128 for n in widths):
        return None
    settings = {"attn_scale": options.scale_for(q.shape[3]), "use_causal_mask": options.causal}
    specs, totals = list(map(_dense, (q, k, v))), q.like((*q.shape[:3], 1), dtypes.float32)
    if isinstance(call.primitive, Attention):
        outputs = [_dense(call.outputs[0]), totals]
        graph = graph_of(lambda graph, *qkv: graph.sdpa(*qkv, generate_stats=True, **settings), specs, outputs)
    else:
        result = _dense(call.inputs[7])
        inputs = [*specs, result, result, totals]
        graph = graph_of(lambda graph, *given: graph.sdpa_backward(*given, **settings), inputs, specs)
    if graph is None:
        return None

    def forward(inputs: tuple[Any, ...]) -> tuple[Tensor, ...]:
        y, logarithms = graph(*map(laid_out, inputs[:3], specs))
        rows = window(statistics := allocate(call.outputs[1]))
        rows[:, :, 0], rows[:, :, 1] = window(logarithms)[..., 0], 1
        return laid_out(y, call.outputs[0]), statistics

    def backward(inputs: tuple[Any, ...]) -> tuple[Tensor, ...]:
        dy, y, rows, logarithms = *inputs[6:8], window(inputs[8]), allocate(totals)
        window(logarithms)[..., 0] = rows[:, :, 0] - cupy.log(rows[:, :, 1])
        found = graph(*map(laid_out, inputs[:3], specs), laid_out(y, result), laid_out(dy, result), logarithms)
        return tuple(map(laid_out, found, call.outputs))

    return forward if isinstance(call.primitive, Attention) else backward
