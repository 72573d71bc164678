"""NAdam (Dozat, 2016)."""

from typing import ClassVar

from danlu._core.tensor import Tensor
from danlu._ops.updates import NadamUpdate, update
from danlu.optim._loop import NONNEGATIVE, FirstOrder, Range, State, columns, scalar, settings
from danlu.optim.optimizer import ParamGroup, ParamsT

__all__ = ["NAdam"]


class NAdam(FirstOrder):
    """`Adam` with Nesterov momentum, which rises as beta1 (1 - 0.96^(t momentum_decay) / 2)."""

    _buffers = ("exp_avg", "exp_avg_sq")
    _scalars = ("step", "mu_product")
    _ranges: ClassVar[dict[str, Range]] = {"momentum_decay": NONNEGATIVE}

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(params, settings(locals()))

    def _new_state(self, parameter: Tensor, group: ParamGroup) -> State:
        return super()._new_state(parameter, group) | {"mu_product": scalar(1)}

    def _update_all(self, params: list[Tensor], grads: list[Tensor], states: list[State], group: ParamGroup) -> None:
        numbers = group["lr"], group["weight_decay"], *group["betas"], group["eps"], group["momentum_decay"]
        lists = (params, grads, *columns(states, *self._scalars, *self._buffers))
        update(NadamUpdate, numbers, lists, (group["maximize"], group["decoupled_weight_decay"]))
