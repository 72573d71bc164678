"""The processes that train one model together. A model that is not distributed has a group of one."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import islice
from typing import Any, TypeVar

import danlu
from danlu import distributed, nn

T = TypeVar("T")

_JOB_SIZES = ("WORLD_SIZE", "PMI_SIZE", "OMPI_COMM_WORLD_SIZE")  # as the launchers tell them


def shared_with_the_job(model: nn.Module) -> nn.Module:
    """The model in a `DistributedDataParallel`, if this process is one of several and it is not in one yet."""
    if not isinstance(model, nn.Module) or _is_distributed(_uncompiled(model)):
        return model
    if not distributed.is_initialized():
        if all(os.environ.get(name, "1") == "1" for name in _JOB_SIZES):
            return model
        distributed.init_process_group()
    return nn.parallel.DistributedDataParallel(model) if distributed.get_world_size() > 1 else model


def sharding_group(model: nn.Module) -> Any:
    """The process group that shares out the rows of the model's `ShardedEmbedding`, if there is one."""
    tables = [layer for layer in model.modules() if hasattr(layer._parameters.get("weight"), "_shard")]
    groups = [getattr(table, "process_group", None) for table in tables]
    return next((group for group in groups if group is not None and group.size() > 1), None)


class Ranks:
    """`module` is the model without the wrappers that compile or distribute it. All ranks make the same calls."""

    def __init__(self, model: nn.Module) -> None:
        if not isinstance(model, nn.Module):
            raise TypeError(f"the model must be an nn.Module, but it is a {type(model).__name__}.")
        model = _uncompiled(model)
        self.module, self.rank, self.size = model, 0, 1
        self._wrapper: Any = None
        self.group: Any = None
        if _is_distributed(model):
            self._wrapper = model
            self.module, self.group = _uncompiled(self._wrapper.module), self._wrapper.process_group
            self.rank, self.size = distributed.get_rank(self.group), distributed.get_world_size(self.group)
        # Then every forward pass needs all ranks, and no rank has all the weights.
        self.sharded = self.size > 1 and sharding_group(self.module) is not None

    def gathered(self, value: T) -> list[T]:
        """The value of each rank."""
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value, group=self.group)
        return values

    def any(self, *flags: bool) -> list[bool]:
        """For each flag, whether some rank has set it."""
        if self.size == 1:
            return list(flags)
        votes = danlu.tensor(flags, dtype=danlu.int32, device="cpu")
        distributed.all_reduce(votes, group=self.group)
        return [count > 0 for count in votes.tolist()]

    def on_first(self, action: Callable[[], T]) -> T:
        """Run `action` on rank 0. Every rank gets its result, or its exception, so that none waits for ever."""
        if self.size == 1:
            return action()
        outcome: list[Any] = [None, None]
        if self.rank == 0:
            try:
                outcome[0] = action()
            except Exception as error:
                outcome[1] = error
        distributed.broadcast_object_list(outcome, group=self.group, group_src=0)
        if outcome[1] is not None:
            raise outcome[1]
        return outcome[0]  # type: ignore[no-any-return]

    def on_each(self, action: Callable[[], T]) -> T:
        """Run `action` on every rank. If it raises on one, it does so on all."""
        result: Any = None
        failure = None
        try:
            result = action()
        except Exception as error:
            failure = error
        if failures := [error for error in self.gathered(failure) if error is not None]:
            raise failure or failures[0]
        return result  # type: ignore[no-any-return]

    def in_step(self, batches: Iterable[T]) -> Iterator[tuple[T, bool]]:
        """Each batch with True. If forward passes need all ranks, one that has run out goes on with False."""
        if not self.sharded:
            yield from ((batch, True) for batch in batches)
            return
        rest, latest = iter(batches), list[T]()
        while True:
            own = list(islice(rest, 1))
            working, unprovided = self.any(bool(own), not (latest := own or latest))
            if not working:
                return
            if unprovided:  # a rank has no batch at all, and borrows one
                latest = next(filter(None, [latest, *self.gathered(latest)]))
            yield latest[0], bool(own)

    def share_buffers(self) -> None:
        """Give all ranks the running statistics of the first, as the wrapper's next forward pass would."""
        if self.size > 1:
            self._wrapper._spread_buffers(0)

    def averaging(self, enabled: bool) -> AbstractContextManager[Any]:
        """A block whose backward pass averages the gradients over the ranks, or keeps them for a later one."""
        return nullcontext() if enabled or self._wrapper is None else self._wrapper.no_sync()


def _uncompiled(model: nn.Module) -> nn.Module:
    return getattr(model, "_orig_mod", model)


def _is_distributed(model: nn.Module) -> bool:
    loaded = sys.modules.get("danlu.nn.parallel.distributed")
    return loaded is not None and isinstance(model, loaded.DistributedDataParallel)
