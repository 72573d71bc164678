"""The checks of arguments that `fit`, `evaluate`, `predict` and `summary` make before they start."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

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
