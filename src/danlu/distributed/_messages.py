"""Sending a tensor from one rank to another. An envelope goes first, so that a wrong size is an error."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from danlu._core.arrays import Array
from danlu._core.tensor import Tensor
from danlu.distributed import _transfers
from danlu.distributed._errors import DistBackendError
from danlu.distributed._groups import ProcessGroup, catch_up, member, resolved
from danlu.distributed._mpi import library
from danlu.distributed._operands import Operands, contents
from danlu.distributed._progress import Steps, Work, lock

# An envelope travels under twice the user's tag. Its data has an odd tag of its own, so messages cannot cross.
_ENVELOPE = np.dtype([("source", "i8"), ("tag", "i8"), ("bytes", "i8"), ("contents", "S64")])


def _envelope_tag(tag: int) -> int:
    with lock:
        limit = library().COMM_WORLD.Get_attr(library().TAG_UB) // 2
    if not 0 <= tag <= limit:
        raise ValueError(f"a tag must lie between 0 and {limit}, but is {tag}.")
    return 2 * tag


def _sending(group: ProcessGroup, data: Array, about: str, peer: int, tag: int) -> Steps:
    group._messages += 1
    own_tag = group._messages % 16384 * 2 + 1
    envelope = np.array([(group.rank(), own_tag, data.nbytes, about.encode())], _ENVELOPE).view(np.uint8)
    yield [group._comm.Isend(envelope, peer, tag), group._comm.Isend(data, peer, own_tag)]


def _receiving(group: ProcessGroup, array: Array | None, about: str, peer: int | None, tag: int) -> Steps:
    """Fills `array` and returns the sender, or without an array returns the sender and the bytes."""
    envelope, comm = np.zeros(1, _ENVELOPE), group._comm
    yield [comm.Irecv(envelope.view(np.uint8), library().ANY_SOURCE if peer is None else peer, tag)]
    source, own_tag, length = (int(envelope[name][0]) for name in ("source", "tag", "bytes"))
    sent = bytes(envelope["contents"][0]).decode()
    fits = sent == about
    data = _transfers.room_for([array]) if fits and array is not None else np.empty(length, np.uint8)
    yield [comm.Irecv(data, source, own_tag)]
    if not fits:
        here, there = group._roster.rank, group._ranks[source]
        raise DistBackendError(f"recv: rank {here} expects {about}, but rank {there} has sent {sent}.")
    if array is None:
        return group._ranks[source], data.tobytes()
    _transfers.unpack(data, [array])
    return group._ranks[source]


def start_sending(group: ProcessGroup, data: Array, about: str, peer: int, tag: int) -> Work:
    catch_up()
    group._check_usable()
    steps = _sending(group, data, about, peer, _envelope_tag(tag))
    return Work(group, f"send to rank {group._ranks[peer]} of {about}", steps, peer=group._ranks[peer])


def start_receiving(
    group: ProcessGroup, array: Array | None, about: str, src: int | None, group_src: int | None, tag: int
) -> Work:
    catch_up()
    group._check_usable()
    peer = None if src is None and group_src is None else member(group, "src", src, group_src)
    steps = _receiving(group, array, about, peer, _envelope_tag(tag))
    if peer is None:
        return Work(group, f"recv from any rank of {about}", steps)
    return Work(group, f"recv from rank {group._ranks[peer]} of {about}", steps, peer=group._ranks[peer])


def isend(
    tensor: Tensor,
    dst: int | None = None,
    group: ProcessGroup | None = None,
    tag: int = 0,
    group_dst: int | None = None,
) -> Work | None:
    """Start to send `tensor` to rank `dst`. It must not change until the work has ended."""
    if (group := resolved(group)) is None:
        return None
    data = _transfers.packed([Operands("send").read(tensor)])
    return start_sending(group, data, contents(tensor), member(group, "dst", dst, group_dst), tag)._detached()


def irecv(
    tensor: Tensor,
    src: int | None = None,
    group: ProcessGroup | None = None,
    tag: int = 0,
    group_src: int | None = None,
) -> Work | None:
    """Start to receive into `tensor`, from rank `src` or else from any."""
    if (group := resolved(group)) is None:
        return None
    operands = Operands("recv")
    array = operands.write(tensor)
    return operands.track(start_receiving(group, array, contents(tensor), src, group_src, tag))._detached()


def send(
    tensor: Tensor,
    dst: int | None = None,
    group: ProcessGroup | None = None,
    tag: int = 0,
    group_dst: int | None = None,
) -> None:
    """Send `tensor` to rank `dst`, and return when it may be changed again."""
    if (found := resolved(group)) is not None and member(found, "dst", dst, group_dst) == found.rank():
        raise ValueError("send: a rank cannot wait for a message to itself. Use isend.")
    if (work := isend(tensor, dst, group, tag, group_dst)) is not None:
        work.wait()


def recv(
    tensor: Tensor,
    src: int | None = None,
    group: ProcessGroup | None = None,
    tag: int = 0,
    group_src: int | None = None,
) -> int:
    """Receive into `tensor`, from rank `src` or else from any. Returns the sender, or -1 outside the group."""
    work = irecv(tensor, src, group, tag, group_src)
    return -1 if work is None else work._source_rank()


@dataclass
class P2POp:
    """One call of `isend` or `irecv`, for `batch_isend_irecv`."""

    op: Callable[..., Any]
    tensor: Tensor
    peer: int | None = None
    group: ProcessGroup | None = None
    tag: int = 0
    group_peer: int | None = None

    def __post_init__(self) -> None:
        if self.op not in (isend, irecv):
            raise ValueError(f"P2POp: op must be isend or irecv, but is {self.op!r}.")


def batch_isend_irecv(p2p_op_list: Sequence[P2POp]) -> list[Work]:
    """Start all the operations, and return their works."""
    works = [call.op(call.tensor, call.peer, call.group, call.tag, call.group_peer) for call in p2p_op_list]
    return [work for work in works if work is not None]
