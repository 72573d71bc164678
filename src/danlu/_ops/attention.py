"""Scaled dot-product attention."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from danlu._core import dtypes, geometry
from danlu._core.arrays import Array, ArrayModule
from danlu._core.dispatch import bind, bind_several
from danlu._core.generator import generator_of
from danlu._core.geometry import Shape
from danlu._core.modes import local
from danlu._core.primitive import FLOATS, Call, Primitive, require
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor
from danlu._ops.dropout import Dropout, as_signed, threshold_for
from danlu._ops.operands import Values
from danlu._ops.registry import FUNCTIONAL, operator
from danlu._ops.selection import where

_DRAWN_TOGETHER = 64  # queries


class Options(NamedTuple):
    scale: float | None  # None stands for one over the root of the keys' width
    causal: bool
    dropout: float

    def scale_for(self, width: int) -> float:
        return max(width, 1) ** -0.5 if self.scale is None else self.scale

    def dropout_params(self) -> dict[str, Any]:
        """As `Dropout` takes them."""
        scale = 1 / (1 - self.dropout) if self.dropout < 1 else 0.0
        return {"threshold": threshold_for(self.dropout), "scale": scale}


def _drawn_shape(q: Values, k: Values) -> Shape:
    """Dropout draws for the transposed scores, in whole groups of queries, so a tile can draw its part alone."""
    return *q.shape[:2], k.shape[2], -(-q.shape[2] // _DRAWN_TOGETHER) * _DRAWN_TOGETHER


def _by_key_head(x: Values, k: Values) -> Values:
    """(batch, heads, rows, columns), with the rows of all heads that share a key head one after the other."""
    return x.reshape(x.shape[0], k.shape[1], x.shape[1] // max(k.shape[1], 1) * x.shape[2], x.shape[3])


def _times(x: Values, shared: Values) -> Values:
    """The product of each head of `x` with its key head of `shared`."""
    return (_by_key_head(x, shared) @ shared).reshape(*x.shape[:3], shared.shape[3])


def _gradients(dy: Values, q: Values, k: Values, v: Values, p: Values, factors: Values, scale: float) -> list[Any]:
    """dq, dk, dv and the scores' gradient, from the probabilities `p` and what dropout multiplies them by."""
    dp = _times(dy, v.swapaxes(2, 3)) * factors
    ds = p * (dp - (p * dp).sum(axis=3, keepdims=True))
    dk = _by_key_head(ds, k).swapaxes(2, 3) @ _by_key_head(q, k)
    dv = _by_key_head(p * factors, k).swapaxes(2, 3) @ _by_key_head(dy, k)
    return [_times(ds, k) * scale, dk * scale, dv, ds]


def _array_scores(xp: ArrayModule, q: Array, k: Array, mask: Array, options: Options) -> Array:
    scores = _times(q, k.swapaxes(2, 3)) * options.scale_for(q.shape[3])
    scores = scores if mask is None else scores + mask
    return xp.where(xp.tri(*scores.shape[2:], dtype=bool), scores, -math.inf) if options.causal else scores


def _array_factors(xp: ArrayModule, q: Array, k: Array, key: int, counter: int, options: Options) -> Array:
    if not options.dropout:
        return 1.0
    drawn = Dropout().compute(xp, xp.ones(_drawn_shape(q, k), q.dtype), key, counter, **options.dropout_params())
    return drawn[..., : q.shape[2]].swapaxes(2, 3)


def _probabilities(q: Tensor, k: Tensor, mask: Tensor | None, options: Options) -> Tensor:
    scores: Tensor = _times(q, k.mT) * options.scale_for(q.shape[3])
    scores = scores if mask is None else scores + mask
    if options.causal:
        scores = scores.masked_fill(q.new_ones(scores.shape[2:], dtype=dtypes.bool).triu(1), -math.inf)
    hidden = (scores == -math.inf).all(3, keepdim=True)
    return scores.masked_fill(hidden, 0).softmax(3).masked_fill(hidden, 0)


def _laid_out_like(x: Spec, shape: Shape) -> Spec:
    """Heads that were split from one projection stay side by side, so that merging them again copies nothing."""
    split = x.shape[1] > 1 and 0 < x.strides[1] < x.strides[2]
    return x.like(shape).ordered((0, 2, 1, 3)) if split else x.like(shape)


