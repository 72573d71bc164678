"""Layer norm, batch norm in training, and their gradients, by cuDNN. Both need a weight."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from danlu._core import dtypes
from danlu._core.primitive import Call, Runner
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor
from danlu._devices.cuda.cudnn import graph_of, library
from danlu._devices.cuda.rules import laid_out, rule, seen, writer
from danlu._ops.norm_primitives import BatchNorm, LayerNorm, NormGradient, Scheme

Form = tuple[Spec, Spec]  # how a tensor must lie, and the same memory in cuDNN's four dimensions


def _forms(x: Spec, scheme: Scheme) -> tuple[Form, Form, Form]:
    """Of the values, a weight and a statistic."""
    outer, kept, inner = scheme.grouped(x.shape)
    weight = x.like(scheme.weight_shape(x.shape), dtypes.float32)
    statistic = x.like(scheme.statistics_shape(x.shape), dtypes.float32)
    if scheme.kind == "layer":
        shapes = (kept, inner, 1, 1), (1, inner, 1, 1), (kept, 1, 1, 1)
        values, weights, statistics = (
            (s, s.like(n)) for s, n in zip((x.like(), weight, statistic), shapes, strict=True)
        )
        return values, weights, statistics
    column = weight.like((1, kept, 1, 1)).channels_last()
    values = x.like().channels_last() if x.ndim > 2 else x.like(), x.like((outer, kept, inner, 1)).channels_last()
    return values, (weight, column), (statistic, column)


def _runner(
    call: Call, node: Callable[..., Any], inputs: Sequence[Form | None], outputs: Sequence[Form], *numbers: float
) -> Runner | None:
    """`numbers` follow the call's inputs. The outputs beyond the call's are the new values of what it writes."""
    graph = graph_of(node, [form and form[1] for form in inputs], [form[1] for form in outputs])
    if graph is None:
        return None
    count, written = len(call.outputs), call.written

    def run(given: tuple[Any, ...]) -> tuple[Tensor, ...]:
        operands = zip([*given, *numbers], inputs, strict=True)
        results = graph(*[laid_out(x, form[0]) if form and isinstance(x, Tensor) else x for x, form in operands])
        results = [seen(y, form[0]) for y, form in zip(results, outputs, strict=True)]
        for position, new in zip(written, results[count:], strict=True):
            writer(new._spec, call.inputs[position])((new,), given[position])
        return tuple(map(laid_out, results, call.outputs))

    return run


@rule(LayerNorm, BatchNorm)
def norm(call: Call) -> Runner | None:
    scheme = call.params["scheme"]
    if scheme.kind not in ("layer", "batch") or None in call.inputs:
        return None
    x, weight, statistic = _forms(call.inputs[0], scheme)

    def layer(graph: Any, x: Any, scale: Any, bias: Any, eps: Any) -> Any:
        phase = library().norm_forward_phase.TRAINING  # which gives the statistics
        return graph.layernorm(norm_forward_phase=phase, input=x, scale=scale, bias=bias, epsilon=eps)

    def batch(graph: Any, x: Any, scale: Any, bias: Any, mean: Any, variance: Any, momentum: Any, eps: Any) -> Any:
        return graph.batchnorm(x, scale, bias, mean, variance, eps, momentum)

    if scheme.kind == "layer":
        return _runner(call, layer, [x, weight, weight, None], [x, statistic, statistic], scheme.eps)
    if not call.inputs[-1].is_number:
        return None
    return _runner(call, batch, [x, *[weight] * 4, None, None], [x, *[statistic] * 4], scheme.eps)


@rule(NormGradient)
def gradient(call: Call) -> Runner | None:
    scheme = call.params["scheme"]
    if scheme.kind not in ("layer", "batch") or None in call.inputs:
        return None
    x, weight, statistic = _forms(call.inputs[1], scheme)

    def node(graph: Any, *inputs: Any) -> Any:
        return (graph.layernorm_backward if scheme.kind == "layer" else graph.batchnorm_backward)(*inputs)

    return _runner(call, node, [x, x, weight, statistic, statistic], [x, weight, weight])
