"""The gradients of a convolution as functions of their own."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from danlu._core.geometry import Shape, as_sizes
from danlu._core.tensor import Tensor
from danlu._ops.convolution import Sliding, input_gradient, parse_sliding, weight_gradient
from danlu._ops.operands import Sizes

__all__ = ["conv1d_input", "conv1d_weight", "conv2d_input", "conv2d_weight", "conv3d_input", "conv3d_weight"]


def _gradients(dims: int) -> tuple[Callable[..., Tensor], Callable[..., Tensor]]:
    def of_input(
        input_size: Sequence[int],
        weight: Tensor,
        grad_output: Tensor,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
    ) -> Tensor:
        """The gradient of a convolution's input, of shape `input_size`, given that of its output."""
        sliding = parse_sliding(dims, weight._spec.shape, stride, padding, dilation, groups, None)
        shape = as_sizes(input_size)
        _check(f"conv{dims}d_input", shape, weight._spec.shape, grad_output, sliding)
        return input_gradient(grad_output, weight, shape[2:], sliding)

    def of_weight(
        input: Tensor,
        weight_size: Sequence[int],
        grad_output: Tensor,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
    ) -> Tensor:
        """The gradient of a convolution's weight, of shape `weight_size`, given that of its output."""
        shape = as_sizes(weight_size)
        sliding = parse_sliding(dims, shape, stride, padding, dilation, groups, None)
        _check(f"conv{dims}d_weight", input._spec.shape, shape, grad_output, sliding)
        return weight_gradient(grad_output, input, shape[2:], sliding)

    for function, part in ((of_input, "input"), (of_weight, "weight")):
        function.__name__ = function.__qualname__ = f"conv{dims}d_{part}"
    return of_input, of_weight


def _check(name: str, input: Shape, weight: Shape, gradient: Tensor, sliding: Sliding) -> None:
    groups = sliding.groups
    if len(input) != len(weight) or input[1] != weight[1] * groups or weight[0] % groups != 0:
        raise RuntimeError(f"{name}: a batch of shape {input} does not suit the weight {weight} with groups={groups}.")
    output = (input[0], weight[0], *sliding.output_size(input[2:], weight[2:]))
    if gradient.shape != output:
        raise RuntimeError(f"{name}: the output has the shape {output}, but its gradient {tuple(gradient.shape)}.")


conv1d_input, conv1d_weight = _gradients(1)
conv2d_input, conv2d_weight = _gradients(2)
conv3d_input, conv3d_weight = _gradients(3)
