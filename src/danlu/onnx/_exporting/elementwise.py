"""Translations of the primitives that work element by element, and of reductions."""

from __future__ import annotations

from typing import Any

from danlu._core import dtypes, primitives
from danlu._core.geometry import Shape
from danlu._ops import activation_primitives as activations
from danlu._ops import arithmetic, extrema, logic, random_laws, reductions, scans, selection, softmax, sorting, unary
from danlu._ops.random import Draw
from danlu.onnx._exporting.builder import Builder, Untranslatable, Wire, translates

_SAME_NAME = (
    "Exp Log Sqrt Reciprocal Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh Tanh Sigmoid Erf Neg Abs Sign"
)
# The operator for numbers, and the one for truth values.
_DIRECT: dict[Any, tuple[str, str | None]] = {
    **{getattr(unary, name): (name, None) for name in _SAME_NAME.split()},
    primitives.Add: ("Add", "Or"),
    arithmetic.Sub: ("Sub", None),
    arithmetic.Mul: ("Mul", "And"),
    arithmetic.Div: ("Div", None),
    arithmetic.Pow: ("Pow", None),
    selection.Maximum: ("Max", "Or"),
    selection.Minimum: ("Min", "And"),
    logic.Eq: ("Equal", "Equal"),
    logic.Lt: ("Less", None),
    logic.Gt: ("Greater", None),
    logic.BitwiseAnd: ("BitwiseAnd", "And"),
    logic.BitwiseOr: ("BitwiseOr", "Or"),
    logic.BitwiseXor: ("BitwiseXor", "Xor"),
    logic.BitwiseNot: ("BitwiseNot", "Not"),
}


def _direct(primitive: Any, on_numbers: str, on_truths: str | None) -> None:
    @translates(primitive)
    def translate(g: Builder, *inputs: Wire) -> Wire:
        if inputs[0].dtype is not dtypes.bool:
            return g.op(on_numbers, *inputs)
        if on_truths is not None:
            return g.op(on_truths, *inputs)
        return g.cast(g.op(on_numbers, *[g.cast(x, dtypes.int32) for x in inputs]), dtypes.bool)


def _logical(primitive: Any, kind: str) -> None:
    translates(primitive)(lambda g, *inputs: g.op(kind, *[g.cast(x, dtypes.bool) for x in inputs]))


def _on_floats(primitive: Any, kind: str) -> None:
    translates(primitive)(lambda g, x: g.op(kind, x) if x.dtype.is_floating_point else x)


def _or_equal(primitive: Any, kind: str) -> None:
    @translates(primitive)
    def translate(g: Builder, a: Wire, b: Wire) -> Wire:
        a, b = _counted(g, a), _counted(g, b)
        if g.has(f"{kind}OrEqual"):
            return g.op(f"{kind}OrEqual", a, b)
        return g.op("Or", g.op(kind, a, b), g.op("Equal", a, b))


def _counted(g: Builder, x: Wire) -> Wire:
    """Truth values as numbers, which more operators take."""
    return g.cast(x, dtypes.int32) if x.dtype is dtypes.bool else x


for _primitive, _kinds in _DIRECT.items():
    _direct(_primitive, *_kinds)
for _kind in ("And", "Or", "Xor", "Not"):
    _logical(getattr(logic, f"Logical{_kind}"), _kind)
for _kind in ("Floor", "Ceil", "Round"):
    _on_floats(getattr(unary, _kind), _kind)
_or_equal(logic.Le, "Less")
_or_equal(logic.Ge, "Greater")
translates(logic.Ne)(lambda g, a, b: g.op("Not", g.op("Equal", a, b)))
translates(logic.Isnan)(lambda g, x: g.op("IsNaN", x if x.dtype.is_floating_point else g.cast(x, dtypes.float32)))
translates(logic.Isinf)(lambda g, x: g.op("IsInf", x if x.dtype is dtypes.float64 else g.cast(x, dtypes.float32)))
translates(arithmetic.Fmod)(lambda g, a, b: g.op("Mod", a, b, fmod=1))
translates(arithmetic.Remainder)(lambda g, a, b: g.op("Mod", a, b))  # of integers
translates(arithmetic.TruncDivide)(lambda g, a, b: g.op("Div", a, b))  # of integers
translates(activations.Hardsigmoid)(lambda g, x: g.op("HardSigmoid", x, alpha=1 / 6, beta=0.5))
translates(activations.Gelu)(lambda g, x: g.op("Gelu", x))
translates(activations.GeluTanh)(lambda g, x: g.op("Gelu", x, approximate="tanh"))
translates(activations.Prelu)(lambda g, x, slope: g.op("PRelu", x, slope))


def _setting(x: Wire) -> float:
    if x.array is None:
        raise Untranslatable("an activation whose setting follows a dynamic axis")
    return float(x.array)


@translates(activations.Relu)
def _relu(g: Builder, x: Wire) -> Wire:
    return g.op("Relu", x) if x.dtype.is_floating_point else g.op("Max", x, g.cast(0, x.dtype))


@translates(activations.Hardswish)
def _hardswish(g: Builder, x: Wire) -> Wire:
    return g.op("HardSwish", x) if g.has("HardSwish") else g.op("Mul", x, g.op("HardSigmoid", x, alpha=1 / 6, beta=0.5))


@translates(activations.LeakyRelu, activations.LeakyReluInPlace)
def _leaky_relu(g: Builder, x: Wire, slope: Wire) -> Wire:
    return g.op("LeakyRelu", x, alpha=_setting(slope))


