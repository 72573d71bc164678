"""Adadelta (Zeiler, 2012)."""

from typing import ClassVar

from danlu._core.tensor import Tensor
from danlu._ops.updates import AdadeltaUpdate, update
from danlu.optim._loop import UNIT, FirstOrder, Range, State, columns, settings
from danlu.optim.optimizer import ParamGroup, ParamsT

__all__ = ["Adadelta"]


class Adadelta(FirstOrder):
    """p -= lr d, where d = g sqrt((u + eps) / (v + eps)), for running means u of d^2 and v of g^2 with decay `rho`."""

    _buffers = ("square_avg", "acc_delta")
    _ranges: ClassVar[dict[str, Range]] = {"rho": UNIT}

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(params, settings(locals()))

    def _update_all(self, params: list[Tensor], grads: list[Tensor], states: list[State], group: ParamGroup) -> None:
        numbers = group["lr"], group["weight_decay"], group["rho"], group["eps"]
        lists = (params, grads, *columns(states, *self._scalars, *self._buffers))
        update(AdadeltaUpdate, numbers, lists, (group["maximize"],))
