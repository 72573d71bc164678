"""A rank that has run out of batches goes on answering the collectives of those that have not."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import danlu
from danlu.distributed._collectives import all_reduce
from danlu.distributed._errors import ranks_in_words
from danlu.distributed._groups import membership
from danlu.distributed._progress import Work

__all__ = ["Join", "JoinHook", "Joinable"]


class JoinHook:
    """What a `Joinable` does on a rank that has run out of batches."""

    def main_hook(self) -> None:
        """Make the collective calls of one step."""

    def post_hook(self, is_last_joiner: bool) -> None:
        """Runs when all ranks have run out."""


class Joinable(ABC):
    """Something that communicates in every step. Before it does, it calls `Join.notify_join_context(self)`."""

    _join: Join | None = None

    @abstractmethod
    def join_hook(self, **kwargs: Any) -> JoinHook: ...

    @property
    @abstractmethod
    def join_device(self) -> danlu.device: ...

    @property
    @abstractmethod
    def join_process_group(self) -> Any: ...


class Join:
    """A context round a training loop whose length differs between ranks.

    `joinables` are in the order in which a step uses them, and their `join_hook`s get `kwargs`. With
    `throw_on_early_termination`, all ranks raise instead when the first runs out.
    """

    def __init__(
        self,
        joinables: Sequence[Joinable],
        enable: bool = True,
        throw_on_early_termination: bool = False,
        **kwargs: Any,
    ) -> None:
        groups = {membership(joinable.join_process_group) for joinable in joinables}
        if len(groups) != 1:
            raise ValueError(f"Join needs joinables that share one process group, but got {len(groups)} groups.")
        self._group, self._throws = groups.pop(), throw_on_early_termination
        self._joinables = list(joinables) if enable else []
        self._hooks = [joinable.join_hook(**kwargs) for joinable in self._joinables]
        self._working: list[int] = []  # the places in the group of the ranks that have a batch for this step

    def __enter__(self) -> None:
        for joinable in self._joinables:
            joinable._join = self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind is None and self._joinables:
                last = True
                while self._call_roll(working=False) and self._working:
                    last = False
                    for hook in self._hooks:
                        hook.main_hook()
                for hook in self._hooks:
                    hook.post_hook(last)
        finally:
            for joinable in self._joinables:
                joinable._join = None

    def _call_roll(self, working: bool) -> Work:
        group = self._group
        flags = danlu.zeros(group.size(), dtype=danlu.int32, device="cpu")
        flags[group.rank()] = working
        work = all_reduce(flags, group=group, async_op=True)
        assert work is not None
        work.wait()
        self._working = [place for place, flag in enumerate(flags.tolist()) if flag]
        if self._throws and 0 < len(self._working) < group.size():
            idle = [rank for place, rank in enumerate(group._ranks) if place not in self._working]
            raise RuntimeError(f"{ranks_in_words(idle)} exhausted all inputs before the others.")
        return work

    @staticmethod
    def notify_join_context(joinable: Joinable) -> Work | None:
        """Tell the ranks that have run out that this one takes another step. Only the first joinable's call counts."""
        join = joinable._join
        return join._call_roll(working=True) if join is not None and join._joinables[0] is joinable else None
