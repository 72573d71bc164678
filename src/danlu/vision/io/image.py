"""Decoding and encoding images. Pillow does the work, so every decoder takes `mode` and the same rules hold for all."""

import enum
import io
import os
from pathlib import Path
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageSequence

import danlu
from danlu._core.arrays import copy_of
from danlu._core.devices import DeviceLike
from danlu._core.tensor import Tensor
from danlu.vision import _decoding
from danlu.vision.io._deep_png import deep_png

__all__ = [
    "ImageReadMode",
    "decode_gif",
    "decode_image",
    "decode_jpeg",
    "decode_png",
    "decode_webp",
    "encode_jpeg",
    "encode_png",
    "read_file",
    "read_image",
    "write_file",
    "write_jpeg",
    "write_png",
]

PathLike = str | os.PathLike[str]


class ImageReadMode(enum.Enum):
    """The channels to decode to. `UNCHANGED` gives those of the file."""

    UNCHANGED = 0
    GRAY = 1
    GRAY_ALPHA = 2
    RGB = 3
    RGB_ALPHA = 4
    RGBA = 4


_PILLOW_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}  # by the number of channels, which is also a mode's value
_SIGNATURES = {"JPEG": (0, b"\xff\xd8"), "PNG": (0, b"\x89PNG"), "GIF": (0, b"GIF8"), "WebP": (8, b"WEBP")}
_LUMA = (0.2989, 0.587, 0.114)
_UNCHANGED = ImageReadMode.UNCHANGED


def read_file(path: PathLike) -> Tensor:
    """The bytes of a file, as a tensor."""
    return _as_tensor(_contents(path))


def write_file(filename: PathLike, data: Tensor) -> None:
    """Write a tensor of bytes to a file."""
    Path(filename).write_bytes(_as_bytes("write_file", data))


def read_image(path: PathLike, mode: ImageReadMode | str = _UNCHANGED, apply_exif_orientation: bool = False) -> Tensor:
    """An image file as a tensor (C, H, W) of `uint8`, or of `uint16` if it has 16 bits. An animated GIF has frames."""
    return _decoded(_contents(path), os.fsdecode(path), mode, apply_exif_orientation)


def decode_image(
    input: Tensor | PathLike, mode: ImageReadMode | str = _UNCHANGED, apply_exif_orientation: bool = False
) -> Tensor:
    """As `read_image`, from a path or from a tensor of the file's bytes."""
    if isinstance(input, str | os.PathLike):
        return read_image(input, mode, apply_exif_orientation)
    return _decoded(_as_bytes("decode_image", input), "decode_image: the input", mode, apply_exif_orientation)


def decode_png(input: Tensor, mode: ImageReadMode | str = _UNCHANGED, apply_exif_orientation: bool = False) -> Tensor:
    """`decode_image` for the bytes of a PNG file."""
    return _decoded(*_of_format("PNG", input), mode, apply_exif_orientation)


def decode_webp(input: Tensor, mode: ImageReadMode | str = _UNCHANGED) -> Tensor:
    """`decode_image` for the bytes of a WebP file."""
    return _decoded(*_of_format("WebP", input), mode, False)


def decode_gif(input: Tensor) -> Tensor:
    """The bytes of a GIF file as (3, H, W), or as (N, 3, H, W) if it has several frames."""
    return _decoded(*_of_format("GIF", input), _UNCHANGED, False)


def decode_jpeg(
    input: Tensor | list[Tensor],
    mode: ImageReadMode | str = _UNCHANGED,
    device: DeviceLike = "cpu",
    apply_exif_orientation: bool = False,
) -> Any:
    """`decode_image` for the bytes of a JPEG file, or for a list of them. It decodes on the CPU, then moves."""
    if isinstance(input, list):
        return [decode_jpeg(data, mode, device, apply_exif_orientation) for data in input]
    return _decoded(*_of_format("JPEG", input), mode, apply_exif_orientation).to(device)


def _contents(path: PathLike) -> bytes:
    try:
        return Path(path).read_bytes()
    except FileNotFoundError as error:
        raise _Missing(error.errno, error.strerror, error.filename) from None


class _Missing(FileNotFoundError, RuntimeError):
    """torchvision's programs catch the latter."""


def _as_tensor(data: bytes) -> Tensor:
    return copy_of(np.frombuffer(data, np.uint8))


def _as_bytes(caller: str, data: Tensor) -> bytes:
    if not isinstance(data, Tensor) or data.dtype is not danlu.uint8 or data.ndim != 1:
        found = f"{data.dtype} of shape {tuple(data.shape)}" if isinstance(data, Tensor) else type(data).__name__
        raise RuntimeError(f"{caller}: expected a file's bytes as a uint8 tensor of one dimension, but got {found}.")
    return bytes(data.cpu().numpy().tobytes())


def _of_format(format: str, input: Tensor) -> tuple[bytes, str]:
    caller = f"decode_{format.lower()}"
    data, (start, signature) = _as_bytes(caller, input), _SIGNATURES[format]
    if not data.startswith(signature, start):
        raise RuntimeError(f"{caller}: the input is not a {format} file. decode_image takes any format.")
    return data, f"{caller}: the input"


