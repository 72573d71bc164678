"""Transforms of the values of images. Masks, boxes and key points pass unchanged."""

from collections.abc import Sequence
from typing import Any

import danlu
from danlu.vision import transforms as classic
from danlu.vision import tv_tensors
from danlu.vision.transforms import _chains
from danlu.vision.transforms._base import below, between, happens
from danlu.vision.transforms._colour_transforms import _Sometimes
from danlu.vision.transforms._geometry import Fill
from danlu.vision.transforms.autoaugment import _SIGNED, _Stock
from danlu.vision.transforms.v2 import functional as F
from danlu.vision.transforms.v2._geometric import ImagesOnly, fill_for
from danlu.vision.transforms.v2._transform import Params, Sometimes, Transform, query_chw
from danlu.vision.transforms.v2.functional._kinds import is_image, like, plain


class _OnImages(Transform):
    """By default, what the classic transform that it also derives from does."""

    def _image(self, image: Any, params: Params) -> Any:
        return super(Transform, self).forward(image)

    def transform(self, inpt: Any, params: Params) -> Any:
        return like(self._image(plain(inpt), params), inpt) if is_image(inpt) else inpt


class _SometimesOnImages(_OnImages, Sometimes, _Sometimes):
    def _image(self, image: Any, params: Params) -> Any:
        return self._changed(image)


class Grayscale(_OnImages, classic.Grayscale):
    """The image in greys, with one channel or three."""


class Normalize(_OnImages, classic.Normalize):
    """(image - mean) / std, channel by channel."""


class ConvertImageDtype(_OnImages, classic.ConvertImageDtype):
    """The same as `ToDtype` with `scale=True`."""

    def _image(self, image: Any, params: Params) -> Any:
        return F.to_dtype(image, self.dtype, scale=True) if isinstance(image, danlu.Tensor) else image


class LinearTransformation(_OnImages, classic.LinearTransformation):
    """(flattened image - mean_vector) @ transformation_matrix, in the image's shape."""


class RandomGrayscale(_SometimesOnImages, classic.RandomGrayscale):
    """With probability `p` the image in greys, with as many channels as before."""


class RandomInvert(_SometimesOnImages, classic.RandomInvert):
    """With probability `p`, the negative."""


class RandomPosterize(_SometimesOnImages, classic.RandomPosterize):
    """With probability `p`, keep only the upper `bits` of each level."""


class RandomSolarize(_SometimesOnImages, classic.RandomSolarize):
    """With probability `p`, invert the levels from `threshold` up."""


class RandomAdjustSharpness(_SometimesOnImages, classic.RandomAdjustSharpness):
    """With probability `p`, sharpen, or below a factor of 1 blur."""


class RandomAutocontrast(_SometimesOnImages, classic.RandomAutocontrast):
    """With probability `p`, stretch each channel from black to white."""


class RandomEqualize(_SometimesOnImages, classic.RandomEqualize):
    """With probability `p`, flatten each channel's histogram."""


class ColorJitter(_OnImages, classic.ColorJitter):
    """Four adjustments in random order. Each takes a range of factors, or how far they may stray from no change."""

    def make_params(self, flat_inputs: list[Any]) -> Params:
        return {"draws": self.get_params(self.brightness, self.contrast, self.saturation, self.hue)}

    def _image(self, image: Any, params: Params) -> Any:
        return self._adjusted(image, *params["draws"])


class GaussianBlur(_OnImages, classic.GaussianBlur):
    """Blur, with a deviation that is `sigma` or is drawn from that range."""

    def make_params(self, flat_inputs: list[Any]) -> Params:
        return {"sigma": self.get_params(self.sigma[0], self.sigma[-1])}

    def _image(self, image: Any, params: Params) -> Any:
        return F.gaussian_blur(image, self.kernel_size, params["sigma"])


class RandomErasing(_OnImages, Sometimes, classic.RandomErasing):
    """With probability `p`, overwrite a rectangle of the image."""

    def make_params(self, flat_inputs: list[Any]) -> Params:
        blank = danlu.empty(0, *query_chw(flat_inputs))
        place = self._place(blank)
        return {} if place[-1] is blank else dict(zip("ijhwv", place, strict=True))

    def _image(self, image: Any, params: Params) -> Any:
        return F.erase(image, **params, inplace=self.inplace) if params else image


