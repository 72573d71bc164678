"""Averaged stochastic gradient descent (Polyak and Juditsky, 1992)."""

import danlu
from danlu._core.tensor import Tensor
from danlu._ops.updates import AsgdUpdate, update
from danlu.optim._loop import FirstOrder, State, columns, scalar, settings
from danlu.optim.optimizer import ParamGroup, ParamsT

__all__ = ["ASGD"]


class ASGD(FirstOrder):
    """Descend at the rate lr / (1 + lambd lr t)^alpha, and average the parameters after step `t0` in state["ax"]."""

    _scalars = ("step", "eta", "mu")

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        lambd: float = 1e-4,
        alpha: float = 0.75,
        t0: float = 1e6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        super().__init__(params, settings(locals()))

    def _new_state(self, parameter: Tensor, group: ParamGroup) -> State:
        return {"step": scalar(0), "eta": scalar(group["lr"]), "mu": scalar(1), "ax": danlu.zeros_like(parameter)}

    def _update_all(self, params: list[Tensor], grads: list[Tensor], states: list[State], group: ParamGroup) -> None:
        numbers = group["lr"], group["weight_decay"], group["lambd"], group["alpha"], group["t0"]
        lists = (params, grads, *columns(states, *self._scalars, "ax"))
        update(AsgdUpdate, numbers, lists, (group["maximize"],))
