"""Adamax (Kingma and Ba, 2014)."""

from danlu._core.tensor import Tensor
from danlu._ops.updates import AdamaxUpdate, update
from danlu.optim._loop import FirstOrder, State, columns, settings
from danlu.optim.optimizer import ParamGroup, ParamsT

__all__ = ["Adamax"]


class Adamax(FirstOrder):
    """`Adam` with a decaying maximum of |g| in place of the root mean square."""

    _buffers = ("exp_avg", "exp_inf")

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        super().__init__(params, settings(locals()))

    def _update_all(self, params: list[Tensor], grads: list[Tensor], states: list[State], group: ParamGroup) -> None:
        numbers = group["lr"], group["weight_decay"], *group["betas"], group["eps"]
        lists = (params, grads, *columns(states, *self._scalars, *self._buffers))
        update(AdamaxUpdate, numbers, lists, (group["maximize"],))
