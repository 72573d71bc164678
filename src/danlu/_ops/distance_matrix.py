"""Distances between all pairs of rows of two matrices."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from danlu._core import dtypes, geometry
from danlu._core.arrays import Array, ArrayModule
from danlu._core.dispatch import bind
from danlu._core.primitive import FLOATS, Primitive, require
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor
from danlu._ops.joining import cat
from danlu._ops.linalg.matrices import times
from danlu._ops.registry import DANLU, operator
from danlu._ops.vector_norms import vector_norm

# compute_mode: above how many rows Euclidean distances go through a matrix product
_PRODUCT_FROM = {
    "use_mm_for_euclid_dist_if_necessary": 25,
    "use_mm_for_euclid_dist": 0,
    "donot_use_mm_for_euclid_dist": float("inf"),
}
_BLOCK = 1 << 22  # how many differences exist at once


def _rows_at_once(others: int) -> int:
    return max(1, _BLOCK // max(others, 1))


def _gaps(a: Array, b: Array) -> Iterator[tuple[slice, Array]]:
    """Blocks of a's rows, each with its differences from every row of b."""
    step = _rows_at_once(b.size)
    for start in range(0, a.shape[-2] or 1, step):
        rows = slice(start, start + step)
        yield rows, a[..., rows, None, :] - b[..., None, :, :]


class AllDistances(Primitive):
    """y[i, j] = the p-norm of a[i] - b[j], for p of 1 or 2. The differences are never all stored."""

    node_name = "CdistBackward0"

    def infer(self, a: Spec, b: Spec, *, p: int) -> Spec:
        return a.like((*geometry.broadcast(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-2]))

    def compute(self, xp: ArrayModule, a: Array, b: Array, *, p: int) -> Array:
        return xp.concatenate([abs(d).sum(-1) if p == 1 else xp.sqrt((d * d).sum(-1)) for _, d in _gaps(a, b)], -2)

    def gradient(
        self, g: Tensor, a: Tensor, b: Tensor, y: Tensor, needs: Sequence[bool], p: int
    ) -> tuple[Tensor | None, Tensor | None]:
        if p == 2:
            wide = dtypes.widened(y.dtype)  # In 16 bits the quotient overflows for close points.
            g, a, b = g.to(wide) / y.masked_fill(y == 0, float("inf")).to(wide), a.to(wide), b.to(wide)
        of_a = bind(GapSums, (g, a, b), (p == 1,)) if needs[0] else None
        return of_a, bind(GapSums, (g.mT, b, a), (p == 1,)) if needs[1] else None


class GapSums(Primitive):
    """y[i] = the sum over j of w[i, j] (a[i] - b[j]), or of w[i, j] times that difference's signs.

    As two products, a[i] sum(w[i]) - w[i] b, it would cancel to nothing for points that are close.
    """

    def infer(self, w: Spec, a: Spec, b: Spec, *, signs: bool) -> Spec:
        return a.like((*geometry.broadcast(w.shape[:-2], a.shape[:-2], b.shape[:-2]), *a.shape[-2:]))

    def compute(self, xp: ArrayModule, w: Array, a: Array, b: Array, *, signs: bool) -> Array:
        blocks = ((w[..., rows, :, None], xp.sign(d) if signs else d) for rows, d in _gaps(a, b))
        return xp.concatenate([(own * d).sum(-2) for own, d in blocks], -2)

    def gradient_w(self, g: Tensor, a: Tensor, b: Tensor, signs: bool) -> Tensor:
        step = _rows_at_once(b.numel())
        gaps = (rows.unsqueeze(-2) - b.unsqueeze(-3) for rows in a.split(step, -2))
        blocks = zip(gaps, g.unsqueeze(-1).split(step, -3), strict=True)
        return cat([times(d.sign() if signs else d, own).squeeze(-1) for d, own in blocks], -2)

    def gradient_a(self, g: Tensor, w: Tensor, signs: bool) -> Tensor | None:
        return None if signs else g * w.sum(-1, keepdim=True)

    def gradient_b(self, g: Tensor, w: Tensor, signs: bool) -> Tensor | None:
        return None if signs else -times(w.mT, g)


def _euclidean(x1: Tensor, x2: Tensor) -> Tensor:
    """|a - b|² = |a|² - 2 a·b + |b|², as one product of rows that are longer by two."""
    a, b = x1 * -2, x2.clone()  # the squares below keep these for their gradient, and not the caller's tensors
    n1, n2 = a.square().sum(-1, keepdim=True) / 4, b.square().sum(-1, keepdim=True)
    left, right = cat([a, n1, n1.new_ones(n1.shape)], -1), cat([b, n2.new_ones(n2.shape), n2], -1)
    squared = times(left, right.mT)
    if not squared.requires_grad:
        return squared.clamp_min(0).sqrt()
    touching = squared <= 0  # the root has no slope there
    return squared.masked_fill(touching, 1).sqrt().masked_fill(touching, 0)


@operator(DANLU)
def cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str = "use_mm_for_euclid_dist_if_necessary") -> Tensor:
    """The p-norm distance from each row of x1 (*, P, M) to each row of x2 (*, R, M), as (*, P, R)."""
    if compute_mode not in _PRODUCT_FROM:
        raise ValueError(f"compute_mode must be one of {list(_PRODUCT_FROM)}, not {compute_mode!r}.")
    if x1.ndim < 2 or x2.ndim < 2 or x1.shape[-1] != x2.shape[-1]:
        raise RuntimeError(f"expected matrices with as many columns, but got {tuple(x1.shape)} and {tuple(x2.shape)}.")
    if require(x1.dtype, FLOATS) is not x2.dtype:
        raise RuntimeError(f"the operands are {x1.dtype} and {x2.dtype}, but must have one dtype.")
    if p < 0:
        raise RuntimeError(f"p must not be negative, but is {p}.")
    if x1.shape[-1] == 0 or (p == 2 and max(x1.shape[-2], x2.shape[-2]) > _PRODUCT_FROM[compute_mode]):
        wide = dtypes.widened(x1.dtype)  # the terms cancel
        return _euclidean(x1.to(wide), x2.to(wide)).to(x1.dtype)
    if p in (1, 2):
        return bind(AllDistances, (x1, x2), (int(p),))
    fits = x1.shape[-2] * x2.numel() <= _BLOCK
    blocks = [x1] if fits else x1.split(_rows_at_once(x2.numel()), -2)
    distances = [vector_norm(rows.unsqueeze(-2) - x2.unsqueeze(-3), p, -1) for rows in blocks]
    return distances[0] if fits else cat(distances, -2)
