"""What all schedulers share: counting epochs, writing rates into the optimizer, and saved state."""

import math
import types
import warnings
from collections.abc import Callable
from typing import Any

from danlu._core.tensor import Tensor
from danlu._core.watching import obstruct
from danlu.optim.optimizer import Optimizer, ParamGroup

Rate = float | Tensor

EPOCH_DEPRECATION_WARNING = (
    "The epoch argument of scheduler.step() is deprecated: call scheduler.step() once per epoch."
)

# How far along a transition is, from 0 to 1, when a given share of its time has passed.
EASINGS: dict[str, Callable[[float], float]] = {
    "cos": lambda share: (1 - math.cos(math.pi * share)) / 2,
    "linear": lambda share: share,
}


def snapshot(rate: Rate) -> Rate:
    """A copy that later writes to a tensor rate do not reach."""
    return rate.clone() if isinstance(rate, Tensor) else rate


def set_rate(group: ParamGroup, rate: Rate, key: str = "lr") -> None:
    """Write a rate into a group. A tensor rate stays the same tensor."""
    if isinstance(group.get(key), Tensor):
        group[key].fill_(float(rate))
    else:
        group[key] = rate


def callable_state(function: object) -> dict[str, Any] | None:
    """The attributes of a callable object. A plain function has no state to save."""
    return (
        None if isinstance(function, types.FunctionType) or not hasattr(function, "__dict__") else dict(vars(function))
    )


class LRScheduler:
    """Base class of schedulers. A subclass implements `get_lr`, the rate of each group at `self.last_epoch`."""

    _is_initial = False  # True during the step that the constructor takes.
    _get_lr_called_within_step = False
    _step_count = 0

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self._attach(optimizer)
        for index, group in enumerate(optimizer.param_groups):
            if "initial_lr" in group:
                continue
            if last_epoch != -1:
                raise KeyError(
                    f"{type(self).__name__}: last_epoch={last_epoch} resumes a schedule, but parameter group {index} "
                    "has no 'initial_lr'. Load the optimizer's state first, or leave last_epoch at -1."
                )
            group["initial_lr"] = snapshot(group["lr"])
        self.base_lrs: list[Rate] = [snapshot(group["initial_lr"]) for group in optimizer.param_groups]
        self.last_epoch = last_epoch
        self._initial_step()

    def get_lr(self) -> list[Rate]:
        """Compute the next rates. To read the current ones, use `get_last_lr`."""
        raise NotImplementedError(f"{type(self).__name__} does not implement get_lr()")

    def get_last_lr(self) -> list[Rate]:
        """The rate that this scheduler last gave each parameter group."""
        return self._last_lr

    def step(self, epoch: int | None = None) -> None:
        """Advance by one epoch and write the new rates into the optimizer."""
        if self._step_count == 1 and not getattr(self.optimizer, "_opt_called", True):
            warnings.warn(
                "Detected call of `lr_scheduler.step()` before `optimizer.step()`, which skips the first rate of the "
                "schedule. Step the optimizer first.",
                stacklevel=2,
            )
        if epoch is not None:
            warnings.warn(EPOCH_DEPRECATION_WARNING, stacklevel=2)
        self._step_count += 1
        self._update_lr(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Every attribute but the optimizer."""
        state = dict(vars(self))
        del state["optimizer"]
        return state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore what `state_dict` returned. The rates themselves are restored with the optimizer's state."""
        vars(self).update(state_dict)

    def _attach(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"{type(self).__name__} needs an Optimizer, but got {type(optimizer).__name__}")
        self.optimizer = optimizer

    def _initial_step(self) -> None:
        self._step_count, self._is_initial = 0, True
        try:
            self.step()
        finally:
            self._is_initial = False

    def _update_lr(self, epoch: int | None = None) -> None:
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self._apply(self.get_lr if epoch is None else self._get_closed_form_lr)

    def _get_closed_form_lr(self) -> list[Rate]:
        """The rates at `last_epoch` computed from the base rates alone, for jumps in time."""
        return self.get_lr()

    def _apply(self, compute: Callable[[], list[Rate]]) -> None:
        obstruct("steps a scheduler")
        self._get_lr_called_within_step = True
        try:
            rates = compute()
        finally:
            self._get_lr_called_within_step = False
        groups = self.optimizer.param_groups
        if len(rates) != len(groups):
            raise ValueError(
                f"{type(self).__name__} has rates for {len(rates)} parameter groups, but the optimizer has "
                f"{len(groups)}. Make the scheduler after adding groups."
            )
        for group, rate in zip(groups, rates, strict=True):
            set_rate(group, rate)
        self._remember_rates()

    def _current_rates(self) -> list[Rate]:
        return [snapshot(group["lr"]) for group in self.optimizer.param_groups]

    def _remember_rates(self) -> None:
        self._last_lr = self._current_rates()

    def _warn_outside_step(self) -> None:
        if not self._get_lr_called_within_step:
            warnings.warn("get_lr() computes the next rates; get_last_lr() gives the current ones.", stacklevel=3)

    def _require(self, holds: bool, demand: str, found: object) -> None:
        if not holds:
            raise ValueError(f"{type(self).__name__}: {demand}, but got {found!r}")

    def _per_group(self, name: str, value: Any) -> list[Any]:
        """One value for each parameter group, from a single value or a list of them."""
        count = len(self.optimizer.param_groups)
        values = list(value) if isinstance(value, list | tuple) else [value] * count
        self._require(len(values) == count, f"{name} needs one value for each of the {count} parameter groups", value)
        return values
