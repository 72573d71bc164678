"""RMSprop (Hinton, 2012)."""

from typing import ClassVar

import danlu
from danlu._core.tensor import Tensor
from danlu._ops.updates import RmspropUpdate, update
from danlu.optim._loop import NONNEGATIVE, FirstOrder, Range, State, columns, optional_column, settings
from danlu.optim.optimizer import ParamGroup, ParamsT

__all__ = ["RMSprop"]


class RMSprop(FirstOrder):
    """p -= lr g / (sqrt(v) + eps), where v is a running mean of g^2 with decay `alpha`.

    `centered` takes the running variance of g instead, and `momentum` accumulates the scaled gradients.
    """

    _buffers = ("square_avg",)
    _ranges: ClassVar[dict[str, Range]] = {"alpha": NONNEGATIVE}

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(params, settings(locals()))

    def _state_of(self, parameter: Tensor, group: ParamGroup) -> State:
        state = super()._state_of(parameter, group)
        for setting, name in (("momentum", "momentum_buffer"), ("centered", "grad_avg")):
            if group[setting] and name not in state:
                state[name] = danlu.zeros_like(parameter)
        return state

    def _update_all(self, params: list[Tensor], grads: list[Tensor], states: list[State], group: ParamGroup) -> None:
        numbers = group["lr"], group["weight_decay"], group["alpha"], group["eps"], group["momentum"]
        means = optional_column(group["centered"], states, "grad_avg")
        velocities = optional_column(group["momentum"], states, "momentum_buffer")
        lists = (params, grads, *columns(states, "step", "square_avg"), means, velocities)
        update(RmspropUpdate, numbers, lists, (group["maximize"], group["centered"], group["momentum"]))