@translates(activations.Elu)
def _elu(g: Builder, x: Wire, alpha: Wire, scale: Wire, rate: Wire) -> Wire:
    if _setting(scale) == 1:
        return g.op("Elu", x, alpha=_setting(alpha))
    return g.op("Selu", x, alpha=_setting(alpha), gamma=_setting(scale))


translates(activations.Softplus)(lambda g, x, beta, threshold: g.op("Softplus", x))  # with beta = 1


@translates(selection.Clamp, activations.Hardtanh)
def _clamp(g: Builder, x: Wire, low: Wire | None, high: Wire | None) -> Wire:
    bounds = [bound for bound in (low, high) if bound is not None]
    if len(bounds) == 2 and x.dtype.is_floating_point and all(not bound.ndim for bound in bounds):
        return g.op("Clip", x, low, high)
    y = x if low is None else g.op("Max", x, low)
    return y if high is None else g.op("Min", y, high)


@translates(selection.Where)
def _where(g: Builder, condition: Wire, a: Wire, b: Wire) -> Wire:
    if a.dtype is dtypes.bool:
        return g.op("Or", g.op("And", condition, a), g.op("And", g.op("Not", condition), b))
    return g.op("Where", condition, a, b)


@translates(Draw)
def _draw(g: Builder, first: Any, second: Any, *, law: Any, like: Any, generator: Any) -> Wire:
    if law not in (random_laws.uniform, random_laws.normal) or not isinstance(first + second, (int, float)):
        raise Untranslatable(f"random numbers of the law '{law.__name__}'")
    shaped = g.op("Expand", g.cast(0, like.dtype), g.sizes(like.shape))
    if law is random_laws.uniform:
        return g.op("RandomUniformLike", shaped, low=float(first), high=float(second))
    return g.op("RandomNormalLike", shaped, mean=float(first), scale=float(second))


def _reduced(g: Builder, kind: str, x: Wire, dims: Shape, keepdim: bool) -> Wire:
    x = _counted(g, x)
    return Wire((g.along(kind, x, dims, keepdims=int(keepdim)) if dims else x).name, dtype=x.dtype)


def _position(g: Builder, kind: str, x: Wire, dims: Shape, keepdim: bool) -> Wire:
    return g.op(kind, _counted(g, x), axis=dims[0], keepdims=int(keepdim)) if dims else g.cast(0, dtypes.int64)


def _reduction(primitive: Any, kind: str) -> None:
    @translates(primitive)
    def translate(g: Builder, x: Wire, *, dims: Shape, keepdim: bool) -> Wire:
        dtype = g.outputs[0].dtype
        given = g.cast(x, dtypes.bool if issubclass(primitive, reductions.AnyTrue) else dtype)
        if primitive is reductions.AnyTrue:  # The maximum of nothing is the lowest integer.
            return g.cast(g.op("Greater", _reduced(g, kind, given, dims, keepdim), g.cast(0, dtypes.int32)), dtype)
        result = _reduced(g, kind, given, dims, keepdim)
        return g.cast(g.cast(result, dtypes.bool) if primitive is reductions.AllTrue else result, dtype)


def _extremes(side: str, values: Any, position: Any, both: Any) -> None:
    _reduction(values, f"Reduce{side}")
    translates(position)(lambda g, x, *, dims, keepdim: _position(g, f"Arg{side}", x, dims, keepdim))

    @translates(both)
    def translate(g: Builder, x: Wire, *, dims: Shape, keepdim: bool) -> tuple[Wire, Wire]:
        extreme = g.cast(_reduced(g, f"Reduce{side}", x, dims, keepdim), x.dtype)
        return extreme, _position(g, f"Arg{side}", x, dims, keepdim)


for _kind in ("Sum", "Mean", "Prod"):
    _reduction(getattr(reductions, _kind), f"Reduce{_kind}")
_reduction(reductions.AnyTrue, "ReduceMax")
_reduction(reductions.AllTrue, "ReduceMin")
_extremes("Max", extrema.Amax, extrema.Argmax, extrema.Max)
_extremes("Min", extrema.Amin, extrema.Argmin, extrema.Min)


def _normalized(primitive: Any, kind: str) -> None:
    @translates(primitive)
    def translate(g: Builder, x: Wire, *, dim: int) -> Wire:
        last = x.ndim - 1
        if not x.ndim:
            return g.reshape(g.op(kind, g.reshape(x, [1]), axis=0), [])
        if g.opset >= 13 or dim == last:  # Before, it ran over all the axes from `dim` on.
            return g.op(kind, x, axis=dim)
        swap = [last if axis == dim else dim if axis == last else axis for axis in range(x.ndim)]
        return g.op("Transpose", g.op(kind, g.op("Transpose", x, perm=swap), axis=last), perm=swap)


_normalized(softmax.Softmax, "Softmax")
_normalized(softmax.LogSoftmax, "LogSoftmax")


@translates(scans.Cumsum)
def _cumsum(g: Builder, x: Wire, *, dim: int) -> Wire:
    return g.op("CumSum", g.cast(x, g.outputs[0].dtype), g.cast(dim, dtypes.int64))


@translates(sorting.Sort, sorting.UnstableSort, sorting.Topk)
def _sort(g: Builder, x: Wire, *, dim: int, descending: bool, count: int) -> tuple[Wire, Wire]:
    keys = _counted(g, x)
    values, indices = g.several(2, "TopK", keys, g.sizes([count]), axis=dim, largest=int(descending))
    return values if keys is x else g.cast(values, x.dtype), indices
