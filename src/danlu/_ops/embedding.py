"""Tables of vectors, looked up by number."""

from __future__ import annotations

import warnings

from danlu._core import dtypes
from danlu._core.arrays import Array, ArrayModule
from danlu._core.geometry import as_size
from danlu._core.primitive import Primitive
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor
from danlu._ops.creation import arange
from danlu._ops.entries import IndexAdd, index_add, index_select
from danlu._ops.families import apply
from danlu._ops.gathering import added_to_zeros, check_index_dtype, checked_index, gather, scatter_reduce
from danlu._ops.joining import cat
from danlu._ops.padding import constant_pad_nd
from danlu._ops.registry import DANLU, FUNCTIONAL, operator
from danlu._ops.selection import where
from danlu._ops.sorting import searchsorted
from danlu._ops.sparse.coordinates import assembled
from danlu._ops.sparse.products import SparseProduct, listed
from danlu._ops.value_checks import checked


class Embedding(Primitive):
    """y = weight[index]. The row `padding` gets no gradient; `by_frequency` gives each row the mean, not the sum."""

    def infer(self, weight: Spec, index: Spec, *, padding: int | None, by_frequency: bool) -> Spec:
        check_index_dtype(index)
        return weight.like((*index.shape, weight.shape[1]))

    def compute(
        self, xp: ArrayModule, weight: Array, index: Array, *, padding: int | None, by_frequency: bool
    ) -> Array:
        return xp.take(weight, checked_index(xp, index, 0, len(weight), IndexError), 0)

    def gradient_weight(
        self, g: Tensor, weight_spec: Spec, index: Tensor, padding: int | None, by_frequency: bool
    ) -> Tensor:
        result = added_to_zeros(weight_spec, 0, index, g, IndexAdd)
        if padding is not None:
            result[padding] = 0
        return result / _counts(index.reshape(-1), weight_spec.shape[0]).clamp_min(1) if by_frequency else result


class SparselyTrainedEmbedding(Embedding):
    """`Embedding`, whose gradient is a sparse tensor with a row for each lookup."""

    name, node_name = "embedding", "EmbeddingBackward0"

    def gradient_weight(
        self, g: Tensor, weight_spec: Spec, index: Tensor, padding: int | None, by_frequency: bool
    ) -> Tensor:
        rows, values = index.reshape(-1).long(), g.reshape(index.numel(), weight_spec.shape[1])
        if by_frequency:
            values = values / _counts(rows, weight_spec.shape[0])[rows]
        if padding is not None:
            rows, values = rows[rows != padding], values[rows != padding]
        return assembled(rows[None], values, weight_spec.shape)


def _counts(index: Tensor, rows: int) -> Tensor:
    """A column of how often each row is named."""
    ones = index.new_ones((index.numel(), 1), dtype=dtypes.int64)
    return index_add(ones.new_zeros((rows, 1)), 0, index, ones)


def _padding_row(weight: Tensor, padding_idx: int | None) -> int | None:
    """`padding_idx` counted from the front, in a table that is checked to be one."""
    if weight._spec.ndim != 2:
        raise RuntimeError(f"the weight must be a matrix, but its shape is {tuple(weight.shape)}.")
    if padding_idx is None:
        return None
    rows, row = weight.shape[0], as_size(padding_idx)
    if not -rows <= row < rows:
        raise AssertionError(f"embedding: padding_idx is {row}, but the table has {rows} rows.")
    return row % rows


@operator(DANLU)
def embedding_renorm_(input: Tensor, indices: Tensor, max_norm: float, norm_type: float) -> Tensor:
    """Scales down, in place, each named row of a table whose norm exceeds `max_norm`."""
    table, named = input.detach(), indices.reshape(-1)
    rows = index_select(table, 0, named)
    norms = rows.norm(norm_type, 1, keepdim=True)
    table.index_copy_(0, named, where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows))
    return input


@operator(FUNCTIONAL)
def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """The rows of `weight` that `input` names, in a new last dimension.

    The row `padding_idx` gets no gradient. With `max_norm`, longer rows are first shortened in `weight` itself.
    With `sparse`, the gradient of `weight` is a sparse tensor.
    """
    padding = _padding_row(weight, padding_idx)
    if max_norm is not None:
        embedding_renorm_(weight, input, max_norm, norm_type)
    primitive = SparselyTrainedEmbedding if sparse else Embedding
    return apply(primitive, (weight, input), None, (padding, bool(scale_grad_by_freq)))


