"""A batch of images of different sizes."""

from __future__ import annotations

from typing import Any

from danlu import Tensor

__all__ = ["ImageList"]


class ImageList:
    """Images padded into one tensor (N, C, H, W), and the (height, width) that each had before."""

    def __init__(self, tensors: Tensor, image_sizes: list[tuple[int, int]]) -> None:
        self.tensors, self.image_sizes = tensors, image_sizes

    def to(self, device: Any) -> ImageList:
        return ImageList(self.tensors.to(device), self.image_sizes)
