"""Random affine, perspective and elastic warps."""

from collections.abc import Sequence
from typing import Any

import danlu
from danlu._core.tensor import Tensor
from danlu.vision.transforms import _warping as F
from danlu.vision.transforms._base import Transform, below, between, happens
from danlu.vision.transforms._colour import gaussian_blur
from danlu.vision.transforms._geometry import (
    Fill,
    Interpolation,
    InterpolationMode,
    get_dimensions,
    get_image_size,
    interpolation_mode,
)

Range = float | Sequence[float]


def _angles(name: str, given: Range, lengths: tuple[int, ...] = (2,)) -> list[float]:
    """One number d stands for the range (-d, d)."""
    bounds = list(map(float, given if isinstance(given, Sequence) else (-given, given)))
    if len(bounds) not in lengths or bounds[0] > bounds[1]:
        raise ValueError(f"{name} is a number that is not negative, or a range (least, most), not {given}.")
    return bounds


class RandomRotation(Transform):
    """Turn anticlockwise by an angle from the range `degrees`."""

    def __init__(
        self,
        degrees: Range,
        interpolation: Interpolation = InterpolationMode.NEAREST,
        expand: bool = False,
        center: Sequence[float] | None = None,
        fill: Fill = 0,
    ) -> None:
        super().__init__()
        self.degrees, self.interpolation = _angles("degrees", degrees), interpolation_mode(interpolation)
        self.expand, self.center, self.fill = expand, center, fill

    @staticmethod
    def get_params(degrees: Sequence[float]) -> float:
        """A random angle."""
        return between(*degrees)

    def forward(self, img: Any) -> Any:
        return F.rotate(img, self.get_params(self.degrees), self.interpolation, self.expand, self.center, self.fill)


class RandomAffine(Transform):
    """Turn, move, scale and shear at random.

    `translate` is the greatest move along (x, y) as a share of the size. `shear` is a range along x, then perhaps y.
    """

    def __init__(
        self,
        degrees: Range,
        translate: Sequence[float] | None = None,
        scale: Sequence[float] | None = None,
        shear: Range | None = None,
        interpolation: Interpolation = InterpolationMode.NEAREST,
        fill: Fill = 0,
        center: Sequence[float] | None = None,
    ) -> None:
        super().__init__()
        if translate is not None and (len(translate) != 2 or not 0 <= min(translate) <= max(translate) <= 1):
            raise ValueError(f"RandomAffine: translate is two shares in [0, 1], not {translate}.")
        if scale is not None and (len(scale) != 2 or not 0 < scale[0] <= scale[1]):
            raise ValueError(f"RandomAffine: scale is a range of positive factors, not {scale}.")
        self.degrees, self.translate, self.scale = _angles("degrees", degrees), translate, scale
        self.shear = None if shear is None else _angles("shear", shear, (2, 4))
        self.interpolation, self.fill, self.center = interpolation_mode(interpolation), fill, center

    @staticmethod
    def get_params(
        degrees: Sequence[float],
        translate: Sequence[float] | None,
        scale_ranges: Sequence[float] | None,
        shears: Sequence[float] | None,
        img_size: Sequence[int],
    ) -> tuple[float, tuple[int, int], float, tuple[float, float]]:
        """A random (angle, move, scale, shear) for an image of (width, height)."""
        angle, move = between(*degrees), [0, 0]
        if translate is not None:
            move = [
                round(between(-share * side, share * side)) for share, side in zip(translate, img_size, strict=True)
            ]
        factor = 1.0 if scale_ranges is None else between(*scale_ranges)
        along, across = (between(*bounds) if bounds else 0.0 for bounds in ((shears or ())[:2], (shears or ())[2:]))
        return angle, (move[0], move[1]), factor, (along, across)

    def forward(self, img: Any) -> Any:
        warp = self.get_params(self.degrees, self.translate, self.scale, self.shear, get_image_size(img))
        return F.affine(img, *warp, self.interpolation, self.fill, self.center)


class RandomPerspective(Transform):
    """With probability `p`, move each corner inwards by up to `distortion_scale` of the way to the middle."""

    def __init__(
        self,
        distortion_scale: float = 0.5,
        p: float = 0.5,
        interpolation: Interpolation = InterpolationMode.BILINEAR,
        fill: Fill = 0,
    ) -> None:
        super().__init__()
        self.distortion_scale, self.p = distortion_scale, p
        self.interpolation, self.fill = interpolation_mode(interpolation), fill

    @staticmethod
    def get_params(width: int, height: int, distortion_scale: float) -> tuple[list[list[int]], list[list[int]]]:
        """The corners, clockwise from the top left, and random places for them."""

        def near(edge: int, side: int) -> int:
            reach = int(distortion_scale * (side // 2))
            return below(side, side - reach - 1) if edge else below(reach + 1)

        corners = [[0, 0], [width - 1, 0], [width - 1, height - 1], [0, height - 1]]
        return corners, [[near(x, width), near(y, height)] for x, y in corners]

    def forward(self, img: Any) -> Any:
        if not happens(self.p):
            return img
        _, height, width = get_dimensions(img)
        return F.perspective(img, *self.get_params(width, height, self.distortion_scale), self.interpolation, self.fill)


class ElasticTransform(Transform):
    """Move the pixels by noise, smoothed with the deviation `sigma` and scaled by `alpha` (Simard et al., 2003)."""

    def __init__(
        self,
        alpha: Range = 50.0,
        sigma: Range = 5.0,
        interpolation: Interpolation = InterpolationMode.BILINEAR,
        fill: Fill = 0,
    ) -> None:
        super().__init__()
        self.alpha, self.sigma = ([*(x if isinstance(x, Sequence) else [x])] for x in (alpha, sigma))
        self.interpolation, self.fill = interpolation_mode(interpolation), fill

    @staticmethod
    def get_params(alpha: Sequence[float], sigma: Sequence[float], size: Sequence[int]) -> Tensor:
        """A random displacement (1, height, width, 2)."""
        fields = []
        for axis in (0, -1):
            noise = danlu.rand(1, *size, device="cpu") * 2 - 1
            if sigma[axis] > 0:
                noise = gaussian_blur(noise, int(8 * sigma[axis] + 1) | 1, sigma)
            fields.append(noise * alpha[axis] / size[-1 - axis])
        return danlu.stack(fields, -1)

    def forward(self, tensor: Any) -> Any:
        displacement = self.get_params(self.alpha, self.sigma, get_dimensions(tensor)[1:])
        return F.elastic_transform(tensor, displacement, self.interpolation, self.fill)
