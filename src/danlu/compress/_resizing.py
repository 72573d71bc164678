"""Changes the shapes of a model's weights."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from danlu import Tensor, nn


def resize(model: nn.Module, values: Mapping[int, Tensor]) -> None:
    """Give parameters and buffers, by their id, values of another shape, and make their layers' settings follow."""
    changed = [
        m for m in model.modules() if any(id(x) in values for x in (*m._parameters.values(), *m._buffers.values()))
    ]
    for x in (*model.parameters(), *model.buffers()):
        if id(x) in values:
            x.data = values[id(x)]
    layer: Any
    for layer in changed:
        if isinstance(layer, nn.modules.conv._ConvNd):
            sizes = layer.weight.shape
            layer.groups = sizes[0] if layer.groups > 1 else 1  # of grouped layers, only depthwise ones change
            ends = sizes[0], sizes[1] * layer.groups
            layer.out_channels, layer.in_channels = ends[::-1] if layer.transposed else ends
        elif isinstance(layer, nn.Linear):
            layer.out_features, layer.in_features = layer.weight.shape
        elif isinstance(layer, nn.modules.batchnorm._NormBase):
            layer.num_features = len(layer.running_mean if layer.weight is None else layer.weight)  # type: ignore[arg-type]
        elif isinstance(layer, nn.PReLU):
            layer.num_parameters = len(layer.weight)
