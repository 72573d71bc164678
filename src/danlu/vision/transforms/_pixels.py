"""Conversions between pictures and tensors, and normalisation."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

import danlu
from danlu._core.arrays import copy_of, window
from danlu._core.spec import contiguous
from danlu._core.tensor import Tensor, allocate

# Pillow's modes by (channels, dtype); the first is the default.
_MODES = {
    (1, "uint8"): ["L"],
    (1, "int16"): ["I;16"],
    (1, "uint16"): ["I;16"],
    (1, "int32"): ["I"],
    (1, "float32"): ["F"],
    (2, "uint8"): ["LA"],
    (3, "uint8"): ["RGB", "YCbCr", "HSV"],
    (4, "uint8"): ["RGBA", "CMYK", "RGBX"],
}


def _planes(pixels: NDArray[Any]) -> NDArray[Any]:
    """(H, W) or (H, W, C) as (C, H, W)."""
    return pixels[None] if pixels.ndim == 2 else pixels.transpose(2, 0, 1)


def _pixels(picture: Image.Image) -> NDArray[Any]:
    if picture.mode in ("RGB", "L"):  # the same as below, at less cost
        return np.frombuffer(picture.tobytes(), np.uint8).reshape(picture.height, picture.width, len(picture.mode))
    pixels = np.asarray(picture)
    if pixels.dtype == np.bool_:
        return pixels.view(np.uint8).astype(bool)  # Pillow stores true as 255
    return pixels.astype(pixels.dtype.newbyteorder("="), copy=False)


def to_tensor(pic: Image.Image | NDArray[Any]) -> Tensor:
    """A picture, or an array (H, W) or (H, W, C), as a tensor (C, H, W). Bytes become floats in [0, 1]."""
    if isinstance(pic, np.ndarray):
        if pic.ndim not in (2, 3):
            raise ValueError(f"to_tensor: expected an array (H, W) or (H, W, C), but its shape is {pic.shape}.")
    elif isinstance(pic, Image.Image):
        pic = _pixels(pic.convert("L") if pic.mode == "1" else pic)
        if pic.dtype == np.uint16:  # torchvision's int16 turns the brighter half negative
            pic = pic.astype(np.int32)
    else:
        raise TypeError(f"to_tensor: expected a PIL image or a NumPy array, but got {type(pic).__name__}.")
    planes = _planes(pic)
    if planes.dtype != np.uint8:
        return copy_of(planes)
    dtype = danlu.get_default_dtype()
    levels = allocate(contiguous(planes.shape, dtype))
    window(levels)[...] = planes
    return levels.div_(255)


def pil_to_tensor(pic: Image.Image) -> Tensor:
    """A picture as a tensor (C, H, W) of its own values, not scaled."""
    if not isinstance(pic, Image.Image):
        raise TypeError(f"pil_to_tensor: expected a PIL image, but got {type(pic).__name__}.")
    return copy_of(_planes(_pixels(pic)))


def to_pil_image(pic: Tensor | NDArray[Any], mode: str | None = None) -> Image.Image:
    """A tensor (C, H, W) or an array (H, W, C) as a picture. Floats in [0, 1] become bytes, unless `mode` is "F"."""
    if not isinstance(pic, Tensor | np.ndarray):
        raise TypeError(f"to_pil_image: expected a tensor or a NumPy array, but got {type(pic).__name__}.")
    if pic.ndim not in (2, 3):
        raise ValueError(f"to_pil_image: expected one image of 2 or 3 dimensions, but got {tuple(pic.shape)}.")
    if isinstance(pic, Tensor):
        pic = pic.detach().cpu()
        pic = pic.float() if pic.dtype is danlu.bfloat16 else pic
        pic = (pic.permute(1, 2, 0) if pic.ndim == 3 else pic).numpy()
    pixels = np.atleast_3d(pic)
    if pixels.dtype.kind == "f" and mode != "F":
        pixels = (pixels * 255).astype(np.uint8)
    height, width, channels = pixels.shape
    modes = _MODES.get((channels, pixels.dtype.name))
    if modes is None:
        error = ValueError if channels > 4 else TypeError
        raise error(f"to_pil_image: no picture has {channels} channels of {pixels.dtype}.")
    if mode not in (None, *modes):
        raise ValueError(f"to_pil_image: {channels} channels of {pixels.dtype} make one of {modes}, not {mode!r}.")
    return Image.frombytes(mode or modes[0], (width, height), pixels.tobytes())


def convert_image_dtype(image: Tensor, dtype: danlu.dtype = danlu.float32) -> Tensor:
    """Convert so that white stays white: it is 1 in floats, and the largest value in integers."""
    if not isinstance(image, Tensor):
        raise TypeError(f"convert_image_dtype: expected a tensor, but got {type(image).__name__}.")
    source = image.dtype
    if source is dtype or (source.is_floating_point and dtype.is_floating_point):
        return image.to(dtype)
    if dtype.is_floating_point:
        return image.to(dtype) / danlu.iinfo(source).max
    if source.is_floating_point:
        if dtype.itemsize >= max(source.itemsize, 4):
            raise RuntimeError(f"convert_image_dtype: {source} is too coarse for the range of {dtype}.")
        return (image * (danlu.iinfo(dtype).max + 0.999)).to(dtype)  # every level gets an equal share of [0, 1]
    gained = danlu.iinfo(dtype).max.bit_length() - danlu.iinfo(source).max.bit_length()
    return (image.long() << gained if gained > 0 else image.long() >> -gained).to(dtype)


def to_dtype(inpt: Tensor, dtype: danlu.dtype = danlu.float32, scale: bool = False) -> Tensor:
    """Convert. With `scale`, white stays white: it is 1 in floats, and the largest value in integers."""
    if not scale:
        return inpt.to(dtype)
    if dtype.is_floating_point and not inpt.is_floating_point():  # a product, which rounds unlike the quotient
        return inpt.to(dtype) * (1 / danlu.iinfo(inpt.dtype).max)
    return convert_image_dtype(inpt, dtype)


def erase(img: Tensor, i: int, j: int, h: int, w: int, v: Tensor | float, inplace: bool = False) -> Tensor:
    """Set the rectangle of `h` by `w` at row `i` and column `j` to `v`."""
    if not isinstance(img, Tensor):
        raise TypeError(f"erase: expected a tensor, but got {type(img).__name__}. Apply ToTensor first.")
    img = img if inplace else img.clone()
    img[..., i : i + h, j : j + w] = v
    return img


def normalize(tensor: Tensor, mean: Sequence[float], std: Sequence[float], inplace: bool = False) -> Tensor:
    """(tensor - mean) / std for images (..., C, H, W), with one mean and one deviation for each channel or for all."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"normalize: expected a tensor, but got {type(tensor).__name__}. Apply ToTensor first.")
    shift, scale = _statistics(_numbers(mean), _numbers(std), tensor.shape[-3:-2], tensor.dtype, tensor.device)
    return (tensor.sub_(shift) if inplace else tensor.sub(shift)).div_(scale)


