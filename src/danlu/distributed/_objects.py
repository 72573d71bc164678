"""Collectives on Python objects. They travel pickled, so the ranks must trust each other. `device` is a hint."""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np

from danlu.distributed import _messages, _transfers
from danlu.distributed._agreement import gathered_bytes
from danlu.distributed._groups import ProcessGroup, member, resolved
from danlu.distributed._progress import Steps

Group = ProcessGroup | None


def objects_of(group: ProcessGroup, value: Any, label: str) -> list[Any]:
    """Every rank's `value`."""
    return [pickle.loads(data) for data in group._run(label, gathered_bytes(group._comm, pickle.dumps(value)))]


def _dealing(comm: Any, parcels: Sequence[bytes]) -> Steps:
    """Send each rank its parcel, and return those that came."""
    sent = [len(parcel) for parcel in parcels]
    lengths = yield from _transfers.exchanged_counts(comm, sent)
    data = np.empty(sum(lengths), np.uint8)
    yield from _transfers.all_to_all(comm, [data], [np.frombuffer(b"".join(parcels), np.uint8)], lengths, sent)
    return [part.tobytes() for part in np.split(data, np.cumsum(lengths)[:-1])]


def _check_list(name: str, values: Any, length: int) -> None:
    if not isinstance(values, list) or len(values) != length:
        found = f"has {len(values)}" if isinstance(values, list) else f"is a {type(values).__name__}"
        raise ValueError(f"{name} must be a list with an entry for each of the {length} ranks, but {found}.")


def all_gather_object(object_list: list[Any], obj: Any, group: Group = None) -> None:
    """Put each rank's `obj` into its entry of `object_list`."""
    if (group := resolved(group)) is not None:
        _check_list("all_gather_object: object_list", object_list, group.size())
        object_list[:] = objects_of(group, obj, "all_gather_object")


def gather_object(
    obj: Any,
    object_gather_list: list[Any] | None = None,
    dst: int | None = None,
    group: Group = None,
    group_dst: int | None = None,
) -> None:
    """Put each rank's `obj` into its entry of `object_gather_list` on rank `dst`, by default 0."""
    if (group := resolved(group)) is None:
        return
    root = member(group, "dst", 0 if dst is group_dst is None else dst, group_dst)
    if group.rank() == root:
        _check_list("gather_object: object_gather_list", object_gather_list, group.size())
    parcels = [pickle.dumps(obj) if rank == root else b"" for rank in range(group.size())]
    received = group._run(f"gather_object to rank {group._ranks[root]}", _dealing(group._comm, parcels))
    if group.rank() == root and object_gather_list is not None:
        object_gather_list[:] = map(pickle.loads, received)


def broadcast_object_list(
    object_list: list[Any],
    src: int | None = None,
    group: Group = None,
    device: Any = None,
    group_src: int | None = None,
) -> None:
    """Replace the entries of `object_list` by those of rank `src`, by default 0."""
    if (group := resolved(group)) is None:
        return
    root = member(group, "src", 0 if src is group_src is None else src, group_src)
    label = f"broadcast_object_list from rank {group._ranks[root]} of {len(object_list)} objects"
    received = group._run(
        label, gathered_bytes(group._comm, pickle.dumps(object_list) if group.rank() == root else b"")
    )
    if group.rank() != root:
        object_list[:] = pickle.loads(received[root])


def scatter_object_list(
    scatter_object_output_list: list[Any],
    scatter_object_input_list: list[Any] | None = None,
    src: int | None = None,
    group: Group = None,
    group_src: int | None = None,
) -> None:
    """Make each rank's entry of the inputs of rank `src`, by default 0, the first entry of its outputs."""
    if (group := resolved(group)) is None:
        return
    root, parcels = member(group, "src", 0 if src is group_src is None else src, group_src), [b""] * group.size()
    if not isinstance(scatter_object_output_list, list) or not scatter_object_output_list:
        raise ValueError("scatter_object_list: the output must be a list with an entry to replace, such as [None].")
    if group.rank() == root:
        _check_list("scatter_object_list: the input", scatter_object_input_list, group.size())
        parcels = [pickle.dumps(value) for value in scatter_object_input_list or ()]
    received = group._run(f"scatter_object_list from rank {group._ranks[root]}", _dealing(group._comm, parcels))
    scatter_object_output_list[0] = pickle.loads(received[root])


def send_object_list(
    object_list: list[Any],
    dst: int | None = None,
    group: Group = None,
    device: Any = None,
    group_dst: int | None = None,
) -> None:
    """Send the objects to rank `dst`."""
    if (group := resolved(group)) is not None:
        data, peer = np.frombuffer(pickle.dumps(object_list), np.uint8), member(group, "dst", dst, group_dst)
        _messages.start_sending(group, data, f"{len(object_list)} objects", peer, 0).wait()


def recv_object_list(
    object_list: list[Any],
    src: int | None = None,
    group: Group = None,
    device: Any = None,
    group_src: int | None = None,
) -> int:
    """Replace the entries of `object_list` by those from rank `src`, or else from any. Returns the sender."""
    if (group := resolved(group)) is None:
        return -1
    work = _messages.start_receiving(group, None, f"{len(object_list)} objects", src, group_src, 0)
    work.wait()
    sender, data = work._value
    object_list[:] = pickle.loads(data)
    return int(sender)
