"""The optimizer of a run: the one that was given, several that step as one, or the default."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from danlu import Tensor, nn, optim


class Optimizers:
    """Several optimizers, each over parameters of its own."""

    def __init__(self, members: Sequence[optim.Optimizer]) -> None:
        self.members = list(members)

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        return [group for member in self.members for group in member.param_groups]

    def _parameters(self) -> list[Tensor]:
        return [parameter for member in self.members for parameter in member._parameters()]

    def zero_grad(self) -> None:
        for member in self.members:
            member.zero_grad()

    def step(self) -> None:
        for member in self.members:
            member.step()

    def state_dict(self) -> list[Any]:
        return [member.state_dict() for member in self.members]

    def load_state_dict(self, states: Sequence[Any]) -> None:
        for member, state in zip(self.members, states, strict=True):
            member.load_state_dict(state)


def members_of(optimizer: Any) -> list[Any]:
    return optimizer.members if isinstance(optimizer, Optimizers) else [optimizer]


def _default(model: nn.Module) -> list[optim.Optimizer]:
    """Adam, in its sparse form for the tables whose gradients are sparse."""
    tables = {id(getattr(layer, "weight", None)) for layer in model.modules() if getattr(layer, "sparse", None) is True}
    if not (trainable := [parameter for parameter in model.parameters() if parameter.requires_grad]):
        raise ValueError("fit: the model has no parameter that requires a gradient.")
    dense, sparse = ([p for p in trainable if (id(p) in tables) is wanted] for wanted in (False, True))
    return [kind(parameters) for kind, parameters in ((optim.Adam, dense), (optim.SparseAdam, sparse)) if parameters]


def checked_optimizer(model: nn.Module, given: Any, scheduler: Any) -> Any:
    """An optimizer, or `Optimizers`."""
    scheduled = getattr(scheduler, "optimizer", None)
    if given is None:
        given = _default(model) if scheduled is None else scheduled
    members = list(given) if isinstance(given, (list, tuple)) and given else [given]
    own = {*map(id, model.parameters())}
    for member in members:
        if not isinstance(member, optim.Optimizer):
            raise TypeError(f"fit: optimizer must be one such as optim.Adam(model.parameters()), but it is {member!r}.")
        if own.isdisjoint(map(id, member._parameters())):
            raise ValueError("fit: the optimizer holds none of this model's parameters.")
    if scheduled not in (None, *members):
        raise ValueError("fit: the scheduler was made for another optimizer.")
    if len(members) == 1:
        return members[0]
    held = [{*map(id, member._parameters())} for member in members]
    if len(set().union(*held)) < sum(map(len, held)):
        raise ValueError("fit: two of the optimizers hold the same parameter, which would step twice.")
    if any(isinstance(member, optim.LBFGS) for member in members):
        raise ValueError("fit: LBFGS evaluates the loss again as it steps, so it must be the only optimizer.")
    return Optimizers(members)
