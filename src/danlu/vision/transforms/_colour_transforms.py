"""Transforms of colour."""

import math
from collections.abc import Sequence
from typing import Any

import danlu
from danlu.vision.transforms import _colour as F
from danlu.vision.transforms._base import Transform, between, happens
from danlu.vision.transforms._geometry import Size, get_dimensions, height_and_width

Jitter = float | Sequence[float] | None


class Grayscale(Transform):
    """The image in greys, with one channel or three."""

    def __init__(self, num_output_channels: int = 1) -> None:
        super().__init__()
        self.num_output_channels = num_output_channels

    def forward(self, img: Any) -> Any:
        return F.rgb_to_grayscale(img, self.num_output_channels)


class _Sometimes(Transform):
    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        self.p = p

    def _changed(self, img: Any) -> Any:
        raise NotImplementedError

    def forward(self, img: Any) -> Any:
        return self._changed(img) if happens(self.p) else img


class RandomGrayscale(_Sometimes):
    """With probability `p` the image in greys, with as many channels as before."""

    def __init__(self, p: float = 0.1) -> None:
        super().__init__(p)

    def _changed(self, img: Any) -> Any:
        return F.rgb_to_grayscale(img, get_dimensions(img)[0])


class RandomInvert(_Sometimes):
    """With probability `p`, the negative."""

    def _changed(self, img: Any) -> Any:
        return F.invert(img)


class RandomPosterize(_Sometimes):
    """With probability `p`, keep only the upper `bits` of each level."""

    def __init__(self, bits: int, p: float = 0.5) -> None:
        super().__init__(p)
        self.bits = bits

    def _changed(self, img: Any) -> Any:
        return F.posterize(img, self.bits)


class RandomSolarize(_Sometimes):
    """With probability `p`, invert the levels from `threshold` up."""

    def __init__(self, threshold: float, p: float = 0.5) -> None:
        super().__init__(p)
        self.threshold = threshold

    def _changed(self, img: Any) -> Any:
        return F.solarize(img, self.threshold)


class RandomAdjustSharpness(_Sometimes):
    """With probability `p`, sharpen, or below a factor of 1 blur."""

    def __init__(self, sharpness_factor: float, p: float = 0.5) -> None:
        super().__init__(p)
        self.sharpness_factor = sharpness_factor

    def _changed(self, img: Any) -> Any:
        return F.adjust_sharpness(img, self.sharpness_factor)


class RandomAutocontrast(_Sometimes):
    """With probability `p`, stretch each channel from black to white."""

    def _changed(self, img: Any) -> Any:
        return F.autocontrast(img)


class RandomEqualize(_Sometimes):
    """With probability `p`, flatten each channel's histogram."""

    def _changed(self, img: Any) -> Any:
        return F.equalize(img)


class GaussianBlur(Transform):
    """Blur, with a deviation that is `sigma` or is drawn from that range."""

    def __init__(self, kernel_size: Size, sigma: float | Sequence[float] = (0.1, 2.0)) -> None:
        super().__init__()
        self.kernel_size = height_and_width(kernel_size)
        self.sigma = sigma if isinstance(sigma, Sequence) else (sigma, sigma)
        if any(size < 1 or size % 2 == 0 for size in self.kernel_size) or not 0 < self.sigma[0] <= self.sigma[-1]:
            raise ValueError(f"GaussianBlur: expected odd sizes and a positive range, not {kernel_size} and {sigma}.")

    @staticmethod
    def get_params(sigma_min: float, sigma_max: float) -> float:
        """A random deviation."""
        return between(sigma_min, sigma_max)

    def forward(self, img: Any) -> Any:
        return F.gaussian_blur(img, self.kernel_size, self.get_params(self.sigma[0], self.sigma[-1]))


class ColorJitter(Transform):
    """Four adjustments in random order. Each takes a range of factors, or how far they may stray from no change."""

    def __init__(self, brightness: Jitter = 0, contrast: Jitter = 0, saturation: Jitter = 0, hue: Jitter = 0) -> None:
        super().__init__()
        self.brightness = _factors("brightness", brightness)
        self.contrast = _factors("contrast", contrast)
        self.saturation = _factors("saturation", saturation)
        self.hue = _factors("hue", hue)

    def forward(self, img: Any) -> Any:
        return self._adjusted(img, *self.get_params(self.brightness, self.contrast, self.saturation, self.hue))

    @staticmethod
    def get_params(brightness: Any, contrast: Any, saturation: Any, hue: Any) -> tuple[Any, ...]:
        """The order of the adjustments as a tensor, and a factor from each range that is not None."""
        order, ranges = danlu.randperm(4, device="cpu"), (brightness, contrast, saturation, hue)
        return order, *(None if bounds is None else between(*bounds) for bounds in ranges)

    @staticmethod
    def _adjusted(img: Any, order: danlu.Tensor, *factors: float | None) -> Any:
        adjustments = (F.adjust_brightness, F.adjust_contrast, F.adjust_saturation, F.adjust_hue)
        for position in order.tolist():
            if (factor := factors[position]) is not None:
                img = adjustments[position](img, factor)
        return img


def _factors(name: str, jitter: Jitter) -> tuple[float, float] | None:
    """The range to draw from, or None if it changes nothing."""
    if jitter is None:
        return None
    neutral, least, most = (0, -0.5, 0.5) if name == "hue" else (1, 0, math.inf)
    bounds = jitter if isinstance(jitter, Sequence) else (max(neutral - jitter, least), neutral + jitter)
    if len(bounds) != 2 or not least <= bounds[0] <= bounds[1] <= most:
        raise ValueError(f"ColorJitter: {name}={jitter} gives no range of factors within [{least}, {most}].")
    return None if bounds[0] == bounds[1] == neutral else (float(bounds[0]), float(bounds[1]))