@operator(DANLU, name="embedding")
def _weight_first(
    weight: Tensor, indices: Tensor, padding_idx: int = -1, scale_grad_by_freq: bool = False, sparse: bool = False
) -> Tensor:
    """The rows of `weight` that `indices` names. A negative `padding_idx` names no row."""
    return embedding(indices, weight, None if padding_idx < 0 else padding_idx, None, 2.0, scale_grad_by_freq, sparse)


def _bags(input: Tensor, offsets: Tensor | None, include_last_offset: bool) -> tuple[Tensor | None, int]:
    """The bag of each element of `input`, or None if each row is one, and the number of bags.

    An element past the last bag is in one more.
    """
    if input.ndim == 2 and offsets is None:
        return None, input.shape[0]
    if input.ndim != 1 or offsets is None or offsets.ndim != 1:
        raise ValueError(
            "expected a matrix of indices without offsets, or a vector with a vector of offsets, but got the shape "
            f"{tuple(input.shape)} with offsets of {None if offsets is None else tuple(offsets.shape)}."
        )
    check_index_dtype(offsets._spec)
    if offsets.numel():
        highest = constant_pad_nd(offsets.new_full((offsets.numel() - 1,), input.numel()), (1, 0))
        valid = (offsets >= constant_pad_nd(offsets, (1, -1))) & (offsets <= highest)
        offsets = checked(
            offsets, valid, RuntimeError, "the vector of offsets must rise from 0 to at most the input's length"
        )
    elif include_last_offset:
        raise RuntimeError("include_last_offset needs at least one offset.")
    place = arange(input.numel(), device=input.device)
    return (searchsorted(offsets, place, right=True) - 1).clamp_min(0), offsets.shape[0] - bool(include_last_offset)


def _maxima(rows: Tensor, bags: Tensor, count: int) -> Tensor:
    """The maximum of each bag, or 0 for an empty one. The first row that reaches it gets the gradient."""
    spread, size = bags.unsqueeze(1).expand(rows.shape), rows.shape[0]
    start = rows.new_zeros((count, rows.shape[1]))
    best = gather(scatter_reduce(start, 0, spread, rows.detach(), "amax", include_self=False), 0, spread)
    place = arange(size, dtype=dtypes.int64, device=rows.device).unsqueeze(1)
    reaching = where((rows == best) | rows.isnan(), place, size)
    first = scatter_reduce(reaching.new_full(start.shape, size), 0, spread, reaching, "amin")
    return gather(cat([rows, start[:1]]), 0, first)


def _shares(given: Tensor | None, input: Tensor, weight: Tensor, mode: str) -> Tensor:
    """The factor of each element of `input` in the sum of its bag."""
    if given is None:
        return weight.new_ones(input.numel())
    if mode != "sum":
        raise NotImplementedError(f"per_sample_weights needs mode='sum', but the mode is {mode!r}.")
    if given.shape != input.shape:
        raise ValueError(f"per_sample_weights is shaped {tuple(given.shape)}, but the input {tuple(input.shape)}.")
    return given.reshape(-1).to(weight.dtype)


@operator(FUNCTIONAL)
def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """The "sum", "mean" or "max" of the embeddings of each bag: a row of `input`, or a run that starts at an offset."""
    if mode not in ("sum", "mean", "max") or (mode == "max" and (scale_grad_by_freq or sparse)):
        raise ValueError(f"the mode must be sum or mean, or max with a plain dense gradient, but is {mode!r}.")
    if weight.dtype is dtypes.int64 and input.dtype.is_floating_point:
        warnings.warn("embedding_bag: the order (weight, input) is retired. Pass the indices first.", stacklevel=3)
        input, weight = weight, input
    bags, count = _bags(input, offsets, include_last_offset)
    index, padding = input.reshape(-1), _padding_row(weight, padding_idx)
    check_index_dtype(index._spec)
    shares = _shares(per_sample_weights, input, weight, mode)
    if max_norm is not None:
        embedding_renorm_(weight, index, max_norm, norm_type)
    if padding is not None:
        bags = where(index == padding, count, listed(bags, index, count))  # One more bag takes what is left out.
    if mode == "max":
        return _maxima(embedding(index, weight, padding), listed(bags, index, count), count + 1)[:count]
    if sparse or scale_grad_by_freq:  # only a lookup has these gradients
        weight = embedding(index, weight, padding, None, norm_type, scale_grad_by_freq, sparse)
        index = arange(index.numel(), device=index.device)
    sums = apply(SparseProduct, (bags, index, shares, weight), None, (count if bags is None else count + 1,))
    if mode == "mean":
        sums = sums / (max(input.shape[1], 1) if bags is None else _counts(bags, count + 1).clamp_min(1))
    return sums if bags is None else sums[:count]
