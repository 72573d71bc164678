"""The checks of arguments that `fit`, `evaluate`, `predict` and `summary` make before they start."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from danlu import nn, optim
from danlu.training._sources import Source, is_array


def check_batching(caller: str, sources: Iterable[Source], batch_size: int | None, num_workers: int) -> None:
    if (batch_size is not None or num_workers) and all(source.is_batched for source in sources):
        raise ValueError(
            f"{caller}: batch_size and num_workers are for arrays and data sets, but this data comes in batches."
        )


def check_counts(caller: str, **counts: object) -> None:
    for name, count in counts.items():
        if count is not None and (isinstance(count, bool) or not isinstance(count, (int, np.integer)) or count < 1):
            raise ValueError(f"{caller}: {name} must be a positive integer, but it is {count!r}.")


def check_loss(caller: str, loss: object) -> None:
    if is_array(loss) or isinstance(loss, list):
        raise TypeError(f"{caller}: inputs and targets go together, as in {caller}(model, (x, y)). Next is the loss.")
    if loss is not None and (isinstance(loss, type) or not callable(loss)):
        raise TypeError(
            f"{caller}: loss must be a function of (output, target), such as nn.MSELoss(), but it is {loss!r}."
        )


def checked_optimizer(model: nn.Module, optimizer: optim.Optimizer | None, scheduler: Any) -> optim.Optimizer:
    scheduled = getattr(scheduler, "optimizer", None)
    if optimizer is None:
        optimizer = scheduled
    if optimizer is None:
        if not (trainable := [parameter for parameter in model.parameters() if parameter.requires_grad]):
            raise ValueError("fit: the model has no parameter that requires a gradient.")
        return optim.Adam(trainable)
    if not isinstance(optimizer, optim.Optimizer):
        raise TypeError(f"fit: optimizer must be one such as optim.Adam(model.parameters()), but it is {optimizer!r}.")
    if scheduled not in (None, optimizer):
        raise ValueError("fit: the scheduler was made for another optimizer.")
    if {*map(id, optimizer._parameters())}.isdisjoint(map(id, model.parameters())):
        raise ValueError("fit: the optimizer holds none of this model's parameters.")
    return optimizer
