"""The one loop that the built-in optimizers share, and the checks on their settings."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import danlu
from danlu._core.tensor import Tensor
from danlu._core.watching import watcher, watchers
from danlu.optim.optimizer import Optimizer, ParamGroup

State = dict[str, Any]
Range = tuple[str, Callable[[Any], bool]]

NONNEGATIVE: Range = ("at least 0", lambda value: value >= 0)
POSITIVE: Range = ("above 0", lambda value: value > 0)
UNIT: Range = ("in [0, 1]", lambda value: 0 <= value <= 1)
_BETAS: Range = ("two numbers in [0, 1)", lambda pair: len(pair) == 2 and all(0 <= beta < 1 for beta in pair))
_RANGES = dict.fromkeys(("lr", "eps", "weight_decay", "momentum"), NONNEGATIVE) | {"betas": _BETAS}


def settings(arguments: dict[str, Any]) -> dict[str, Any]:
    """An optimizer's defaults, from the `locals()` of its constructor."""
    return {name: value for name, value in arguments.items() if name not in ("self", "params", "__class__")}


class Checked(Optimizer):
    """An optimizer whose settings must lie in `_ranges`, beside the ranges that all optimizers share."""

    _ranges: ClassVar[dict[str, Range]] = {}

    def _check_group(self, group: ParamGroup) -> None:
        owner = type(self).__name__
        if group.get("differentiable"):
            raise NotImplementedError(
                f"{owner}: differentiable=True is not implemented. Write the update with tensor operations."
            )
        if isinstance(group["lr"], Tensor) and group["lr"].numel() != 1:
            raise ValueError(f"{owner}: a tensor lr must hold one value, but has the shape {tuple(group['lr'].shape)}")
        for name, (wording, holds) in (_RANGES | self._ranges).items():
            if name not in self.defaults:
                continue
            try:
                valid = holds(group[name])
            except TypeError:
                raise TypeError(
                    f"{owner}: {name} must be {wording}, but got the {type(group[name]).__name__} {group[name]!r}"
                ) from None
            if not valid:
                raise ValueError(f"{owner}: {name} must be {wording}, but got {group[name]!r}")

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for group in self.param_groups:  # A checkpoint from an older PyTorch lacks the newer settings.
            group.update({name: value for name, value in self.defaults.items() if name not in group})


class FirstOrder(Checked):
    """An optimizer that updates each parameter from its own gradient and state.

    A subclass names its buffers and implements `_update` for one parameter, or `_update_all` for a group at once.
    Both see real, dense tensors: a complex parameter as pairs of numbers.
    """

    _buffers: ClassVar[tuple[str, ...]] = ()  # They start as zeros of the parameter's shape.

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update every parameter that has a gradient. `closure`, if given, runs first and its loss is returned."""
        loss = None
        if closure is not None:
            with danlu.enable_grad():
                loss = closure()
        with danlu.no_grad():
            for group in self.param_groups:
                self._step_group(group)
        return loss

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for parameter in self._parameters():
            for name in self._scalars:
                if isinstance(value := self.state.get(parameter, {}).get(name), int | float):
                    self.state[parameter][name] = scalar(value)

    _scalars: ClassVar[tuple[str, ...]] = ("step",)  # The entries of the state that are tensors of one value.

    def _step_group(self, group: ParamGroup) -> None:
        params, grads, states = [], [], []
        for parameter in group["params"]:
            grad = parameter.grad
            if grad is None:
                continue
            if grad.is_sparse:
                self._update_sparse(parameter, grad, group)
                continue
            state = self._state_of(parameter, group)
            if parameter.dtype.is_complex:
                parameter, grad = danlu.view_as_real(parameter), danlu.view_as_real(grad)
                state = {
                    name: danlu.view_as_real(v) if isinstance(v, Tensor) and v.is_complex() else v
                    for name, v in state.items()
                }
            params.append(parameter)
            grads.append(grad)
            states.append(state)
        if watchers and (own := watcher()) is not None and type(self)._update is FirstOrder._update:
            group = own.live_settings(group)  # one primitive takes them as they are
        if params:
            self._update_all(params, grads, states, group)

    def _state_of(self, parameter: Tensor, group: ParamGroup) -> State:
        state: State = self.state[parameter]
        if not state:
            state.update(self._new_state(parameter, group))
        return state

    def _new_state(self, parameter: Tensor, group: ParamGroup) -> State:
        return {"step": scalar(0), **{name: danlu.zeros_like(parameter) for name in self._buffers}}

    def _update_all(self, params: list[Tensor], grads: list[Tensor], states: list[State], group: ParamGroup) -> None:
        for parameter, grad, state in zip(params, grads, states, strict=True):
            self._update(parameter, -grad if group.get("maximize") else grad, state, group)

    def _update(self, parameter: Tensor, grad: Tensor, state: State, group: ParamGroup) -> None:
        raise NotImplementedError

    def _update_sparse(self, parameter: Tensor, grad: Tensor, group: ParamGroup) -> None:
        raise RuntimeError(
            f"{type(self).__name__} does not support sparse gradients. Use SparseAdam, Adagrad or SGD, or make the "
            "embedding with sparse=False."
        )

    def _update_rows(self, parameter: Tensor, grad: Tensor, state: State, group: ParamGroup) -> None:
        """Apply the dense update to only those entries that a sparse gradient holds."""
        grad = grad.coalesce()
        rows = tuple(grad.indices())
        values, part = parameter[rows], state | {name: state[name][rows] for name in self._buffers}
        self._update_all([values], [grad.values()], [part], group)
        parameter[rows] = values
        for name in self._buffers:
            state[name][rows] = part[name]


def scalar(value: float) -> Tensor:
    """A number of the state as a tensor: float64 if that is the default dtype, and float32 otherwise."""
    return danlu.tensor(float(value), dtype=danlu.promote_types(danlu.get_default_dtype(), danlu.float32), device="cpu")


def next_step(state: State) -> float:
    """Count one more step, and return the count."""
    return float(state["step"].add_(1))


def columns(states: Sequence[State], *names: str) -> list[list[Tensor]]:
    """For each name, that entry of every state."""
    return [[state[name] for state in states] for name in names]


def optional_column(wanted: object, states: Sequence[State], name: str) -> list[Tensor] | None:
    return [state[name] for state in states] if wanted else None
