"""Convolution in one, two and three dimensions.

Three primitives each compute one of the input, the weight and the output from the other two. The gradients of each are
the other two, so every order of derivative runs on the same kernels.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from danlu._core.arrays import Array, ArrayModule
from danlu._core.dispatch import bind
from danlu._core.geometry import Shape, as_size, as_sizes, channels_last_order
from danlu._core.modes import local
from danlu._core.primitive import Call, Primitive
from danlu._core.primitives import clone
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor
from danlu._ops.operands import Sizes, conjugate, per_axis
from danlu._ops.products import require_one_dtype
from danlu._ops.registry import DANLU, FUNCTIONAL, operator
from danlu._ops.views import permute, squeeze, unsqueeze


class Sliding(NamedTuple):
    """How the kernel slides over the input, with one entry for each spatial dimension."""

    stride: Shape
    before: Shape  # zeros in front of the input
    after: Shape  # zeros behind it; if negative, that many of its last elements are never read
    dilation: Shape
    groups: int

    def reach(self, kernel: Shape) -> Shape:
        return tuple((size - 1) * dilation + 1 for size, dilation in zip(kernel, self.dilation, strict=True))

    def padded(self, size: Shape) -> Shape:
        return tuple(a + n + b for a, n, b in zip(self.before, size, self.after, strict=True))

    def output_size(self, size: Shape, kernel: Shape) -> Shape:
        spans = zip(self.padded(size), self.reach(kernel), self.stride, strict=True)
        return tuple((padded - reach) // stride + 1 for padded, reach, stride in spans)

    def input_size(self, size: Shape, kernel: Shape) -> Shape:
        """The least input that gives an output of this size."""
        spans = zip(size, self.stride, self.reach(kernel), self.before, self.after, strict=True)
        return tuple((n - 1) * stride + reach - before - after for n, stride, reach, before, after in spans)

    def taps(self, kernel: Shape, output: Shape) -> Iterator[tuple[Any, Any]]:
        """For each entry of the kernel, its index in the weight and the index of what it reads in the padded input."""
        for entry in itertools.product(*map(range, kernel)):
            spans = zip(entry, self.dilation, output, self.stride, strict=True)
            yield (..., *entry), (..., *(slice(k * d, k * d + n * s, s) for k, d, n, s in spans))


@lru_cache(maxsize=1024)
def fitted(sliding: Sliding, size: Shape, kernel: Shape) -> Sliding:
    """The same sliding, changed at the far end so that `size` is that of the least input for its output."""
    least = sliding.input_size(sliding.output_size(size, kernel), kernel)
    return sliding._replace(after=tuple(a + m - n for a, m, n in zip(sliding.after, least, size, strict=True)))


def _padded(xp: ArrayModule, x: Array, sliding: Sliding) -> Array:
    return xp.pad(x, [(0, 0), (0, 0), *((a, max(b, 0)) for a, b in zip(sliding.before, sliding.after, strict=True))])


def _grouped(images: Array, groups: int) -> Array:
    """As (batch, group, channel, pixel)."""
    return images.reshape(len(images), groups, images.shape[1] // groups, math.prod(images.shape[2:]))


def _filters(entries: Array, groups: int) -> Array:
    """One entry of every filter, as (group, output channel, input channel)."""
    return entries.reshape(groups, len(entries) // groups, entries.shape[1])


def _shifted(images: Array, bias: Array | None) -> Array:
    return images if bias is None else images + bias.reshape(len(bias), *[1] * (images.ndim - 2))


def _seems_channels_last(spec: Spec) -> bool:
    """Whether the strides ascend from the channels through the pixels to the batch, with or without gaps."""
    if spec.ndim < 4 or spec.strides[1] == 0 or math.prod(spec.shape[1:]) <= 1:
        return False
    inner_first = channels_last_order(spec.ndim)[::-1]
    pairs = itertools.pairwise(inner_first)
    return all(spec.strides[outer] >= spec.strides[inner] * spec.shape[inner] for inner, outer in pairs)


def _check(x: Spec, weight: Spec, bias: Spec | None, groups: int, takes: int, makes: int) -> None:
    require_one_dtype(input=x, weight=weight, bias=bias)
    if weight.shape[0] == 0 or weight.shape[0] % groups != 0:
        raise RuntimeError(
            f"the first size of the weight {weight.shape} must be a positive multiple of groups={groups}."
        )
    if any(size == 0 for size in weight.shape[2:]):
        raise RuntimeError(f"the kernel of the weight {weight.shape} is empty.")
    if x.shape[1] != takes:
        grouping = f" with groups={groups}" if groups > 1 else ""
        raise RuntimeError(
            f"the input {x.shape} has {x.shape[1]} channels, but the weight {weight.shape}{grouping} takes {takes}. "
            f"Set in_channels={x.shape[1]}, or move the channels to dimension 1."
        )
    if bias is not None and bias.shape != (makes,):
        raise RuntimeError(
            f"the weight {weight.shape} makes {makes} channels, but the bias has the shape {bias.shape}."
        )


def _result(x: Spec, weight: Spec, channels: int, size: Shape) -> Spec:
    result = x.like((x.shape[0], channels, *size))
    return result.channels_last() if _seems_channels_last(x) or _seems_channels_last(weight) else result


def _bias_gradient(g: Tensor) -> Tensor:
    return g.sum((0, *range(2, g.ndim)))


class Convolution(Primitive):
    """y[n, o, i] = bias[o] + sum over c and k of weight[o, c, k] x[n, c, i stride + k dilation - before]."""

    def infer(self, x: Spec, weight: Spec, bias: Spec | None, *, sliding: Sliding) -> Spec:
        _check(x, weight, bias, sliding.groups, weight.shape[1] * sliding.groups, weight.shape[0])
        padded, reach = sliding.padded(x.shape[2:]), sliding.reach(weight.shape[2:])
        if any(size < needed for size, needed in zip(padded, reach, strict=True)):
            raise RuntimeError(
                f"the kernel spans {reach}, but the input {x.shape} measures only {padded} with its padding. "
                "Use a larger input, more padding or a smaller kernel."
            )
        if x.numel == 0 and x.shape[0] != 0 and x.shape[1] != 0:
            raise RuntimeError(f"the input {x.shape} has no pixels. Only its batch or its channels may be empty.")
        return _result(x, weight, weight.shape[0], sliding.output_size(x.shape[2:], weight.shape[2:]))

    def compute(self, xp: ArrayModule, x: Array, weight: Array, bias: Array | None, *, sliding: Sliding) -> Array:
        groups, kernel = sliding.groups, weight.shape[2:]
        size, padded = sliding.output_size(x.shape[2:], kernel), _padded(xp, x, sliding)
        terms = (_filters(weight[k], groups) @ _grouped(padded[at], groups) for k, at in sliding.taps(kernel, size))
        return _shifted(sum(terms, next(terms)).reshape(len(x), len(weight), *size), bias)

    def flops(self, call: Call) -> int:
        return int(2 * call.outputs[0].numel * math.prod(call.inputs[1].shape[1:]))

    def gradient_x(self, g: Tensor, weight: Tensor, x_spec: Spec, sliding: Sliding) -> Tensor:
        return input_gradient(g, conjugate(weight), x_spec.shape[2:], sliding)

    def gradient_weight(self, g: Tensor, x: Tensor, weight_spec: Spec, sliding: Sliding) -> Tensor:
        return weight_gradient(g, conjugate(x), weight_spec.shape[2:], sliding)

    def gradient_bias(self, g: Tensor) -> Tensor:
        return _bias_gradient(g)


class ConvolutionTranspose(Primitive):
    """The adjoint of `Convolution` in its input, plus a bias: x takes the place of the output."""

    node_name = "ConvolutionBackward0"

    def infer(self, x: Spec, weight: Spec, bias: Spec | None, *, sliding: Sliding) -> Spec:
        channels, size = weight.shape[1] * sliding.groups, sliding.input_size(x.shape[2:], weight.shape[2:])
        _check(x, weight, bias, sliding.groups, weight.shape[0], channels)
        if x.numel == 0 and x.shape[0] != 0:
            raise RuntimeError(f"the input {x.shape} has no pixels. Only its batch may be empty.")
        if any(n < 0 for n in size):
            raise RuntimeError(f"the output of the input {x.shape} would measure {size}. Use less padding.")
        return _result(x, weight, channels, size)

    def compute(self, xp: ArrayModule, x: Array, weight: Array, bias: Array | None, *, sliding: Sliding) -> Array:
        groups, kernel = sliding.groups, weight.shape[2:]
        size, leading = sliding.input_size(x.shape[2:], kernel), (len(x), weight.shape[1] * groups)
        padded, pixels = _padded(xp, xp.zeros((*leading, *size), x.dtype), sliding), _grouped(x, groups)
        for k, at in sliding.taps(kernel, x.shape[2:]):
            padded[at] += (_filters(weight[k], groups).swapaxes(1, 2) @ pixels).reshape(*leading, *x.shape[2:])
        return _shifted(padded[(..., *(slice(a, a + n) for a, n in zip(sliding.before, size, strict=True)))], bias)

    def flops(self, call: Call) -> int:
        return int(2 * call.inputs[0].numel * math.prod(call.inputs[1].shape[1:]))

    def gradient_x(self, g: Tensor, weight: Tensor, sliding: Sliding) -> Tensor:
        return _convolve(g, conjugate(weight), sliding)

    def gradient_weight(self, g: Tensor, x: Tensor, weight_spec: Spec, sliding: Sliding) -> Tensor:
        return weight_gradient(conjugate(x), g, weight_spec.shape[2:], sliding)

    def gradient_bias(self, g: Tensor) -> Tensor:
        return _bias_gradient(g)


class ConvolutionWeight(Primitive):
    """The adjoint of `Convolution` in its weight: y[o, c, k] = sum over n and i of output[n, o, i] x[n, c, ...]."""

    node_name = "ConvolutionBackwardBackward0"

    def infer(self, output: Spec, x: Spec, *, kernel: Shape, sliding: Sliding) -> Spec:
        require_one_dtype(input=x, gradient=output)
        return x.like((output.shape[1], x.shape[1] // sliding.groups, *kernel))

    def compute(self, xp: ArrayModule, output: Array, x: Array, *, kernel: Shape, sliding: Sliding) -> Array:
        groups, padded = sliding.groups, _padded(xp, x, sliding)
        weight, pixels = xp.empty((output.shape[1], x.shape[1] // groups, *kernel), x.dtype), _grouped(output, groups)
        for k, at in sliding.taps(kernel, output.shape[2:]):
            weight[k] = (pixels @ _grouped(padded[at], groups).swapaxes(2, 3)).sum(0).reshape(weight.shape[:2])
        return weight

    def flops(self, call: Call) -> int:
        return int(2 * call.inputs[0].numel * math.prod(call.outputs[0].shape[1:]))

    def gradient_output(self, g: Tensor, x: Tensor, sliding: Sliding) -> Tensor:
        return _convolve(conjugate(x), g, sliding)

    def gradient_x(self, g: Tensor, output: Tensor, x_spec: Spec, sliding: Sliding) -> Tensor:
        return input_gradient(conjugate(output), g, x_spec.shape[2:], sliding)


def _convolve(x: Tensor, weight: Tensor, sliding: Sliding) -> Tensor:
    return bind(Convolution, (x, weight, None), (sliding,))


def input_gradient(output: Tensor, weight: Tensor, size: Shape, sliding: Sliding) -> Tensor:
    """The gradient of an input whose pixels measure `size`, given that of the output."""
    sliding = fitted(sliding, size, weight._spec.shape[2:])
    return bind(ConvolutionTranspose, (output, weight, None), (sliding,))


def weight_gradient(output: Tensor, x: Tensor, kernel: Shape, sliding: Sliding) -> Tensor:
    """The gradient of a weight whose kernel measures `kernel`, given that of the output."""
    return bind(ConvolutionWeight, (output, x), (kernel, sliding))


@lru_cache(maxsize=1024, typed=True)
def _parse(
    dims: int, weight: Shape, stride: Sizes, padding: Sizes | str, dilation: Sizes, groups: int, extra: Sizes | None
) -> Sliding:
    """`extra` is the output padding of a transposed convolution."""
    if len(weight) != dims + 2:
        raise RuntimeError(f"the weight must have {dims + 2} dimensions, but its shape is {weight}.")
    if (groups := as_size(groups)) < 1:
        raise RuntimeError(f"groups must be positive, but is {groups}.")
    strides, dilations = per_axis("stride", stride, dims, 1), per_axis("dilation", dilation, dims, 1)
    if not isinstance(padding, str) or extra is not None:
        before = after = per_axis("padding", padding, dims, 0)
    elif padding == "valid":
        before = after = (0,) * dims
    elif padding != "same":
        raise RuntimeError(f"padding must be 'same', 'valid' or integers, not {padding!r}.")
    elif max(strides) > 1:
        raise RuntimeError(f"padding='same' needs a stride of 1, but the stride is {strides}. Give integers.")
    else:
        totals = [(size - 1) * d for size, d in zip(weight[2:], dilations, strict=True)]
        before, after = tuple(total // 2 for total in totals), tuple(total - total // 2 for total in totals)
    if extra is not None:
        extras = per_axis("output_padding", extra, dims, 0)
        if any(e >= max(s, d) for e, s, d in zip(extras, strides, dilations, strict=True)):
            raise RuntimeError(
                f"output_padding {extras} must be less than the stride {strides} or the dilation {dilations}."
            )
        after = tuple(a - e for a, e in zip(after, extras, strict=True))
    return Sliding(strides, before, after, dilations, groups)


def parse_sliding(dims: int, weight: Shape, *settings: Any) -> Sliding:
    """Check (stride, padding, dilation, groups, output padding or None) against the weight's shape."""
    try:
        return _parse(dims, weight, *settings)
    except TypeError:  # a list cannot be looked up in the cache
        return _parse.__wrapped__(dims, weight, *settings)


