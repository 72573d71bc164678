"""`evaluate` and `predict`: one pass in evaluation mode, without gradients."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

import danlu
from danlu import Tensor, nn
from danlu.training._arguments import check_batching, check_counts, check_loss
from danlu.training._batches import Batch, Feeder, Loss, loss_of
from danlu.training._metrics import Metrics, MetricsLike, Totals, means_of
from danlu.training._ranks import Ranks
from danlu.training._sources import Source
from danlu.utils._model_io import count_required
from danlu.utils._module_calls import evaluating


def compiled(function: Callable[..., Any], enabled: bool) -> Callable[..., Any]:
    return danlu.compile(function) if enabled else function


class Evaluator:
    """Runs the bare module, so that ranks may have different numbers of batches."""

    def __init__(self, ranks: Ranks, feeder: Feeder, loss: Loss | None, metrics: Metrics, compile: bool) -> None:
        self.ranks, self.feeder, self.loss, self.metrics = ranks, feeder, loss, metrics
        self._forward = compiled(self._output_and_loss, compile)

    def _output_and_loss(self, batch: Batch) -> tuple[Any, Tensor]:
        with self.feeder.precision():
            output = batch.through(self.ranks.module)
            return output, loss_of(output, batch, self.loss)

    def __call__(self, source: Source) -> dict[str, float]:
        totals: Totals = {}
        self.ranks.share_buffers()
        for metric in self.metrics.wholes.values():
            metric.reset()
        with evaluating(self.ranks.module), danlu.no_grad():
            for raw, counts in self.ranks.in_step(source):
                output, loss = self._forward(batch := self.feeder.batch(raw))
                if not counts:
                    continue
                self.metrics.add(totals, batch, output, loss.item())
                for metric in self.metrics.wholes.values():
                    metric.update(output, batch.target)
        if not (means := means_of(totals, self.ranks)):
            raise ValueError(f"{source.name} gave no batch.")
        return means | {name: float(metric.compute()) for name, metric in self.metrics.wholes.items()}


def evaluate(
    model: nn.Module,
    data: Any,
    loss: Loss | None = None,
    *,
    metrics: MetricsLike = (),
    batch_size: int | None = None,
    num_workers: int = 0,
    autocast: bool | danlu.dtype = False,
    compile: bool = True,
) -> dict[str, float]:
    """The mean loss and the metrics over `data`, by name. The arguments mean what they mean to `fit`."""
    check_counts("evaluate", batch_size=batch_size)
    check_loss("evaluate", loss)
    ranks = Ranks(model)
    source = Source("evaluate: data", data, ranks, batch_size, num_workers)
    check_batching("evaluate", [source], batch_size, num_workers)
    return Evaluator(ranks, Feeder(model, autocast), loss, Metrics(metrics, loss), compile)(source)


def predict(
    model: nn.Module,
    data: Any,
    *,
    batch_size: int | None = None,
    num_workers: int = 0,
    autocast: bool | danlu.dtype = False,
    compile: bool = True,
) -> Any:
    """The model's outputs for all of `data`, in order, joined along the first dimension.

    Arrays are all inputs. From other data, the last part of a batch is a target and is left out, unless `forward`
    requires it.
    """
    check_counts("predict", batch_size=batch_size)
    if _is_table(data):  # As samples, its columns would be taken for separate inputs.
        data = np.asarray(data)
    module, feeder = Ranks(model).module, Feeder(model, autocast)
    source = Source("predict: data", data, Ranks(module), batch_size, num_workers)
    check_batching("predict", [source], batch_size, num_workers)

    def run(batch: Batch) -> Any:
        with feeder.precision():
            return batch.through(module)

    forward, outputs = compiled(run, compile), []
    with evaluating(module), danlu.no_grad():
        required = count_required(module)
        for raw in source:
            has_target = not source.holds_arrays and isinstance(raw, (tuple, list)) and len(raw) > required
            outputs.append(forward(feeder.batch(raw, has_target)))
    if not outputs:
        raise ValueError("predict: data gave no batch.")
    return _joined(outputs)


def _is_table(data: object) -> bool:
    """Whether it is a list of lists of numbers, to any depth."""
    depth = 0
    while isinstance(data, list) and data:
        data, depth = data[0], depth + 1
        if isinstance(data, list) and len({isinstance(part, list) for part in data}) > 1:  # [features, label]
            return False
    return depth > 1 and isinstance(data, int | float)


def _joined(outputs: list[Any]) -> Any:
    """Tensors are concatenated, also inside tuples and dictionaries. A list has an entry for each sample."""
    first = outputs[0]
    if isinstance(first, Tensor):
        if len(shapes := {tuple(y.shape[1:]) for y in outputs}) > 1:
            raise ValueError(
                f"predict: the outputs are joined along their first dimension, but have the sizes {sorted(shapes)[:3]} "
                "after it. Pad all batches alike, or let the model return a list with an entry for each sample."
            )
        return danlu.cat(outputs) if first.ndim else danlu.stack(outputs)
    if isinstance(first, Mapping):
        return {key: _joined([output[key] for output in outputs]) for key in first}
    if isinstance(first, tuple):
        return getattr(first, "_make", tuple)(_joined(list(parts)) for parts in zip(*outputs, strict=True))
    if isinstance(first, list):
        return [entry for output in outputs for entry in output]
    return None if first is None else outputs
