"""What `fit` calls as it goes, and the callbacks that come with it."""

from __future__ import annotations

import copy
import math
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import danlu
from danlu import distributed, nn
from danlu.optim import Optimizer
from danlu.training import _run_folder
from danlu.training._files import write_csv
from danlu.training._history import History
from danlu.training._ranks import sharding_group
from danlu.utils.tensorboard import SummaryWriter

PathLike = str | os.PathLike[str]


@dataclass
class State:
    """A run as its callbacks see it. Set `stop` to end it after the current step, with a last validation."""

    model: nn.Module  # without its DistributedDataParallel
    optimizer: Optimizer  # of several, an object with all their `param_groups`, and the list `members`
    scheduler: Any
    run: Path | None
    is_main: bool  # false on all ranks but the first, which alone should write
    epochs: int
    epoch: int = 0  # finished epochs
    step: int = 0  # finished optimizer steps
    loss: float = math.nan  # of the last step, on this rank
    metrics: dict[str, float] = field(default_factory=dict)  # of the last epoch; `on_epoch_end` may add to them
    history: History = field(default_factory=History)
    stop: bool = False


class Callback:
    """Override what you need. What `state_dict` returns is kept in the checkpoint, and given back on resuming."""

    def on_fit_begin(self, state: State) -> None:
        """Before the first step, and again each time that the run is resumed."""

    def on_epoch_begin(self, state: State) -> None:
        """Before an epoch's first batch is read. It is not repeated for an epoch that is resumed."""

    def on_step_end(self, state: State) -> None:
        """After the optimizer's step. The gradients are still there."""

    def on_epoch_end(self, state: State) -> None:
        """After validation, and before the checkpoint."""

    def on_fit_end(self, state: State) -> None:
        """After the last epoch, unless an exception ended the run."""

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update(state_dict)


class _Watcher(Callback):
    """Follows the best value of one figure."""

    def __init__(self, monitor: str, mode: str | None, min_delta: float = 0.0) -> None:
        if mode is None and not monitor.endswith(("loss", "mae", "mse", "accuracy")):
            raise ValueError(f"{type(self).__name__}: is a higher {monitor!r} better? Give mode='max' or mode='min'.")
        if mode not in (None, "min", "max"):
            raise ValueError(f"{type(self).__name__}: mode must be 'min' or 'max', but it is {mode!r}.")
        self.monitor, self.min_delta = monitor, min_delta
        self.mode = mode or ("max" if monitor.endswith("accuracy") else "min")
        self.best: float | None = None
        self.best_epoch = 0

    def on_fit_begin(self, state: State) -> None:
        if state.step == 0:  # The callback may have served another run.
            self.best, self.best_epoch = None, 0

    def _improved(self, state: State) -> bool:
        if self.monitor not in state.metrics:
            raise ValueError(
                f"{type(self).__name__} follows {self.monitor!r}, but the run has only {', '.join(state.metrics)}."
            )
        value, sign = state.metrics[self.monitor], 1 if self.mode == "max" else -1
        if math.isnan(value) or (self.best is not None and sign * (value - self.best) <= self.min_delta):
            return False
        self.best, self.best_epoch = value, state.epoch
        return True

    def state_dict(self) -> dict[str, Any]:
        return {"best": self.best, "best_epoch": self.best_epoch}


class EarlyStopping(_Watcher):
    """Stops after `patience` epochs in which `monitor` has not beaten its best value by more than `min_delta`.

    With `restore_best` the model ends with the weights of its best epoch.
    """

    def __init__(
        self,
        monitor: str = "val_loss",
        *,
        patience: int = 3,
        min_delta: float = 0.0,
        mode: str | None = None,
        restore_best: bool = False,
    ) -> None:
        super().__init__(monitor, mode, min_delta)
        if patience < 0 or min_delta < 0:
            raise ValueError(f"EarlyStopping: patience ({patience}) and min_delta ({min_delta}) cannot be negative.")
        self.patience, self.restore_best = patience, restore_best
        self._weights: dict[str, Any] | None = None

    def on_epoch_end(self, state: State) -> None:
        if self._improved(state):
            self._weights = copy.deepcopy(state.model.state_dict()) if self.restore_best else None
        elif state.epoch - self.best_epoch >= self.patience:
            state.stop = True

    def on_fit_end(self, state: State) -> None:
        if self._weights is not None and self.best is not None:
            state.model.load_state_dict(self._weights)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_weights": self._weights}