def _apply(dims: int, input: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    primitive = Convolution if settings[-1] is None else ConvolutionTranspose
    sliding = parse_sliding(dims, weight._spec.shape, *settings)
    if primitive is Convolution and sliding.before != sliding.after and weight.requires_grad and local.mode.grad:
        input = clone(input)  # PyTorch saves a padded copy here, so programs may go on to write to their input.
    if input.ndim == dims + 2:
        return bind(primitive, (input, weight, bias), (sliding,))
    if input.ndim == dims + 1:
        return squeeze(bind(primitive, (unsqueeze(input, 0), weight, bias), (sliding,)), 0)
    raise RuntimeError(
        f"the input must have {dims + 2} dimensions, or {dims + 1} without a batch, "
        f"but its shape is {tuple(input.shape)}."
    )


def _publish(dims: int, size: str) -> None:
    def convolve(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
    ) -> Tensor:
        return _apply(dims, input, weight, bias, stride, padding, dilation, groups, None)

    def transposed(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        dilation: Sizes = 1,
    ) -> Tensor:
        return _apply(dims, input, weight, bias, stride, padding, dilation, groups, output_padding)

    convolve.__doc__ = f"Slide the weight (out, in / groups, *kernel) over the input ([batch,] in, {size})."
    transposed.__doc__ = f"Spread each pixel of ([batch,] in, {size}) through the weight (in, out / groups, *kernel)."
    operator(DANLU | FUNCTIONAL, name=f"conv{dims}d")(convolve)
    operator(DANLU | FUNCTIONAL, name=f"conv_transpose{dims}d")(transposed)


for _dims, _size in enumerate(("length", "height, width", "depth, height, width"), 1):
    _publish(_dims, _size)


@operator(DANLU)
def convolution(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
) -> Tensor:
    """Any convolution, in as many dimensions as the weight says. Only a transposed one has an output padding."""
    if not 3 <= weight.ndim <= 5:
        raise RuntimeError(f"the weight must have 3, 4 or 5 dimensions, but its shape is {tuple(weight.shape)}.")
    if not transposed and any(as_sizes(output_padding)):
        raise RuntimeError(f"output_padding is {output_padding}, but only a transposed convolution has one.")
    extra = output_padding if transposed else None
    return _apply(weight.ndim - 2, input, weight, bias, stride, padding, dilation, groups, extra)


@operator(DANLU | FUNCTIONAL)
def conv_tbc(input: Tensor, weight: Tensor, bias: Tensor, pad: int = 0) -> Tensor:
    """`conv1d` for an input (time, batch, in) and a weight (kernel, in, out)."""
    result = _apply(1, permute(input, 1, 2, 0), permute(weight, 2, 1, 0), bias, 1, pad, 1, 1, None)
    return permute(result, 2, 0, 1).contiguous()
