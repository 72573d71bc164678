"""Transforms of size and position."""

import math
from collections.abc import Sequence
from typing import Any

from danlu.vision.transforms import _geometry as F
from danlu.vision.transforms._base import Transform, aspect_between, below, between, happens
from danlu.vision.transforms._chains import GEOMETRIC
from danlu.vision.transforms._geometry import Fill, Interpolation, InterpolationMode, Size

_ATTEMPTS = 10  # at a random rectangle that fits


class Resize(Transform):
    """Resize to (height, width), or so that the shorter side is `size` and the longer at most `max_size`."""

    def __init__(
        self,
        size: Size,
        interpolation: Interpolation = InterpolationMode.BILINEAR,
        max_size: int | None = None,
        antialias: bool | None = True,
    ) -> None:
        super().__init__()
        F.height_and_width(size)
        self.size, self.interpolation = size, F.interpolation_mode(interpolation)
        self.max_size, self.antialias = max_size, antialias

    def forward(self, img: Any) -> Any:
        return F.resize(img, self.size, self.interpolation, self.max_size, self.antialias)


class CenterCrop(Transform):
    """The middle of the image, with zeros round it if it is too small."""

    def __init__(self, size: Size) -> None:
        super().__init__()
        self.size = F.height_and_width(size)

    def forward(self, img: Any) -> Any:
        return F.center_crop(img, self.size)


class Pad(Transform):
    """Add a border, as `functional.pad` does."""

    def __init__(self, padding: Size, fill: Fill = 0, padding_mode: str = "constant") -> None:
        super().__init__()
        self.padding, self.fill, self.padding_mode = padding, fill, padding_mode

    def forward(self, img: Any) -> Any:
        return F.pad(img, self.padding, self.fill, self.padding_mode)


class _RandomFlip(Transform):
    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        self.p = p


class RandomHorizontalFlip(_RandomFlip):
    """Swap left and right with probability `p`."""

    def forward(self, img: Any) -> Any:
        return F.hflip(img) if happens(self.p) else img


class RandomVerticalFlip(_RandomFlip):
    """Swap top and bottom with probability `p`."""

    def forward(self, img: Any) -> Any:
        return F.vflip(img) if happens(self.p) else img


class RandomCrop(Transform):
    """A rectangle of `size` at a random place, after `padding`, and more of it with `pad_if_needed`."""

    def __init__(
        self,
        size: Size,
        padding: Size | None = None,
        pad_if_needed: bool = False,
        fill: Fill = 0,
        padding_mode: str = "constant",
    ) -> None:
        super().__init__()
        self.size, self.padding, self.pad_if_needed = F.height_and_width(size), padding, pad_if_needed
        self.fill, self.padding_mode = fill, padding_mode

    @staticmethod
    def get_params(img: Any, output_size: tuple[int, int]) -> tuple[int, int, int, int]:
        """A random (top, left, height, width)."""
        (_, rows, columns), (height, width) = F.get_dimensions(img), output_size
        if rows < height or columns < width:
            raise ValueError(
                f"RandomCrop: an image of {rows, columns} has no part of {output_size}. Use pad_if_needed."
            )
        if (rows, columns) == (height, width):
            return 0, 0, height, width
        return below(rows - height + 1), below(columns - width + 1), height, width

    def forward(self, img: Any) -> Any:
        if self.padding is not None:
            img = F.pad(img, self.padding, self.fill, self.padding_mode)
        _, rows, columns = F.get_dimensions(img)
        lacking = [max(0, self.size[1] - columns), max(0, self.size[0] - rows)]
        if self.pad_if_needed and any(lacking):
            img = F.pad(img, lacking, self.fill, self.padding_mode)
        return F.crop(img, *self.get_params(img, self.size))


class RandomResizedCrop(Transform):
    """A random rectangle, resized to `size`. `scale` bounds its share of the area, and `ratio` width / height."""

    def __init__(
        self,
        size: Size,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: Interpolation = InterpolationMode.BILINEAR,
        antialias: bool | None = True,
    ) -> None:
        super().__init__()
        self.size, self.scale, self.ratio = F.height_and_width(size), scale, ratio
        self.interpolation, self.antialias = F.interpolation_mode(interpolation), antialias

    @staticmethod
    def get_params(img: Any, scale: Sequence[float], ratio: Sequence[float]) -> tuple[int, int, int, int]:
        """A random (top, left, height, width); if none fits, the largest central rectangle within `ratio`."""
        _, rows, columns = F.get_dimensions(img)
        for _ in range(_ATTEMPTS):
            area = rows * columns * between(*scale)
            aspect = aspect_between(ratio)
            height, width = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
            if 0 < height <= rows and 0 < width <= columns:
                return below(rows - height + 1), below(columns - width + 1), height, width
        height, width = min(rows, round(columns / min(ratio))), min(columns, round(rows * max(ratio)))
        return (rows - height) // 2, (columns - width) // 2, height, width

    def forward(self, img: Any) -> Any:
        place = self.get_params(img, self.scale, self.ratio)
        return F.resized_crop(img, *place, self.size, self.interpolation, self.antialias)


class FiveCrop(Transform):
    """The four corners and the middle, as a tuple."""

    def __init__(self, size: Size) -> None:
        super().__init__()
        self.size = F.height_and_width(size)

    def forward(self, img: Any) -> Any:
        return F.five_crop(img, self.size)


class TenCrop(Transform):
    """The four corners and the middle of the image and of its mirror image, as a tuple."""

    def __init__(self, size: Size, vertical_flip: bool = False) -> None:
        super().__init__()
        self.size, self.vertical_flip = F.height_and_width(size), vertical_flip

    def forward(self, img: Any) -> Any:
        return F.ten_crop(img, self.size, self.vertical_flip)


for _kind in (Resize, CenterCrop, Pad, RandomHorizontalFlip, RandomVerticalFlip, RandomCrop, RandomResizedCrop):
    GEOMETRIC[_kind] = lambda step, cutout: step.forward(cutout)
