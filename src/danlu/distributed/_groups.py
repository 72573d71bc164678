"""A process group, and the questions that can be put to one."""

from __future__ import annotations

import contextlib
import os
import sys
import zlib
from collections import Counter
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, ClassVar

import danlu
from danlu._core import watching
from danlu.distributed import _mpi, _progress
from danlu.distributed._agreement import agreed
from danlu.distributed._errors import DistError
from danlu.distributed._job import Job
from danlu.distributed._progress import Steps, Work

_groups: list[ProcessGroup] = []
_formed: Counter[tuple[int, ...]] = Counter()


def catch_up() -> None:
    """Run what `compile` has deferred, which may hold earlier collectives, and keep `hybridize` from replaying a
    call without the one that follows."""
    watching.catch_up(
        "communicates in a way that cannot be replayed: only all_reduce and broadcast without async_op can"
    )


class ProcessGroup:
    """Ranks that take part in collectives together. `init_process_group` and `new_group` make them."""

    def __init__(self, job: Job, ranks: Sequence[int], backend: str, timeout: timedelta, group_desc: str) -> None:
        self._job, self._roster, self._ranks = job, job.roster, tuple(ranks)
        self._backend, self._timeout, self.group_desc = backend, timeout, group_desc
        self._rank = self._ranks.index(job.roster.rank)
        _formed[self._ranks] += 1
        self._name = f"{zlib.crc32(repr(self._ranks).encode()):x}.{_formed[self._ranks]}"
        self._links: dict[danlu.device, tuple[Any, Any]] = {}  # NCCL's communicator and stream on each GPU
        self._messages = 0  # sent so far
        catch_up()
        self._roster.exchange(f"group/{self._name}", "", self._ranks, timeout.total_seconds())
        with _progress.lock:  # this call blocks, but all members are known to be about to make it
            world = _mpi.library().COMM_WORLD
            self._comm = world.Create_group(world.group.Incl(self._ranks))
            self._comm.Set_errhandler(_mpi.library().ERRORS_RETURN)
        self._roster.begun[self._name] = 0
        _groups.append(self)

    def rank(self) -> int:
        return self._rank

    def size(self) -> int:
        return len(self._ranks)

    def name(self) -> str:
        return self._backend

    @property
    def group_name(self) -> str:
        return self._name

    def __deepcopy__(self, memo: Any) -> ProcessGroup:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        if self is not group.WORLD:
            raise TypeError("only the default process group can be pickled. Save the model's state_dict() instead.")
        return _default_if_any, ()

    def _check_usable(self) -> None:
        if self._comm is None:
            raise ValueError("this process group has been destroyed.")
        if os.getpid() != self._job.pid:
            raise RuntimeError(
                "a forked process, such as a DataLoader's worker, cannot use its parent's process group."
            )

    def _begin(self, label: str, steps: Steps | None = None, details: str = "") -> Work:
        """Start a collective. No data moves unless every rank gives the same `label` and `details`."""
        catch_up()
        return self._begin_recorded(label, steps, details)

    def _begin_recorded(self, label: str, steps: Steps | None, details: str = "") -> Work:
        """The same from within a primitive, which has its place among the deferred operations."""
        self._check_usable()
        with _progress.lock:
            number = self._roster.begun[self._name] = self._roster.begun[self._name] + 1
            return Work(self, label, agreed(self._comm, self._ranks, label, details, steps), number)

    def _run(self, label: str, steps: Steps | None = None, details: str = "") -> Any:
        """Carry out a collective, and return what its steps return."""
        work = self._begin(label, steps, details)
        work.wait()
        return work._value

    def _destroy(self) -> None:
        catch_up()
        works = [work for work in _progress.in_flight() if work._group is self]
        if sys.exc_info()[1] is None:
            with contextlib.suppress(DistError):
                for work in works:
                    work.wait(timedelta(seconds=10))
        self._roster.post("left", {self._name: self._roster.begun.pop(self._name)})
        if all(work._steps is None for work in works):
            with _progress.lock:
                self._comm.Free()
        for communicator, _ in self._links.values():
            if sys.exc_info()[1] is None and not self._roster.failures:
                communicator.destroy()
            else:  # which would wait for ranks that may never come
                communicator.abort()
        self._links.clear()
        self._comm = None
        _groups.remove(self)


