"""Resilient backpropagation (Riedmiller and Braun, 1993)."""

from typing import ClassVar

import danlu
from danlu._core.tensor import Tensor
from danlu._ops.updates import RpropUpdate, update
from danlu.optim._loop import FirstOrder, Range, State, columns, scalar, settings
from danlu.optim.optimizer import ParamGroup, ParamsT

__all__ = ["Rprop"]


class Rprop(FirstOrder):
    """Move each value against the sign of its gradient by a step of its own, kept within `step_sizes`.

    The step grows by etas[1] while the sign holds. When the sign flips it shrinks by etas[0], and the value rests once.
    """

    _ranges: ClassVar[dict[str, Range]] = {
        "etas": ("a pair with 0 < first < 1 < second", lambda pair: 0 < pair[0] < 1 < pair[1])
    }

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50),
        *,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(params, settings(locals()))

    def _new_state(self, parameter: Tensor, group: ParamGroup) -> State:
        size = float(group["lr"]) * (1 + 1j if parameter.is_complex() else 1)
        return {"step": scalar(0), "prev": danlu.zeros_like(parameter), "step_size": danlu.full_like(parameter, size)}

    def _update_all(self, params: list[Tensor], grads: list[Tensor], states: list[State], group: ParamGroup) -> None:
        numbers = *group["etas"], *group["step_sizes"]
        lists = (params, grads, *columns(states, "step", "prev", "step_size"))
        update(RpropUpdate, numbers, lists, (group["maximize"],))
