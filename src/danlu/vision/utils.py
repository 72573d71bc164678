"""Many images as one picture, and drawing on an image."""

import os
from collections.abc import Sequence
from typing import Any, BinaryIO

from PIL import Image

import danlu
from danlu._core.tensor import Tensor
from danlu.vision._drawing import draw_bounding_boxes, draw_keypoints, draw_segmentation_masks

__all__ = ["draw_bounding_boxes", "draw_keypoints", "draw_segmentation_masks", "make_grid", "save_image"]


def make_grid(
    tensor: Tensor | Sequence[Tensor],
    nrow: int = 8,
    padding: int = 2,
    normalize: bool = False,
    value_range: tuple[float, float] | None = None,
    scale_each: bool = False,
    pad_value: float = 0.0,
) -> Tensor:
    """Lay images (N, C, H, W) out as one (C, H', W'), `nrow` to a row. Grey images get three channels.

    `normalize` maps `value_range`, or else the range of all images (of each, with `scale_each`), to [0, 1].
    """
    if nrow < 1 or padding < 0:
        raise ValueError(f"make_grid: nrow must be positive and padding not negative, but they are {nrow}, {padding}.")
    with danlu.no_grad():
        images = _as_batch(tensor)
        if normalize:
            groups = images.split(1) if scale_each else [images]
            images = danlu.cat([_to_unit_range(group, value_range) for group in groups])
        count, channels, height, width = images.shape
        if count == 1:
            return images[0]
        columns = min(nrow, count)
        rows, down, across = -(-count // columns), height + padding, width + padding
        grid = images.new_full((channels, rows * down + padding, columns * across + padding), pad_value)
        for position, image in enumerate(images):
            top, left = position // columns * down + padding, position % columns * across + padding
            grid[:, top : top + height, left : left + width] = image
        return grid


def _as_batch(images: Tensor | Sequence[Tensor]) -> Tensor:
    if isinstance(images, list | tuple) and all(isinstance(image, Tensor) for image in images):
        images = danlu.stack(images)
    if not isinstance(images, Tensor):
        raise TypeError(f"make_grid: expected a tensor or a list of tensors, but got {type(images).__name__}.")
    if not 2 <= images.ndim <= 4 or images.numel() == 0:
        raise ValueError(f"make_grid: expected images (N, C, H, W), (C, H, W) or (H, W), not {tuple(images.shape)}.")
    batch = images[(None,) * (4 - images.ndim)]
    return danlu.cat([batch] * 3, dim=1) if batch.shape[1] == 1 else batch


def _to_unit_range(images: Tensor, bounds: tuple[float, float] | None) -> Tensor:
    low, high = bounds or (float(images.min()), float(images.max()))
    return (images.clamp(low, high) - low) / max(high - low, 1e-5)


def save_image(
    tensor: Tensor | Sequence[Tensor], fp: str | os.PathLike[str] | BinaryIO, format: str | None = None, **kwargs: Any
) -> None:
    """Write images with values in [0, 1] as one picture. Other arguments go to `make_grid`."""
    levels = (make_grid(tensor, **kwargs).detach() * 255 + 0.5).clamp(0, 255)
    Image.fromarray(levels.permute(1, 2, 0).to("cpu", danlu.uint8).numpy()).save(fp, format=format)
