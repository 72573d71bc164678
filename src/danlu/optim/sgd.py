"""Stochastic gradient descent."""

import danlu
from danlu._core.tensor import Tensor
from danlu._ops.updates import SgdUpdate, update
from danlu.optim._loop import FirstOrder, State, optional_column, settings
from danlu.optim.optimizer import ParamGroup, ParamsT

__all__ = ["SGD"]


class SGD(FirstOrder):
    """p -= lr b, where b = momentum b + (1 - dampening) g. With `nesterov`, p -= lr (g + momentum b).

    g includes weight_decay p, and b starts as the first g.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float | Tensor = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(params, settings(locals()))

    def _check_group(self, group: ParamGroup) -> None:
        super()._check_group(group)
        if group["nesterov"] and (group["momentum"] <= 0 or group["dampening"]):
            raise ValueError(
                f"SGD: nesterov=True needs a momentum above 0 and no dampening, but got momentum={group['momentum']} "
                f"and dampening={group['dampening']}"
            )

    def _state_of(self, parameter: Tensor, group: ParamGroup) -> State:
        if not group["momentum"]:
            return {}
        state: State = self.state[parameter]
        if state.get("momentum_buffer") is None:
            state["momentum_buffer"] = danlu.zeros_like(parameter)
            if group["dampening"]:
                return state | {"first": True}
        return state

    def _update_all(self, params: list[Tensor], grads: list[Tensor], states: list[State], group: ParamGroup) -> None:
        if group["dampening"] and any("first" in state for state in states):  # A first gradient is not dampened.
            for parameter, grad, state in zip(params, grads, states, strict=True):
                self._descend([parameter], [grad], [state], group, 0 if "first" in state else group["dampening"])
        else:
            self._descend(params, grads, states, group, group["dampening"])

    def _update_sparse(self, parameter: Tensor, grad: Tensor, group: ParamGroup) -> None:
        state = self._state_of(parameter, group)
        if group["momentum"] or group["weight_decay"]:  # Both move the entries that have no gradient too.
            self._update_all([parameter], [grad.to_dense()], [state], group)
        else:
            self._update_rows(parameter, grad, state, group)

    @staticmethod
    def _descend(
        params: list[Tensor], grads: list[Tensor], states: list[State], group: ParamGroup, dampening: float
    ) -> None:
        numbers = group["lr"], group["weight_decay"], group["momentum"], dampening
        lists = (params, grads, optional_column(group["momentum"], states, "momentum_buffer"))
        update(SgdUpdate, numbers, lists, (group["maximize"], group["momentum"], group["nesterov"]))
