"""An optimizer whose state is shared out among the ranks (ZeRO stage 1: Rajbhandari and others, 2020)."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import danlu
from danlu._core.tensor import Tensor
from danlu.distributed._groups import ProcessGroup, get_group_rank, membership
from danlu.distributed._objects import gather_object
from danlu.distributed._operands import spread
from danlu.distributed._sharded_embedding import shard_of
from danlu.distributed.algorithms.join import Join, Joinable, JoinHook
from danlu.optim.optimizer import Optimizer, ParamGroup, ParamsT, StateDict

__all__ = ["ZeroRedundancyOptimizer"]

_NAME = "ZeroRedundancyOptimizer"


def _settings(group: ParamGroup) -> ParamGroup:
    return {name: value for name, value in group.items() if name not in ("params", "param_names")}


class ZeroRedundancyOptimizer(Optimizer, Joinable):
    """Each parameter gets one rank, which alone keeps its state, steps it with `optimizer_class(**defaults)` and sends
    it to the others. The gradients must be equal on all ranks, as `DistributedDataParallel` leaves them.

    The rows of a `ShardedEmbedding` are stepped where they are. `parameters_as_bucket_view` is a hint: small
    parameters always travel together.
    """

    def __init__(
        self,
        params: ParamsT,
        optimizer_class: Callable[..., Optimizer],
        process_group: ProcessGroup | None = None,
        parameters_as_bucket_view: bool = False,
        overlap_with_ddp: bool = False,
        **defaults: Any,
    ) -> None:
        if overlap_with_ddp:
            raise NotImplementedError(f"{_NAME}: overlap_with_ddp is not implemented. Call step() after backward().")
        self.process_group = group = membership(process_group)
        self.rank, self.world_size = group.rank(), group.size()
        self._owned: list[list[Tensor]] = [[] for _ in range(group.size())]
        self._own_groups: list[ParamGroup] = []
        self._consolidated: StateDict | None = None
        super().__init__(params, defaults)
        self.optim = optimizer_class(self._own_groups, **defaults)
        self._adopt()

    def add_param_group(self, param_group: ParamGroup) -> None:
        super().add_param_group(param_group)
        copied = [p for p in param_group["params"] if shard_of(p) is None]
        shapes = "\n".join(f"parameter {number} is {tuple(p.shape)} of {p.dtype}" for number, p in enumerate(copied))
        self.process_group._run(f"{_NAME}'s group {len(self.param_groups) - 1}", details=shapes)
        loads = [sum(p.numel() for p in owned) for owned in self._owned]
        for parameter in sorted(copied, key=Tensor.numel, reverse=True):
            owner = loads.index(min(loads))
            self._owned[owner].append(parameter)
            loads[owner] += parameter.numel()
        own = set(map(id, self._owned[self.rank]))
        params = [p for p in param_group["params"] if id(p) in own or shard_of(p) is not None]
        if hasattr(self, "optim"):
            self.optim.add_param_group(_settings(param_group) | {"params": params})
            self._adopt()
        else:
            self._own_groups.append(_settings(param_group) | {"params": params})

    def _adopt(self) -> None:
        """Show the settings and the state of the optimizer that does the work."""
        self.defaults, self.state = self.optim.defaults, self.optim.state
        for group, own in zip(self.param_groups, self.optim.param_groups, strict=True):
            group.update(_settings(own))

    def step(self, closure: Callable[[], Any] | None = None, **kwargs: Any) -> Any:
        """Update this rank's parameters, and receive those of the others."""
        Join.notify_join_context(self)
        return self._step(closure, **kwargs)

    def _step(self, closure: Callable[[], Any] | None = None, **kwargs: Any) -> Any:
        for group, own in zip(self.param_groups, self.optim.param_groups, strict=True):
            own.update(_settings(group))  # a scheduler changes the former
        loss = self.optim.step(**kwargs) if closure is None else self.optim.step(closure, **kwargs)
        self._adopt()
        self._consolidated = None
        for owner, parameters in enumerate(self._owned):
            spread(self.process_group, parameters, owner, f"{_NAME}'s parameters")
        return loss

    def _own_state_dict(self) -> StateDict:
        """What a plain optimizer's `state_dict` would give, with the state of this rank's parameters alone."""
        return super().state_dict()

    def consolidate_state_dict(self, to: int = 0) -> None:
        """Collect every rank's state on rank `to`, for `state_dict`. Every rank must call this."""
        if self.world_size > 1 and any(shard_of(parameter) for parameter in self._parameters()):
            raise RuntimeError(f"{_NAME}: a ShardedEmbedding's state stays apart. Use danlu.distributed.checkpoint.")
        own, receives = self._own_state_dict(), get_group_rank(self.process_group, to) == self.rank
        parts: list[Any] = [{}] * self.world_size
        gather_object(own["state"], parts if receives else None, to, self.process_group)
        state = dict(sorted((item for part in parts for item in part.items()), key=lambda item: item[0]))
        self._consolidated = own | {"state": state} if receives else None

    def state_dict(self) -> StateDict:
        """The state of all ranks, as a plain optimizer gives it."""
        if self._consolidated is None:
            raise RuntimeError(
                f"{_NAME}: the state is not on this rank. Call consolidate_state_dict(to=...) on every rank after the "
                "last step, or save with danlu.distributed.checkpoint."
            )
        return self._consolidated | {"param_groups": self._own_state_dict()["param_groups"]}

    def load_state_dict(self, state_dict: StateDict) -> None:
        """Keep this rank's part of a whole state. Every rank must call this."""
        own = set(map(id, self.optim._parameters()))
        numbers = [number for group in state_dict.get("param_groups", ()) for number in group["params"]]
        kept = {number for number, p in zip(numbers, self._parameters(), strict=False) if id(p) in own}
        state = {number: value for number, value in state_dict.get("state", {}).items() if number in kept}
        super().load_state_dict(state_dict | {"state": state} if "state" in state_dict else state_dict)
        for group, local in zip(self.param_groups, self.optim.param_groups, strict=True):
            local.update(_settings(group))
        self.optim.__setstate__({"state": self.state, "param_groups": self.optim.param_groups})
        self._adopt()
        self._consolidated = None

    def join_hook(self, **kwargs: Any) -> JoinHook:
        return _StandIn(self)

    @property
    def join_device(self) -> danlu.device:
        return self._parameters()[0].device

    @property
    def join_process_group(self) -> ProcessGroup:
        return self.process_group


class _StandIn(JoinHook):
    """A rank without batches still steps its parameters, with the gradients that the model's hook has received."""

    def __init__(self, optimizer: ZeroRedundancyOptimizer) -> None:
        self.optimizer = optimizer

    def main_hook(self) -> None:
        self.optimizer._step()
