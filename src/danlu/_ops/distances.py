"""Distances and similarities between vectors."""

from __future__ import annotations

from danlu._core.dispatch import bind
from danlu._core.primitive import FLOATS, require
from danlu._core.spec import result_dtype
from danlu._core.tensor import Tensor
from danlu._ops.creation import arange
from danlu._ops.distance_matrix import AllDistances
from danlu._ops.entries import index_select
from danlu._ops.registry import DANLU, FUNCTIONAL, operator
from danlu._ops.views import broadcast_tensors


def floored(x: Tensor, least: float) -> Tensor:
    """`x`, raised to at least `least` without stopping its gradient."""
    return x + (x.detach().clamp_min(least) - x.detach()).nan_to_num(0.0)


@operator(DANLU | FUNCTIONAL)
def pairwise_distance(x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> Tensor:
    """The `p`-norm of x1 - x2 + eps along the last dimension."""
    return (x1 - x2 + eps).norm(p, -1, keepdim)


@operator(DANLU | FUNCTIONAL)
def pdist(input: Tensor, p: float = 2.0) -> Tensor:
    """The `p`-norm of the difference of each two rows of a matrix, in the order (0, 1), (0, 2), ..., (1, 2), ..."""
    if input.ndim != 2 or p < 0:
        raise RuntimeError(f"expected a matrix and p >= 0, but the shape is {tuple(input.shape)} and p is {p}.")
    rows = arange(len(input), device=input.device)
    wanted = rows.unsqueeze(1) < rows
    if p in (1, 2):
        require(input.dtype, FLOATS)
        square = bind(AllDistances, (input, input), (int(p),))
        return index_select(square.flatten(), 0, wanted.flatten().nonzero().view(-1))
    first, second = wanted.nonzero(as_tuple=True)
    differences = index_select(input, 0, first) - index_select(input, 0, second)
    return differences.norm(p, 1) if input.shape[1] else differences.sum(1)


@operator(DANLU | FUNCTIONAL)
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors along `dim`. A length counts as at least `eps`."""
    if eps < 0:
        raise RuntimeError(f"eps cannot be negative, but is {eps}.")
    dtype = require(result_dtype(x1._spec, x2._spec), FLOATS)
    a, b = (x / floored(x.norm(2, dim, keepdim=True), eps) for x in broadcast_tensors(x1.to(dtype), x2.to(dtype)))
    return (a * b).sum(dim)
