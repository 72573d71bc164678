"""Metrics, and their means over batches and ranks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, TypeAlias

import danlu
import danlu.nn.functional as F
from danlu import Tensor, nn
from danlu.training._batches import Batch, Loss, aligned, are_logits, class_numbers, scores_in
from danlu.training._ranks import Ranks

MetricsLike: TypeAlias = Iterable[Any] | Mapping[str, Any] | str | Callable[[Any, Any], Any]
Totals: TypeAlias = dict[str, tuple[float, float]]  # for each name, the weighted sum and the weight

_IGNORED = -100  # the class number that cross-entropy passes over


def _hits(output: Any, target: Any, threshold: float) -> Tensor:
    scores = scores_in(output, target)
    if are_logits(scores, target):
        return (scores > threshold) == (aligned(target, scores) > 0.5)
    if scores.shape[:1] + scores.shape[2:] != (classes := class_numbers(target, scores)).shape:
        raise ValueError(
            f"accuracy: scores of shape {tuple(scores.shape)} have their classes along dimension 1, which does not "
            f"fit targets of shape {tuple(target.shape)}."
        )
    return (scores.argmax(1) == classes)[classes != _IGNORED]


def _accuracy(output: Any, target: Any, threshold: float = 0.0) -> Tensor:
    """For class numbers, for a probability for each class, and for one score for each yes or no."""
    scores = scores_in(output, target)
    soft = target.dtype.is_floating_point and scores.shape == target.shape and scores.shape[1:2] > (1,)
    one_of_many = soft and bool(((target.sum(1) - 1).abs() < 0.01).all())
    return _hits(scores, target.argmax(1) if one_of_many else target, threshold)


def _errors(output: Any, target: Any) -> Tensor:
    scores = scores_in(output, target)
    return scores - aligned(target, scores)


_BUILT_IN: dict[str, Callable[[Any, Any], Tensor]] = {
    "accuracy": _accuracy,
    "mae": lambda output, target: _errors(output, target).abs(),
    "mse": lambda output, target: _errors(output, target).square(),
}


class Metrics:
    """`means` are functions of a batch. `wholes` have `reset`, `update` and `compute`, and see a whole pass."""

    def __init__(self, metrics: MetricsLike, loss: Loss | None) -> None:
        gives_probabilities = isinstance(loss, nn.BCELoss) or loss is F.binary_cross_entropy
        built_in = _BUILT_IN | ({"accuracy": partial(_accuracy, threshold=0.5)} if gives_probabilities else {})
        if isinstance(metrics, Mapping):
            named = list(metrics.items())
        else:
            listed = [metrics] if isinstance(metrics, str) or callable(metrics) else metrics
            named = [(x if isinstance(x, str) else getattr(x, "__name__", type(x).__name__), x) for x in listed]
        self.means: dict[str, Callable[[Any, Any], Any]] = {}
        self.wholes: dict[str, Any] = {}
        for name, metric in named:
            if name in {"epoch", "loss", "lr", *self.means, *self.wholes}:
                raise ValueError(f"metrics: the name {name!r} is taken. Give a dictionary of names and metrics.")
            if all(hasattr(metric, method) for method in ("reset", "update", "compute")):
                self.wholes[name] = metric
            elif callable(metric) or (isinstance(metric, str) and metric in _BUILT_IN):
                self.means[name] = metric if callable(metric) else built_in[metric]
            else:
                raise ValueError(f"metrics: {metric!r} is neither a function nor one of {', '.join(_BUILT_IN)}.")

    def add(self, totals: Totals, batch: Batch, output: Any, loss: float) -> None:
        """A metric that returns one number counts for each sample; one that returns several, for each of them."""
        _add(totals, "loss", loss * batch.size, batch.size)
        if batch.target is None and (self.means or self.wholes):
            raise ValueError("metrics need a target, but a batch has only one part. Give (inputs, target).")
        with danlu.no_grad():
            for name, metric in self.means.items():
                values = danlu.as_tensor(metric(output, batch.target), dtype=danlu.float64)
                weight = 1 if values.ndim else batch.size
                _add(totals, name, float(values.sum()) * weight, values.numel() * weight)


def _add(totals: Totals, name: str, amount: float, weight: float) -> None:
    before = totals.get(name, (0.0, 0.0))
    totals[name] = before[0] + amount, before[1] + weight


def means_of(totals: Totals, ranks: Ranks | None = None) -> dict[str, float]:
    merged: Totals = {}
    for part in ranks.gathered(totals) if ranks else [totals]:
        for name, (amount, weight) in part.items():
            _add(merged, name, amount, weight)
    return {name: amount / weight if weight else float("nan") for name, (amount, weight) in merged.items()}
