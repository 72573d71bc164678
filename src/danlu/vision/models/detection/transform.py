"""From a user's images to a detector's batch, and from its results back to the images."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import danlu
from danlu import Tensor, nn
from danlu.nn import functional as F
from danlu.vision.models.detection._masks import paste_masks_in_image
from danlu.vision.models.detection._targets import Target
from danlu.vision.models.detection.image_list import ImageList

__all__ = ["GeneralizedRCNNTransform", "resize_boxes"]


def resize_boxes(boxes: Tensor, original_size: Sequence[int], new_size: Sequence[int]) -> Tensor:
    """Move boxes (N, 4) with an image whose (height, width) changes."""
    new, old = (boxes.new_tensor([w, h, w, h], dtype=danlu.float32) for h, w in (new_size, original_size))
    return boxes * (new / old)


class GeneralizedRCNNTransform(nn.Module):
    """Normalises and resizes each image with its target, and pads them to one size, a multiple of `size_divisible`.

    The shorter side becomes `min_size`, unless the longer would then exceed `max_size`. Of several `min_size`, training
    draws one and evaluation takes the last. `fixed_size` (width, height) replaces both rules.
    """

    def __init__(
        self,
        min_size: int | Sequence[int],
        max_size: int,
        image_mean: Sequence[float],
        image_std: Sequence[float],
        size_divisible: int = 32,
        fixed_size: tuple[int, int] | None = None,
        *,
        _skip_resize: bool = False,
    ) -> None:
        super().__init__()
        self.min_size = min_size if isinstance(min_size, Sequence) else (min_size,)
        self.max_size, self.image_mean, self.image_std = max_size, image_mean, image_std
        self.size_divisible, self.fixed_size, self._skip_resize = size_divisible, fixed_size, _skip_resize

    def forward(
        self, images: Sequence[Tensor], targets: Sequence[Target] | None = None
    ) -> tuple[ImageList, list[Target] | None]:
        given = [None] * len(images) if targets is None else targets
        pairs = [self.resize(self.normalize(image), target) for image, target in zip(images, given, strict=True)]
        batch = self.batch_images([image for image, _ in pairs], self.size_divisible)
        sizes = [(image.shape[1], image.shape[2]) for image, _ in pairs]
        return ImageList(batch, sizes), None if targets is None else [target or {} for _, target in pairs]

    def normalize(self, image: Tensor) -> Tensor:
        if image.ndim != 3 or (len(self.image_mean) not in (1, len(image)) and len(image) != 1):
            raise ValueError(f"Each image must be ({len(self.image_mean)}, H, W), but one is {tuple(image.shape)}.")
        if not image.is_floating_point():
            raise TypeError(f"Images must be floating-point, from 0 to 1, but one is {image.dtype}. Divide by 255.")
        mean, std = (image.new_tensor(values).reshape(-1, 1, 1) for values in (self.image_mean, self.image_std))
        return (image - mean) / std

    def resize(self, image: Tensor, target: Target | None = None) -> tuple[Tensor, Target | None]:
        if self.training and self._skip_resize:
            return image, target
        # Drawn even from a single size, which keeps the random stream the same as under torchvision.
        choice = int(danlu.empty(1, device="cpu").uniform_(0, len(self.min_size))) if self.training else -1
        before = tuple(image.shape[-2:])
        factor = min(self.min_size[choice] / min(before), self.max_size / max(before))
        after = tuple(self.fixed_size[::-1] if self.fixed_size else (max(int(side * factor), 1) for side in before))
        if after != before:
            image = F.interpolate(image[None], after, mode="bilinear")[0]
        if target is None:
            return image, None
        moved: dict[str, Any] = {"boxes": resize_boxes(target["boxes"], before, after)}
        if "masks" in target:
            moved["masks"] = F.interpolate(target["masks"][:, None].float(), after)[:, 0].byte()
        if "keypoints" in target:
            factors = [after[1] / before[1], after[0] / before[0], 1.0]
            moved["keypoints"] = target["keypoints"] * danlu.tensor(factors, device=image.device)
        return image, {**target, **moved}

    def batch_images(self, images: Sequence[Tensor], size_divisible: int = 32) -> Tensor:
        height, width = (-(-max(x.shape[dim] for x in images) // size_divisible) * size_divisible for dim in (1, 2))
        return danlu.stack([F.pad(x, (0, width - x.shape[2], 0, height - x.shape[1])) for x in images])

    def postprocess(
        self, result: list[Target], image_shapes: Sequence[Sequence[int]], original_image_sizes: Sequence[Sequence[int]]
    ) -> list[Target]:
        """Bring the boxes and masks that were found to the sizes of the user's images."""
        if not self.training:
            for found, seen, original in zip(result, image_shapes, original_image_sizes, strict=True):
                found["boxes"] = resize_boxes(found["boxes"], seen, original)
                if "masks" in found:
                    found["masks"] = paste_masks_in_image(found["masks"], found["boxes"], original)
        return result

    def extra_repr(self) -> str:
        return (
            f"  Normalize(mean={self.image_mean}, std={self.image_std})\n"
            f"  Resize(min_size={self.min_size}, max_size={self.max_size}, mode='bilinear')"
        )
