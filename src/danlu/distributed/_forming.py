"""Forming process groups, and ending them."""

from __future__ import annotations

import os
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from danlu import cuda
from danlu.distributed import _mpi
from danlu.distributed._backends import Backend
from danlu.distributed._groups import (
    ProcessGroup,
    _get_default_group,
    _groups,
    _world,
    checked_timeout,
    is_initialized,
    membership,
    resolved,
)
from danlu.distributed._job import Job, rank_and_size
from danlu.distributed._stores import Store
from danlu.distributed.constants import default_pg_timeout


def _refuse_options(pg_options: Any) -> None:
    if pg_options is not None:
        raise NotImplementedError("pg_options are not implemented. MPI takes its settings from the environment.")


def init_process_group(
    backend: str | None = None,
    init_method: str | None = None,
    timeout: timedelta | None = None,
    world_size: int = -1,
    rank: int = -1,
    store: Store | None = None,
    group_name: str = "",
    pg_options: Any = None,
    device_id: Any = None,
) -> None:
    """Join the other processes of the job, and make the default group of them all.

    They find each other by `init_method` (env://, tcp://host:port or file:///path), by `store`, or through `mpiexec`.
    `timeout` bounds that and every later wait. `device_id` is a hint, which MPI does not need.
    """
    if is_initialized():
        raise ValueError("init_process_group: the default group exists already. Call destroy_process_group first.")
    if init_method is not None and store is not None:
        raise ValueError("init_process_group: give init_method or store, not both.")
    _refuse_options(pg_options)
    backend, timeout = Backend(backend or Backend.GLOO), checked_timeout(timeout, default_pg_timeout)
    rank, world_size = rank_and_size(init_method, rank, world_size)
    if rank < -1 or -1 != world_size <= max(rank, 0):
        raise ValueError(f"init_process_group: rank {rank} is not among {world_size} ranks, which count from 0.")
    if (job := Job.current) is None:
        addressed = store is not None or init_method not in (None, "env://") or "MASTER_ADDR" in os.environ
        by_launcher = _mpi.has_launcher() and (backend == Backend.MPI or not addressed or not _mpi.starts_apart())
        job = Job(init_method, store, rank, world_size, by_launcher, timeout)
    elif job.pid != os.getpid():
        raise RuntimeError("init_process_group: this process was forked after MPI had started. Use the method 'spawn'.")
    else:
        job._check_world(rank, world_size)
    _world.WORLD = ProcessGroup(job, range(job.roster.size), backend, timeout, group_name or "default_pg")
    job.roster.world = _world.WORLD._name


def destroy_process_group(group: ProcessGroup | None = None) -> None:
    """Leave `group`. Leaving the default group leaves all."""
    if (found := resolved(group)) is None:
        return
    found._check_usable()
    for each in list(_groups) if found is _world.WORLD else [found]:
        each._destroy()
    if found is _world.WORLD:
        _world.WORLD = None


def new_group(
    ranks: Sequence[int] | None = None,
    timeout: timedelta | None = None,
    backend: str | None = None,
    pg_options: Any = None,
    use_local_synchronization: bool = False,
    group_desc: str | None = None,
    device_id: Any = None,
    sort_ranks: bool = True,
) -> Any:
    """A group of `ranks`, in which the others get `GroupMember.NON_GROUP_MEMBER`.

    Every rank of the job calls this, or with `use_local_synchronization` only the members. They are numbered
    in rising order, or without `sort_ranks` in that of `ranks`.
    """
    world = _get_default_group()
    _refuse_options(pg_options)
    backend, timeout = Backend(backend or world._backend), checked_timeout(timeout, world._timeout)
    members = list(map(int, world._ranks if ranks is None else ranks))
    if sort_ranks:
        members.sort()
    if len(set(members)) < len(members) or not set(members) <= set(world._ranks):
        raise ValueError(f"new_group: the ranks must be distinct and below {world.size()}, but are {members}.")
    if not use_local_synchronization:
        world._run("new_group")
    if world.rank() not in members:
        return _world.NON_GROUP_MEMBER
    return ProcessGroup(world._job, members, backend, timeout, group_desc or "undefined")


def new_subgroups(
    group_size: int | None = None,
    group: ProcessGroup | None = None,
    timeout: timedelta | None = None,
    backend: str | None = None,
    pg_options: Any = None,
    group_desc: str | None = None,
) -> tuple[ProcessGroup, list[Any]]:
    """Cut `group` into groups of `group_size` neighbouring ranks. Returns this rank's, and all of them.

    By default there is a group for each machine, with as many ranks as that has GPUs, or else as were launched on it.
    """
    whole = membership(group)
    if group_size is None and not (group_size := cuda.device_count() or int(os.environ.get("LOCAL_WORLD_SIZE", 0))):
        raise ValueError("new_subgroups: the number of ranks on a machine is not known. Give group_size.")
    if group_size < 1 or whole.size() % group_size:
        raise ValueError(f"new_subgroups: {whole.size()} ranks cannot be cut into groups of {group_size}.")
    starts = range(0, whole.size(), group_size)
    parts = [
        new_group(whole._ranks[i : i + group_size], timeout, backend, pg_options, True, group_desc) for i in starts
    ]
    return parts[whole.rank() // group_size], parts
