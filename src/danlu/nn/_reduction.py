"""The names of a loss's reductions, and their retired spelling with two flags."""

from __future__ import annotations

from danlu._ops.loss_reduction import retired_reduction

_REDUCTIONS = ("none", "mean", "sum")


def get_enum(reduction: str) -> int:
    """The number of a reduction: 0 for none, 1 for mean and 2 for sum."""
    name = "mean" if reduction == "elementwise_mean" else reduction
    if name not in _REDUCTIONS:
        raise ValueError(f"reduction must be 'none', 'mean' or 'sum', but is {reduction!r}.")
    return _REDUCTIONS.index(name)


def legacy_get_string(size_average: bool | None, reduce: bool | None, emit_warning: bool = True) -> str:
    """The reduction that the two flags stand for. A flag that is None counts as true."""
    return retired_reduction(size_average, reduce, stacklevel=2 if emit_warning else None)


def legacy_get_enum(size_average: bool | None, reduce: bool | None, emit_warning: bool = True) -> int:
    """The number of the reduction that the two flags stand for."""
    return get_enum(legacy_get_string(size_average, reduce, emit_warning))
