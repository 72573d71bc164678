"""Copying and pickling tensors. Tensors that share a storage still share one afterwards."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from danlu._core import arrays, dispatch, dtypes
from danlu._core.devices import CPU, device
from danlu._core.private_layout import publish as publish_layout
from danlu._core.sparse import SparseStorage, sparse_tensor
from danlu._core.spec import Spec, contiguous
from danlu._core.storage import Storage
from danlu._core.tensor import Tensor, wrap
from danlu._ops.host_values import host_window
from danlu._ops.memory import bytes_of, check_inside
from danlu._ops.registry import method


def attributes_of(x: Tensor) -> dict[str, Any]:
    """What users have put on a tensor."""
    return dict(vars(x))


@method
def __deepcopy__(self: Tensor, memo: dict[int, Any]) -> Tensor:
    if not self.is_leaf:
        raise RuntimeError("only tensors without a history can be deep-copied. Use .detach(), or .clone().")
    publish_layout(self)
    storage = memo.get(id(self._storage))
    if storage is None:
        whole = self.detach() if self.is_sparse else bytes_of(self._storage)
        storage = memo[id(self._storage)] = whole.clone()._storage
        memo.setdefault(id(memo), []).append(self._storage)  # keeps its id taken
    result = memo[id(self)] = type(self)._blank(wrap(storage, self._spec, self._offset, storage))
    result.requires_grad = self.requires_grad
    result._grad = copy.deepcopy(self._grad, memo)
    vars(result).update(copy.deepcopy(attributes_of(self), memo))
    return result


def _reduce_storage(self: Storage, protocol: Any) -> tuple[Any, ...]:
    whole = bytes_of(self)
    return _restore_storage, (whole.numel(), whole.device, None if whole.is_meta else host_window(whole))


def _restore_storage(nbytes: int, place: device, contents: Any) -> Storage:
    whole = dispatch.empty(contiguous((nbytes,), dtypes.uint8, place if contents is None else CPU))
    if contents is not None:
        np.copyto(arrays.window(whole), contents)
    return whole.to(place)._storage


def _restore_tensor(cls: type[Tensor], storage: Storage, window: tuple[Any, ...], requires_grad: bool) -> Tensor:
    dtype, offset, shape, strides = window
    if isinstance(storage, SparseStorage):
        return Tensor._make_subclass(cls, sparse_tensor(storage.entries, shape), requires_grad)
    spec = Spec(shape, strides, dtype, storage.device)
    check_inside(storage, spec, offset)
    return Tensor._make_subclass(cls, wrap(storage, spec, offset, storage), requires_grad)


@method
def __reduce_ex__(self: Tensor, protocol: Any) -> tuple[Any, ...]:
    publish_layout(self)
    window = (self._spec.dtype, self._offset, self._spec.shape, self._spec.strides)
    return _restore_tensor, (type(self), self._storage, window, self.requires_grad), attributes_of(self) or None


# Pickles name these two through `Tensor`, so that this module is free to move.
for _function in (_restore_storage, _restore_tensor):
    _function.__module__, _function.__qualname__ = "danlu", f"Tensor.{_function.__name__}"
    setattr(Tensor, _function.__name__, staticmethod(_function))
Storage.__reduce_ex__ = _reduce_storage  # type: ignore[method-assign, assignment]
