"""Averaging gradients over the ranks, a bucket at a time, while the backward pass is still running."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

import danlu
from danlu._core.arrays import Array, ArrayModule
from danlu._core.dispatch import bind
from danlu._core.engine import Pass, running
from danlu._core.hooks import RemovableHandle
from danlu._core.primitive import Primitive
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor
from danlu._devices.cuda.capturing import refuse_capture
from danlu.distributed import ProcessGroup, ReduceOp, Work, _nccl, _transfers
from danlu.distributed._collectives import sparse_sum
from danlu.distributed._operands import sum_over

if TYPE_CHECKING:
    from danlu._graph.facts import Facts

_FIRST_BUCKET = 1 << 20  # bytes. The first layers' gradients come last, and nothing is left to hide their journey.


class Journey:
    """What the two halves of a bucket's sum share. Plans keep it, so it holds no memory between steps."""

    def __init__(self, group: ProcessGroup, label: str) -> None:
        self.group, self.label = group, label
        self.work: Work | None = None

    def wait(self) -> None:
        work, self.work = self.work, None
        if work is not None:
            work.wait()


class StartSum(Primitive):
    """Begins to sum x over the ranks. As primitives, the two halves keep their places in a recorded step."""

    writes = ("x",)

    def infer(self, x: Spec, *, journey: Journey) -> tuple[()]:
        return ()

    def compute(self, xp: ArrayModule, x: Array, *, journey: Journey) -> None:
        if xp is np:
            steps = _transfers.all_reduce(journey.group._comm, x, ReduceOp.SUM)
            journey.work = journey.group._begin_recorded(journey.label, steps)._detached()
        else:
            refuse_capture("it communicates")
            journey.work = _nccl.start_sum(journey.group, journey.label, x)


class FinishSum(StartSum):
    """Waits until x holds the sum."""

    def compute(self, xp: ArrayModule, x: Array, *, journey: Journey) -> None:
        if xp is not np:
            refuse_capture("it communicates")
        journey.wait()


class Bucket:
    """Room for the gradients of some parameters of one dtype: on their GPU for NCCL, and else in the host's memory.
    16-bit floats get float32."""

    def __init__(self, group: ProcessGroup, number: int, parameters: Sequence[Tensor]) -> None:
        sizes, dtype = [p.numel() for p in parameters], danlu.promote_types(parameters[0].dtype, danlu.float32)
        place = parameters[0].device if _nccl.serves(group, *parameters) else "cpu"
        self.parameters, self.flat = parameters, danlu.zeros(sum(sizes), dtype=dtype, device=place)
        self.slots = [part.view(p.shape).detach() for p, part in zip(parameters, self.flat.split(sizes), strict=True)]
        self.journey = Journey(group, f"DistributedDataParallel's gradients (bucket {number}, {sum(sizes)} elements)")

    def start(self) -> None:
        bind(StartSum, (self.flat,), (self.journey,))

    def finish(self) -> None:
        bind(FinishSum, (self.flat,), (self.journey,))


def _bucketed(parameters: Sequence[Tensor], capacity: int) -> list[list[Tensor]]:
    """Runs of parameters, in the order in which their gradients are expected: the last one first."""
    runs: list[list[Tensor]] = []
    filling: dict[danlu.dtype, tuple[list[Tensor], int]] = {}  # with the room that is left
    for parameter in parameters:
        run, room = filling.get(parameter.dtype, ([], min(capacity, _FIRST_BUCKET)))
        if not run:
            runs.append(run)
        run.append(parameter)
        room -= parameter.nbytes
        filling[parameter.dtype] = (run, room) if room > 0 else ([], capacity)
    return runs[::-1]


