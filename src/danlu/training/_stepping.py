"""One optimizer step. The loss is read between its two halves, so that a NaN never reaches the weights."""

from __future__ import annotations

import math
from typing import Any

import danlu
from danlu import Tensor, distributed, nn, optim
from danlu.training._batches import Batch, Feeder, Loss, loss_of
from danlu.training._inference import compiled
from danlu.training._ranks import Ranks
from danlu.utils._pytree import tree_map_only


class Stepper:
    def __init__(
        self,
        model: nn.Module,
        ranks: Ranks,
        feeder: Feeder,
        loss: Loss | None,
        optimizer: Any,  # or `Optimizers`
        clip_norm: float | None,
        compile: bool,
    ) -> None:
        if clip_norm is not None and not 0 < clip_norm <= math.inf:
            raise ValueError(f"fit: clip_norm must be positive, but it is {clip_norm!r}.")
        self.model, self.ranks, self.feeder, self.loss = model, ranks, feeder, loss
        self.optimizer, self.clip_norm = optimizer, clip_norm
        self.scaler = danlu.GradScaler(feeder.device_type, enabled=feeder.narrow is danlu.float16)
        self._searches = isinstance(optimizer, optim.LBFGS)  # it evaluates the loss again as it steps
        if self._searches and (clip_norm is not None or self.scaler.is_enabled()):
            raise ValueError("fit: LBFGS needs the true gradients, so it takes neither clip_norm nor float16.")
        if ranks.sharded and (self._searches or self.scaler.is_enabled()):
            raise ValueError(
                "fit: LBFGS and float16's loss scale decide by all the gradients, but a ShardedEmbedding leaves each "
                "rank only its own. Use another optimizer, or bfloat16."
            )
        self._backward = compiled(self._forward_and_backward, compile)
        self._descend = compiled(self._clip_and_step, compile)

    def gradients(self, batches: list[Batch]) -> list[tuple[Any, float]]:
        """Leave the gradient of the mean loss over all samples in `.grad`. Returns each batch's output and loss."""
        self.optimizer.zero_grad()
        total, results = sum(batch.size for batch in batches), []
        for batch in batches:
            with self.ranks.averaging(batch is batches[-1]):
                output, loss = self._backward(batch, batch.size / total if len(batches) > 1 else None)
            results.append((output, loss.item()))
        return results

    def update(self, batches: list[Batch]) -> None:
        if self._searches:
            self.optimizer.step(lambda: self._loss_again(batches))
        else:
            self._descend()

    def _loss_again(self, batches: list[Batch]) -> Tensor:
        """The same number on all ranks, or their searches would part."""
        losses = self.ranks.gathered(mean_loss(batches, self.gradients(batches)))
        return danlu.tensor(sum(losses) / len(losses), dtype=danlu.float64)

    def _forward_and_backward(self, batch: Batch, share: float | None) -> tuple[Any, Tensor]:
        with danlu.enable_grad():
            with self.feeder.precision():
                output = batch.through(self.model)
                loss = loss_of(output, batch, self.loss)
            self.scaler.scale(loss if share is None else loss * share).backward()
        return tree_map_only(Tensor, Tensor.detach, output), loss.detach()

    def _clip_and_step(self) -> None:
        if self.clip_norm is not None:
            self.scaler.unscale_(self.optimizer)
            parameters = self.optimizer._parameters()
            nn.utils.clip_grads_with_norm_(parameters, self.clip_norm, self._norm_of_gradients(parameters))
        self.scaler.step(self.optimizer)
        self.scaler.update()

    def _norm_of_gradients(self, parameters: list[Tensor]) -> Tensor:
        """Of the whole model, with the rows that other ranks hold."""
        apart = [self.ranks.sharded and hasattr(p, "_shard") for p in parameters]
        copied, rows = (
            nn.utils.get_total_norm(
                [p.grad for p, own in zip(parameters, apart, strict=True) if own is wanted and p.grad is not None]
            )
            for wanted in (False, True)
        )
        if not any(apart):
            return copied
        distributed.all_reduce(squares := rows.double().square(), group=self.ranks.group)
        return (copied.double().square() + squares).sqrt().to(copied.dtype)


def mean_loss(batches: list[Batch], results: list[tuple[Any, float]]) -> float:
    weighted = sum(batch.size * loss for batch, (_, loss) in zip(batches, results, strict=True))
    return weighted / sum(batch.size for batch in batches)
