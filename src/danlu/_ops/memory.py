"""Changing which memory a tensor looks at."""

from __future__ import annotations

from danlu._core import dtypes
from danlu._core.dispatch import empty
from danlu._core.modes import local
from danlu._core.nodes import is_leaf_edge
from danlu._core.primitives import strided_view
from danlu._core.private_layout import publish
from danlu._core.spec import Spec, contiguous
from danlu._core.storage import Clock, Storage
from danlu._core.tensor import Tensor, wrap
from danlu._core.watching import obstruct
from danlu._core.writes import assign


def bytes_of(storage: Storage) -> Tensor:
    """All of a storage, as a uint8 tensor under a clock of its own."""
    return wrap(storage, contiguous((storage.nbytes,), dtypes.uint8, storage.device), 0, Clock())


def grow(storage: Storage, nbytes: int) -> None:
    """Give a storage at least `nbytes`, keeping its contents."""
    if nbytes <= storage.nbytes:
        return
    if storage.exposed:
        raise RuntimeError("a storage that is shared with NumPy, a file or another process cannot grow.")
    old, new = bytes_of(storage), empty(contiguous((nbytes,), dtypes.uint8, storage.device))
    assign(strided_view(new, old._spec, 0), old)
    obstruct("grows a storage")
    storage.memory = new._storage.memory
    storage.writes += 1


def expose(x: Tensor) -> None:
    """Prepare the memory of `x` for others to read and write."""
    if (deferred := local.mode.deferred) is not None:
        deferred(x._storage)
    publish(x)


def check_inside(storage: Storage, spec: Spec, offset: int) -> None:
    low, high = spec.byte_reach
    if spec.numel and (offset + low < 0 or offset + high > storage.nbytes):
        raise RuntimeError(
            f"the shape {spec.shape} with strides {spec.strides} at offset {offset // spec.dtype.itemsize} "
            f"reaches outside a storage of {storage.nbytes // spec.dtype.itemsize} elements."
        )


def resize_storage(x: Tensor, spec: Spec) -> None:
    """Give `x` the dense `spec` from where it starts now, growing its storage if need be."""
    if x._history() is not None and spec.shape != x.shape:
        raise RuntimeError("a tensor that requires grad cannot be resized.")
    publish(x)
    offset = max(x._offset, 0)  # an empty view of a reversed tensor starts before its storage
    grow(x._storage, offset + spec.nbytes)
    x._spec, x._offset = spec, offset
    x._clock.version += 1


def retarget(x: Tensor, source: Tensor) -> None:
    """Make `x` look at the memory of `source`. It keeps its identity, its version and its history."""
    publish(source)
    edge = x._history()
    if isinstance(x._clock, Storage) and x._clock is not source._storage:  # it would keep the old memory alive
        version, x._clock = x._clock.version, Clock()
        x._clock.version = version
    x._adopt(source)
    x._origin = None
    if edge is not None and is_leaf_edge(edge):
        edge[0]._outputs = (x._spec,)
