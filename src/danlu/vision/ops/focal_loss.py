"""Cross-entropy that attends to the hard examples (Lin et al., "Focal Loss for Dense Object Detection")."""

from __future__ import annotations

from danlu._core.tensor import Tensor
from danlu.nn import functional as F
from danlu.vision.ops._utils import reduced

__all__ = ["sigmoid_focal_loss"]


def sigmoid_focal_loss(
    inputs: Tensor, targets: Tensor, alpha: float = 0.25, gamma: float = 2, reduction: str = "none"
) -> Tensor:
    """Binary cross-entropy of logits, times the probability of the wrong answer to the power `gamma`.

    Positive targets weigh `alpha` and negative ones 1 - `alpha`. With `alpha` = -1 both weigh 1.
    """
    if alpha != -1 and not 0 <= alpha <= 1:
        raise ValueError(f"sigmoid_focal_loss: alpha lies between 0 and 1, or is -1, but is {alpha}.")
    wrong = targets + inputs.sigmoid() * (1 - 2 * targets)
    losses = F.binary_cross_entropy_with_logits(inputs, targets, reduction="none") * wrong**gamma
    if alpha != -1:
        losses = losses * (1 - alpha + (2 * alpha - 1) * targets)
    return reduced("sigmoid_focal_loss", losses, reduction)