def _place(callback: Callback, path: PathLike | None, state: State, name: str) -> Path:
    if path is not None:
        return Path(path).expanduser()
    if state.run is None:
        raise ValueError(f"{type(callback).__name__} has nowhere to write. Give it a path, or give fit a run folder.")
    return state.run / name


class BestCheckpoint(_Watcher):
    """Saves the model's `state_dict` whenever `monitor` is at its best, by default as best.pt in the run's folder.

    A model with a `ShardedEmbedding` goes into a folder for `distributed.checkpoint.load`, by default best/.
    """

    def __init__(self, path: PathLike | None = None, *, monitor: str = "val_loss", mode: str | None = None) -> None:
        super().__init__(monitor, mode)
        self.path = path

    def on_fit_begin(self, state: State) -> None:
        super().on_fit_begin(state)
        self._group = sharding_group(state.model)
        self._file = _place(self, self.path, state, _run_folder.BEST_SHARDS if self._group else _run_folder.BEST)
        self._file.parent.mkdir(parents=True, exist_ok=True)

    def on_epoch_end(self, state: State) -> None:
        improved = [self._improved(state)]
        if self._group is not None:
            distributed.broadcast_object_list(improved, group=self._group, group_src=0)
            if improved[0]:
                distributed.checkpoint.save({"model": state.model}, checkpoint_id=self._file, process_group=self._group)
        elif improved[0] and state.is_main:
            danlu.save(state.model.state_dict(), self._file)


class CSVLogger(Callback):
    """Keeps the history as a table with a row for each epoch, by default as history.csv in the run's folder."""

    def __init__(self, path: PathLike | None = None) -> None:
        self.path = path

    def on_fit_begin(self, state: State) -> None:
        self._file = _place(self, self.path, state, _run_folder.HISTORY)

    def on_epoch_end(self, state: State) -> None:
        if state.is_main:  # The whole file each time, so that a resumed run repeats no row.
            names, epochs = list(state.history), enumerate(state.history.epochs, 1)
            write_csv(self._file, [["epoch", *names], *([epoch, *map(row.get, names)] for epoch, row in epochs)])


class TensorBoard(Callback):
    """Logs each epoch's figures, and the loss and the rate at `every`-th step, against the number of steps.

    `histograms` adds the parameters after each epoch. The default place is tensorboard/ in the run's folder.
    """

    def __init__(self, log_dir: PathLike | None = None, *, every: int = 10, histograms: bool = False) -> None:
        if every < 1:
            raise ValueError(f"TensorBoard: every must be at least 1, but it is {every}.")
        self.log_dir, self.every, self.histograms = log_dir, every, histograms
        self.writer: SummaryWriter | None = None

    def on_fit_begin(self, state: State) -> None:
        folder = _place(self, self.log_dir, state, _run_folder.EVENTS)
        if state.is_main:  # What a killed run logged after its checkpoint is about to be logged again.
            self.writer = SummaryWriter(folder, purge_step=state.step + 1 if state.run else None)

    def on_step_end(self, state: State) -> None:
        if self.writer and state.step % self.every == 0:
            self.writer.add_scalar("step/loss", state.loss, state.step)
            self.writer.add_scalar("step/lr", state.optimizer.param_groups[0]["lr"], state.step)

    def on_epoch_end(self, state: State) -> None:
        if self.writer:
            for name, value in state.metrics.items():
                self.writer.add_scalar(f"epoch/{name}", value, state.step)
            for name, parameter in state.model.named_parameters() if self.histograms else ():
                self.writer.add_histogram(name, parameter, state.step)

    def on_fit_end(self, state: State) -> None:
        if self.writer:
            self.writer.close()
