"""The schedule that follows a metric."""

import math
import warnings
from collections.abc import Sequence
from typing import SupportsFloat

from danlu._core.tensor import Tensor
from danlu._core.watching import obstruct
from danlu.optim.lr_scheduler._base import EPOCH_DEPRECATION_WARNING, LRScheduler, set_rate
from danlu.optim.optimizer import Optimizer


class ReduceLROnPlateau(LRScheduler):
    """Multiply the rate by `factor` when a metric has not improved for more than `patience` epochs.

    An improvement must beat the best value by `threshold`, as a share of it ("rel") or outright ("abs"). After a cut,
    `cooldown` epochs are not counted. No rate goes below `min_lr`, and a cut smaller than `eps` is not made.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        self._attach(optimizer)
        self._require(factor < 1, "factor must be below 1", factor)
        self._require(mode in ("min", "max"), "mode must be 'min' or 'max'", mode)
        self._require(threshold_mode in ("rel", "abs"), "threshold_mode must be 'rel' or 'abs'", threshold_mode)
        self.mode, self.threshold, self.threshold_mode = mode, threshold, threshold_mode
        self.factor, self.patience, self.cooldown, self.eps = factor, patience, cooldown, eps
        self.min_lrs = self._per_group("min_lr", min_lr)
        self.default_min_lr = None if isinstance(min_lr, list | tuple) else min_lr
        self.best = self.mode_worse = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.cooldown_counter = self.num_bad_epochs = 0
        self._remember_rates()

    @property
    def in_cooldown(self) -> bool:
        return self.cooldown_counter > 0

    def step(self, metrics: SupportsFloat, epoch: int | None = None) -> None:  # type: ignore[override]
        """Take this epoch's value of the metric."""
        obstruct("steps a scheduler")
        value = float(metrics.detach() if isinstance(metrics, Tensor) else metrics)
        if epoch is not None:
            warnings.warn(EPOCH_DEPRECATION_WARNING, stacklevel=2)
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        improved = self._is_better(value, self.best)
        self.best = value if improved else self.best
        self.num_bad_epochs = 0 if improved or self.in_cooldown else self.num_bad_epochs + 1
        self.cooldown_counter = max(self.cooldown_counter - 1, 0)
        if self.num_bad_epochs > self.patience:
            self._cut_rates()
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
        self._remember_rates()

    def _is_better(self, value: float, best: float) -> bool:
        sign = 1 if self.mode == "max" else -1
        margin = sign * self.threshold
        target = best * (1 + margin) if self.threshold_mode == "rel" else best + margin
        return sign * value > sign * target

    def _cut_rates(self) -> None:
        groups = self.optimizer.param_groups
        if len(groups) != len(self.min_lrs):
            if self.default_min_lr is None:
                raise RuntimeError(
                    f"ReduceLROnPlateau has {len(self.min_lrs)} values of min_lr, but the optimizer now has "
                    f"{len(groups)} parameter groups. Extend scheduler.min_lrs."
                )
            self.min_lrs = self._per_group("min_lr", self.default_min_lr)
        for group, floor in zip(groups, self.min_lrs, strict=True):
            rate = float(group["lr"])
            lowered = max(rate * self.factor, floor)
            if rate - lowered > self.eps:
                set_rate(group, lowered)
