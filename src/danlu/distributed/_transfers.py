"""The collectives on NumPy arrays, as steps. Arrays may have any strides, and ranks are places in the communicator."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Any

import numpy as np

from danlu._core.arrays import Array
from danlu.distributed._agreement import gathered_bytes
from danlu.distributed._errors import DistBackendError
from danlu.distributed._mpi import library
from danlu.distributed._progress import Steps

_PIECE = 4 << 20  # bytes. MPI reduces through a scratch buffer of the message's size, which should stay in the cache.


class ReduceOp(enum.Enum):
    """How a reduction combines the ranks' values."""

    SUM, AVG, PRODUCT, MIN, MAX, BAND, BOR, BXOR = range(8)


ReduceOp.RedOpType = ReduceOp  # type: ignore[attr-defined]  # in PyTorch, the members have this type of their own


def _operation(op: ReduceOp, array: Array) -> Any:
    name = {"AVG": "SUM", "PRODUCT": "PROD"}.get(op.name, op.name)
    return getattr(library(), "MAX" if name == "SUM" and array.dtype == bool else name)


def _numbers(array: Array, copy: bool) -> Array:
    """The elements in one row, in a type that MPI can combine."""
    narrow = array.dtype.kind not in "biuc" and array.dtype.itemsize < 4
    flat = array.astype(np.float32 if narrow else array.dtype, order="C", copy=copy).reshape(-1)
    return flat.view(np.uint8) if flat.dtype == bool else flat


def _keep(array: Array, numbers: Array, op: ReduceOp, ranks: int) -> None:
    if op is ReduceOp.AVG:
        numbers /= ranks
    if not np.may_share_memory(array, numbers):
        np.copyto(array, numbers.reshape(array.shape), casting="unsafe")


def packed(arrays: Sequence[Array]) -> Array:
    """The bytes of `arrays` in one row: their own memory, if they are one contiguous array."""
    rows = [np.ascontiguousarray(array).reshape(-1).view(np.uint8) for array in arrays]
    return rows[0] if len(rows) == 1 else np.concatenate(rows or [np.empty(0, np.uint8)])


def room_for(arrays: Sequence[Array]) -> Array:
    """A row of bytes to `unpack` into `arrays`."""
    if len(arrays) == 1 and arrays[0].flags.c_contiguous:
        return packed(arrays)
    return np.empty(sum(array.nbytes for array in arrays), np.uint8)


def unpack(data: Array, arrays: Sequence[Array]) -> None:
    start = 0
    for array in arrays:
        if not np.may_share_memory(array, data):
            array[...] = data[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
        start += array.nbytes


def _apart(source: Array, target: Array) -> Array:
    return source.copy() if np.may_share_memory(source, target) else source


def all_reduce(comm: Any, array: Array, op: ReduceOp) -> Steps:
    numbers, operation, in_place = _numbers(array, copy=False), _operation(op, array), library().IN_PLACE
    length = _PIECE * max(1, comm.size // 4) // numbers.itemsize
    for start in range(0, len(numbers), length):
        yield [comm.Iallreduce(in_place, numbers[start : start + length], operation)]
    _keep(array, numbers, op, comm.size)


def reduce(comm: Any, array: Array, op: ReduceOp, root: int) -> Steps:
    numbers = _numbers(array, copy=False)
    total = np.empty_like(numbers) if comm.rank == root else None
    yield [comm.Ireduce(numbers, total, _operation(op, array), root)]
    if total is not None:
        _keep(array, total, op, comm.size)


def reduce_scatter(comm: Any, output: Array, inputs: Sequence[Array], counts: Sequence[int], op: ReduceOp) -> Steps:
    rows = [_numbers(array, copy=False) for array in inputs]
    numbers = rows[0] if len(rows) == 1 else np.concatenate(rows)
    total = np.empty(output.size, numbers.dtype)
    yield [comm.Ireduce_scatter(numbers, total, counts, _operation(op, output))]
    _keep(output, total, op, comm.size)


def broadcast(comm: Any, arrays: Sequence[Array], root: int) -> Steps:
    data = packed(arrays) if comm.rank == root else room_for(arrays)
    yield [comm.Ibcast(data, root)]
    if comm.rank != root:
        unpack(data, arrays)


def all_gather(comm: Any, outputs: Sequence[Array], input: Array, lengths: Sequence[int]) -> Steps:
    data = room_for(outputs)
    own = _apart(packed([input]), data)
    yield [comm.Iallgatherv(own, [data, lengths])]
    unpack(data, outputs)


def gather(comm: Any, outputs: Sequence[Array], input: Array, root: int) -> Steps:
    data = room_for(outputs)
    own = _apart(packed([input]), data)
    yield [comm.Igather(own, data if comm.rank == root else None, root)]
    unpack(data, outputs)


def scatter(comm: Any, output: Array, inputs: Sequence[Array], root: int) -> Steps:
    data = room_for([output])
    source = _apart(packed(inputs), data)
    yield [comm.Iscatter(source if comm.rank == root else None, data, root)]
    unpack(data, [output])


def exchanged_counts(comm: Any, counts: Sequence[int]) -> Steps:
    """Each rank's count for this one."""
    given, received = np.array(counts, np.int64), np.empty(comm.size, np.int64)
    yield [comm.Ialltoall(given, received)]
    return received.tolist()


def all_to_all(
    comm: Any, outputs: Sequence[Array], inputs: Sequence[Array], expected: Sequence[int], sent: Sequence[int]
) -> Steps:
    """`expected` and `sent` are bytes for each rank, which must be known to match."""
    data = room_for(outputs)
    source = _apart(packed(inputs), data)
    yield [comm.Ialltoallv([source, sent], [data, expected])]
    unpack(data, outputs)


def matching_counts(comm: Any, ranks: Sequence[int], expected: Sequence[int], sent: Sequence[int], unit: int) -> Steps:
    """Raise on every rank unless each expects the bytes that the others send it."""
    coming = yield from exchanged_counts(comm, sent)
    complaints = [
        f"rank {ranks[comm.rank]} has room for {room // unit} elements from rank {rank}, which sends {count // unit}"
        for rank, room, count in zip(ranks, expected, coming, strict=True)
        if room != count
    ]
    heard = yield from gathered_bytes(comm, complaints[0].encode() if complaints else b"")
    if any(heard):
        raise DistBackendError(f"the ranks disagree in all_to_all: {next(filter(None, heard)).decode()}.")