def _decoded(data: bytes, name: str, mode: ImageReadMode | str, upright: bool) -> Tensor:
    if isinstance(mode, str) and mode.upper() not in ImageReadMode.__members__:
        raise ValueError(f"mode must be one of {', '.join(ImageReadMode.__members__)}, not {mode!r}.")
    channels = (ImageReadMode[mode.upper()] if isinstance(mode, str) else ImageReadMode(mode)).value
    picture = _decoding.decode(data, name)
    deep = _decoding.sixteen_bit_greys(picture)
    if deep is not None or (deep := deep_png(data, name)) is not None:
        pixels: NDArray[Any] = _deep_channels(np.atleast_3d(deep), channels)
    elif picture.format == "GIF":
        with _decoding.naming(name):
            frames = [_channels(frame, channels or 3, name) for frame in ImageSequence.Iterator(picture)]
        pixels = np.stack(frames) if len(frames) > 1 else frames[0]
    else:
        pixels = _channels(_luma(data, name) if channels == 1 and picture.format == "JPEG" else picture, channels, name)
    return copy_of(np.moveaxis(_turned(pixels, _decoding.orientation_in(data, name) if upright else 1), -1, -3))


def _luma(data: bytes, name: str) -> Image.Image:
    """A JPEG file stores its greys, which are truer than those computed from its colours."""
    with _decoding.naming(name):
        picture = Image.open(io.BytesIO(data))
        picture.draft("L", None)
        picture.load()
    return picture


def _channels(picture: Image.Image, channels: int, name: str) -> NDArray[Any]:
    if channels or picture.mode == "1":
        picture = _decoding.in_mode(picture, _PILLOW_MODES[channels or 1], name)
    return np.atleast_3d(np.asarray(picture))


def _deep_channels(pixels: NDArray[np.uint16], channels: int) -> NDArray[Any]:
    if channels in (0, pixels.shape[2]):
        return pixels
    colour, alpha = np.split(pixels, [3 if pixels.shape[2] > 2 else 1], axis=2)
    if channels > 2:
        colour = np.broadcast_to(colour, (*colour.shape[:2], 3))
    elif colour.shape[2] == 3:
        colour = np.rint(colour @ np.array(_LUMA) / sum(_LUMA))[..., None].astype(np.uint16)
    if channels in (1, 3):
        return colour
    return np.concatenate([colour, alpha if alpha.size else np.full_like(colour[..., :1], 65535)], axis=2)


def _turned(pixels: NDArray[Any], orientation: int) -> NDArray[Any]:
    """Pixels (..., H, W, C) the way up that the EXIF orientation asks for."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(-3, -2)
    return pixels[..., :: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1, :]


@overload
def encode_jpeg(input: Tensor, quality: int = 75) -> Tensor: ...
@overload
def encode_jpeg(input: list[Tensor], quality: int = 75) -> list[Tensor]: ...
def encode_jpeg(input: Tensor | list[Tensor], quality: int = 75) -> Tensor | list[Tensor]:
    """The bytes of a JPEG file, from a `uint8` image (1 or 3, H, W), or from each of a list."""
    if not 1 <= quality <= 100:
        raise ValueError(f"encode_jpeg: quality must be from 1 to 100, not {quality}.")
    if isinstance(input, list):
        return [encode_jpeg(image, quality) for image in input]
    return _encoded(input, "JPEG", (1, 3), quality=quality)


def encode_png(input: Tensor, compression_level: int = 6) -> Tensor:
    """The bytes of a PNG file, from a `uint8` image (C, H, W) of up to four channels."""
    if not 0 <= compression_level <= 9:
        raise RuntimeError(f"encode_png: compression_level must be from 0 to 9, not {compression_level}.")
    return _encoded(input, "PNG", (1, 2, 3, 4), compress_level=compression_level)


def write_jpeg(input: Tensor, filename: PathLike, quality: int = 75) -> None:
    """`encode_jpeg`, into a file."""
    write_file(filename, encode_jpeg(input, quality))


def write_png(input: Tensor, filename: PathLike, compression_level: int = 6) -> None:
    """`encode_png`, into a file."""
    write_file(filename, encode_png(input, compression_level))


def _encoded(image: Tensor, format: str, channels: tuple[int, ...], **settings: int) -> Tensor:
    if image.dtype is not danlu.uint8 or image.ndim != 3 or image.shape[0] not in channels or not image.numel():
        raise RuntimeError(
            f"encode_{format.lower()}: expected a uint8 image (C, H, W) with C among {channels}, "
            f"but got {image.dtype} of shape {tuple(image.shape)}."
        )
    count, height, width = image.shape
    picture = Image.frombytes(_PILLOW_MODES[count], (width, height), image.cpu().permute(1, 2, 0).numpy().tobytes())
    picture.save(file := io.BytesIO(), format, **settings)
    return _as_tensor(file.getvalue())
