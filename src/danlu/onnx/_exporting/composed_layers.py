"""The composed forms of the heavy primitives. See `composed`."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

import danlu
from danlu._core.dispatch import bind
from danlu._core.tensor import Tensor
from danlu._ops import convolution, cross_entropy, regression_losses
from danlu._ops.attention import Attention, DroppingAttention, Options
from danlu._ops.distance_matrix import AllDistances
from danlu._ops.dropout import Dropout
from danlu._ops.norm_primitives import BatchNorm, LayerNorm, Scheme
from danlu._ops.order_statistics import PlaceOfRank
from danlu._ops.patches import Col2Im, Im2Col, Patches
from danlu._ops.pooling import AveragePool, MaxPool, MaxPoolIndices
from danlu._ops.pooling_windows import Adaptive, Sliding, Windows
from danlu._ops.recurrent_formulas import ON_TENSORS, LayerWeights
from danlu._ops.recurrent_layer import Course, Recurrence
from danlu._ops.regions import Binning, Cut, RegionAverage
from danlu._ops.resampling import Resample
from danlu._ops.resampling_taps import Axis, taps
from danlu._ops.sparse.products import SparseProduct, listed
from danlu._ops.warping import NearestPoints, SamplePoints, columns_and_rows, linear_taps, sum_of_taps
from danlu.onnx._exporting.composed import composes
from danlu.onnx._exporting.sizes import roots_of


@composes(Dropout)
def _dropout(opset: int, x: Tensor, key: Any, counter: Any, *, threshold: int, scale: float) -> Tensor:
    return x * (danlu.rand_like(x) >= threshold / 2**32) * scale


@composes(Attention, DroppingAttention)
def _attention(opset: int, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, *_: Any, options: Options) -> Any:
    if k.shape[1] != q.shape[1]:
        k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q @ k.mT * options.scale_for(q.shape[3])
    scores = scores if mask is None else scores + mask.to(q.dtype)
    if options.causal:
        scores = scores.masked_fill(danlu.arange(k.shape[2]) > danlu.arange(q.shape[2])[:, None], -math.inf)
    weights = scores.softmax(3)
    if mask is not None:
        weights = weights.masked_fill(scores.amax(3, keepdim=True) == -math.inf, 0)
    return danlu.dropout(weights, options.dropout, True) @ v, None


@composes(convolution.ConvolutionTranspose)
def _transposed(opset: int, x: Tensor, weight: Tensor, bias: Tensor | None, *, sliding: convolution.Sliding) -> Any:
    """Runtimes want an output padding below the stride. What lies beyond the last window is only the bias."""
    if all(-after < step for after, step in zip(sliding.after, sliding.stride, strict=True)):
        return NotImplemented
    within = sliding._replace(after=tuple(max(after, 0) for after in sliding.after))
    y = bind(convolution.ConvolutionTranspose, (x, weight, None), (within,))
    y = danlu.constant_pad_nd(y, [width for after in sliding.after[::-1] for width in (0, max(-after, 0))])
    return y if bias is None else y + bias.reshape(-1, *[1] * (x.ndim - 2))


def _standardized(x: Tensor, dims: list[int], scheme: Scheme, weight: Any, bias: Any, shape: Any) -> tuple[Tensor, ...]:
    wide = x.float() if x.itemsize < 4 else x
    mean = wide.mean(dims, keepdim=True)
    centred = wide if scheme.kind == "rms" else wide - mean
    spread = ((centred**2).mean(dims, keepdim=True) + scheme.eps).sqrt()
    y = centred / spread
    y = y if weight is None else y * weight.reshape(shape)
    y = y if bias is None else y + bias.reshape(shape)
    return y.to(x.dtype), *(part.reshape(scheme.statistics_shape(tuple(x.shape))) for part in (mean, 1 / spread))


@composes(LayerNorm)
def _layer_norm(opset: int, x: Tensor, weight: Any, bias: Any, *, scheme: Scheme) -> Any:
    if scheme.kind == "layer" and opset >= 17:
        return NotImplemented
    return _standardized(x, list(range(-len(scheme.trailing), 0)), scheme, weight, bias, scheme.trailing)


@composes(BatchNorm)
def _batch_norm(opset: int, x: Tensor, weight: Any, bias: Any, *_: Any, scheme: Scheme) -> Any:
    """A file has no state, so the running statistics stay as they are."""
    if scheme.kind == "frozen":
        return NotImplemented
    return _standardized(x, [0, *range(2, x.ndim)], scheme, weight, bias, (-1, *[1] * (x.ndim - 2)))


@composes(Recurrence)
def _packed_recurrence(
    opset: int, x: Tensor, state: Tensor, w_ih: Tensor, w_hh: Tensor, biases: Any, *, course: Course
) -> Any:
    if course.batch_sizes is None:
        return NotImplemented
    y, last, _ = course.sweep(ON_TENSORS, x, list(state), LayerWeights(w_ih, w_hh, *(() if biases is None else biases)))
    return y, danlu.stack(last), None


def _spans(first: Tensor, last: Tensor, size: int) -> Tensor:
    """(..., size): whether each place lies in [first, last)."""
    place = danlu.arange(size)
    return (place >= first[..., None]) & (place < last[..., None])


def _unevenly_pooled(x: Tensor, windows: Adaptive, average: bool) -> Tensor:
    for dim, count in enumerate(windows.outputs, -windows.rank):
        if count is None:
            continue
        size, number, lines = x.shape[dim], danlu.arange(count), x.movedim(dim, -1)
        inside = _spans(number * size // count, (number * size + size + count - 1) // count, size)
        if average:
            lines = lines @ (inside.to(x.dtype) / inside.sum(1, keepdim=True)).T
        else:
            lines = lines.unsqueeze(-2).masked_fill(~inside, -math.inf).amax(-1)
        x = lines.movedim(-1, dim)
    return x


def _pooling(primitive: Any) -> None:
    @composes(primitive)
    def compose(opset: int, x: Tensor, *, windows: Windows) -> Any:
        rank = windows.rank
        if x.ndim != rank + 2:
            planes = bind(primitive, (x.reshape(math.prod(x.shape[:-rank]), 1, *x.shape[-rank:]),), (windows,))
            return planes.reshape(*x.shape[:-rank], *planes.shape[2:])
        if isinstance(windows, Sliding):
            if windows.divisor is None:
                return NotImplemented
            means = bind(primitive, (x,), (windows._replace(divisor=None, count_padding=False),))
            covered = [danlu.tensor(axis.counts, dtype=x.dtype) for axis in windows.axes(tuple(x.shape[2:]))]
            return means * math.prod(danlu.meshgrid(*covered, indexing="ij")) / windows.divisor
        sizes, counts = tuple(x.shape[2:]), windows.output_sizes(tuple(x.shape[2:]))
        if not roots_of((sizes, counts)) and all(n and size % n == 0 for size, n in zip(sizes, counts, strict=True)):
            kernel = tuple(size // n for size, n in zip(sizes, counts, strict=True))
            return bind(primitive, (x,), (Sliding(rank, kernel, kernel, (0,) * rank, (1,) * rank, False),))
        if primitive is MaxPool and windows.outputs == (1,) * rank:
            return x.amax(tuple(range(2, x.ndim)), keepdim=True)
        return NotImplemented if primitive is MaxPoolIndices else _unevenly_pooled(x, windows, primitive is AveragePool)


for _primitive in (MaxPool, MaxPoolIndices, AveragePool):
    _pooling(_primitive)


def _drops_its_factor(axis: Axis) -> bool:
    """As PyTorch does where it keeps or doubles a size."""
    copies = axis.target == axis.source and axis.kernel in ("nearest", "linear")
    doubles = axis.target == 2 * axis.source and axis.kernel == "nearest"
    return (copies or doubles) and axis.factor not in (None, axis.target / axis.source)


@composes(Resample)
def _resample(opset: int, x: Tensor, *, axes: tuple[Axis, ...], adjoint: bool) -> Any:
    """Filters that runtimes lack or compute otherwise are a matrix for each axis."""
    if roots_of(axes):
        return NotImplemented
    if not adjoint and not any(axis.antialias for axis in axes):
        own = tuple(replace(axis, factor=None) if _drops_its_factor(axis) else axis for axis in axes)
        if own == axes:
            return NotImplemented
        for dim, axis in enumerate(own):  # one by one, as Resize takes either sizes or factors
            others = [replace(axis, source=n, target=n, factor=axis.factor and 1.0) for n in x.shape[2:]]
            x = bind(Resample, (x,), ((*others[:dim], axis, *others[dim + 1 :]), False))
        return x
    for dim, axis in enumerate(axes, 2):
        rows, columns, weights = taps(axis, False, True)
        matrix = np.zeros((axis.source, axis.target))
        np.add.at(matrix, (columns, rows), weights)
        x = (x.movedim(dim, -1) @ danlu.tensor(matrix.T if adjoint else matrix, dtype=x.dtype)).movedim(-1, dim)
    return x


def _patch_places(patches: Patches) -> tuple[Tensor, Tensor]:
    """The row and the column in the padded image, by (tap's row, tap's column, patch's row, patch's column)."""
    rows, columns = (
        danlu.arange(size)[:, None] * gap + danlu.arange(count) * step
        for size, gap, count, step in zip(patches.kernel, patches.dilation, patches.counts, patches.stride, strict=True)
    )
    return rows[:, None, :, None], columns[None, :, None, :]


@composes(Im2Col)
def _unfold(opset: int, x: Tensor, *, patches: Patches) -> Tensor:
    (top, left), (rows, columns) = patches.padding, _patch_places(patches)
    return danlu.constant_pad_nd(x, (left, left, top, top))[..., rows, columns].flatten(-2).flatten(-4, -2)


@composes(Col2Im)
def _fold(opset: int, x: Tensor, *, patches: Patches) -> Tensor:
    (rows, columns), (height, width) = _patch_places(patches), patches.padded
    taps_each = math.prod(patches.kernel)
    entries = x.unflatten(-2, (x.shape[-2] // taps_each, taps_each)).flatten(-2)
    sums = x.new_zeros((*entries.shape[:-1], height * width)).index_add(-1, (rows * width + columns).flatten(), entries)
    return sums.unflatten(-1, (height, width))[patches.interior]


def _reduced(losses: Tensor, reduction: str) -> Tensor:
    return losses if reduction == "none" else losses.mean() if reduction == "mean" else losses.sum()


composes(regression_losses.MseLoss)(lambda opset, x, target, *, reduction: _reduced((x - target) ** 2, reduction))


@composes(regression_losses.HuberLoss, regression_losses.SmoothL1Loss)
def _huber(opset: int, x: Tensor, target: Tensor, delta: float, scale: float, *, reduction: str) -> Tensor:
    error = (x - target).abs()
    near = error.clamp(max=delta)
    return _reduced(scale * near * (error - near / 2), reduction)


@composes(cross_entropy.NllLoss)
def _likelihood(
    opset: int, x: Tensor, target: Tensor, weight: Tensor | None, *, options: cross_entropy.Options
) -> Tensor:
    counted, classes = target.long() != options.ignore_index, x.shape[1]
    labels, weight = target.long() * counted, x.new_ones(classes) if weight is None else weight
    shares = weight[labels] * counted
    losses = -x.gather(1, labels[:, None])[:, 0] * shares
    if options.smoothing:
        losses = (1 - options.smoothing) * losses - options.smoothing / classes * (x * weight).sum(1)
    losses = losses.masked_fill(~counted, 0)
    return losses.sum() / shares.sum() if options.reduction == "mean" else _reduced(losses, options.reduction)


@composes(cross_entropy.CrossEntropy)
def _cross_entropy(
    opset: int, x: Tensor, target: Tensor, weight: Tensor | None, *, options: cross_entropy.Options
) -> Any:
    return _likelihood(opset, x.log_softmax(1), target, weight, options=options), None


@composes(SparseProduct)
def _bags(opset: int, rows: Tensor | None, columns: Tensor, values: Tensor, x: Tensor, *, height: int) -> Tensor:
    return x.new_zeros((height, x.shape[1])).index_add(0, listed(rows, columns, height), x[columns] * values[:, None])


@composes(AllDistances)
def _distances(opset: int, a: Tensor, b: Tensor, *, p: int) -> Tensor:
    gaps = a.unsqueeze(-2) - b.unsqueeze(-3)
    return gaps.abs().sum(-1) if p == 1 else gaps.square().sum(-1).sqrt()


@composes(SamplePoints)
def _sampled(opset: int, image: Tensor, grid: Tensor, *, align_corners: bool | None) -> Tensor:
    x, y = columns_and_rows(grid, image.shape, align_corners)
    return sum_of_taps(image, [linear_taps(at.flatten(1)) for at in (y, x)], x.shape[1:])


@composes(NearestPoints)
def _nearest(opset: int, image: Tensor, grid: Tensor, *, align_corners: bool | None) -> Tensor:
    x, y = columns_and_rows(grid, image.shape, align_corners)
    return sum_of_taps(image, [[(at.flatten(1).round(), danlu.ones_like(at.flatten(1)))] for at in (y, x)], x.shape[1:])


@composes(PlaceOfRank)
def _place_of_rank(opset: int, x: Tensor, rank: Tensor, *, dim: int) -> Tensor:
    return x.argsort(dim, stable=True).gather(dim, rank)


@composes(RegionAverage)
def _position_sensitive(opset: int, x: Tensor, boxes: Tensor, *, binning: Binning) -> Any:
    """Bin k of a box reads only set k of the channels."""
    if not binning.sensitive:
        return NotImplemented
    if binning.cut in (Cut.SAMPLED, Cut.CENTRED):
        every = bind(RegionAverage, (x, boxes), (binning._replace(sensitive=False),))
    else:
        corners = boxes[:, 1:] * binning.scale
        corners = corners.trunc() + (2 * corners.frac()).trunc()
        shares = []
        for axis, bins in enumerate(binning.size):
            start, size = corners[:, 1 - axis, None], x.shape[2 + axis]
            edges = danlu.arange(bins + 1) * ((corners[:, 3 - axis, None] - start).clamp(min=1) / bins)
            limit = size - (binning.cut is Cut.EXCLUSIVE_SHORT)
            inside = _spans(
                (start + edges[:, :-1].floor()).clamp(0, limit), (start + edges[:, 1:].ceil()).clamp(0, limit), size
            )
            shares.append((inside.to(x.dtype) / inside.sum(2, keepdim=True).clamp(min=1))[:, None])
        every = shares[0] @ x[boxes[:, 0].long()] @ shares[1].mT
    return (
        every.flatten(2)
        .unflatten(1, (x.shape[1] // binning.sets, binning.sets))
        .diagonal(0, 2, 3)
        .unflatten(2, binning.size)
    )