class RGB(_OnImages):
    """Three channels from a grey image."""

    def _image(self, image: Any, params: Params) -> Any:
        return F.grayscale_to_rgb(image)


class RandomChannelPermutation(_OnImages):
    """The channels in random order."""

    def make_params(self, flat_inputs: list[Any]) -> Params:
        return {"permutation": danlu.randperm(query_chw(flat_inputs)[0]).tolist()}

    def _image(self, image: Any, params: Params) -> Any:
        return F.permute_channels(image, params["permutation"])


class GaussianNoise(_OnImages):
    """Add normal noise. `mean` and `sigma` are shares of white."""

    def __init__(self, mean: float = 0.0, sigma: float = 0.1, clip: bool = True) -> None:
        super().__init__()
        self.mean, self.sigma, self.clip = mean, sigma, clip

    def _image(self, image: Any, params: Params) -> Any:
        return F.gaussian_noise(image, self.mean, self.sigma, self.clip)


class JPEG(_OnImages):
    """Compress and decompress, with this quality or one from this range."""

    def __init__(self, quality: int | Sequence[int]) -> None:
        super().__init__()
        self.quality = [quality, quality] if isinstance(quality, int) else quality
        if not 1 <= self.quality[0] <= self.quality[1] <= 100:
            raise ValueError(f"JPEG: quality must be from 1 to 100, not {quality}.")

    def make_params(self, flat_inputs: list[Any]) -> Params:
        return {"quality": below(self.quality[1] + 1, self.quality[0])}

    def _image(self, image: Any, params: Params) -> Any:
        return F.jpeg(image, params["quality"])


class RandomPhotometricDistort(_OnImages):
    """Four adjustments and a shuffle of the channels, each with probability `p` (SSD)."""

    def __init__(
        self,
        brightness: tuple[float, float] = (0.875, 1.125),
        contrast: tuple[float, float] = (0.5, 1.5),
        saturation: tuple[float, float] = (0.5, 1.5),
        hue: tuple[float, float] = (-0.05, 0.05),
        p: float = 0.5,
    ) -> None:
        super().__init__()
        self.brightness, self.contrast, self.saturation, self.hue, self.p = brightness, contrast, saturation, hue, p

    def make_params(self, flat_inputs: list[Any]) -> Params:
        ranges = (self.brightness, self.contrast, self.saturation, self.hue)
        factors = [between(*bounds) if happens(self.p) else None for bounds in ranges]
        order = danlu.tensor([0, 1, 2, 3] if happens(0.5) else [0, 2, 3, 1])  # contrast early or last
        channels = danlu.randperm(query_chw(flat_inputs)[0]).tolist() if happens(self.p) else None
        return {"draws": (order, *factors), "channels": channels}

    def _image(self, image: Any, params: Params) -> Any:
        image = classic.ColorJitter._adjusted(image, *params["draws"])
        return F.permute_channels(image, params["channels"]) if params["channels"] else image


class _Augmenting(_OnImages, ImagesOnly, _Stock):
    def make_params(self, flat_inputs: list[Any]) -> Params:
        if len(flat_inputs) != 1:
            raise TypeError(f"{type(self).__name__}: expected one image in the sample, but found {len(flat_inputs)}.")
        return {}

    def _sign(self, name: str) -> int:
        return -1 if name in _SIGNED and between(0, 1) <= 0.5 else 1

    def _fill(self, img: Any) -> Fill:
        by_kind = isinstance(self.fill, dict) and tv_tensors.Image in self.fill and F.is_pure_tensor(img)
        return fill_for(self.fill, F.to_image(img) if by_kind else img)  # it was unwrapped on its way here


class RandAugment(_Augmenting, classic.RandAugment):
    """`num_ops` random operations, each with the strength `magnitude`."""


class TrivialAugmentWide(_Augmenting, classic.TrivialAugmentWide):
    """One random operation with a random strength."""


class AugMix(_Augmenting, classic.AugMix):
    """A random blend of the image with `mixture_width` chains of operations on it."""


class AutoAugment(_Augmenting, classic.AutoAugment):
    """One of the 25 pairs of operations that were learned for a data set."""

    def _image(self, image: Any, params: Params) -> Any:
        for name, p, level in self.policies[below(len(self.policies))]:
            if between(0, 1) <= p:
                image = self._operate(image, name, level or 0, 10, self._sign(name))
        return image


_chains.LEVELS[Normalize] = _chains.normalization
