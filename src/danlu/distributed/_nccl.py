"""The collectives that NCCL carries from GPU to GPU.

The ranks first agree about each through MPI, so that one which differs or is absent is named: NCCL would hang. The data
then moves on a stream of the group's own, beside the work of the current one.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

import danlu
from danlu import cuda
from danlu._core import dtypes
from danlu._core.arrays import Array
from danlu._core.plans import count_write
from danlu._core.tensor import Tensor
from danlu.distributed._backends import is_nccl_available
from danlu.distributed._groups import ProcessGroup, catch_up
from danlu.distributed._objects import objects_of
from danlu.distributed._progress import Work
from danlu.distributed._transfers import ReduceOp

# ncclDataType_t and ncclRedOp_t
_NAMES = ("int8", "uint8", "int32", "uint32", "int64", "uint64", "float16", "float32", "float64", "bfloat16")
_TYPES = {dtypes.BY_NAME[name]: code for code, name in enumerate(_NAMES)}
_OPERATIONS = {ReduceOp.SUM: 0, ReduceOp.PRODUCT: 1, ReduceOp.MAX: 2, ReduceOp.MIN: 3, ReduceOp.AVG: 4}


def serves(group: ProcessGroup, *tensors: Tensor, op: ReduceOp = ReduceOp.SUM) -> bool:
    """Whether these tensors go by NCCL. Others pass through the host."""
    suited = all(x.is_cuda and x.device is tensors[0].device and x.dtype in _TYPES for x in tensors)
    return suited and "nccl" in group._backend and op in _OPERATIONS and is_nccl_available()


def _link(group: ProcessGroup, place: danlu.device) -> tuple[Any, Any]:
    """The group's communicator and stream on this GPU, which must be current."""
    if place not in group._links:
        nccl = importlib.import_module("cupy.cuda.nccl")
        identity = objects_of(group, None if group.rank() else nccl.get_unique_id(), "the start of NCCL")[0]
        group._links[place] = nccl.NcclCommunicator(group.size(), identity, group.rank()), cuda.Stream()
    return group._links[place]


def _queue(group: ProcessGroup, label: str, place: danlu.device, start: Callable[[Any, int], None]) -> Work:
    """`start(communicator, stream)` queues the collective. Waiting makes the current stream wait, not the host."""
    work = group._begin(f"{label}, by NCCL")
    work.wait()
    with cuda.device(place):
        communicator, stream = _link(group, place)
        stream.wait_stream(cuda.current_stream())
        start(communicator, stream.cuda_stream)
        done = stream.record_event()
    work._on_arrival = lambda: cuda.current_stream(place).wait_event(done)
    return work


def start_sum(group: ProcessGroup, label: str, x: Array) -> Work:
    """For a primitive: sum a dense array of the current GPU, whose memory outlives the work."""

    def start(link: Any, stream: int) -> None:
        link.allReduce(x.data.ptr, x.data.ptr, x.size, _NAMES.index(x.dtype.name), _OPERATIONS[ReduceOp.SUM], stream)

    return _queue(group, label, danlu.device("cuda", cuda.current_device()), start)


def _collective(
    group: ProcessGroup, label: str, output: Tensor, input: Tensor, async_op: bool, start: Callable[..., None]
) -> Work | None:
    """`start(communicator, from, to, type, stream)` queues it."""
    catch_up()
    target = output.detach().contiguous()
    source = target if input is output else input.detach().contiguous()
    arguments = source.data_ptr(), target.data_ptr(), _TYPES[output.dtype]
    work = _queue(group, label, output.device, lambda link, stream: start(link, *arguments, stream))
    count_write(target)
    for x in (source, target):
        x.record_stream(group._links[output.device][1])
    join_streams = work._on_arrival

    def arrive() -> None:
        assert join_streams is not None
        join_streams()
        if not output.is_contiguous():
            output.detach().copy_(target)

    work._outputs, work._on_arrival = [output], arrive
    if async_op:
        return work
    work.wait()
    return None


def all_reduce(group: ProcessGroup, label: str, x: Tensor, op: ReduceOp, async_op: bool) -> Work | None:
    def start(link: Any, source: int, target: int, kind: int, stream: int) -> None:
        link.allReduce(source, target, x.numel(), kind, _OPERATIONS[op], stream)

    return _collective(group, label, x, x, async_op, start)


def broadcast(group: ProcessGroup, label: str, x: Tensor, root: int, async_op: bool) -> Work | None:
    def start(link: Any, source: int, target: int, kind: int, stream: int) -> None:
        link.broadcast(source, target, x.numel(), kind, root, stream)

    return _collective(group, label, x, x, async_op, start)


def all_gather(group: ProcessGroup, label: str, output: Tensor, input: Tensor, async_op: bool) -> Work | None:
    def start(link: Any, source: int, target: int, kind: int, stream: int) -> None:
        link.allGather(source, target, input.numel(), kind, stream)

    return _collective(group, label, output, input, async_op, start)


def reduce_scatter(
    group: ProcessGroup, label: str, output: Tensor, input: Tensor, op: ReduceOp, async_op: bool
) -> Work | None:
    def start(link: Any, source: int, target: int, kind: int, stream: int) -> None:
        link.reduceScatter(source, target, output.numel(), kind, _OPERATIONS[op], stream)

    return _collective(group, label, output, input, async_op, start)
