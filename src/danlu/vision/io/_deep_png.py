"""Colour PNG files of 16 bits, of which Pillow keeps only the upper bytes."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from danlu.vision._decoding import naming

# By the header's depth and colour type: the layouts that make Pillow hand over the upper bytes, then the lower ones.
_LAYOUTS = {b"\x10\x02": ("RGB;16B", "RGB;16L"), b"\x10\x06": ("RGBA;16B", "RGBA;16L"), b"\x10\x04": ("RGBA",)}


def deep_png(data: bytes, name: object) -> NDArray[np.uint16] | None:
    """The values (H, W, C) of such a file, or None for any other."""
    layouts = _LAYOUTS.get(data[24:26]) if data.startswith(b"\x89PNG") else None
    if layouts is None:
        return None
    with naming(name):
        halves = np.stack([_unpacked(data, layout) for layout in layouts], axis=-1)
    return halves.reshape(*halves.shape[:2], -1).view(">u2").astype(np.uint16)


def _unpacked(data: bytes, layout: str) -> NDArray[Any]:
    picture: Any = Image.open(io.BytesIO(data))
    picture.tile = [
        tile._replace(args=layout) if hasattr(tile, "args") else (*tile[:3], layout)  # a plain tuple in old Pillows
        for tile in picture.tile
    ]
    return np.asarray(picture)
