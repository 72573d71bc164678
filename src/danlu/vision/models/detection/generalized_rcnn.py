"""The frame of every two-stage detector."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

from danlu import Tensor, nn
from danlu.vision.models.detection._targets import Target, TargetError, checked

__all__ = ["GeneralizedRCNN"]


class GeneralizedRCNN(nn.Module):
    """Images go through `transform` and `backbone`; `rpn` proposes boxes, and `roi_heads` judges them."""

    def __init__(self, backbone: nn.Module, rpn: nn.Module, roi_heads: nn.Module, transform: nn.Module) -> None:
        super().__init__()
        self.transform: Any = transform
        self.backbone, self.rpn, self.roi_heads = backbone, rpn, roi_heads

    def eager_outputs(self, losses: dict[str, Tensor], detections: list[Target]) -> Any:
        """What `forward` returns. A subclass may return both."""
        return losses if self.training else detections

    def forward(self, images: Sequence[Tensor], targets: Sequence[Target] | None = None) -> Any:
        """Takes images (C, H, W) of any sizes, with values from 0 to 1.

        Training needs a target for each, with `boxes` (N, 4) as (x1, y1, x2, y2) in pixels and int64 `labels` (N,)
        from 1, and gives a dict of losses. Evaluation gives each image's `boxes`, `labels` and `scores`, best first.
        """
        if self.training and targets is None:
            raise TargetError("In training a detector needs targets. Call .eval() to detect.")
        images = list(images)
        if not images:
            raise ValueError("A detector needs at least one image.")
        for position, image in enumerate(images):
            if not isinstance(image, Tensor):
                raise TypeError(f"Image {position} of the batch is a {type(image).__name__}, not a tensor (C, H, W).")
        batch, scaled = self.transform(images, None if targets is None else checked(images, targets))
        maps = self.backbone(batch.tensors)
        maps = OrderedDict({"0": maps}) if isinstance(maps, Tensor) else maps
        proposals, first_losses = self.rpn(batch, maps, scaled)
        found, second_losses = self.roi_heads(maps, proposals, batch.image_sizes, scaled)
        found = self.transform.postprocess(found, batch.image_sizes, [tuple(image.shape[-2:]) for image in images])
        return self.eager_outputs(second_losses | first_losses, found)
