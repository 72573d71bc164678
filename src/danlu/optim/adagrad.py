"""Adagrad (Duchi, Hazan and Singer, 2011)."""

from typing import ClassVar

import danlu
from danlu._core.tensor import Tensor
from danlu._ops.updates import AdagradUpdate, update
from danlu.optim._loop import NONNEGATIVE, FirstOrder, Range, State, columns, scalar, settings
from danlu.optim.optimizer import ParamGroup, ParamsT

__all__ = ["Adagrad"]


class Adagrad(FirstOrder):
    """p -= lr g / (sqrt(s) + eps) / (1 + lr_decay t), where s sums g^2 over all steps and t counts the earlier ones."""

    _buffers = ("sum",)
    _ranges: ClassVar[dict[str, Range]] = {"lr_decay": NONNEGATIVE, "initial_accumulator_value": NONNEGATIVE}

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(params, settings(locals()))

    def add_param_group(self, param_group: ParamGroup) -> None:
        super().add_param_group(param_group)
        for parameter in param_group["params"]:  # The sums exist from the start so that processes can share them.
            self._state_of(parameter, param_group)

    def share_memory(self) -> None:
        """Move the sums to shared memory, for several processes that train one model."""
        for parameter in self._parameters():
            self.state[parameter]["sum"].share_memory_()

    def _new_state(self, parameter: Tensor, group: ParamGroup) -> State:
        start = group["initial_accumulator_value"] * (1 + 1j if parameter.is_complex() else 1)
        return {"step": scalar(0), "sum": danlu.full_like(parameter, start)}

    def _update_all(self, params: list[Tensor], grads: list[Tensor], states: list[State], group: ParamGroup) -> None:
        numbers = group["lr"], group["weight_decay"], group["lr_decay"], group["eps"]
        lists = (params, grads, *columns(states, *self._scalars, *self._buffers))
        update(AdagradUpdate, numbers, lists, (group["maximize"],))

    def _update_sparse(self, parameter: Tensor, grad: Tensor, group: ParamGroup) -> None:
        if group["weight_decay"]:
            raise RuntimeError(f"Adagrad: a sparse gradient needs weight_decay=0, but got {group['weight_decay']}")
        self._update_rows(parameter, grad, self._state_of(parameter, group), group)
