"""The model and the batches that the functions of this package are given."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from danlu import Tensor, nn
from danlu._core import dtypes
from danlu._core.devices import CPU
from danlu.training._batches import Batch, Feeder
from danlu.training._ranks import Ranks
from danlu.training._sources import Source
from danlu.utils._model_io import count_required, outputs_in
from danlu.utils.data import Dataset

REPORTED_BATCHES = 4  # a result's own report is made from so many


def checked(caller: str, model: Any, name: str = "model") -> nn.Module:
    """The module itself, without a wrapper of `compile` or of data parallelism."""
    if not isinstance(model, nn.Module):
        raise TypeError(f"{caller}: {name} must be a Module, but is a {type(model).__name__}.")
    return Ranks(model).module


def copy_of(model: nn.Module) -> nn.Module:
    """A deep copy without gradients and without an earlier report."""
    memo: dict[int, Any] = {id(x.grad): None for x in model.parameters() if x.grad is not None}
    for module in model.modules():  # what a mask or a weight norm has computed has a history, which cannot be copied
        memo |= {id(x): x.detach().clone() for x in vars(module).values() if isinstance(x, Tensor) and not x.is_leaf}
    result = copy.deepcopy(model, memo)
    vars(result).pop("compression_report", None)
    return result


def skipped(caller: str, model: nn.Module, paths: str | Sequence[str]) -> set[int]:
    """The ids of the parameters at these paths and below them."""
    named, result = list(model.named_parameters(remove_duplicate=False)), set[int]()
    for path in [paths] if isinstance(paths, str) else paths:
        if not (found := {id(x) for name, x in named if f"{name}.".startswith(f"{path}.")}):
            raise ValueError(f"{caller}: skip names {path!r}, but the model has no weight there.")
        result |= found
    return result


def require_float32_on_cpu(caller: str, name: str, weight: Tensor) -> None:
    if weight.device is not CPU or weight.dtype is not dtypes.float32:
        raise ValueError(f"{caller}: {name} is {weight.dtype} on '{weight.device}'. Pass model.float().cpu().")


def batches_for(caller: str, model: nn.Module, data: Any) -> Iterator[Batch]:
    """One tensor is one batch. The last part of a tuple is a target, unless `forward` requires it."""
    feeder, required, found = Feeder(model), count_required(model), False
    if isinstance(data, (Tensor, np.ndarray, Mapping)):
        data = [data]
    elif _is_one_batch(data, required):
        data = [data] if len({x.shape[:1] for x in data}) > 1 else Source(caller, tuple(data), Ranks(model), None, 0)
    elif isinstance(data, Dataset) or not isinstance(data, (list, tuple)):
        data = Source(f"{caller}: batches", data, Ranks(model), None, 0)
    for raw in data:
        found = True
        yield feeder.batch(raw, isinstance(raw, (tuple, list)) and len(raw) > required)
    if not found:
        raise ValueError(f"{caller}: there is no batch. Give some typical inputs.")


def _is_one_batch(data: Any, required: int) -> bool:
    """Whether it is `(x, y)` or `(x1, x2)` rather than a tensor for each batch, as from `x.split(32)`."""
    if not isinstance(data, (list, tuple)) or not data or not all(isinstance(x, (Tensor, np.ndarray)) for x in data):
        return False
    return required > 1 or len({(x.ndim, x.dtype) for x in data}) > 1


def tensors_in(output: Any) -> list[Tensor]:
    return [x for x in outputs_in(output) if isinstance(x, Tensor)]


def run(model: nn.Module, batch: Batch) -> Any:
    """On copies, since a model may write over its input."""
    return batch._replace(inputs=tuple(x.clone() if isinstance(x, Tensor) else x for x in batch.inputs)).through(model)
