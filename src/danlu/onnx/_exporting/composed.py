"""Primitives written in other ones, for the calls that no ONNX operator matches. They run while recording.

A form has the signature of the primitive's `compute`, with the opset in place of `xp`, and tensors for arrays. It
returns `NotImplemented` to leave a call to the translation.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeVar

import danlu
from danlu._core import dtypes, geometry
from danlu._core.dispatch import bind
from danlu._core.geometry import Shape
from danlu._core.primitive import Call, Kind, Primitive
from danlu._core.primitives import Cast, full
from danlu._core.spec import Spec, contiguous
from danlu._core.tensor import Tensor
from danlu._ops import activation_primitives as activations
from danlu._ops import arithmetic, binary, entries, gathering, indexing, logic, scans, selection, unary, view_primitives
from danlu._ops.creation import Linspace
from danlu._ops.order_statistics import Median
from danlu._ops.padding import Borders, RepeatingPad, sources
from danlu._ops.probability_losses import BinaryCrossEntropy
from danlu._ops.products import OuterSum
from danlu._ops.rearranging import RepeatedPositions
from danlu._ops.sets import IsIn
from danlu._ops.sorting import SearchSorted
from danlu._ops.special import logarithms, normal
from danlu._ops.vector_norms import VectorNorm
from danlu.onnx._exporting.sizes import is_exactly

F = TypeVar("F", bound=Callable[..., Any])

COMPOSED: dict[type[Primitive], Callable[[int, Call, tuple[Any, ...]], Any]] = {}


def composes(*primitives: type[Primitive]) -> Callable[[F], F]:
    """Register a composed form. The tensors of an elementwise primitive arrive promoted."""

    def register(function: F) -> F:
        def compose(opset: int, call: Call, inputs: tuple[Any, ...]) -> Any:
            if call.primitive.kind is Kind.ELEMENTWISE:
                pairs = zip(inputs, call.operand_dtypes, strict=True)
                inputs = tuple(x.to(kind) if isinstance(x, Tensor) else x for x, kind in pairs)
            result = function(opset, *inputs, **call.params)
            if isinstance(result, Tensor) and result.dtype is not call.outputs[0].dtype:
                return bind(Cast, (result,), (call.outputs[0],))
            return result

        COMPOSED.update(dict.fromkeys(primitives, compose))
        return function

    return register


def _pair(a: Any, b: Any) -> tuple[Tensor, Tensor]:
    """Both as tensors, where one may be a number."""
    kind = (a if isinstance(a, Tensor) else b).dtype
    a, b = (x if isinstance(x, Tensor) else full(contiguous((), kind), x) for x in (a, b))
    return a, b


def _is_float(a: Any, b: Any) -> bool:
    return bool((a if isinstance(a, Tensor) else b).is_floating_point())


def _remainder(a: Any, b: Any) -> Any:
    a, b = _pair(a, b)
    rest = a.fmod(b)
    return danlu.where((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest)


def _floor_quotient(a: Any, b: Any) -> Any:
    a, b = _pair(a, b)
    exact = a - a % b
    return (exact / b).round() if a.is_floating_point() else exact.div(b, rounding_mode="trunc")


def _atan2(y: Any, x: Any) -> Tensor:
    y, x = _pair(y, x)
    angle = danlu.where(y == 0, 0.0, y / x).atan()
    return danlu.where(x < 0, danlu.where(y < 0, angle - math.pi, angle + math.pi), angle)


def _log1p(x: Tensor) -> Tensor:
    """x ln(u) / (u - 1) undoes the rounding of u = 1 + x."""
    u = 1 + x
    return danlu.where((u == 1) | u.isinf(), x, u.log() * (x / (u - 1)))


def _softplus(x: Tensor, beta: float, threshold: float) -> Any:
    if beta == 1 and threshold >= 20:
        return NotImplemented
    return danlu.where(x * beta > threshold, x, _soft(x * beta) / beta)


def _soft(x: Tensor) -> Tensor:
    return bind(activations.Softplus, (x, 1.0, 20.0))


def _logaddexp(a: Any, b: Any) -> Any:
    a, b = _pair(a, b)
    return a.maximum(b) + _soft(-danlu.where(a == b, 0.0, a - b).abs())


def _xlogy(a: Tensor, b: Tensor) -> Tensor:
    return (a * b.log()).masked_fill((a == 0) & ~b.isnan(), 0)


def _elu(x: Tensor, alpha: float, scale: float, rate: float) -> Any:
    return NotImplemented if rate == 1 else scale * danlu.where(x > 0, x, alpha * (x * rate).expm1())


_FORMULAS: dict[Any, Callable[..., Any]] = {
    arithmetic.AddScaled: lambda a, b, alpha: a + b * alpha,
    arithmetic.Square: lambda x: x * x,
    arithmetic.Lerp: lambda a, b, weight: a + weight * (b - a),
    arithmetic.Addcmul: lambda x, a, b, value: x + a * b * value,
    arithmetic.Addcdiv: lambda x, a, b, value: x + a / b * value,
    arithmetic.FloorDivide: _floor_quotient,
    arithmetic.TruncDivide: lambda a, b: (a / b).trunc() if _is_float(a, b) else NotImplemented,
    arithmetic.Remainder: lambda a, b: _remainder(a, b) if _is_float(a, b) else NotImplemented,
    unary.Exp2: lambda x: 2**x,
    unary.Expm1: lambda x: danlu.where(x.abs() < 1, (x / 2).tanh() * (x.exp() + 1), x.exp() - 1),
    unary.Log2: lambda x: x.log() / math.log(2),
    unary.Log10: lambda x: x.log() / math.log(10),
    unary.Log1p: _log1p,
    unary.Rsqrt: lambda x: x.sqrt().reciprocal(),
    unary.Trunc: lambda x: danlu.where(x < 0, x.ceil(), x.floor()) if x.is_floating_point() else x,
    normal.Erfc: lambda x: 1 - x.erf(),
    logarithms.Logit: lambda x: (x / (1 - x)).log(),
    logarithms.Sinc: lambda x: danlu.where(x == 0, 1.0, (math.pi * x).sin() / (math.pi * x)),
    logarithms.Xlogy: lambda a, b: _xlogy(*_pair(a, b)),
    BinaryCrossEntropy: lambda p, t: (t - 1) * (-p).log1p().clamp(min=-100) - t * p.log().clamp(min=-100),
    OuterSum: lambda a, b: a.reshape(-1, a.shape[-1]).T @ b.reshape(-1, b.shape[-1]),
    binary.Atan2: _atan2,
    binary.Hypot: lambda a, b: (a * a + b * b).sqrt(),
    binary.Logaddexp: _logaddexp,
    logic.Isfinite: lambda x: ~(x.isnan() | x.isinf()),
    selection.NanToNum: lambda x, nan, high, low: (
        x.masked_fill(x == math.inf, high).masked_fill(x == -math.inf, low).masked_fill(x.isnan(), nan)
    ),
    activations.Threshold: lambda x, limit, value: x.masked_fill(x <= limit, value),
    activations.Silu: lambda x: x * x.sigmoid(),
    activations.Mish: lambda x: x * _soft(x).tanh(),
    activations.LogSigmoid: lambda x: -_soft(-x),
    activations.Softplus: _softplus,
    activations.Elu: _elu,
    activations.Gated: lambda x, gate: x * gate.sigmoid(),
    IsIn: lambda x, members: (danlu.as_tensor(x).unsqueeze(-1) == danlu.as_tensor(members).flatten()).any(-1),
}


def _formula(primitive: Any, function: Callable[..., Any]) -> None:
    composes(primitive)(lambda opset, *inputs: function(*inputs))


for _primitive, _function in _FORMULAS.items():
    _formula(_primitive, _function)


@composes(activations.Gelu)
def _gelu(opset: int, x: Tensor) -> Any:
    return NotImplemented if opset >= 20 else x * ((x / math.sqrt(2)).erf() + 1) * 0.5


@composes(activations.GeluTanh)
def _gelu_tanh(opset: int, x: Tensor) -> Any:
    return NotImplemented if opset >= 20 else 0.5 * x * (1 + (math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)).tanh())


@composes(VectorNorm)
def _norm(opset: int, x: Tensor, *, dims: Shape, keepdim: bool, order: float) -> Tensor:
    if order == 0:
        return (x != 0).sum(dims, keepdim)
    return (x * x).sum(dims, keepdim).sqrt() if order == 2 else (x.abs() ** order).sum(dims, keepdim) ** (1 / order)


@composes(scans.Cumprod)
def _cumprod(opset: int, x: Tensor, *, dim: int) -> Tensor:
    place = danlu.arange(x.shape[dim])
    return x.movedim(dim, -1).unsqueeze(-2).masked_fill(place > place[:, None], 1).prod(-1).movedim(-1, dim)


@composes(Median)
def _median(opset: int, x: Tensor, *, skip_nan: bool) -> Any:
    if skip_nan or is_exactly(x.numel(), 0):
        return NotImplemented
    middle = x.flatten().sort().values[(x.numel() - 1) // 2]
    return middle.masked_fill(x.isnan().any(), math.nan) if x.is_floating_point() else middle


@composes(RepeatedPositions)
def _repeated_positions(opset: int, counts: Tensor, *, total: int | None) -> Tensor:
    """The position rises by one wherever a run ends."""
    length: Any = counts.sum().item() if total is None else total
    ends = counts.cumsum(0)
    return ends.new_zeros(length + 1).index_add(0, ends, danlu.ones_like(ends)).cumsum(0)[:-1]


@composes(SearchSorted)
def _search(opset: int, bounds: Tensor, values: Any, *, right: bool) -> Any:
    bounds = bounds if bounds.ndim == 1 else bounds.unsqueeze(-2)
    values = values.unsqueeze(-1) if isinstance(values, Tensor) else values
    return (~(bounds > values if right else bounds >= values)).sum(-1)


@composes(Linspace)
def _linspace(opset: int, start: Any, end: Any, *, like: Spec) -> Any:
    if type(like.numel) is int:
        return NotImplemented  # a constant
    count = full(contiguous((), dtypes.float64), like.numel)
    return start + danlu.arange(like.numel, dtype=dtypes.float64) * ((end - start) / (count - 1).clamp(min=1))


@composes(RepeatingPad)
def _repeating_pad(opset: int, x: Tensor, *, borders: Borders, mode: str) -> Any:
    if mode != "circular" and min(map(min, borders)) >= 0:
        return NotImplemented
    for dim, border in enumerate(borders):
        if border != (0, 0):
            x = x.index_select(dim, sources(danlu.arange, x.shape[dim], border, mode))
    return x


@composes(view_primitives.Unfold)
def _unfold(opset: int, x: Tensor, *, dim: int, size: int, step: int) -> Tensor:
    places = danlu.arange((x.shape[dim] - size) // step + 1)[:, None] * step + danlu.arange(size)
    return bind(entries.IndexSelect, (x, places), (dim,)).movedim(dim + 1, -1)


@composes(view_primitives.Diagonal)
def _diagonal(opset: int, x: Tensor, *, offset: int, dim1: int, dim2: int) -> Tensor:
    length = view_primitives.Diagonal().infer(x._spec, offset=offset, dim1=dim1, dim2=dim2).shape[-1]
    columns = x.shape[dim2]
    places = danlu.arange(length) * (columns + 1) + (offset if offset >= 0 else -offset * columns)
    return x.movedim((dim1, dim2), (-2, -1)).flatten(-2).index_select(-1, places)


@composes(indexing.Index)
def _index(opset: int, x: Tensor, *indices: Tensor | None) -> Any:
    """Several indices become one, into their dimensions merged."""
    given = {dim: index.long() for dim, index in enumerate(indices) if index is not None}
    if len(given) == 1:
        return NotImplemented
    dims, flat = list(given), None
    for dim, index in given.items():
        flat = index % x.shape[dim] if flat is None else flat * x.shape[dim] + index % x.shape[dim]
    at = dims[0] if dims[-1] - dims[0] + 1 == len(dims) else 0
    merged = x.movedim(dims, list(range(at, at + len(dims)))).flatten(at, at + len(dims) - 1)
    return bind(entries.IndexSelect, (merged, flat), (at,))


def _places(x: Tensor) -> Tensor:
    return danlu.arange(x.numel()).view(x.shape)


def _put(x: Tensor, places: Tensor, values: Any, accumulate: bool = False) -> Tensor:
    values = values.expand(places.shape).flatten() if isinstance(values, Tensor) else values
    scatter = gathering.ScatterAdd if accumulate else gathering.Scatter
    return bind(scatter, (x.flatten(), places.flatten(), values), (0,)).view(x.shape)


@composes(indexing.IndexPut)
def _index_put(opset: int, x: Tensor, values: Any, *indices: Tensor | None, accumulate: bool) -> Tensor:
    return _put(x, bind(indexing.Index, (_places(x), *indices)), values, accumulate)


def _by_entries(primitive: Any, scatter: Any) -> None:
    @composes(primitive)
    def compose(opset: int, x: Tensor, index: Tensor, source: Tensor, *, dim: int) -> Tensor:
        source = source.flatten(dim, dim + index.ndim - 1)
        spread = index.reshape(geometry.replaced([1] * x.ndim, dim, index.numel())).expand(source.shape)
        return bind(scatter, (x, spread, source), (dim,))


_by_entries(entries.IndexCopy, gathering.Scatter)
_by_entries(entries.IndexAdd, gathering.ScatterAdd)


def written_back(
    whole: Tensor, part: Tensor, view: Any, rest: tuple[Any, ...], params: tuple[Any, ...], which: int
) -> Tensor:
    """`whole`, after `part` was written through this view of it."""
    if view in (view_primitives.Reshape, view_primitives.Squeeze, view_primitives.Unsqueeze):
        return part.reshape(whole.shape)
    if view is view_primitives.Permute:
        return part.permute([params[0].index(dim) for dim in range(part.ndim)])
    if view is view_primitives.Select or (view is view_primitives.Slice and params[2] == 1):
        dim, start = params[0], rest[0]
        part = part.unsqueeze(dim) if view is view_primitives.Select else part
        end = start + part.shape[dim]
        before = bind(view_primitives.Slice, (whole, 0), (dim, start, 1))
        after = bind(view_primitives.Slice, (whole, end), (dim, whole.shape[dim] - end, 1))
        return danlu.cat([x for x in (before, part, after) if x is part or not is_exactly(x.shape[dim], 0)], dim)
    places: Any = bind(view, (_places(whole), *rest), params)
    return _put(whole, places if isinstance(places, Tensor) else places[which], part)
