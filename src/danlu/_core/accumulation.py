"""Summing gradients, between nodes and into `.grad`."""

from __future__ import annotations

import sys

from danlu._core import devices
from danlu._core.concurrency import forks
from danlu._core.dispatch import bind
from danlu._core.dtypes import float32
from danlu._core.modes import local
from danlu._core.nodes import AccumulateGrad, Gradients
from danlu._core.primitives import Add, Copy
from danlu._core.private_layout import publish
from danlu._core.spec import Spec, contiguous
from danlu._core.tensor import Tensor, allocate, wrap
from danlu._core.watching import watcher, watchers
from danlu._core.writes import bind_into


def add_gradients(total: Tensor, g: Tensor, in_place: bool) -> Tensor:
    if total._spec.is_sparse or g._spec.is_sparse:
        return g + total if total.is_sparse else total + g
    if in_place and not local.mode.grad and total._spec.device is g._spec.device:
        return bind_into(total, Add, (total, g))
    return bind(Add, (total, g))


def keep_gradient(tensor: Tensor, g: Tensor) -> None:
    """Add to the `.grad` of a tensor that is no leaf."""
    tensor._grad = _copy_for(g, tensor) if tensor._grad is None else add_gradients(tensor._grad, g, in_place=False)


def accumulate(node: AccumulateGrad, grads: Gradients) -> None:
    """Add the one gradient in `grads` to its leaf's `.grad`. The list must hold the caller's only reference."""
    leaf = node._leaf()
    if leaf is None or grads[0] is None or leaf._edge is None:
        return
    with node._locks[forks[0]]:
        if watchers and (own := watcher()) is not None:
            own.touch_grad(leaf, reads=True)
        if leaf._grad is None:
            if (recorder := local.mode.recorder) is not None:
                recorder.repairs.leaves.append(node._leaf)
            leaf._grad = _taken(grads, leaf)
        else:
            leaf._grad = add_gradients(leaf._grad, grads[0], in_place=True)
    if node._hooks is not None:
        for hook in list(node._hooks.accumulated.values()):
            hook(leaf)


def _taken(grads: Gradients, leaf: Tensor) -> Tensor:
    """The gradient's own memory where nobody else can see it and it lies as the leaf does; else a copy."""
    g = grads.pop()
    assert g is not None
    spec = g._spec
    if spec is leaf._spec and type(g) is Tensor and g._edge is None and spec.is_dense:
        storage = g._storage
        if not storage.foreign and storage.nbytes == spec.nbytes:
            g = wrap(storage, spec, 0, storage)
            del storage
            if _holders(g) == _ALONE:
                return g
    return _copy_for(g, leaf)


def _holders(x: Tensor) -> int:
    return sys.getrefcount(x._storage)


_ALONE = _holders(allocate(contiguous((), float32)))


def _copy_for(g: Tensor, owner: Tensor) -> Tensor:
    if g._spec.is_sparse:
        return g.clone()
    like: Spec = owner._spec.public
    format = devices.preserve_format if like.is_dense else devices.contiguous_format
    result: Tensor = bind(Copy, (g,), (like.formatted(format),))
    publish(result)
    return result
