"""Changes of colour and tone, and filters, for a picture or of a tensor (..., C, H, W)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

import danlu
import danlu.nn.functional as F
from danlu._core.tensor import Tensor
from danlu.vision.transforms._geometry import Size, get_dimensions, height_and_width
from danlu.vision.transforms._pixels import convert_image_dtype, pil_to_tensor, to_pil_image


def _is_grey(img: Tensor) -> bool:
    channels = get_dimensions(img)[0]
    if channels not in (1, 3) or img.ndim < 3:
        raise TypeError(f"expected images (..., C, H, W) with 1 or 3 channels, but the shape is {tuple(img.shape)}.")
    return channels == 1


def _white(img: Tensor) -> int:
    return 1 if img.is_floating_point() else danlu.iinfo(img.dtype).max


def rgb_to_grayscale(img: Any, num_output_channels: int = 1) -> Any:
    """Luma by ITU-R 601, in one channel or three equal ones."""
    if num_output_channels not in (1, 3):
        raise ValueError(f"rgb_to_grayscale: num_output_channels must be 1 or 3, not {num_output_channels}.")
    if isinstance(img, Image.Image):
        return img.convert("L").convert("L" if num_output_channels == 1 else "RGB")
    if not _is_grey(img):
        red, green, blue = img.split(1, dim=-3)
        img = (0.2989 * red + 0.587 * green + 0.114 * blue).to(img.dtype)
    return danlu.cat([img] * num_output_channels, dim=-3)


def _checked(name: str, factor: float) -> float:
    if factor < 0:
        raise ValueError(f"adjust_{name}: the factor cannot be negative, but it is {factor}.")
    return float(factor)  # a whole number would multiply bytes as bytes


def _away_from(base: Tensor | float, img: Tensor, factor: float) -> Tensor:
    """`base` at factor 0, `img` at 1, and on along that line."""
    return (factor * img + (1.0 - factor) * base).clamp(0, _white(img)).to(img.dtype)


def adjust_brightness(img: Any, brightness_factor: float) -> Any:
    """0 gives black, and 1 the image."""
    factor = _checked("brightness", brightness_factor)
    if isinstance(img, Image.Image):
        return ImageEnhance.Brightness(img).enhance(factor)
    get_dimensions(img)
    return _away_from(0.0, img, factor)


def adjust_contrast(img: Any, contrast_factor: float) -> Any:
    """0 gives the image's mean grey, and 1 the image."""
    factor = _checked("contrast", contrast_factor)
    if isinstance(img, Image.Image):
        return ImageEnhance.Contrast(img).enhance(factor)
    return _away_from((rgb_to_grayscale(img) * 1.0).mean((-3, -2, -1), keepdim=True), img, factor)


def adjust_saturation(img: Any, saturation_factor: float) -> Any:
    """0 gives the image in greys, and 1 the image."""
    factor = _checked("saturation", saturation_factor)
    if isinstance(img, Image.Image):
        return ImageEnhance.Color(img).enhance(factor)
    return img if _is_grey(img) else _away_from(rgb_to_grayscale(img), img, factor)


def adjust_hue(img: Any, hue_factor: float) -> Any:
    """Turn every colour by this share, at most a half either way, of the colour wheel."""
    if abs(hue_factor) > 0.5:
        raise ValueError(f"adjust_hue: the factor must lie in [-0.5, 0.5], but it is {hue_factor}.")
    if isinstance(img, Image.Image):
        if Image.getmodebase(img.mode) == "L":
            return img
        hue, *rest = img.convert("HSV").split()
        hue = hue.point([(level + int(hue_factor * 255)) % 256 for level in range(256)])
        return Image.merge("HSV", (hue, *rest)).convert(img.mode)
    if _is_grey(img):
        return img
    if img.is_floating_point():
        return _turned(img, hue_factor)
    return (_turned(img / _white(img), hue_factor) * (_white(img) + 0.999)).to(img.dtype)


def _turned(rgb: Tensor, share: float) -> Tensor:
    """With the hue h in sixths of the wheel, channel n of (5, 3, 1) is max - chroma * clamp(min(k, 4 - k), 0, 1),
    where k = (n + h) mod 6."""
    red, green, blue = rgb.split(1, dim=-3)
    highest = rgb.amax(-3, keepdim=True)
    chroma = highest - rgb.amin(-3, keepdim=True)
    unit = chroma.masked_fill(chroma == 0, 1)
    hue = danlu.where(green == highest, (blue - red) / unit + 2, (red - green) / unit + 4)
    hue = danlu.where(red == highest, (green - blue) / unit, hue)
    k = (rgb.new_tensor([5, 3, 1]).view(3, 1, 1) + hue + 6 * share).remainder(6)
    return highest - chroma * danlu.minimum(k, 4 - k).clamp(0, 1)


def to_grayscale(img: Any, num_output_channels: int = 1) -> Any:
    """The same as `rgb_to_grayscale`."""
    return rgb_to_grayscale(img, num_output_channels)