def _product_flops(call: Call, with_keys: int, with_values: int) -> int:
    q, k, v = (spec.shape for spec in call.inputs[:3])
    return int(2 * math.prod(q[:3]) * k[2] * (with_keys * k[3] + with_values * v[3]))


class Attention(Primitive):
    """y = dropout(softmax(scale q k^T + mask)) v, on (batch, heads, length, width). Several heads may share a key head.

    The second output, (batch, heads, 2, queries), holds each row's largest score and one over its sum of exponentials;
    both are zero for a row that is wholly hidden. `key` and `counter` are those of dropout's generator.
    """

    node_name = "ScaledDotProductFlashAttentionForCpuBackward0"

    def flops(self, call: Call) -> int:
        return _product_flops(call, with_keys=1, with_values=1)

    def infer(
        self, q: Spec, k: Spec, v: Spec, mask: Spec | None, key: Spec, counter: Spec, *, options: Options
    ) -> tuple[Spec, Spec]:
        if not q.dtype is k.dtype is v.dtype:
            raise RuntimeError(
                f"query, key and value must have one dtype, but have {q.dtype}, {k.dtype} and {v.dtype}."
            )
        require(q.dtype, FLOATS)
        if q.shape[3] != k.shape[3] or k.shape[2] != v.shape[2]:
            raise RuntimeError(
                f"the query {q.shape} and the key {k.shape} must have the same width, and the key and the value "
                f"{v.shape} the same length."
            )
        scores = (*q.shape[:3], k.shape[2])
        if mask is not None and mask.dtype not in (q.dtype, dtypes.float32):
            raise RuntimeError(f"attn_mask must be bool, float32 or {q.dtype} like the query, but is {mask.dtype}.")
        if mask is not None and not geometry.expands_to(mask.shape, scores):
            raise RuntimeError(
                f"attn_mask {mask.shape} does not broadcast to (batch, heads, queries, keys) = {scores}."
            )
        return _laid_out_like(q, (*q.shape[:3], v.shape[3])), q.like(
            (*q.shape[:2], 2, q.shape[2]), dtypes.widened(q.dtype)
        )

    def compute(
        self, xp: ArrayModule, q: Array, k: Array, v: Array, mask: Array, key: int, counter: int, *, options: Options
    ) -> Any:
        scores = _array_scores(xp, q, k, mask, options)
        highest = scores.max(3) if k.shape[2] else xp.zeros(q.shape[:3], q.dtype)
        highest = xp.where(highest == -math.inf, 0, highest)
        weights = xp.exp(scores - highest[..., None])
        totals = weights.sum(3)
        inverses = xp.where(totals == 0, 0, 1 / totals)
        y = _times(weights * _array_factors(xp, q, k, key, counter, options), v) * inverses[..., None]
        return y, xp.stack([highest, inverses], 2)

    def gradient(
        self,
        g: Tensor,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        mask: Tensor | None,
        key: int,
        counter: int,
        y: Tensor,
        y1: Tensor,
        options: Options,
        needs: Sequence[bool],
    ) -> Any:
        if local.mode.grad or needs[3]:  # the tiled kernel gives neither higher derivatives nor the mask's
            g, q, k, v = (x.to(y1.dtype) for x in (g, q, k, v))
            factors: Any = 1.0
            if options.dropout:
                params = tuple(options.dropout_params().values())
                factors = bind(Dropout, (q.new_ones(_drawn_shape(q, k)), key, counter), params)[..., : q.shape[2]].mT
            found = _gradients(g, q, k, v, _probabilities(q, k, mask, options), factors, options.scale_for(q.shape[3]))
        else:
            primitive = DroppingAttentionGradient if options.dropout else AttentionGradient
            found = list(bind_several(primitive, (q, k, v, mask, key, counter, g, y, y1), (options,)))
        return [found[position] if needed else None for position, needed in enumerate(needs)]


