"""Adam for sparse gradients."""

import math
from typing import ClassVar

from danlu._core.tensor import Tensor
from danlu.optim._loop import POSITIVE, FirstOrder, Range, State, settings
from danlu.optim.optimizer import ParamGroup, ParamsT

__all__ = ["SparseAdam"]


class SparseAdam(FirstOrder):
    """`Adam` that touches only the entries that a sparse gradient holds: the others keep their values and moments."""

    _buffers = ("exp_avg", "exp_avg_sq")
    _scalars = ()
    _ranges: ClassVar[dict[str, Range]] = {"lr": POSITIVE, "eps": POSITIVE}

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, settings(locals()))

    def _check_group(self, group: ParamGroup) -> None:
        super()._check_group(group)
        if any(parameter.is_sparse or parameter.is_complex() for parameter in group["params"]):
            raise ValueError("SparseAdam needs dense, real parameters: only their gradients are sparse")

    def _step_group(self, group: ParamGroup) -> None:
        if any(parameter.grad is not None and not parameter.grad.is_sparse for parameter in group["params"]):
            raise RuntimeError("SparseAdam does not support dense gradients. Use Adam for those parameters.")
        super()._step_group(group)

    def _new_state(self, parameter: Tensor, group: ParamGroup) -> State:
        return super()._new_state(parameter, group) | {"step": 0}

    def _update_sparse(self, parameter: Tensor, grad: Tensor, group: ParamGroup) -> None:
        state = self._state_of(parameter, group)
        state["step"] += 1
        self._update_rows(parameter, grad, state, group)

    def _update(self, parameter: Tensor, grad: Tensor, state: State, group: ParamGroup) -> None:
        beta1, beta2 = map(float, group["betas"])
        mean, square = state["exp_avg"].lerp_(grad, 1 - beta1), state["exp_avg_sq"].lerp_(grad.square(), 1 - beta2)
        first, second = 1 - beta1 ** state["step"], 1 - beta2 ** state["step"]
        parameter.addcdiv_(
            mean, square.sqrt().add_(group["eps"]), value=-float(group["lr"]) * math.sqrt(second) / first
        )
