"""The loop behind `fit`: epochs, steps, and finding the place again."""

from __future__ import annotations

import itertools
import math
import sys
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tqdm import tqdm

from danlu.optim.lr_scheduler import ReduceLROnPlateau
from danlu.training._batches import Batch
from danlu.training._callbacks import Callback, State
from danlu.training._checkpoints import Checkpoints, Place
from danlu.training._files import printable
from danlu.training._inference import Evaluator
from danlu.training._metrics import means_of
from danlu.training._sources import Source
from danlu.training._stepping import Stepper, mean_loss


@dataclass
class Loop:
    state: State
    stepper: Stepper
    evaluator: Evaluator
    checkpoints: Checkpoints
    source: Source
    validation: Source | None
    callbacks: Sequence[Callback]
    accumulate: int
    steps_per_epoch: int | None
    schedule_by_step: bool
    progress: bool

    def run(self, resume: bool, overwrite: bool) -> None:
        state, saved = self.state, self.checkpoints.load(resume, overwrite)
        self._call("on_fit_begin")
        place, batches = None, None
        if saved is None:
            self.checkpoints.save(None)
        else:
            if state.step and not self.source.rewinds and state.epoch < state.epochs and not state.stop:
                warnings.warn(
                    f"fit: a generator cannot be rewound, so step {state.step + 1} gets its first batch. To resume "
                    "exactly, pass the generator function, a data set or a loader.",
                    stacklevel=3,
                )
            if saved["place"] is not None:
                place = Place(**saved["place"])
                batches = self._wound_forward(place)
            self.checkpoints.set_random_state(saved["random"])
        while state.epoch < state.epochs and not state.stop:
            if place is None or batches is None:
                self._call("on_epoch_begin")
                place = Place(self.checkpoints.random_state())
                batches = self.source.epoch(state.epoch)
            if not self._epoch(place, batches):
                break
            place = batches = None
        self._call("on_fit_end")

    def _wound_forward(self, place: Place) -> Iterator[Any]:
        """Read the epoch's batches again up to the place: nothing else puts workers and streams back as they were."""
        self.checkpoints.set_random_state(place.random)
        batches = self.source.epoch(self.state.epoch)
        if self.source.rewinds and (found := sum(1 for _ in itertools.islice(batches, place.batches))) < place.batches:
            raise ValueError(f"fit: the run stopped after batch {place.batches} of an epoch that now has {found}.")
        return batches

    def _epoch(self, place: Place, batches: Iterator[Any]) -> bool:
        """The rest of an epoch. False if the data has run out."""
        state, ranks = self.state, self.stepper.ranks
        limit, length = self.steps_per_epoch and self.steps_per_epoch * self.accumulate, self.source.length
        title, shown = f"epoch {state.epoch + 1}/{state.epochs}", self.progress and state.is_main
        total = min(filter(None, (limit, length)), default=None)
        hidden = None if shown else True  # None: if there is no terminal
        rest = itertools.islice(batches, limit and limit - place.batches)
        with tqdm(desc=title, total=total, initial=place.batches, unit="batch", leave=False, disable=hidden) as bar:
            while not state.stop and (group := self._next_group(rest)):
                self._step(group, place)
                if not bar.disable:
                    bar.set_postfix_str(_spelt(means_of(place.totals)), refresh=False)
                    bar.update(len(group))
        if not place.batches:
            if not state.step:
                raise ValueError("fit: data gave no batch.")
            warnings.warn(f"fit: the data ran out after {state.epoch} of {state.epochs} epochs.", stacklevel=4)
            return False
        figures = means_of(place.totals, ranks)
        if self.validation is not None:
            figures |= {f"val_{name}": value for name, value in self.evaluator(self.validation).items()}
        figures["lr"] = float(state.optimizer.param_groups[0]["lr"])
        if state.scheduler is not None and not self.schedule_by_step:
            self._schedule(figures)
        state.epoch, state.metrics = state.epoch + 1, figures
        state.history.epochs.append(figures)
        ranks.share_buffers()
        self._call("on_epoch_end")
        (state.stop,) = ranks.any(state.stop)
        self.checkpoints.save(None)
        if shown:
            tqdm.write(f"{title}  {_spelt(figures)}", file=sys.stderr)
        return True

    def _next_group(self, batches: Iterator[Any]) -> list[Batch]:
        """The batches of one step. All ranks stop when the first runs out, as the others would wait for it."""
        group = list(itertools.islice(batches, self.accumulate))
        if self.stepper.ranks.sharded and self.accumulate > 1:
            del group[min(self.stepper.ranks.gathered(len(group))) :]
        (ended,) = self.stepper.ranks.any(not group)
        return [] if ended else [self.stepper.feeder.batch(raw) for raw in group]

    def _step(self, group: list[Batch], place: Place) -> None:
        state, ranks = self.state, self.stepper.ranks
        results = self.stepper.gradients(group)
        loss = mean_loss(group, results)
        if ranks.any(not math.isfinite(loss))[0]:
            value = "not finite on another rank" if math.isfinite(loss) else "NaN" if math.isnan(loss) else loss
            raise FloatingPointError(
                f"fit: the loss is {value} at step {state.step + 1} (epoch {state.epoch + 1}, batch "
                f"{place.batches + 1}). Look for NaN in the data, or lower the learning rate."
                + self.checkpoints.last_good()
            )
        for batch, (output, its_loss) in zip(group, results, strict=True):
            self.evaluator.metrics.add(place.totals, batch, output, its_loss)
        self.stepper.update(group)
        if state.scheduler is not None and self.schedule_by_step:
            state.scheduler.step()
        state.step, state.loss, place.batches = state.step + 1, loss, place.batches + len(group)
        self._call("on_step_end")
        state.stop, due = ranks.any(state.stop, self.checkpoints.is_due())
        if due and not state.stop:
            self.checkpoints.save(place)

    def _schedule(self, figures: dict[str, float]) -> None:
        scheduler = self.state.scheduler
        if not isinstance(scheduler, ReduceLROnPlateau):
            scheduler.step()
            return
        prefix = "" if self.validation is None else "val_"
        losses_first = [value for name, value in figures.items() if name.startswith(prefix)]
        scheduler.step(losses_first[scheduler.mode == "max"])

    def _call(self, event: str) -> None:
        for callback in self.callbacks:
            getattr(callback, event)(self.state)


def _spelt(figures: dict[str, float]) -> str:
    return "  ".join(f"{printable(name)} {float(value):.4g}" for name, value in figures.items())
