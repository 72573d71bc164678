"""How the losses reduce their terms."""

from __future__ import annotations

import warnings

from danlu._core.tensor import Tensor


def retired_reduction(size_average: bool | None, reduce: bool | None, stacklevel: int | None) -> str:
    """The reduction that the two retired flags stand for; None counts as true. With a `stacklevel` it warns."""
    averages, reduces = (flag is None or flag for flag in (size_average, reduce))
    reduction = ("mean" if averages else "sum") if reduces else "none"
    if stacklevel is not None:
        warnings.warn(f"size_average and reduce are retired. Pass reduction={reduction!r}.", stacklevel=stacklevel + 1)
    return reduction


def chosen_reduction(size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    """One of "none", "mean" and "sum", from `reduction` or from the two retired arguments, which overrule it."""
    if size_average is not None or reduce is not None:
        return retired_reduction(size_average, reduce, stacklevel=4)
    if reduction == "elementwise_mean":
        warnings.warn("reduction='elementwise_mean' is retired. Pass reduction='mean'.", stacklevel=4)
        return "mean"
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'none', 'mean' or 'sum', not {reduction!r}.")
    return reduction


def reduced(terms: Tensor, reduction: str) -> Tensor:
    """The terms as they are, their mean or their sum, for a reduction that `chosen_reduction` has given."""
    return terms if reduction == "none" else terms.mean() if reduction == "mean" else terms.sum()
