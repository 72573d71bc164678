"""Resizing, cropping, padding and flipping. A picture stays a picture, and a tensor (..., C, H, W) a tensor."""

import enum
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageOps

import danlu
import danlu.nn.functional as F
from danlu._core.tensor import Tensor
from danlu.vision.transforms._cutout import Cutout

Size = int | Sequence[int]
Fill = float | Sequence[float] | None


class InterpolationMode(enum.Enum):
    """How to compute the pixels between pixels. The last three are for pictures only."""

    NEAREST = "nearest"
    NEAREST_EXACT = "nearest-exact"
    BILINEAR = "bilinear"
    BICUBIC = "bicubic"
    BOX = "box"
    HAMMING = "hamming"
    LANCZOS = "lanczos"


Interpolation = InterpolationMode | int | str
_PILLOW_METHODS = {mode: Image.Resampling[mode.name.removesuffix("_EXACT")] for mode in InterpolationMode}


def interpolation_mode(mode: Interpolation) -> InterpolationMode:
    """A mode's value, such as "bilinear", and Pillow's constants are accepted too."""
    if isinstance(mode, InterpolationMode):
        return mode
    if isinstance(mode, str):
        return InterpolationMode(mode)
    if not isinstance(mode, int):
        raise TypeError(f"interpolation must be an InterpolationMode or a constant of Pillow's, not {mode!r}.")
    return InterpolationMode[Image.Resampling(mode).name]


def pillow_method(mode: Interpolation) -> Image.Resampling:
    return _PILLOW_METHODS[interpolation_mode(mode)]


def colour_of(fill: Fill, channels: int) -> list[float]:
    """One value for all channels, or one for each."""
    colour = list(fill) if isinstance(fill, Sequence) else [fill or 0]
    if len(colour) not in (1, channels):
        raise ValueError(f"the image has {channels} channels, but fill has {len(colour)} values.")
    return colour


def as_levels(values: Tensor, dtype: danlu.dtype) -> Tensor:
    """Interpolated values in an image's dtype. Bicubic ones overshoot, which must not wrap a byte round."""
    if not dtype.is_floating_point:
        values = (values.clamp(0, 255) if dtype is danlu.uint8 else values).round()
    return values.to(dtype)


