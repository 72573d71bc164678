"""Values chosen by their rank: the k-th, the median, quantiles and the mode."""

from __future__ import annotations

from typing import Any

from danlu._core import dtypes
from danlu._core.arrays import Array, ArrayModule
from danlu._core.dispatch import bind
from danlu._core.geometry import as_size, replaced
from danlu._core.primitive import REALS, Kind, Primitive, require
from danlu._core.primitives import full
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor
from danlu._ops.gathering import gather
from danlu._ops.lines import as_lines, lifted, positions
from danlu._ops.registry import DANLU, METHOD, operator, publish, returns
from danlu._ops.scans import cummax
from danlu._ops.selection import where
from danlu._ops.sorting import sort
from danlu._ops.value_checks import checked

_KTHVALUE, _MODE = returns("kthvalue", "values indices"), returns("mode", "values indices")
_INTERPOLATIONS = ("linear", "lower", "higher", "midpoint", "nearest")


class PlaceOfRank(Primitive):
    """Where the value stands that a stable sort would put at `rank`, which has size 1 along `dim`."""

    kind = Kind.ALONG

    def infer(self, x: Spec, rank: Spec, *, dim: int) -> Spec:
        require(x.dtype, REALS)
        return rank.like()

    def compute(self, xp: ArrayModule, x: Array, rank: Array, *, dim: int) -> Array:
        return xp.take_along_axis(xp.argsort(x, dim, kind="stable"), rank, dim)


def _filled_lines(input: Tensor, dim: int) -> tuple[Tensor, int]:
    x, dim = as_lines(input, dim)
    if x.shape[dim] == 0:
        raise IndexError(f"dimension {dim} of the shape {tuple(x.shape)} is empty, so there is no value to choose.")
    return x, dim


def _chosen(input: Tensor, dim: int, index: Tensor, keepdim: bool) -> tuple[Tensor, Tensor]:
    """The (values, indices) for an index that has size 1 along `dim`."""
    values = gather(lifted(input), dim, index)
    return (values, index) if keepdim and input.ndim else (values.squeeze(dim), index.squeeze(dim))


@operator()
def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Any:
    """The (values, indices) of the `k`-th smallest along `dim`, counted from 1."""
    (x, dim), k = _filled_lines(input, dim), as_size(k)
    if not 1 <= k <= x.shape[dim]:
        raise RuntimeError(f"k is {k}, but must lie from 1 to {x.shape[dim]}, the size of dimension {dim}.")
    rank = full(x._spec.like(replaced(x.shape, dim, 1), dtypes.int64), k - 1)
    return _KTHVALUE(*_chosen(input, dim, bind(PlaceOfRank, (x, rank), (dim,)), keepdim))


@operator()
def mode(input: Tensor, dim: int = -1, keepdim: bool = False) -> Any:
    """The (values, indices) of the most frequent value along `dim`: the smallest, if there are several."""
    x, dim = _filled_lines(input, dim)
    values, order = sort(x.detach(), dim)
    place = positions(x, dim)
    run_start = cummax(where(values != values.roll(1, dim), place, 0), dim).values
    return _MODE(*_chosen(input, dim, gather(order, dim, (place - run_start).argmax(dim, keepdim=True)), keepdim))


class Median(Primitive):
    """The lower median of all elements. Those that equal it share its gradient."""

    def infer(self, x: Spec, *, skip_nan: bool) -> Spec:
        return x.like((), require(x.dtype, REALS))

    def compute(self, xp: ArrayModule, x: Array, *, skip_nan: bool) -> Array:
        numbers = x[x == x]
        if not numbers.size or (numbers.size < x.size and not skip_nan):
            return xp.asarray(xp.nan)
        middle = (numbers.size - 1) // 2
        return xp.partition(numbers, middle)[middle]

    def gradient_x(self, g: Tensor, x: Tensor, y: Tensor) -> Tensor:
        equal = (x == y) | (x.isnan() & y.isnan())
        return where(equal, g / equal.sum(), 0)


def _quantiles(x: Tensor, q: Tensor, interpolation: str, skip_nan: bool) -> Tensor:
    """The quantiles of the vector `q` along the last dimension."""
    values, last = sort(x).values, x.shape[-1] - 1
    nans = x.isnan().sum(-1, keepdim=True)
    rank = (q * (last - nans)).clamp_min(0) if skip_nan else where(nans > 0, last, q * last)
    if interpolation in ("lower", "higher", "nearest"):
        rounding = {"lower": rank.floor, "higher": rank.ceil, "nearest": rank.round}[interpolation]
        return gather(values, -1, rounding().long())
    below = rank.long()
    weight = 0.5 if interpolation == "midpoint" else rank - below
    return gather(values, -1, below).lerp(gather(values, -1, rank.ceil().long()), weight)


def _levels(q: Tensor | float, input: Tensor) -> Tensor:
    if input.dtype not in (dtypes.float32, dtypes.float64) or not input.numel():
        raise RuntimeError(f"expected float32 or float64 values, but got {input.numel()} of {input.dtype}.")
    if not isinstance(q, Tensor):
        q = input.new_full((), q)
    elif q.ndim > 1 or q.dtype is not input.dtype:
        raise RuntimeError(f"q must be a number or a vector of {input.dtype}, not {q.dtype} of shape {tuple(q.shape)}.")
    return checked(q, (q >= 0) & (q <= 1), RuntimeError, "q must lie from 0 to 1")


def _family(prefix: str, note: str, skip_nan: bool) -> None:
    """Publish `<prefix>median` and `<prefix>quantile`."""
    pair = returns(f"{prefix}median", "values indices")

    def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
        if dim is None:
            return bind(Median, (input,), (skip_nan,))
        x, dim = _filled_lines(input, dim)
        size = x.shape[dim]
        numbers = size - x.isnan().sum(dim, keepdim=True)  # sorting puts NaN after these
        rank = (numbers - 1).clamp_min(0) // 2 if skip_nan else where(numbers < size, numbers, (size - 1) // 2)
        return pair(*_chosen(input, dim, bind(PlaceOfRank, (x, rank), (dim,)), keepdim))

    def quantile(
        input: Tensor,
        q: Tensor | float,
        dim: int | None = None,
        keepdim: bool = False,
        *,
        interpolation: str = "linear",
    ) -> Tensor:
        if interpolation not in _INTERPOLATIONS:
            raise RuntimeError(f"interpolation must be one of {', '.join(_INTERPOLATIONS)}, not {interpolation!r}.")
        levels = _levels(q, input)
        x, axis = as_lines(input.reshape(-1), 0) if dim is None else as_lines(input, dim)
        found = _quantiles(x.movedim(axis, -1), lifted(levels), interpolation, skip_nan)
        kept = (1,) * input.ndim if dim is None else replaced(x.shape, axis, 1)[: input.ndim]
        return found.movedim(-1, 0).reshape((*levels.shape, *(kept if keepdim else replaced(x.shape, axis))))

    median.__doc__ = f"The lower median of all elements, or the (values, indices) of those along `dim`. {note}"
    quantile.__doc__ = (
        f"The quantiles `q` of all elements or along `dim`, in a new first dimension for a vector. {note}"
    )
    publish(median, DANLU | METHOD, f"{prefix}median")
    publish(quantile, DANLU | METHOD, f"{prefix}quantile")


_family("", "NaN propagates.", skip_nan=False)
_family("nan", "NaN is left out.", skip_nan=True)
