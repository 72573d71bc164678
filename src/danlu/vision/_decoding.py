"""Image files as pictures. Every reader comes through here, so that all follow the same rules.

Pixels come as they are stored: an EXIF orientation is applied only on request, in whatever format.
"""

import contextlib
import io
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

# By EXIF orientation: what undoes the turn that Pillow gives a TIFF file, and no other format, as it loads.
_AS_STORED = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


class BrokenImage(OSError, RuntimeError):
    """Programs catch Pillow's `OSError` from a data set, and torchvision's `RuntimeError` from `read_image`."""


class _NotAnImage(BrokenImage, UnidentifiedImageError):
    pass


@contextlib.contextmanager
def naming(name: object) -> Iterator[None]:
    """Pillow's own messages seldom say which file is at fault."""
    try:
        yield
    except UnidentifiedImageError:
        raise _NotAnImage(f"{name} is cut short or is not an image: it starts like no known format.") from None
    except Image.DecompressionBombError as error:
        raise BrokenImage(f"{name} is too large to open. Raise PIL.Image.MAX_IMAGE_PIXELS. ({error})") from error
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders fail in many ways.
        raise BrokenImage(f"{name} is cut short or is not an image ({error}).") from error


def decode(data: bytes, name: object) -> Image.Image:
    """The first frame of an encoded image, in its own mode. `name` is for errors."""
    with naming(name):
        picture = Image.open(io.BytesIO(data))
        picture.load()
    turn = _AS_STORED.get(orientation_in(data, name)) if picture.format == "TIFF" else None
    return picture if turn is None else picture.transpose(turn)


def orientation_in(data: bytes, name: object) -> int:
    """The EXIF orientation of an encoded image: 1 if it is stored upright, or if its EXIF block is damaged."""
    with naming(name):
        picture = Image.open(io.BytesIO(data))
    try:
        orientation = picture.getexif().get(ExifTags.Base.Orientation)
    except Exception:  # Damaged pixels are for `decode` to name.
        return 1
    return orientation if isinstance(orientation, int) else 1


def load(path: str | os.PathLike[str]) -> Image.Image:
    with open(path, "rb") as file:
        return decode(file.read(), os.fsdecode(path))


def sixteen_bit_greys(picture: Image.Image) -> NDArray[np.uint16] | None:
    """The values of a grey picture of 16 bits, which Pillow opens in one of several modes."""
    if picture.mode.startswith("I;16") or (picture.mode == "I" and picture.format in ("PNG", "PPM")):
        return np.asarray(picture).astype(np.uint16)
    return None


def in_mode(picture: Image.Image, mode: str, name: object) -> Image.Image:
    """The picture in a mode of 8 bits. Pillow's own conversion would clip deeper values, and so make them white."""
    if picture.mode == mode:
        return picture
    if (greys := sixteen_bit_greys(picture)) is not None:
        picture = Image.fromarray((greys >> 8).astype(np.uint8))
    elif picture.mode in ("I", "F"):
        picture = Image.fromarray(_as_bytes(np.asarray(picture), name))
    elif picture.mode == "P" and "transparency" in picture.info:
        picture = picture.convert("RGBA")
    with naming(name):
        return picture.convert(mode)


def _as_bytes(values: NDArray[Any], name: object) -> NDArray[np.uint8]:
    """Floats and 32-bit integers have no fixed white, so only the two customary ranges are taken."""
    low, high = values.min(), values.max()
    if not 0 <= low <= high <= 255:
        raise BrokenImage(
            f"{name} holds {values.dtype} values from {low} to {high}, which have no agreed white. "
            "Read it with a loader that scales them."
        )
    return (np.rint(values * 255) if values.dtype.kind == "f" and high <= 1 else values).astype(np.uint8)