class group:
    """`group.WORLD` is the default group, or None before `init_process_group`."""

    WORLD: ClassVar[ProcessGroup | None] = None
    NON_GROUP_MEMBER: ClassVar[Any] = -100


GroupMember = group
_world = group  # for functions whose argument has that name


def _default_if_any() -> ProcessGroup | None:
    return _world.WORLD


def _get_default_group() -> ProcessGroup:
    if _world.WORLD is None:
        raise ValueError("the default process group has not been initialized. Call init_process_group first.")
    return _world.WORLD


def resolved(group: Any) -> ProcessGroup | None:
    """The group that an argument means; None on a rank that is not in it."""
    if group is None:
        return _get_default_group()
    if isinstance(group, ProcessGroup):
        return group
    if isinstance(group, int) and group == _world.NON_GROUP_MEMBER:
        return None
    raise TypeError(f"expected a process group, but got a {type(group).__name__}. Make one with new_group(ranks).")


def membership(group: Any) -> ProcessGroup:
    """The group that an argument means, in which this rank must be."""
    found = resolved(group)
    if found is None:
        raise ValueError(f"rank {get_rank()} is not a member of the process group that it has passed.")
    return found


def is_initialized() -> bool:
    """Whether the default group exists."""
    return _world.WORLD is not None


def is_torchelastic_launched() -> bool:
    """Whether `danlu launch` has started this process."""
    return "TORCHELASTIC_RUN_ID" in os.environ


def checked_timeout(timeout: Any, default: timedelta) -> timedelta:
    if timeout is not None and not isinstance(timeout, timedelta):
        raise TypeError(f"timeout must be a datetime.timedelta, but is the {type(timeout).__name__} {timeout!r}.")
    return timeout or default


def get_rank(group: ProcessGroup | None = None) -> int:
    """This process's number within `group`, or -1 outside it."""
    return -1 if (found := resolved(group)) is None else found.rank()


def get_world_size(group: ProcessGroup | None = None) -> int:
    """How many ranks `group` has, or -1 outside it."""
    return -1 if (found := resolved(group)) is None else found.size()


def get_backend(group: ProcessGroup | None = None) -> str:
    """The name that the program has asked for."""
    return membership(group)._backend


def get_process_group_ranks(group: ProcessGroup | None) -> list[int]:
    """The ranks of a group's members in the whole job."""
    return list(membership(group)._ranks)


def get_group_rank(group: ProcessGroup | None, global_rank: int) -> int:
    """The rank in `group` of a rank of the whole job."""
    ranks = membership(group)._ranks
    if global_rank not in ranks:
        raise ValueError(f"rank {global_rank} is not in the group, whose ranks are {list(ranks)}.")
    return ranks.index(global_rank)


def get_global_rank(group: ProcessGroup | None, group_rank: int) -> int:
    """The rank in the whole job of a rank of `group`."""
    ranks = membership(group)._ranks
    if not 0 <= group_rank < len(ranks):
        raise ValueError(f"a group of {len(ranks)} ranks has no rank {group_rank}.")
    return ranks[group_rank]


def get_node_local_rank(fallback_rank: int | None = None) -> int:
    """This process's number on its machine, as the launcher has given it."""
    rank = os.environ.get("LOCAL_RANK", fallback_rank)
    if rank is None:
        raise RuntimeError("get_node_local_rank: LOCAL_RANK is not set. Use `danlu launch`, or pass fallback_rank.")
    return int(rank)


def member(group: ProcessGroup, name: str, global_rank: int | None, group_rank: int | None) -> int:
    """The place in `group` of a rank that is given as `name` or as `group_<name>`."""
    if global_rank is not None and group_rank is None:
        return get_group_rank(group, int(global_rank))
    if group_rank is None or global_rank is not None:
        raise ValueError(f"give either {name} or group_{name}.")
    get_global_rank(group, group_rank)
    return group_rank
