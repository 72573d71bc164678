"""Storage whose elements lie in another order than its tensors report.

A convolution may leave its output channels-last while it reports contiguous strides. Kernels, slices and permutations
work on the actual order. Whatever would show the difference calls `publish` first, which converts the storage once.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any
from weakref import ref

from danlu._core.concurrency import Locks, after_fork, assignments, forks
from danlu._core.modes import local
from danlu._core.primitive import BACKENDS
from danlu._core.spec import Spec
from danlu._core.storage import Storage
from danlu._core.tensor import Tensor, wrap

_converting, _pruning = Locks(), Locks()
# The operands of the calls, in any thread, that have chosen their kernel for a private order and are still running.
_in_use: dict[int, tuple[Any, ...]] = {}


@after_fork
def _forget_other_threads() -> None:
    global _in_use
    _in_use = {}


class PrivateLayout:
    """The order of one private storage, and the tensors that must learn when it changes."""

    __slots__ = ("closing", "spec", "tensors")

    def __init__(self, whole: Tensor) -> None:
        self.spec = whole._spec
        self.tensors = [ref(whole)]
        self.closing = False  # its conversion has begun

    def note(self, x: Tensor) -> None:
        """A new tensor, made while the storage is pinned."""
        tensors = self.tensors
        tensors.append(ref(x))
        if len(tensors) % 256 == 0:
            with _pruning[forks[0]]:
                count = len(tensors)
                tensors[:count] = [tensor for tensor in tensors[:count] if tensor() is not None]

    def track(self, x: Tensor) -> None:
        """Any new tensor."""
        self.note(x)
        if self.closing:  # another thread converts the storage, and may have missed this one
            publish(x)
            if x._spec.reported is not None:
                x._spec, x._offset = x._spec.reported, self.public_offset(x._offset)

    def relabelling(self, storage: Storage) -> list[tuple[object, str, Any]]:
        """The assignments that take the storage and its tensors to the reported order."""
        changes: list[tuple[object, str, Any]] = [(storage, "private", None)]
        for reference in self.tensors.copy():
            if (x := reference()) is not None and x._storage is storage and x._spec.reported is not None:
                changes += (x, "_spec", x._spec.reported), (x, "_offset", self.public_offset(x._offset))
        return changes

    def public_offset(self, offset: int) -> int:
        """Where the element at this byte will lie after the conversion."""
        actual, public, result = self.spec, self.spec.public, 0
        for dim in actual.order:
            if offset and actual.shape[dim] > 1:
                index, offset = divmod(offset, actual.byte_strides[dim])
                result += index * public.byte_strides[dim]
        return result


def publish(x: Tensor) -> None:
    """Make the actual strides of `x`, and of all that shares its storage, the reported ones. No version changes."""
    storage = x._storage
    if storage.private is None:
        return
    with _converting[forks[0]]:
        layout = storage.private
        if layout is None:
            return
        layout.closing = True
        while _in_use and any(_lies_on(storage, operands) for operands in list(_in_use.values())):
            time.sleep(0)
        whole, recorder = wrap(storage, layout.spec, 0, storage), local.mode.recorder
        changes = layout.relabelling(storage)
        if recorder is not None and recorder.convert(whole, assignments(changes)):
            return
        converted = BACKENDS[layout.spec.device._backend].copy(whole, layout.spec.public)
        swap = assignments([(storage, "memory", converted._storage.memory), *changes])
        while storage.claimed:
            storage.memory  # noqa: B018  (runs the recordings that read the old order)
        any(swap)


def _lies_on(storage: Storage, operands: Sequence[Any]) -> bool:
    return any(isinstance(x, Tensor) and x._storage is storage for x in operands)


def pinned(run: Callable[..., Any], specs: Sequence[Spec | None], again: Callable[..., Any]) -> Callable[..., Any]:
    """Keep other threads from converting the private inputs of a plan while it runs. If one has just done so, the
    plan is out of date and `again` makes the call afresh."""
    positions = [position for position, spec in enumerate(specs) if spec is not None and spec.reported is not None]

    def run_pinned(inputs: tuple[Any, ...], *into: Tensor) -> Any:
        operands, in_use = (*inputs, *into), _in_use
        key = id(operands)
        try:
            in_use[key] = operands
            for position in positions:
                layout = operands[position]._storage.private
                if layout is None or layout.closing:
                    break
            else:
                return run(inputs, *into)
        finally:
            del in_use[key]
        publish(operands[position])  # waits for that conversion, or ends one that was cut short
        return again(inputs, *into)

    return run_pinned
