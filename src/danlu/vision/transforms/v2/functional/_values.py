"""The functions on the values of images that the classic set lacks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

import danlu
from danlu._core.tensor import Tensor
from danlu.vision import io, tv_tensors
from danlu.vision.transforms import _pixels
from danlu.vision.transforms._geometry import get_dimensions
from danlu.vision.transforms.v2.functional._kinds import POINTS, dispatching, for_images, like, plain


def to_image(inpt: Any) -> tv_tensors.Image:
    """A picture, an array (H, W, C) or a tensor as an `Image` (C, H, W), not scaled."""
    if isinstance(inpt, np.ndarray):
        inpt = danlu.tensor(np.atleast_3d(inpt)).permute(2, 0, 1).contiguous()
    if not isinstance(inpt, Tensor | Image.Image):
        raise TypeError(f"to_image: expected a tensor, a PIL image or an array, but got {type(inpt).__name__}.")
    return tv_tensors.Image(inpt)


@dispatching(tv_tensors.Mask, *POINTS)
def to_dtype(inpt: Tensor, dtype: danlu.dtype = danlu.float32, scale: bool = False) -> Any:
    """Convert. With `scale`, an image's white stays white: it is 1 in floats, and the largest value in integers."""
    if not isinstance(inpt, Tensor):
        raise TypeError(f"to_dtype: expected a tensor, but got {type(inpt).__name__}. Apply to_image first.")
    return like(_pixels.to_dtype(plain(inpt), dtype, scale and not isinstance(inpt, (tv_tensors.Mask, *POINTS))), inpt)


@for_images
def grayscale_to_rgb(inpt: Any) -> Any:
    """Three equal channels from one. A tensor with more is returned as it is."""
    if not isinstance(inpt, Tensor):
        return inpt.convert("RGB")
    return inpt.repeat(*[1] * (inpt.ndim - 3), 3, 1, 1) if get_dimensions(inpt)[0] == 1 else inpt


@for_images
def permute_channels(inpt: Any, permutation: Sequence[int]) -> Any:
    """Channel i of the result is channel `permutation[i]`."""
    order = list(map(int, permutation))
    if len(order) != get_dimensions(inpt)[0]:
        raise ValueError(f"permute_channels: {order} does not fit {get_dimensions(inpt)[0]} channels.")
    if isinstance(inpt, Image.Image):
        return Image.merge(inpt.mode, [inpt.getchannel(channel) for channel in order])
    return inpt[..., order, :, :]


@for_images
def erase(inpt: Any, i: int, j: int, h: int, w: int, v: Tensor, inplace: bool = False) -> Any:
    """Set the rectangle of `h` by `w` at row `i` and column `j` to `v`."""
    if isinstance(inpt, Image.Image):
        return _pixels.to_pil_image(_pixels.erase(_pixels.pil_to_tensor(inpt), i, j, h, w, v, True), inpt.mode)
    return _pixels.erase(inpt, i, j, h, w, v, inplace)


@for_images
def gaussian_noise(inpt: Tensor, mean: float = 0.0, sigma: float = 0.1, clip: bool = True) -> Tensor:
    """Add normal noise to floats or bytes. `mean` and `sigma` are shares of white."""
    if not isinstance(inpt, Tensor) or not (inpt.is_floating_point() or inpt.dtype is danlu.uint8) or sigma < 0:
        raise ValueError("gaussian_noise: expected a tensor of floats or bytes, and a sigma that is not negative.")
    if inpt.is_floating_point():
        noisy = inpt + (mean + danlu.randn_like(inpt) * sigma)
        return noisy.clamp(0, 1) if clip else noisy
    noisy = inpt + (mean * 255 + danlu.randn_like(inpt, dtype=danlu.float32) * (sigma * 255)).to(danlu.int16)
    return (noisy.clamp(0, 255) if clip else noisy).to(danlu.uint8)


@for_images
def jpeg(image: Any, quality: int) -> Any:
    """The image after it has been saved as a JPEG file of this quality."""
    if isinstance(image, Image.Image):
        return _pixels.to_pil_image(jpeg(_pixels.pil_to_tensor(image), quality))
    files = io.encode_jpeg(list(image.reshape(-1, *image.shape[-3:])), quality)
    return danlu.stack(io.decode_jpeg(files, device=image.device)).view(image.shape)
