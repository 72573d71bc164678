"""The norms of slices, and slices scaled to a norm."""

from __future__ import annotations

from danlu._core.geometry import wrap_dim
from danlu._core.primitive import INEXACT, require
from danlu._core.tensor import Tensor
from danlu._ops.registry import DANLU, operator
from danlu._ops.selection import where
from danlu._ops.vector_norms import vector_norm


@operator(inplace=True)
def renorm(input: Tensor, p: float, dim: int, maxnorm: float) -> Tensor:
    """Scale down each slice along `dim` whose p-norm is above `maxnorm`, so that it has that norm."""
    require(input.dtype, INEXACT)
    if input.ndim < 2:
        raise RuntimeError(f"expected at least 2 dimensions, but the shape is {tuple(input.shape)}.")
    if p <= 0 or maxnorm < 0:
        raise RuntimeError(f"p must be positive and maxnorm not negative, but they are {p} and {maxnorm}.")
    others = [d for d in range(input.ndim) if d != wrap_dim(dim, input.ndim)]
    norms = vector_norm(input, p, others, keepdim=True)
    return input * where(norms > maxnorm, maxnorm / (norms + 1e-7), 1)


def _slice_norms(v: Tensor, p: int, dim: int) -> Tensor:
    if dim == -1:
        return vector_norm(v, p)
    others = [d for d in range(v.ndim) if d != wrap_dim(dim, v.ndim)]
    return vector_norm(v, p, others, keepdim=True) if others else vector_norm(v.unsqueeze(-1), p, -1)


@operator(DANLU)
def norm_except_dim(v: Tensor, pow: int = 2, dim: int = 0) -> Tensor:
    """The `pow`-norm of each slice along `dim`, shaped to broadcast. -1 stands for the norm of the whole."""
    return _slice_norms(v.clone() if v.requires_grad else v, pow, dim)  # v may be written before backward.


@operator(DANLU)
def _weight_norm(v: Tensor, g: Tensor, dim: int = 0) -> Tensor:
    """`v`, with each slice along `dim` scaled to the length that `g` holds for it."""
    norms = _slice_norms(v, 2, dim)
    return v * ((g.reshape(norms.shape) if g.numel() == norms.numel() else g) / norms)
