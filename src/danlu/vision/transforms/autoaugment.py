"""Augmentations that choose among a common stock of operations."""

import enum
import functools
import math
from collections.abc import Sequence
from typing import Any

from PIL import Image

import danlu
from danlu._core.tensor import Tensor
from danlu.vision.transforms import functional as F
from danlu.vision.transforms._base import Transform, below
from danlu.vision.transforms._geometry import Fill, Interpolation, InterpolationMode, interpolation_mode
from danlu.vision.transforms._policies import POLICIES

__all__ = ["AugMix", "AutoAugment", "AutoAugmentPolicy", "RandAugment", "TrivialAugmentWide"]

_MOVES = ("ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate")
_ENHANCEMENTS = {
    "Brightness": F.adjust_brightness,
    "Color": F.adjust_saturation,
    "Contrast": F.adjust_contrast,
    "Sharpness": F.adjust_sharpness,
}
_PLAIN = {"Identity": lambda img: img, "AutoContrast": F.autocontrast, "Equalize": F.equalize, "Invert": F.invert}
_TONES = ("Posterize", "Solarize", "AutoContrast", "Equalize")
_STOCK = ("Identity", *_MOVES, *_ENHANCEMENTS, *_TONES)
_SIGNED = frozenset({*_MOVES, *_ENHANCEMENTS})


class AutoAugmentPolicy(enum.Enum):
    """The data set on which a policy was learned."""

    IMAGENET = "imagenet"
    CIFAR10 = "cifar10"
    SVHN = "svhn"


@functools.lru_cache(maxsize=1024)
def _ramp(start: float, end: float, bins: int) -> list[float]:
    return list(danlu.linspace(start, end, bins, dtype=danlu.float32, device="cpu").tolist())


class _Stock(Transform):
    # The operations at their strongest.
    _shear, _degrees, _enhancement, _bits = 0.3, 30.0, 0.9, (8, 4)

    def __init__(self, interpolation: Interpolation, fill: Fill) -> None:
        super().__init__()
        self.interpolation, self.fill = interpolation_mode(interpolation), fill

    def _shift(self, side: int) -> float:
        return 150.0 / 331.0 * side

    def _sign(self, name: str) -> int:
        return -1 if name in _SIGNED and below(2) else 1

    def _fill(self, img: Any) -> Fill:
        return self.fill

    def _operate(self, img: Any, name: str, level: int, bins: int, sign: int) -> Any:
        """One operation, with the strength `level` out of `bins`."""
        if name in _PLAIN:
            return _PLAIN[name](img)
        if name == "Posterize":
            most, least = self._bits
            return F.posterize(img, most - round(level / ((bins - 1) / (most - least))))
        if name == "Solarize":
            white = 1.0 if isinstance(img, Tensor) and img.is_floating_point() else 255.0
            return F.solarize(img, _ramp(white, 0.0, bins)[level])
        if name in _ENHANCEMENTS:
            return _ENHANCEMENTS[name](img, 1 + sign * _ramp(0.0, self._enhancement, bins)[level])
        fill = self._fill(img)
        if name == "Rotate":
            return F.rotate(img, sign * _ramp(0.0, self._degrees, bins)[level], self.interpolation, fill=fill)
        axis, pair = "XY".index(name[-1]), [0.0, 0.0]
        if name.startswith("Shear"):
            pair[axis] = math.degrees(math.atan(sign * _ramp(0.0, self._shear, bins)[level]))
            return F.affine(img, 0.0, (0, 0), 1.0, pair, self.interpolation, fill, center=(0, 0))
        pair[axis] = int(sign * _ramp(0.0, self._shift(F.get_image_size(img)[axis]), bins)[level])
        return F.affine(img, 0.0, pair, 1.0, 0.0, self.interpolation, fill)


class AutoAugment(_Stock):
    """One of the 25 pairs of operations that Cubuk et al. (2019) learned for a data set."""

    def __init__(
        self,
        policy: AutoAugmentPolicy = AutoAugmentPolicy.IMAGENET,
        interpolation: Interpolation = InterpolationMode.NEAREST,
        fill: Fill = None,
    ) -> None:
        super().__init__(interpolation, fill)
        self.policy = AutoAugmentPolicy(policy)
        self.policies = list(POLICIES[self.policy.value])

    @staticmethod
    def get_params(transform_num: int) -> tuple[int, Tensor, Tensor]:
        """Which pair to take, and for each of its operations a uniform number and a sign as 0 or 1."""
        return below(transform_num), danlu.rand(2, device="cpu"), danlu.randint(2, (2,), device="cpu")

    def forward(self, img: Any) -> Any:
        chosen, chances, signs = self.get_params(len(self.policies))
        for (name, p, level), chance, sign in zip(self.policies[chosen], chances.tolist(), signs.tolist(), strict=True):
            if chance <= p:
                img = self._operate(img, name, level or 0, 10, 1 if sign else -1)
        return img


