"""Storage whose elements lie in another order than its tensors report.

A convolution may leave its output channels-last while it reports contiguous strides. Kernels, slices and permutations
work on the actual order. Whatever would show the difference calls `publish` first, which converts the storage once.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any
from weakref import ref

from danlu._core.modes import local
from danlu._core.primitive import BACKENDS
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor, wrap

_converting = threading.RLock()


def _unlock_in_child() -> None:
    global _converting
    _converting = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_in_child)


class PrivateLayout:
    """The order of one private storage, and the tensors that must learn when it changes."""

    __slots__ = ("closing", "readers", "spec", "tensors")

    def __init__(self, whole: Tensor) -> None:
        self.spec = whole._spec
        self.tensors = [ref(whole)]
        self.readers = 0  # calls that have chosen their kernel for this order and are still running
        self.closing = False

    def track(self, x: Tensor) -> None:
        tensors = self.tensors
        tensors.append(ref(x))
        if len(tensors) % 256 == 0:
            self.tensors = [tensor for tensor in tensors if tensor() is not None]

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
    with _converting:
        layout = storage.private
        if layout is None:
            return
        whole, recorder = wrap(storage, layout.spec, 0, storage), local.mode.recorder
        if recorder is None or not recorder.convert(whole):
            converted = BACKENDS[layout.spec.device._backend].copy(whole, layout.spec.public)
            layout.closing = True
            while layout.readers:
                time.sleep(0)
            storage.memory = converted._storage.memory
        for reference in layout.tensors:
            if (tensor := reference()) is not None and tensor._storage is storage and tensor._spec.reported is not None:
                tensor._spec, tensor._offset = tensor._spec.reported, layout.public_offset(tensor._offset)
        storage.private = None


def pinned(run: Callable[..., Any], specs: Sequence[Spec | None], again: Callable[..., Any]) -> Callable[..., Any]:
    """Keep other threads from converting the private inputs of a plan while it runs. If one has just done so, the
    plan is out of date and `again` makes the call afresh."""
    positions = [position for position, spec in enumerate(specs) if spec is not None and spec.reported is not None]

    def run_pinned(inputs: tuple[Any, ...], *into: Tensor) -> Any:
        held, operands = [], inputs + into
        try:
            for position in positions:
                layout = operands[position]._storage.private
                if layout is None:
                    break
                layout.readers += 1
                held.append(layout)
                if layout.closing:
                    break
            else:
                return run(inputs, *into)
        finally:
            for layout in held:
                layout.readers -= 1
        with _converting:
            pass
        return again(inputs, *into)

    return run_pinned
