"""How a view's history follows writes to its base."""

from __future__ import annotations

from collections.abc import Sequence

from danlu._core.nodes import Gradients, Node, Untracked, is_leaf_edge, move_retention, next_order
from danlu._core.primitives import view_gradient
from danlu._core.tensor import Tensor


class AsStridedBackward0(Node):
    """Derives a view from its base again, by where it lies in their storage."""

    def __init__(self, base: Tensor, view: Tensor) -> None:
        self._edges, self._outputs, self._order = (base._edge,), (view._spec.public,), next_order()
        self._source, self._shift = base._spec.public, view._public_offset() - base._public_offset()

    def _backward(self, grads: Gradients, needs: Sequence[bool] | None) -> Sequence[Tensor | None]:
        assert grads[0] is not None
        return (view_gradient(grads[0], self._outputs[0], self._shift, self._source),)


def _refresh(view: Tensor) -> None:
    assert view._origin is not None
    base, tracks = view._origin[0], type(view._origin) is not Untracked
    origin, old = (base, base._edge) if tracks else Untracked((base, base._edge)), view._edge
    # A base that was switched to or from `requires_grad`, or was given other data, has not been written to.
    written = tracks and base._edge is not None and not is_leaf_edge(base._edge) and base._storage is view._storage
    view._origin, view._edge = origin, (AsStridedBackward0(base, view), 0) if written else old
    if written:
        move_retention(old, view._edge)


Tensor._refresh_history = _refresh
