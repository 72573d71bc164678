"""Dropping whole residual branches (Huang et al., "Deep Networks with Stochastic Depth")."""

from __future__ import annotations

from danlu import nn
from danlu._core.tensor import Tensor

__all__ = ["StochasticDepth", "stochastic_depth"]


def stochastic_depth(input: Tensor, p: float, mode: str, training: bool = True) -> Tensor:
    """Zero each sample (mode "row") or the whole batch ("batch") with probability `p`, and divide the rest by 1 - p."""
    if not 0 <= p <= 1:
        raise ValueError(f"stochastic_depth: p is a probability, so it cannot be {p}.")
    if mode not in ("row", "batch"):
        raise ValueError(f"stochastic_depth: the mode is 'row' or 'batch', not {mode!r}.")
    if p == 0 or not training:
        return input
    draws = input.shape[0] if mode == "row" else 1
    kept = input.new_empty((draws, *[1] * (input.ndim - 1))).bernoulli_(1 - p)
    return input * (kept / (1 - p) if p < 1 else kept)


class StochasticDepth(nn.Module):
    """`stochastic_depth` as a layer, which does nothing in evaluation."""

    def __init__(self, p: float, mode: str) -> None:
        super().__init__()
        self.p, self.mode = p, mode

    def forward(self, input: Tensor) -> Tensor:
        return stochastic_depth(input, self.p, self.mode, self.training)

    def extra_repr(self) -> str:
        return f"p={self.p}, mode={self.mode}"
