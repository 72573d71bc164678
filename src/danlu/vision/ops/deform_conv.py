"""Convolution whose taps move by learnt offsets."""

from __future__ import annotations

import danlu
from danlu import nn
from danlu._core.dispatch import bind
from danlu._core.tensor import Tensor
from danlu._ops.deformable import Deformation, DeformedConvolution
from danlu._ops.operands import Sizes, per_axis
from danlu.nn.modules._printing import changed_settings, settings
from danlu.nn.modules._weights import blank, reset_by_fan_in
from danlu.vision.ops._utils import errors_named, require_tensors

__all__ = ["DeformConv2d", "deform_conv2d"]


def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = (1, 1),
    padding: Sizes = (0, 0),
    dilation: Sizes = (1, 1),
    mask: Tensor | None = None,
) -> Tensor:
    """`conv2d` in which each tap of each output pixel is moved by `offset`, read bilinearly and scaled by `mask`.

    With T taps, `offset` is (N, G * T * 2, H', W'): a (dy, dx) for each tap in each of G groups of channels. `mask` is
    (N, G * T, H', W'). The convolution's own groups follow from the weight's shape.
    """
    with errors_named("deform_conv2d"):
        require_tensors(input=input, offset=offset, weight=weight)
        for name, x in {"input": input, "offset": offset, "weight": weight}.items():
            if x.ndim != 4 or 0 in x.shape[1:]:
                raise RuntimeError(f"the {name} needs 4 dimensions, the last 3 not empty, but is {tuple(x.shape)}.")
        window = (
            per_axis("stride", stride, 2, 1),
            per_axis("padding", padding, 2, 0),
            per_axis("dilation", dilation, 2, 1),
        )
        params = (Deformation(tuple(weight.shape[2:]), *window, max(input.shape[1] // weight.shape[1], 1)),)
        operands = input, offset, mask, weight, bias
        if input.dtype is danlu.float64 or not danlu.is_autocast_enabled(input.device.type):
            return bind(DeformedConvolution, operands, params)
        single = tuple(x if x is None else x.float() for x in operands)
        return bind(DeformedConvolution, single, params).to(input.dtype)


class DeformConv2d(nn.Module):
    """`deform_conv2d` with a weight and a bias of its own. The caller computes the offset and the mask."""

    bias: nn.Parameter | None

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        super().__init__()
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(f"DeformConv2d: {in_channels} and {out_channels} channels cannot form {groups} groups.")
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        with errors_named("DeformConv2d"):
            self.kernel_size, self.stride = per_axis("kernel_size", kernel_size, 2, 1), per_axis("stride", stride, 2, 1)
            self.padding, self.dilation = per_axis("padding", padding, 2, 0), per_axis("dilation", dilation, 2, 1)
        self.weight = blank((out_channels, in_channels // groups, *self.kernel_size), None, None)
        self.register_parameter("bias", blank((out_channels,), None, None) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        reset_by_fan_in(self.weight, self.bias)

    def forward(self, input: Tensor, offset: Tensor, mask: Tensor | None = None) -> Tensor:
        return deform_conv2d(input, offset, self.weight, self.bias, self.stride, self.padding, self.dilation, mask)

    def extra_repr(self) -> str:
        text = f"{self.in_channels}, {self.out_channels}, {settings(self, 'kernel_size', 'stride')}"
        text += changed_settings(self, padding=(0, 0), dilation=(1, 1), groups=1)
        return text if self.bias is not None else f"{text}, bias=False"
