"""The primitives that the graph modes put in the place of several others. They lie below autograd."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from danlu._core import dtypes
from danlu._core.arrays import Array, ArrayModule
from danlu._core.geometry import Shape
from danlu._core.primitive import Call, Kind, Primitive
from danlu._core.spec import Spec
from danlu._ops.activation_primitives import Hardtanh, Relu
from danlu._ops.norm_primitives import NormGradient, Scheme


class Link(NamedTuple):
    """One of the calls that were fused. An operand k >= 0 is the fused call's input k, and ~k the result of link k."""

    call: Call
    operands: tuple[int | None, ...]


class Total(NamedTuple):
    """A link's result, summed over `dims` and then divided."""

    link: int
    dims: Shape
    divisor: int


def _stored(xp: ArrayModule, values: Any, dtype: dtypes.dtype) -> Array:
    """`values` as they are read from a tensor of `dtype`."""
    return xp.asarray(values).astype(dtype._numpy).astype(dtypes.widened(dtype)._numpy)


def _follow(xp: ArrayModule, link: Link, inputs: Sequence[Any], results: Sequence[Array]) -> Any:
    operands = [None if k is None else inputs[k] if k >= 0 else results[~k] for k in link.operands]
    read = [
        x if x is None or dtype is None else xp.asarray(x).astype(dtypes.widened(dtype)._numpy)
        for x, dtype in zip(operands, link.call.operand_dtypes, strict=True)
    ]
    return link.call.primitive.compute(xp, *read, **link.call.params)


def _extend(xp: ArrayModule, results: list[Array], links: Sequence[Link], inputs: Sequence[Any]) -> list[Array]:
    for link in links:
        results.append(_stored(xp, _follow(xp, link, inputs, results), link.call.outputs[0].dtype))
    return results


class _Linked(Primitive):
    """Has the params `links`, and `outputs`, the specs of its results."""

    def infer(self, *inputs: Spec, outputs: tuple[Spec, ...], **params: Any) -> Any:
        return outputs[0] if len(outputs) == 1 else outputs

    def label(self, call: Call) -> str:
        names = [link.call.primitive.label(link.call) for link in call.params["links"]]
        if (total := call.params.get("total")) is not None:
            names.append("sum" if total.divisor == 1 else "mean")
        return " + ".join(names)


class Chain(_Linked):
    """Elementwise links over one shape. Gives the results of the links `kept`, and then the total if there is one.
    `frame` is dense in the order in which the shape is walked."""

    kind = Kind.ELEMENTWISE

    def compute(
        self,
        xp: ArrayModule,
        *inputs: Any,
        links: tuple[Link, ...],
        kept: tuple[int, ...],
        total: Total | None,
        frame: Spec,
        outputs: tuple[Spec, ...],
    ) -> Any:
        results = _extend(xp, [], links, inputs)
        given = [results[link] for link in kept]
        if total is not None:
            terms = xp.broadcast_to(results[total.link], frame.shape)
            given.append((terms.sum(total.dims, dtype=xp.float64) / total.divisor).reshape(outputs[-1].shape))
        return given[0] if len(given) == 1 else given


class SummedChain(Chain):
    """A chain with a total."""

    kind = Kind.OTHER


class Finished(_Linked):
    """A product, a convolution or a norm, which is the first link and takes the first inputs, and elementwise links
    that follow from its first output. The outputs are its own, of which the first now takes the result of the link
    `kept[0]`, and then the results of the other links that are kept."""

    only_tracks = True

    def written(self, *inputs: Any, **params: Any) -> Sequence[int]:
        first: Link = params["links"][0]
        return first.call.written

    def flops(self, call: Call) -> int:
        first: Link = call.params["links"][0]
        return first.call.primitive.flops(first.call)

    def compute(
        self, xp: ArrayModule, *inputs: Any, links: tuple[Link, ...], kept: tuple[int, ...], outputs: tuple[Spec, ...]
    ) -> Any:
        first, produced = links[0].call, _follow(xp, links[0], inputs, ())
        y, *others = (produced,) if first.single else produced
        results = _extend(xp, [_stored(xp, y, first.outputs[0].dtype)], links[1:], inputs)
        given = [results[kept[0]], *others, *[results[link] for link in kept[1:]]]
        return given[0] if len(given) == 1 else given


class FoldedNorm(Primitive):
    """Batch norm on its running statistics as y = x scale + shift: gives the scale and the shift."""

    def infer(self, weight: Spec | None, bias: Spec | None, mean: Spec, variance: Spec, *, eps: float) -> Any:
        return (mean.like(dtype=dtypes.widened(mean.dtype)),) * 2

    def compute(self, xp: ArrayModule, weight: Array, bias: Array, mean: Array, variance: Array, *, eps: float) -> Any:
        scale = (1 if weight is None else weight) / xp.sqrt(variance + eps)
        return scale, (0 if bias is None else bias) - mean * scale


class GatedNormGradient(Primitive):
    """The gradients of a norm and the clamp behind it, or the ReLU if there are no bounds. What the clamp was given is
    computed again."""

    def infer(self, *inputs: Any, scheme: Scheme, stored: dtypes.dtype) -> Any:
        return NormGradient().infer(*inputs[:5], scheme=scheme)

    def label(self, call: Call) -> str:
        return f"{'relu' if call.inputs[-1] is None else 'hardtanh'}_backward + norm_gradient"

    def compute(
        self,
        xp: ArrayModule,
        dy: Array,
        x: Array,
        weight: Array,
        mean: Array,
        rstd: Array,
        bias: Array,
        low: float | None,
        high: float | None,
        *,
        scheme: Scheme,
        stored: dtypes.dtype,
    ) -> Any:
        y = (x.reshape(scheme.grouped(x.shape)) - mean.reshape(1, -1, 1)) * rstd.reshape(1, -1, 1)
        y = y.reshape(scheme.weighted(x.shape))
        y = y if weight is None else y * weight[:, None]
        y = _stored(xp, y if bias is None else y + bias[:, None], stored).reshape(x.shape)
        dy = Relu().backward(xp, dy, y) if low is None else Hardtanh().backward(xp, dy, y, low, high)
        return NormGradient().compute(xp, dy, x, weight, mean, rstd, scheme=scheme)