class RandAugment(_Stock):
    """`num_ops` random operations, each with the strength `magnitude` (Cubuk et al., 2020)."""

    def __init__(
        self,
        num_ops: int = 2,
        magnitude: int = 9,
        num_magnitude_bins: int = 31,
        interpolation: Interpolation = InterpolationMode.NEAREST,
        fill: Fill = None,
    ) -> None:
        super().__init__(interpolation, fill)
        if not 0 <= magnitude < num_magnitude_bins or num_ops < 0:
            raise ValueError(
                f"RandAugment: expected num_ops >= 0 and a magnitude from 0 to {num_magnitude_bins - 1}, "
                f"but got {num_ops} and {magnitude}."
            )
        self.num_ops, self.magnitude, self.num_magnitude_bins = num_ops, magnitude, num_magnitude_bins

    def forward(self, img: Any) -> Any:
        for _ in range(self.num_ops):
            name = _STOCK[below(len(_STOCK))]
            img = self._operate(img, name, self.magnitude, self.num_magnitude_bins, self._sign(name))
        return img


class TrivialAugmentWide(_Stock):
    """One random operation with a random strength (Müller and Hutter, 2021)."""

    _shear, _degrees, _enhancement, _bits = 0.99, 135.0, 0.99, (8, 2)

    def __init__(
        self, num_magnitude_bins: int = 31, interpolation: Interpolation = InterpolationMode.NEAREST, fill: Fill = None
    ) -> None:
        super().__init__(interpolation, fill)
        self.num_magnitude_bins = num_magnitude_bins

    def _shift(self, side: int) -> float:
        return 32.0

    def forward(self, img: Any) -> Any:
        name, bins = _STOCK[below(len(_STOCK))], self.num_magnitude_bins
        return self._operate(img, name, 0 if name in _PLAIN else below(bins), bins, self._sign(name))


class AugMix(_Stock):
    """A random blend of the image with `mixture_width` chains of operations on it (Hendrycks et al., 2020)."""

    _bits = (4, 0)

    def __init__(
        self,
        severity: int = 3,
        mixture_width: int = 3,
        chain_depth: int = -1,
        alpha: float = 1.0,
        all_ops: bool = True,
        interpolation: Interpolation = InterpolationMode.BILINEAR,
        fill: Fill = None,
    ) -> None:
        super().__init__(interpolation, fill)
        if not 1 <= severity <= 10:
            raise ValueError(f"AugMix: severity must be from 1 to 10, not {severity}.")
        self.severity, self.mixture_width, self.chain_depth = severity, mixture_width, chain_depth
        self.alpha, self.all_ops = alpha, all_ops

    def _shift(self, side: int) -> float:
        return side / 3.0

    def _shares(self, images: int, parts: int) -> Sequence[Tensor]:
        shares = danlu.distributions.Dirichlet(danlu.full((images, parts), float(self.alpha))).sample()
        return list(shares.T.reshape(parts, images, 1, 1, 1))

    def forward(self, orig_img: Any) -> Any:
        image = F.pil_to_tensor(orig_img) if isinstance(orig_img, Image.Image) else orig_img
        batch = image.reshape(-1, *F.get_dimensions(image))
        stock = (*_MOVES, *_TONES, *(_ENHANCEMENTS if self.all_ops else ()))
        kept, changed = self._shares(len(batch), 2)
        blend = kept * batch
        for share in self._shares(len(batch), self.mixture_width):
            chain = batch
            for _ in range(self.chain_depth if self.chain_depth > 0 else below(4, 1)):
                name = stock[below(len(stock))]
                chain = self._operate(chain, name, 0 if name in _PLAIN else below(self.severity), 10, self._sign(name))
            blend += share * changed * chain
        blend = blend.view(image.shape).to(image.dtype)
        return blend if image is orig_img else F.to_pil_image(blend)