def ink(img: Image.Image, fill: Fill) -> Any:
    """`fill` as Pillow takes it for this picture."""
    colour = colour_of(fill, channels := len(img.getbands()))
    return colour[0] if img.mode == "F" else tuple(map(int, colour * (channels // len(colour))))


def height_and_width(size: Size) -> tuple[int, int]:
    """One number stands for a square."""
    sides = list(size) if isinstance(size, Sequence) else [size]
    if len(sides) not in (1, 2):
        raise ValueError(f"a size is one number or (height, width), not {size}.")
    return int(sides[0]), int(sides[-1])


def get_dimensions(img: Any) -> list[int]:
    """[channels, height, width]."""
    if type(img) is Cutout:
        return [img.channels, img.rows.shown, img.columns.shown]
    if isinstance(img, Image.Image):
        return [len(img.getbands()), img.height, img.width]
    if not isinstance(img, Tensor) or img.ndim < 2:
        found = f"a tensor of shape {tuple(img.shape)}" if isinstance(img, Tensor) else type(img).__name__
        raise TypeError(f"expected a PIL image or a tensor (..., C, H, W), but got {found}.")
    return [1, *img.shape][-3:]


def get_image_size(img: Any) -> list[int]:
    """[width, height]."""
    return get_dimensions(img)[:0:-1]


def get_image_num_channels(img: Any) -> int:
    """The number of channels."""
    return get_dimensions(img)[0]


def resize(
    img: Any,
    size: Size,
    interpolation: Interpolation = InterpolationMode.BILINEAR,
    max_size: int | None = None,
    antialias: bool | None = True,
) -> Any:
    """Resize to (height, width), or so that the shorter side is `size` and the longer at most `max_size`.

    Pictures are always antialiased.
    """
    mode, (_, *old) = interpolation_mode(interpolation), get_dimensions(img)
    height, width = resized_size(old[0], old[1], size, max_size)
    if [height, width] == old:
        return img
    if type(img) is Cutout:
        return img.resize(height, width, _PILLOW_METHODS[mode])
    if isinstance(img, Image.Image):
        return img.resize((width, height), _PILLOW_METHODS[mode])
    if not img.numel():
        return img.new_empty(*img.shape[:-2], height, width)
    if mode.value in ("box", "hamming", "lanczos"):
        raise NotImplementedError(f"resize: {mode} is for PIL images. Resize before ToTensor, or use BICUBIC.")
    smooth = mode.value in ("bilinear", "bicubic")
    planes = img.reshape(1, -1, *old)
    planes = planes if img.dtype in (danlu.float32, danlu.float64) else planes.float()
    planes = F.interpolate(planes, (height, width), mode=mode.value, antialias=smooth and bool(antialias))
    return as_levels(planes, img.dtype).reshape(*img.shape[:-2], height, width)


def resized_size(height: int, width: int, size: Size, max_size: int | None) -> tuple[int, int]:
    short, other = height_and_width(size)
    if isinstance(size, Sequence) and len(size) == 2:
        if max_size is not None:
            raise ValueError(f"resize: max_size limits the longer side, but size={size} fixes both.")
        return short, other
    long = int(short * max(height, width) / min(height, width))
    if max_size is not None and max_size <= short:
        raise ValueError(f"resize: max_size={max_size} must be greater than size={size}.")
    if max_size is not None and long > max_size:
        short, long = int(max_size * short / long), max_size
    return (long, short) if width <= height else (short, long)


def crop(img: Any, top: int, left: int, height: int, width: int) -> Any:
    """The rectangle at (top, left). What lies outside the image is zero."""
    if type(img) is Cutout:
        return img.crop(top, left, height, width)
    _, rows, columns = get_dimensions(img)
    if isinstance(img, Image.Image):
        return img.crop((left, top, left + width, top + height))
    if top >= rows or left >= columns or top + height <= 0 or left + width <= 0:
        return img.new_zeros(*img.shape[:-2], height, width)
    outside = [max(0, excess) for excess in (-left, left + width - columns, -top, top + height - rows)]
    top, left = max(top, 0), max(left, 0)
    return (F.pad(img, outside) if any(outside) else img)[..., top : top + height, left : left + width]


def center_crop(img: Any, output_size: Size) -> Any:
    """The middle of the image, with zeros round it if it is too small."""
    _, rows, columns = get_dimensions(img)
    return crop(img, *middle(rows, columns, output_size))


def middle(rows: int, columns: int, size: Size) -> tuple[int, int, int, int]:
    """(top, left, height, width) of `center_crop`."""
    height, width = height_and_width(size)
    top, left = (round(spare / 2) if spare >= 0 else -(-spare // 2) for spare in (rows - height, columns - width))
    return top, left, height, width


def five_crop(img: Any, size: Size) -> tuple[Any, ...]:
    """The corners (top left, top right, bottom left, bottom right) and the middle."""
    (height, width), (_, rows, columns) = height_and_width(size), get_dimensions(img)
    if height > rows or width > columns:
        raise ValueError(f"five_crop: an image of {rows, columns} has no part of {height, width}.")
    corners = (crop(img, top, left, height, width) for top in (0, rows - height) for left in (0, columns - width))
    return (*corners, center_crop(img, size))


def ten_crop(img: Any, size: Size, vertical_flip: bool = False) -> tuple[Any, ...]:
    """`five_crop` of the image, and of its mirror image."""
    return five_crop(img, size) + five_crop(vflip(img) if vertical_flip else hflip(img), size)


def borders(padding: Size) -> list[int]:
    """[left, top, right, bottom]."""
    widths = list(padding) if isinstance(padding, Sequence) else [padding]
    if len(widths) not in (1, 2, 4):
        raise ValueError(f"pad: padding is one, two or four numbers, not {padding}.")
    return (widths * 4)[:4]


def resized_crop(
    img: Any,
    top: int,
    left: int,
    height: int,
    width: int,
    size: Size,
    interpolation: Interpolation = InterpolationMode.BILINEAR,
    antialias: bool | None = True,
) -> Any:
    """`crop`, then `resize`."""
    return resize(crop(img, top, left, height, width), size, interpolation, antialias=antialias)


def pad(img: Any, padding: Size, fill: Fill = 0, padding_mode: str = "constant") -> Any:
    """Add a border: one width, (left and right, top and bottom) or (left, top, right, bottom). Negative ones crop.

    It is `fill` (a number, or one for each channel), or continues the image by "edge", "reflect" or "symmetric".
    """
    if padding_mode not in ("constant", "edge", "reflect", "symmetric"):
        raise ValueError(f"pad: padding_mode must be constant, edge, reflect or symmetric, not {padding_mode!r}.")
    left, top, right, bottom = widths = borders(padding)
    _, rows, columns = get_dimensions(img)
    if type(img) is Cutout:
        if padding_mode == "constant" and not fill:
            return img.crop(-top, -left, top + rows + bottom, left + columns + right)
        img = img.picture()
    if min(widths) < 0:
        cuts = [max(0, -width) for width in (left, top, right, bottom)]
        img = crop(img, cuts[1], cuts[0], rows - cuts[1] - cuts[3], columns - cuts[0] - cuts[2])
        return pad(img, [max(0, width) for width in (left, top, right, bottom)], fill, padding_mode)
    if padding_mode == "constant":
        return _framed(img, left, top, right, bottom, fill or 0)
    mode: Any = padding_mode
    down, across = np.pad(np.arange(rows), (top, bottom), mode), np.pad(np.arange(columns), (left, right), mode)
    if isinstance(img, Tensor):
        return img[..., down.tolist(), :][..., across.tolist()]
    padded = img.resize((len(across), len(down)), Image.Resampling.NEAREST)  # for its mode and palette
    pixels = np.asarray(img)[down][:, across]
    padded.frombytes((np.packbits(pixels, axis=1) if img.mode == "1" else pixels).tobytes())
    return padded


def _framed(img: Any, left: int, top: int, right: int, bottom: int, fill: Any) -> Any:
    channels, rows, columns = get_dimensions(img)
    colour = colour_of(fill, channels)
    if isinstance(img, Image.Image):
        return ImageOps.expand(img, (left, top, right, bottom), ink(img, fill))
    if len(colour) == 1:
        return F.pad(img, [left, right, top, bottom], value=colour[0])
    framed = (
        img.new_tensor(colour).view(-1, 1, 1).repeat(*img.shape[:-3], 1, top + rows + bottom, left + columns + right)
    )
    framed[..., top : top + rows, left : left + columns] = img
    return framed


def hflip(img: Any) -> Any:
    """Swap left and right."""
    if type(img) is Cutout:
        return img.flip(horizontally=True)
    get_dimensions(img)
    return img.flip(-1) if isinstance(img, Tensor) else ImageOps.mirror(img)


def vflip(img: Any) -> Any:
    """Swap top and bottom."""
    if type(img) is Cutout:
        return img.flip(horizontally=False)
    get_dimensions(img)
    return img.flip(-2) if isinstance(img, Tensor) else ImageOps.flip(img)