def adjust_gamma(img: Any, gamma: float, gain: float = 1) -> Any:
    """gain * x ** gamma, where x is 1 for white."""
    _checked("gamma", gamma)
    if isinstance(img, Image.Image):
        curve = [int(255.999 * gain * (level / 255) ** gamma) for level in range(256)]
        return img.convert("RGB").point(curve * 3).convert(img.mode)
    unit = img if img.is_floating_point() else convert_image_dtype(img)
    return convert_image_dtype((gain * unit**gamma).clamp(0, 1), img.dtype)


def invert(img: Any) -> Any:
    """The negative."""
    return ImageOps.invert(img) if isinstance(img, Image.Image) else _white(img) - img


def posterize(img: Any, bits: int) -> Any:
    """Keep only the upper `bits` of each level."""
    if not 0 <= bits <= 8:
        raise ValueError(f"posterize: bits must be from 0 to 8, not {bits}.")
    if isinstance(img, Image.Image):
        return ImageOps.posterize(img, bits)
    if img.is_floating_point():
        return (img * 2**bits).floor().clamp(0, 2**bits - 1) / 2**bits
    return img & (_white(img) + 1 - ((_white(img) + 1) >> bits))


def solarize(img: Any, threshold: float) -> Any:
    """Invert the levels from `threshold` up."""
    if isinstance(img, Image.Image):
        return ImageOps.solarize(img, threshold)  # type: ignore[arg-type]
    if threshold > _white(img):
        raise TypeError(f"solarize: the threshold {threshold} is above white, which is {_white(img)} in {img.dtype}.")
    return danlu.where(img >= threshold, invert(img), img)


def autocontrast(img: Any) -> Any:
    """Stretch each channel so that its darkest pixel is black and its lightest white."""
    if isinstance(img, Image.Image):
        return ImageOps.autocontrast(img)
    values = img if img.is_floating_point() else img.float()
    low, high = values.amin((-2, -1), keepdim=True), values.amax((-2, -1), keepdim=True)
    stretched = (values - low) * (_white(img) / (high - low).masked_fill(high == low, 1))
    return danlu.where(high == low, values, stretched).clamp(0, _white(img)).to(img.dtype)


def equalize(img: Any) -> Any:
    """Flatten the histogram of each channel, over 256 levels."""
    if isinstance(img, Image.Image):
        return ImageOps.equalize(img)
    planes = convert_image_dtype(img.detach(), danlu.uint8).reshape(-1, *img.shape[-2:]).cpu().numpy()
    flattened = np.array([np.asarray(ImageOps.equalize(Image.fromarray(plane))) for plane in planes], np.uint8)
    return convert_image_dtype(danlu.tensor(flattened, device=img.device).view(img.shape), img.dtype)


def _filtered(img: Tensor, kernel: Tensor, keep_size: bool) -> Tensor:
    planes = img.reshape(1, -1, *img.shape[-2:])
    planes, (height, width) = planes if img.is_floating_point() else planes.float(), kernel.shape
    if keep_size:
        planes = F.pad(planes, [width // 2] * 2 + [height // 2] * 2, "reflect")
    planes = F.conv2d(planes, kernel.to(planes).expand(planes.shape[1], 1, height, width), groups=planes.shape[1])
    planes = planes if img.is_floating_point() else planes.round()
    return planes.to(img.dtype).reshape(*img.shape[:-2], *planes.shape[-2:])


def adjust_sharpness(img: Any, sharpness_factor: float) -> Any:
    """0 gives a blurred image, 1 the image, and 2 a sharpened one."""
    factor = _checked("sharpness", sharpness_factor)
    if isinstance(img, Image.Image):
        return ImageEnhance.Sharpness(img).enhance(factor)
    if min(get_dimensions(img)[1:]) < 3:
        return img
    blurred = img.clone()
    blurred[..., 1:-1, 1:-1] = _filtered(img, danlu.tensor([[1, 1, 1], [1, 5, 1], [1, 1, 1]]) / 13, keep_size=False)
    return _away_from(blurred, img, factor)


def gaussian_blur(img: Any, kernel_size: Size, sigma: float | Sequence[float] | None = None) -> Any:
    """Blur. The odd sizes and the deviations are (along x, along y); the latter by default 0.15 * size + 0.35."""
    sizes = height_and_width(kernel_size)
    deviations = [0.15 * size + 0.35 for size in sizes] if sigma is None else np.ravel(sigma).tolist()
    if any(size < 1 or size % 2 == 0 for size in sizes) or len(deviations) not in (1, 2) or min(deviations) <= 0:
        raise ValueError(f"gaussian_blur: expected odd sizes and positive deviations, not {kernel_size} and {sigma}.")
    if isinstance(img, Image.Image):
        return to_pil_image(gaussian_blur(pil_to_tensor(img), kernel_size, sigma), img.mode)
    get_dimensions(img)
    across, down = (
        np.exp(-0.5 * ((np.arange(size) - size // 2) / deviation) ** 2)
        for size, deviation in zip(sizes, (deviations[0], deviations[-1]), strict=True)
    )
    values = img if img.is_floating_point() else img.float()
    for kernel in (across[None] / across.sum(), down[:, None] / down.sum()):
        values = _filtered(values, danlu.tensor(kernel), keep_size=True)
    return values if img.is_floating_point() else values.round().to(img.dtype)
