"""The batch rules of views. `vmap` needs none, since its tensors have the strides of one example."""

from __future__ import annotations

from typing import Any

from danlu._core.primitive import Primitive
from danlu._devices.batch_rules import Batch, Rule
from danlu._graph.autobatch.pending import Detach
from danlu._ops import view_primitives as views


def _shifted(batch: Batch) -> Any:
    """The same view, with every dimension one further back."""
    params = batch.call.params
    return batch.bind(batch.inputs, **{name: params[name] + 1 for name in ("dim", "dim1", "dim2") if name in params})


def _reshaped(batch: Batch) -> Any:
    return batch.inputs[0].reshape(batch.size, *batch.call.outputs[0].shape)


def _permuted(batch: Batch) -> Any:
    return batch.bind(batch.inputs, dims=(0, *[dim + 1 for dim in batch.call.params["dims"]]))


def _expanded(batch: Batch) -> Any:
    shape = batch.call.outputs[0].shape
    return batch.bind([batch.aligned(0, len(shape))], shape=(batch.size, *shape))


VIEW_RULES: dict[type[Primitive], Rule] = {
    **dict.fromkeys([views.Select, views.Slice, views.Split, views.Unbind, views.Diagonal, views.Unfold], _shifted),
    **dict.fromkeys([views.Reshape, views.Squeeze, views.Unsqueeze, Detach], _reshaped),
    views.Permute: _permuted,
    views.Expand: _expanded,
}
