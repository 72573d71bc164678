"""Translations of the primitives that make, move and pick elements."""

from __future__ import annotations

from itertools import accumulate
from typing import Any

from danlu._core import dtypes, primitives
from danlu._core.geometry import Shape
from danlu._core.spec import Spec
from danlu._ops import gathering, view_primitives
from danlu._ops.creation import Arange
from danlu._ops.embedding import Embedding, SparselyTrainedEmbedding
from danlu._ops.entries import IndexSelect
from danlu._ops.indexing import Index, Nonzero
from danlu._ops.joining import Cat, Stack
from danlu._ops.padding import Borders, ConstantPad, RepeatingPad
from danlu._ops.value_checks import Checked
from danlu.onnx._exporting.builder import Builder, Wire, translates
from danlu.onnx._exporting.sizes import Real, is_exactly, same

_FRONT = -(2**63)  # as the end of a slice that runs backwards


@translates(primitives.Copy, primitives.Cast, primitives.Fill)
def _copy(g: Builder, x: Any, *, like: Spec) -> Wire:
    y = g.cast(x, like.dtype)
    return y if same(y.shape, like.shape) else g.op("Expand", y, g.sizes(like.shape))


@translates(view_primitives.Expand)
def _expand(g: Builder, x: Wire, *, shape: Shape) -> Wire:
    return x if same(x.shape, g.outputs[0].shape) else g.op("Expand", x, g.sizes(g.outputs[0].shape))


@translates(view_primitives.Reshape)
def _reshape(g: Builder, x: Wire, *, shape: Shape) -> Wire:
    return x if same(x.shape, g.outputs[0].shape) else g.reshape(x, g.outputs[0].shape)


@translates(view_primitives.Permute)
def _permute(g: Builder, x: Wire, *, dims: Shape) -> Wire:
    return x if dims == tuple(range(x.ndim)) else g.op("Transpose", x, perm=list(dims))


translates(view_primitives.Unsqueeze)(lambda g, x, *, dim: g.along("Unsqueeze", x, [dim]))
translates(view_primitives.Squeeze)(lambda g, x, *, dims: g.along("Squeeze", x, dims) if dims else x)
translates(Checked)(lambda g, x, valid, *, error, rule: x)


@translates(view_primitives.Select, IndexSelect)
def _select(g: Builder, x: Wire, index: Any, *, dim: int) -> Wire:
    return g.op("Gather", x, g.cast(index, dtypes.int64), axis=dim)


translates(Embedding, SparselyTrainedEmbedding)(lambda g, weight, index, **_: g.op("Gather", weight, index, axis=0))
translates(Index)(
    lambda g, x, *indices: _select(g, x, *filter(None, indices), dim=[bool(i) for i in indices].index(True))
)


@translates(view_primitives.Slice)
def _slice(g: Builder, x: Wire, start: Any, *, dim: int, length: Any, step: int) -> Wire:
    if step > 0:
        if is_exactly(start, 0) and step == 1 and same((length,), (x.shape[dim],)):
            return x
        return g.op("Slice", x, *[g.sizes([n]) for n in (start, start + length * step, dim, step)])
    rest = g.op("Slice", x, *[g.sizes([n]) for n in (start, _FRONT, dim, step)])
    return g.op("Slice", rest, *[g.sizes([n]) for n in (0, length, dim)])


@translates(view_primitives.Split)
def _split(g: Builder, x: Wire, *, dim: int, sizes: Shape) -> list[Wire]:
    if not g.has("Split", "split"):
        return g.several(len(sizes), "Split", x, g.sizes(sizes), axis=dim)
    starts = accumulate(sizes, initial=0)
    return [_slice(g, x, start, dim=dim, length=size, step=1) for start, size in zip(starts, sizes, strict=False)]


translates(view_primitives.Unbind)(lambda g, x, *, dim: [_select(g, x, n, dim=dim) for n in range(len(g.outputs))])
translates(Cat)(lambda g, *xs, dim: g.op("Concat", *xs, axis=dim) if len(xs) > 1 else xs[0])


@translates(Stack)
def _stack(g: Builder, *xs: Wire, dim: int) -> Wire:
    parts = [g.along("Unsqueeze", x, [dim]) for x in xs]
    return g.op("Concat", *parts, axis=dim) if len(parts) > 1 else parts[0]


@translates(Arange)
def _arange(g: Builder, start: Any, step: Any, *, like: Spec) -> Wire:
    kind = dtypes.float64 if any(isinstance(n, (float, Real)) for n in (start, step)) else dtypes.int64
    y = g.cast(
        Wire(g.op("Range", *[g.cast(n, dtypes.int64) for n in (0, like.shape[0], 1)]).name, dtype=dtypes.int64), kind
    )
    y = y if is_exactly(step, 1) else g.op("Mul", y, g.cast(step, kind))
    y = y if is_exactly(start, 0) else g.op("Add", y, g.cast(start, kind))
    return g.cast(Wire(y.name, dtype=kind), like.dtype)


@translates(gathering.Gather, gathering.SparselyTrainedGather)
def _gather(g: Builder, x: Wire, index: Wire, *, dim: int) -> Wire:
    return g.op("GatherElements", x, g.cast(index, dtypes.int64), axis=dim)


def _scatter(primitive: Any, reduction: str | None) -> None:
    @translates(primitive)
    def translate(g: Builder, x: Wire, index: Wire, src: Any, *, dim: int) -> Wire:
        values = src if isinstance(src, Wire) else g.op("Expand", g.cast(src, x.dtype), g.sizes(index.shape))
        return g.op("ScatterElements", x, g.cast(index, dtypes.int64), values, axis=dim, reduction=reduction)


for _name, _reduction in {"": None, "Add": "add", "Product": "mul", "Maximum": "max", "Minimum": "min"}.items():
    _scatter(getattr(gathering, f"Scatter{_name}"), _reduction)


@translates(Nonzero)
def _nonzero(g: Builder, x: Wire) -> Wire:
    places = g.op(
        "Transpose",
        g.op("NonZero", g.cast(x, dtypes.bool) if x.ndim else g.reshape(g.cast(x, dtypes.bool), [1])),
        perm=[1, 0],
    )
    return places if x.ndim else g.op("Slice", places, *[g.sizes([n]) for n in (0, 0, 1)])


def _widths(g: Builder, borders: Borders) -> Wire:
    return g.sizes([border[side] for side in (0, 1) for border in borders])


@translates(ConstantPad)
def _constant_pad(g: Builder, x: Wire, value: Any, *, borders: Borders) -> Wire:
    return g.op("Pad", x, _widths(g, borders), g.cast(value, x.dtype))


@translates(RepeatingPad)
def _repeating_pad(g: Builder, x: Wire, *, borders: Borders, mode: str) -> Wire:
    return g.op("Pad", x, _widths(g, borders), mode="edge" if mode == "replicate" else mode)
