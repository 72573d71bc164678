"""From tensors to the arrays that MPI reads and writes, and the collectives that graph modes can replay."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from danlu._core.arrays import Array, ArrayModule, window
from danlu._core.dispatch import bind
from danlu._core.plans import count_write
from danlu._core.primitive import Primitive
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor
from danlu._ops.memory import expose
from danlu.distributed import _transfers
from danlu.distributed._groups import ProcessGroup
from danlu.distributed._progress import Steps, Work
from danlu.distributed._transfers import ReduceOp


def dense(name: str, tensor: Any) -> Tensor:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name}: expected a tensor, but got a {type(tensor).__name__}.")
    if tensor.is_sparse:
        raise NotImplementedError(f"{name}: not implemented for sparse tensors. Convert with .to_dense().")
    return tensor


def contents(tensor: Tensor) -> str:
    """What the ranks must agree about. Shapes may differ, as in PyTorch."""
    return f"{tensor.numel()} elements of {tensor.dtype}"


class Operands:
    """The tensors of one operation. Those on another device pass through the host's memory."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._written: list[tuple[Tensor, Tensor]] = []

    def _on_host(self, tensor: Tensor) -> Tensor:
        host = dense(self.name, tensor).detach().cpu()
        expose(host)  # for the length of the operation only, which counts its own write
        return host

    def read(self, tensor: Tensor) -> Array:
        return window(self._on_host(tensor))

    def write(self, tensor: Tensor) -> Array:
        host = self._on_host(tensor)
        array = window(host)
        count_write(host)
        self._written.append((tensor, host))
        return array

    def _arrived(self) -> None:
        for tensor, host in self._written:
            if tensor.is_cpu:
                host._storage.writes += 1  # a cache may have been filled while the data was under way
            else:
                tensor.detach().copy_(host)

    def track(self, work: Work) -> Work:
        work._outputs, work._on_arrival = [tensor for tensor, _ in self._written], self._arrived
        return work

    def collective(self, group: ProcessGroup, about: str, steps: Steps | None, async_op: bool) -> Work | None:
        work = self.track(group._begin(f"{self.name} {about}".strip(), steps))
        if async_op:
            return work._detached()
        work.wait()
        return None


class AllReduce(Primitive):
    """Combines x over the ranks of a group, in place."""

    writes = ("x",)

    def infer(self, x: Spec, *, group: ProcessGroup, op: ReduceOp, label: str) -> tuple[()]:
        return ()

    def compute(self, xp: ArrayModule, x: Array, *, group: ProcessGroup, op: ReduceOp, label: str) -> None:
        group._begin_recorded(label, _transfers.all_reduce(group._comm, x, op)).wait()


class Broadcast(Primitive):
    """Writes the root's tensors over those of the other ranks, as one message."""

    writes = ("tensors",)

    def infer(self, *tensors: Spec, group: ProcessGroup, root: int, label: str) -> tuple[()]:
        return ()

    def compute(self, xp: ArrayModule, *tensors: Array, group: ProcessGroup, root: int, label: str) -> None:
        group._begin_recorded(label, _transfers.broadcast(group._comm, tensors, root)).wait()


def in_place(primitive: type[Primitive], tensors: Sequence[Tensor], *params: Any) -> None:
    """Apply one of the primitives above, outside autograd."""
    hosts = tuple(tensor.detach().cpu() for tensor in tensors)
    bind(primitive, hosts, params)
    for tensor, host in zip(tensors, hosts, strict=True):
        if not tensor.is_cpu:
            tensor.detach().copy_(host)


def sum_over(group: ProcessGroup, tensor: Tensor, name: str, op: ReduceOp = ReduceOp.SUM) -> Tensor:
    """`tensor`, after it has been combined in place. `name` says who asks."""
    in_place(AllReduce, [tensor], group, op, f"{name} ({op.name}) of {contents(tensor)}")
    return tensor


def spread(group: ProcessGroup, tensors: Sequence[Tensor], root: int, name: str) -> None:
    """Give every rank the root's `tensors`. Small ones travel together, and a large one is not copied."""
    batches: list[list[Tensor]] = []
    room = 0
    for tensor in tensors:
        if not batches or tensor.nbytes > room:
            batches.append([])
            room = 1 << 20
        batches[-1].append(tensor)
        room -= tensor.nbytes
    for batch in batches:
        what = contents(batch[0]) if len(batch) == 1 else f"{len(batch)} tensors, {sum(x.nbytes for x in batch)} bytes"
        in_place(Broadcast, batch, group, root, f"{name} from rank {group._ranks[root]} of {what}")