class AttentionGradient(Primitive):
    """The first derivatives of `Attention`: dq, dk and dv."""

    def flops(self, call: Call) -> int:
        return _product_flops(call, with_keys=3, with_values=2)  # the scores are computed again

    def infer(self, q: Spec, k: Spec, v: Spec, *rest: Any, options: Options) -> tuple[Spec, ...]:
        return tuple(_laid_out_like(x, x.shape) for x in (q, k, v))

    def compute(
        self,
        xp: ArrayModule,
        q: Array,
        k: Array,
        v: Array,
        mask: Array,
        key: int,
        counter: int,
        dy: Array,
        output: Array,
        statistics: Array,
        *,
        options: Options,
    ) -> Any:
        p = xp.exp(_array_scores(xp, q, k, mask, options) - statistics[:, :, 0, :, None]) * statistics[:, :, 1, :, None]
        factors = _array_factors(xp, q, k, key, counter, options)
        return _gradients(dy, q, k, v, p, factors, options.scale_for(q.shape[3]))[:3]


class DroppingAttention(Attention):
    """The calls that have dropout."""

    draws_random = True


class DroppingAttentionGradient(AttentionGradient):
    """Draws the same numbers again."""

    draws_random = True


def _attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, options: Options) -> Tensor:
    key = counter = 0
    if options.dropout and not q.is_meta:
        key, counter = map(as_signed, generator_of(q._spec.device)._reserve(math.prod(_drawn_shape(q, k)) // 4))
    y: Tensor = bind_several(
        DroppingAttention if options.dropout else Attention, (q, k, v, mask, key, counter), (options,)
    )[0]
    return y


def _attend_any_rank(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, options: Options, grouped: bool) -> Tensor:
    """Broadcasts the leading dimensions, and merges all but the last of them into one batch."""
    shapes = [x._spec.shape for x in (q, k, v)]
    if min(map(len, shapes)) < 2:
        raise RuntimeError(f"query, key and value need at least 2 dimensions, but their shapes are {shapes}.")
    counts = [shape[-3] if len(shape) > 2 else 1 for shape in shapes]
    heads = counts[0] if grouped or counts[0] != 1 else max(counts)
    if any(count not in (1, heads) and not (grouped and count and heads % count == 0) for count in counts[1:]):
        advice = "they must divide it" if grouped else "pass enable_gqa=True if they are grouped"
        raise RuntimeError(
            f"the query has {counts[0]} heads, but key and value have {counts[1]} and {counts[2]}: {advice}."
        )
    key_heads = counts[1]
    if counts[1] != counts[2]:
        k, v = (x if n == 1 else x.repeat_interleave(heads // n, -3) for x, n in zip((k, v), counts[1:], strict=True))
        key_heads = heads
    batch = geometry.broadcast(*[shape[:-3] for shape in shapes])

    def merged(x: Tensor, *last: int) -> Tensor:
        return x.expand(*batch, *last).reshape(math.prod(batch), *last)

    if mask is not None and len(batch) > 1:
        mask = merged(mask, *(1, 1, 1, *mask.shape)[-3:])
    q, k, v = (merged(x, n, *x.shape[-2:]) for x, n in ((q, heads), (k, key_heads), (v, key_heads)))
    y = _attend(q, k, v, mask, options)
    return y.reshape((*batch, *y.shape[1:])[-max(map(len, shapes)) :])


@operator(FUNCTIONAL)
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """softmax(scale query key^T + mask) value, for (..., heads, L, E), (..., heads, S, E) and (..., heads, S, Ev).

    A boolean mask is true where a query may look; any other is added to the scores. `is_causal` hides the keys after
    the query's own position. A query that sees nothing gives zeros. With `enable_gqa`, key and value may have fewer
    heads, each serving a group of neighbouring query heads.
    """
    if not 0 <= dropout_p <= 1:
        raise RuntimeError(f"dropout_p must be between 0 and 1, not {dropout_p}.")
    if attn_mask is not None and attn_mask.dtype is dtypes.bool:
        attn_mask = where(attn_mask, query.new_zeros((), dtype=dtypes.widened(query.dtype)), -math.inf)
    options = Options(None if scale is None else float(scale), bool(is_causal), float(dropout_p))
    q, k, v = query._spec.shape, key._spec.shape, value._spec.shape
    if len(q) == len(k) == len(v) == 4 and q[:2] == k[:2] == v[:2]:
        return _attend(query, key, value, attn_mask, options)
    return _attend_any_rank(query, key, value, attn_mask, options, enable_gqa)
