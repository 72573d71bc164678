"""Dropout of squares and cubes (Ghiasi et al., "DropBlock")."""

from __future__ import annotations

import math

from danlu import nn
from danlu._core.tensor import Tensor
from danlu.nn import functional as F
from danlu.nn.modules._printing import settings

__all__ = ["DropBlock2d", "DropBlock3d", "drop_block2d", "drop_block3d"]


def _drop_blocks(rank: int, x: Tensor, p: float, block_size: int, inplace: bool, eps: float, training: bool) -> Tensor:
    if not 0 <= p <= 1:
        raise ValueError(f"drop_block{rank}d: p is a probability, so it cannot be {p}.")
    if x.ndim != rank + 2:
        raise ValueError(f"drop_block{rank}d: the input needs {rank + 2} dimensions, but is {tuple(x.shape)}.")
    if p == 0 or not training:
        return x
    side = min(block_size, *x.shape[2:])
    if side % 2 == 0:
        raise ValueError(
            f"drop_block{rank}d: a block needs an odd side, but block_size={block_size} "
            f"and the input {tuple(x.shape)} give {side}."
        )
    corners = [size - side + 1 for size in x.shape[2:]]
    rate = p * math.prod(x.shape[2:]) / (side**rank * math.prod(corners))
    seeds = x.new_empty((*x.shape[:2], *corners)).bernoulli_(rate)
    grow = F.max_pool2d if rank == 2 else F.max_pool3d
    kept: Tensor = 1 - grow(F.pad(seeds, [side - 1] * (2 * rank)), side, 1)
    factors = kept * (kept.numel() / (kept.sum() + eps))
    return x.mul_(factors) if inplace else x * factors


def drop_block2d(
    input: Tensor, p: float, block_size: int, inplace: bool = False, eps: float = 1e-6, training: bool = True
) -> Tensor:
    """Zero about the share `p` of (N, C, H, W) in squares of `block_size`, and scale the rest to keep the mean."""
    return _drop_blocks(2, input, p, block_size, inplace, eps, training)


def drop_block3d(
    input: Tensor, p: float, block_size: int, inplace: bool = False, eps: float = 1e-6, training: bool = True
) -> Tensor:
    """Zero about the share `p` of (N, C, D, H, W) in cubes of `block_size`, and scale the rest to keep the mean."""
    return _drop_blocks(3, input, p, block_size, inplace, eps, training)


class DropBlock2d(nn.Module):
    """`drop_block2d` as a layer, which does nothing in evaluation."""

    _rank = 2

    def __init__(self, p: float, block_size: int, inplace: bool = False, eps: float = 1e-6) -> None:
        super().__init__()
        self.p, self.block_size, self.inplace, self.eps = p, block_size, inplace, eps

    def forward(self, input: Tensor) -> Tensor:
        return _drop_blocks(self._rank, input, self.p, self.block_size, self.inplace, self.eps, self.training)

    def extra_repr(self) -> str:
        return settings(self, "p", "block_size", "inplace")


class DropBlock3d(DropBlock2d):
    """`drop_block3d` as a layer, which does nothing in evaluation."""

    _rank = 3