def _numbers(values: Any) -> tuple[Any, ...]:
    if isinstance(values, list | tuple) and not (values and isinstance(values[0], list | tuple)):
        return tuple(values)
    array = values.detach().cpu().double().numpy() if isinstance(values, Tensor) else np.asarray(values)
    return tuple(array.ravel().tolist())


@functools.lru_cache(maxsize=32)
def _statistics(
    mean: tuple[float, ...], std: tuple[float, ...], channels: tuple[int, ...], dtype: Any, device: Any
) -> tuple[Tensor, Tensor]:
    """The checked arguments as tensors (C, 1, 1). It runs once, where `normalize` runs for every image."""
    if not dtype.is_floating_point:
        raise TypeError(f"normalize: expected floats, but the image is {dtype}. Convert it with ToTensor or .float().")
    if not channels:
        raise ValueError("normalize: expected images (..., C, H, W), but the tensor has fewer than 3 dimensions.")
    if {len(mean), len(std)} - {1, *channels}:
        raise RuntimeError(
            f"normalize: the image has {channels[0]} channels, but mean has {len(mean)} values and std {len(std)}."
        )
    shift, scale = (danlu.tensor(values, dtype=dtype, device="cpu").view(-1, 1, 1) for values in (mean, std))
    if (scale == 0).any():
        raise ValueError(f"normalize: cannot divide by std={list(std)}, which holds a zero in {dtype}.")
    return shift.to(device), scale.to(device)
