"""`fit`: checks its arguments, and puts the loop together."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import danlu
from danlu import nn, optim
from danlu.optim.lr_scheduler import CyclicLR, OneCycleLR, ReduceLROnPlateau
from danlu.training._arguments import check_batching, check_counts, check_loss
from danlu.training._batches import Feeder, Loss
from danlu.training._callbacks import Callback, State
from danlu.training._checkpoints import Checkpoints
from danlu.training._history import History
from danlu.training._inference import Evaluator
from danlu.training._loop import Loop
from danlu.training._metrics import Metrics, MetricsLike
from danlu.training._optimizers import checked_optimizer
from danlu.training._ranks import Ranks, shared_with_the_job
from danlu.training._run_folder import RunFolder
from danlu.training._sources import Source
from danlu.training._stepping import Stepper


def fit(
    model: nn.Module,
    data: Any,
    loss: Loss | None = None,
    optimizer: optim.Optimizer | Sequence[optim.Optimizer] | None = None,
    *,
    epochs: int = 1,
    batch_size: int | None = None,
    num_workers: int = 0,
    steps_per_epoch: int | None = None,
    validation: Any = None,
    metrics: MetricsLike = (),
    scheduler: Any = None,
    schedule_by: Literal["step", "epoch"] | None = None,
    clip_norm: float | None = None,
    accumulate: int = 1,
    autocast: bool | danlu.dtype = False,
    callbacks: Iterable[Callback] = (),
    run: str | os.PathLike[str] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    save_every: int | None = None,
    distributed: bool = True,
    compile: bool = True,
    progress: bool = True,
) -> History:
    """Train `model` in place, and return the figures of each epoch.

    `data` and `validation` are a tuple of arrays, a data set, a loader, a generator of batches or a function that
    returns one. A batch is `(input, ..., target)`, or the inputs alone for a model that returns its own loss. The
    default loss is cross-entropy for integer targets and the squared error for floats; the default optimizer is Adam.
    Several optimizers, each over parameters of its own, step together.

    A step averages the gradients of `accumulate` batches. With `run`, that folder gets a checkpoint after each epoch,
    and every minute or every `save_every` steps; the same call with `resume=True` goes on from it, bit for bit.
    Under a launcher the processes train one model together, unless `distributed` is false.
    """
    check_counts("fit", epochs=epochs, batch_size=batch_size, accumulate=accumulate)
    check_counts("fit", steps_per_epoch=steps_per_epoch, save_every=save_every)
    check_loss("fit", loss)
    model = shared_with_the_job(model) if distributed else model
    ranks, watched, callbacks = Ranks(model), Metrics(metrics, loss), list(callbacks)
    source = Source("fit: data", data, ranks, batch_size, num_workers, training=True)
    held_out = None if validation is None else Source("fit: validation", validation, ranks, batch_size, num_workers)
    sources = [source] if held_out is None else [source, held_out]
    check_batching("fit", sources, batch_size, num_workers)
    stepped = checked_optimizer(model, optimizer, scheduler)
    on_plateau = isinstance(scheduler, ReduceLROnPlateau)
    mistakes = {
        "resume, overwrite and save_every need a folder. Give one as run": (
            run is None and (resume or overwrite or save_every is not None)
        ),
        "resume and overwrite contradict each other": resume and overwrite,
        "a generator can be read only once. For several epochs give steps_per_epoch, or the generator function": (
            epochs > 1 and not source.rewinds and steps_per_epoch is None
        ),
        "validation is read after each epoch, but a generator only once. Give the generator function": (
            epochs > 1 and held_out is not None and not held_out.rewinds
        ),
        f"schedule_by must be 'step' or 'epoch', but it is {schedule_by!r}": schedule_by not in (None, "step", "epoch"),
        "schedule_by needs a scheduler": schedule_by is not None and scheduler is None,
        "ReduceLROnPlateau follows a figure of each epoch, not of each step": on_plateau and schedule_by == "step",
        "ReduceLROnPlateau(mode='max') follows the first metric, but there is none": (
            on_plateau and scheduler.mode == "max" and not (watched.means or watched.wholes)
        ),
        f"the metrics {list(watched.wholes)} see only validation data, but there is none": (
            bool(watched.wholes) and held_out is None
        ),
    }
    for mistake, made in mistakes.items():
        if made:
            raise ValueError(f"fit: {mistake}.")
    if strangers := [callback for callback in callbacks if not isinstance(callback, Callback)]:
        raise TypeError(f"fit: a callback must be an instance of danlu.training.Callback, unlike {strangers[0]!r}.")

    folder = run if run is None or isinstance(run, RunFolder) else RunFolder(run)
    for repeated in sources if folder else ():
        repeated.make_repeatable()
    feeder = Feeder(model, autocast)
    stepper = Stepper(model, ranks, feeder, loss, stepped, clip_norm, compile)
    state = State(ranks.module, stepped, scheduler, folder.path if folder else None, ranks.rank == 0, epochs)
    parts = {"model": ranks.module, "optimizer": stepped, "scheduler": scheduler}
    parts["loss"] = loss if isinstance(loss, nn.Module) and loss.state_dict() else None
    parts["scaler"] = stepper.scaler if stepper.scaler.is_enabled() else None
    holders = {"data": source.batches, "validation": held_out and held_out.batches, "model": ranks.module}
    settings = {
        "classes": source.classes,
        "the number of batches": source.length,
        "the batch size": getattr(source.batches, "batch_size", None),
        "steps_per_epoch": steps_per_epoch,
        "accumulate": accumulate,
        "the number of processes": ranks.size,
    }
    loop = Loop(
        state,
        stepper,
        Evaluator(ranks, feeder, loss, watched, compile),
        Checkpoints(folder, ranks, state, parts, callbacks, holders, settings, save_every),
        source,
        held_out,
        callbacks,
        accumulate,
        steps_per_epoch,
        schedule_by_step=schedule_by == "step" if schedule_by else isinstance(scheduler, (OneCycleLR, CyclicLR)),
        progress=progress,
    )
    if not (model.training and ranks.module.training):  # Otherwise layers that were put in evaluation mode stay in it.
        model.train()
    try:
        loop.run(resume, overwrite)
    finally:
        if folder:
            folder.close()
    return state.history