class Reducer:
    """Watches `parameters` in the backward pass that follows `arm`. Buckets leave in one order on every rank."""

    def __init__(
        self,
        group: ProcessGroup,
        parameters: dict[str, Tensor],
        sparse: Collection[int],
        capacity: int,
        *,
        finds_unused: bool,
        static: bool,
        shares_memory: bool,
        overlaps: bool,
    ) -> None:
        """`sparse` has the ids of the parameters whose gradients are sparse."""
        self.group, self.parameters = group, parameters
        self.finds_unused, self.static, self.shares_memory, self.overlaps = (
            finds_unused,
            static,
            shares_memory,
            overlaps,
        )
        self.sparse = [p for p in parameters.values() if id(p) in sparse]
        runs = _bucketed([p for p in parameters.values() if id(p) not in sparse], capacity)
        self.buckets = [Bucket(group, number, run) for number, run in enumerate(runs)]
        self._places = {
            id(p): (number, slot)
            for number, bucket in enumerate(self.buckets)
            for p, slot in zip(bucket.parameters, bucket.slots, strict=True)
        }
        self.divisor = group.size()
        self._ever_used: set[int] | None = None  # by any rank, if the graph is static
        self._rest()
        hook = functools.partial(_call_if_alive, weakref.WeakMethod(self._arrived))
        handles = [parameter.register_post_accumulate_grad_hook(hook) for parameter in parameters.values()]
        weakref.finalize(self, _remove, handles)

    def _rest(self) -> None:
        self.armed = False
        self._ready: set[int] = set()
        self._awaited = [len(bucket.parameters) for bucket in self.buckets]
        self._launched = 0
        self._repeated = False  # a gradient has grown after it was copied
        self._pass: weakref.ref[Pass] | None = None

    def arm(self) -> None:
        if self._ready:
            missing = [name for name, parameter in self.parameters.items() if id(parameter) not in self._ready]
            if missing:
                raise RuntimeError(
                    f"DistributedDataParallel: on rank {self.group._roster.rank} the last backward pass gave no "
                    f"gradient to {', '.join(missing[:8])}{' and others' * (len(missing) > 8)}, so nothing was "
                    "averaged. Pass find_unused_parameters=True, or use every parameter in the loss."
                )
            self._finish()  # the pass was interrupted, but the other ranks count on its collectives
        self.armed = True

    def _add_facts(self, facts: Facts) -> None:
        """A replay of the forward pass alone would not arm this, so there must be none."""
        facts.names[id(self)] = "DistributedDataParallel's state. Hybridize the whole step, or the module within"
        facts.add_attribute(self, "armed")

    def prepare_for_backward(self, outputs: object) -> None:
        """PyTorch's name for `arm`, which Lightning calls after `_rebuild_buckets`."""
        self.arm()

    def _rebuild_buckets(self) -> bool:
        """Whether the buckets have changed, which they never do."""
        return False

    def _arrived(self, parameter: Tensor) -> None:
        key = id(parameter)
        if not self.armed:
            return
        outermost = running.passes[0]  # checkpointing runs passes within it
        if self._pass is None or self._pass() is not outermost:
            self._pass = weakref.ref(outermost)
            outermost.callbacks.append(self._pass_ended)
        if key in self._ready:
            if self.shares_memory and key in self._places and parameter.grad is self._places[key][1]:
                raise RuntimeError(
                    "DistributedDataParallel: a parameter got a second gradient while its first was being averaged. "
                    "Use gradient_as_bucket_view=False, or checkpoint(use_reentrant=False)."
                )
            self._repeated = True
            return
        self._ready.add(key)
        if key in self._places:
            number, slot = self._places[key]
            self._fill(slot, parameter.grad)
            self._awaited[number] -= 1
            while self.overlaps and self._launched < len(self.buckets) and not self._awaited[self._launched]:
                self._launch_next()

    @danlu.no_grad()
    def _fill(self, slot: Tensor, grad: Tensor | None) -> None:
        if grad is None:
            slot.zero_()
        else:
            danlu.mul(grad.to_dense().to(slot.device, slot.dtype), 1 / self.divisor, out=slot)

    def _launch_next(self) -> None:
        self.buckets[self._launched].start()
        self._launched += 1

    def _pass_ended(self) -> None:
        if self.armed and (self.finds_unused or len(self._ready) == len(self.parameters)):
            self._finish()

    def stand_in(self) -> None:
        """Take part in an average without a batch. The parameters get its gradients, as on the other ranks."""
        for parameter in self.parameters.values():
            parameter.grad = None
        self._finish()

    @danlu.no_grad()
    def _finish(self) -> None:
        try:
            self._sum_buckets()
            if self._repeated:
                self._ready, self._launched = set(), 0
                self._sum_buckets()
            used = self._used_anywhere()
            for parameter in self.parameters.values():
                if id(parameter) in used and id(parameter) in self._places:
                    self._deliver(parameter, self._places[id(parameter)][1])
            for parameter in self.sparse:
                if id(parameter) in used:
                    self._average_sparse(parameter)
        finally:
            self._rest()

    def _sum_buckets(self) -> None:
        for bucket in self.buckets[self._launched :]:
            for parameter, slot in zip(bucket.parameters, bucket.slots, strict=True):
                if id(parameter) not in self._ready:
                    self._fill(slot, parameter.grad)
            self._launch_next()
        for bucket in self.buckets:
            bucket.finish()

    def _used_anywhere(self) -> set[int]:
        keys = [id(parameter) for parameter in self.parameters.values()]
        if not self.finds_unused:
            return set(keys)
        own = {id(parameter) for parameter in self.parameters.values() if parameter.grad is not None}
        if self._ever_used is not None:
            if not own <= self._ever_used:
                raise RuntimeError("DistributedDataParallel: static_graph=True, but a new parameter has a gradient.")
            return self._ever_used
        flags = danlu.tensor([key in own for key in keys], device="cpu")
        sum_over(self.group, flags, "DistributedDataParallel's search for unused parameters")
        used = {key for key, flag in zip(keys, flags.tolist(), strict=True) if flag}
        self._ever_used = used if self.static else None
        return used

    def _deliver(self, parameter: Tensor, slot: Tensor) -> None:
        grad = parameter.grad
        if self.shares_memory and slot.dtype is parameter.dtype and slot.device is parameter.device:
            parameter.grad = slot
        elif grad is None or grad.is_sparse:
            parameter.grad = danlu.empty_like(parameter).copy_(slot)
        else:
            grad.copy_(slot)

    def _average_sparse(self, parameter: Tensor) -> None:
        grad = parameter.grad
        if grad is None:
            rows = danlu.zeros((1, 0), dtype=danlu.int64, device=parameter.device)
            grad = danlu.sparse_coo_tensor(rows, parameter.detach()[:0], parameter.shape)
        parameter.grad = sparse_sum(self.group, grad / self.divisor, "DistributedDataParallel's average")


def _remove(handles: Sequence[RemovableHandle]) -> None:
    for handle in handles:
        handle.remove()


def _call_if_alive(method: Callable[[], Any], parameter: Tensor) -> None:
    if (bound := method()) is not None:
        bound(parameter)
