"""Small layers that many networks share. Programs import them from this path, which is torchvision's."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import danlu
from danlu import nn
from danlu._core.tensor import Tensor
from danlu._ops.operands import Sizes
from danlu.nn import functional as F
from danlu.nn.modules.utils import expand

__all__ = [
    "MLP",
    "Conv2dNormActivation",
    "Conv3dNormActivation",
    "ConvNormActivation",
    "FrozenBatchNorm2d",
    "Permute",
    "SqueezeExcitation",
    "interpolate",
]

Layer = Callable[..., nn.Module]

interpolate = F.interpolate


def _inplace(inplace: bool | None) -> dict[str, bool]:
    """None stands for a layer that has no such argument."""
    return {} if inplace is None else {"inplace": inplace}


class FrozenBatchNorm2d(nn.Module):
    """Batch norm whose statistics, weight and bias are all buffers: training changes none of them."""

    weight: Tensor
    bias: Tensor
    running_mean: Tensor
    running_var: Tensor

    def __init__(self, num_features: int, eps: float = 1e-5) -> None:
        super().__init__()
        self.eps = eps
        for name, value in {"weight": 1.0, "bias": 0.0, "running_mean": 0.0, "running_var": 1.0}.items():
            self.register_buffer(name, danlu.full((num_features,), value))

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        state_dict.pop(f"{prefix}num_batches_tracked", None)  # so that the state of a BatchNorm2d loads
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def forward(self, x: Tensor) -> Tensor:
        mean, variance, weight, bias = self.running_mean, self.running_var, self.weight, self.bias
        if x.dtype is not weight.dtype:
            common = danlu.promote_types(x.dtype, weight.dtype)
            x, mean, variance, weight, bias = (value.to(common) for value in (x, mean, variance, weight, bias))
        return F.batch_norm(x, mean, variance, weight, bias, eps=self.eps)

    def extra_repr(self) -> str:
        return f"{len(self.weight)}, eps={self.eps}"


class ConvNormActivation(nn.Sequential):
    """A convolution, a norm and an activation. The last two may be None.

    By default the padding keeps the size at stride 1, and the convolution has a bias only where no norm follows.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes = 3,
        stride: Sizes = 1,
        padding: Sizes | str | None = None,
        groups: int = 1,
        norm_layer: Layer | None = nn.BatchNorm2d,
        activation_layer: Layer | None = nn.ReLU,
        dilation: Sizes = 1,
        inplace: bool | None = True,
        bias: bool | None = None,
        conv_layer: Layer = nn.Conv2d,
    ) -> None:
        if type(self) is ConvNormActivation:
            warnings.warn("ConvNormActivation is a base class. Use the one for 2 or 3 dimensions.", stacklevel=2)
        if padding is None:
            padding = _same_padding(kernel_size, dilation)
        biased = norm_layer is None if bias is None else bias
        window = kernel_size, stride, padding
        super().__init__(conv_layer(in_channels, out_channels, *window, dilation=dilation, groups=groups, bias=biased))
        if norm_layer is not None:
            self.append(norm_layer(out_channels))
        if activation_layer is not None:
            self.append(activation_layer(**_inplace(inplace)))
        self.out_channels = out_channels


def _same_padding(kernel_size: Sizes, dilation: Sizes) -> Sizes:
    ranks = [len(value) for value in (kernel_size, dilation) if isinstance(value, Sequence)]
    axes = zip(*(expand(value, max(ranks, default=1)) for value in (kernel_size, dilation)), strict=True)
    padding: tuple[int, ...] = tuple((size - 1) // 2 * gap for size, gap in axes)
    return padding if ranks else padding[0]


class Conv2dNormActivation(ConvNormActivation):
    """`ConvNormActivation` for images."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes = 3,
        stride: Sizes = 1,
        padding: Sizes | str | None = None,
        groups: int = 1,
        norm_layer: Layer | None = nn.BatchNorm2d,
        activation_layer: Layer | None = nn.ReLU,
        dilation: Sizes = 1,
        inplace: bool | None = True,
        bias: bool | None = None,
    ) -> None:
        convolution = in_channels, out_channels, kernel_size, stride, padding, groups
        super().__init__(*convolution, norm_layer, activation_layer, dilation, inplace, bias, nn.Conv2d)


class Conv3dNormActivation(ConvNormActivation):
    """`ConvNormActivation` for volumes."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes = 3,
        stride: Sizes = 1,
        padding: Sizes | str | None = None,
        groups: int = 1,
        norm_layer: Layer | None = nn.BatchNorm3d,
        activation_layer: Layer | None = nn.ReLU,
        dilation: Sizes = 1,
        inplace: bool | None = True,
        bias: bool | None = None,
    ) -> None:
        convolution = in_channels, out_channels, kernel_size, stride, padding, groups
        super().__init__(*convolution, norm_layer, activation_layer, dilation, inplace, bias, nn.Conv3d)


class SqueezeExcitation(nn.Module):
    """Scales each channel by a gate, which two small layers compute from the means of all channels."""

    def __init__(
        self,
        input_channels: int,
        squeeze_channels: int,
        activation: Layer = nn.ReLU,
        scale_activation: Layer = nn.Sigmoid,
    ) -> None:
        super().__init__()
        self.avgpool = nn.AdaptiveAvgPool2d(1)
        self.fc1, self.fc2 = (
            nn.Conv2d(input_channels, squeeze_channels, 1),
            nn.Conv2d(squeeze_channels, input_channels, 1),
        )
        self.activation, self.scale_activation = activation(), scale_activation()

    def forward(self, input: Tensor) -> Tensor:
        gate: Tensor = self.scale_activation(self.fc2(self.activation(self.fc1(self.avgpool(input)))))
        return input * gate


class MLP(nn.Sequential):
    """Linear layers of the widths `hidden_channels`, each followed by dropout. All but the last have the norm and the
    activation in between."""

    def __init__(
        self,
        in_channels: int,
        hidden_channels: Sequence[int],
        norm_layer: Layer | None = None,
        activation_layer: Layer | None = nn.ReLU,
        inplace: bool | None = None,
        bias: bool = True,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        if not hidden_channels:
            raise ValueError("MLP: hidden_channels is empty, but must end with the width of the output.")
        widths = [in_channels, *hidden_channels]
        for depth, width in enumerate(hidden_channels, 1):
            self.append(nn.Linear(widths[depth - 1], width, bias=bias))
            if depth < len(hidden_channels) and norm_layer is not None:
                self.append(norm_layer(width))
            if depth < len(hidden_channels) and activation_layer is not None:
                self.append(activation_layer(**_inplace(inplace)))
            self.append(nn.Dropout(dropout, **_inplace(inplace)))


class Permute(nn.Module):
    """A view of the input with its dimensions in the order `dims`."""

    def __init__(self, dims: Sequence[int]) -> None:
        super().__init__()
        self.dims = dims

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(*self.dims)
