"""Adam (Kingma and Ba, 2014)."""

import danlu
from danlu._core.tensor import Tensor
from danlu._ops.updates import AdamUpdate, update
from danlu.optim._loop import FirstOrder, State, columns, optional_column, settings
from danlu.optim.optimizer import ParamGroup, ParamsT

__all__ = ["Adam"]


class Adam(FirstOrder):
    """p -= lr m / (sqrt(v) + eps), where m and v are bias-corrected running means of the gradient and its square.

    `amsgrad` uses the largest v so far. Weight decay joins the gradient, unless it is decoupled as in `AdamW`.
    """

    _buffers = ("exp_avg", "exp_avg_sq")

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float | Tensor, float | Tensor] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        super().__init__(params, settings(locals()))

    def _new_state(self, parameter: Tensor, group: ParamGroup) -> State:
        peak = {"max_exp_avg_sq": danlu.zeros_like(parameter)} if group["amsgrad"] else {}
        return super()._new_state(parameter, group) | peak

    def _update_all(self, params: list[Tensor], grads: list[Tensor], states: list[State], group: ParamGroup) -> None:
        numbers = group["lr"], group["weight_decay"], *group["betas"], group["eps"]
        peaks = optional_column(group["amsgrad"], states, "max_exp_avg_sq")
        lists = (params, grads, *columns(states, "step", *self._buffers), peaks)
        update(AdamUpdate, numbers, lists, (group["maximize"], group["amsgrad"], group["decoupled_weight_decay"]))
