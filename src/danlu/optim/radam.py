"""Rectified Adam (Liu and others, 2019)."""

from danlu._core.tensor import Tensor
from danlu._ops.updates import RadamUpdate, update
from danlu.optim._loop import FirstOrder, State, columns, settings
from danlu.optim.optimizer import ParamGroup, ParamsT

__all__ = ["RAdam"]


class RAdam(FirstOrder):
    """`Adam` that damps its adaptive rate while few gradients have been seen, and at first uses plain momentum."""

    _buffers = ("exp_avg", "exp_avg_sq")

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(params, settings(locals()))

    def _update_all(self, params: list[Tensor], grads: list[Tensor], states: list[State], group: ParamGroup) -> None:
        numbers = group["lr"], group["weight_decay"], *group["betas"], group["eps"]
        lists = (params, grads, *columns(states, *self._scalars, *self._buffers))
        update(RadamUpdate, numbers, lists, (group["maximize"], group["decoupled_weight_decay"]))
