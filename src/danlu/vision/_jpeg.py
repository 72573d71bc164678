"""Decoding no more of a JPEG file than a crop needs, with the values of a full decoding."""

import os
import struct
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from danlu.vision import _decoding

_SEQUENTIAL, _PROGRESSIVE = (0xC0, 0xC1), 0xC2  # the markers of a frame's header
_CONTEXT = 4  # rows: colour is stored at a lower resolution, and interpolated from the rows around


@dataclass(slots=True)
class Jpeg:
    """A whole, ordinary JPEG file whose header has been read. It stands for its picture in RGB."""

    data: bytes
    name: str
    header: int  # where the frame's marker is
    height: int
    width: int
    grey: bool

    def region(self, top: int, bottom: int, left: int, right: int) -> NDArray[np.uint8]:
        """Those pixels, (H, W, 3). A header that claims fewer rows makes the decoder pass over the rest."""
        data, rows, place = self.data, self.height, self.header + 5
        if data[self.header + 1] != _PROGRESSIVE and bottom + _CONTEXT < rows:
            rows = bottom + _CONTEXT
            data = b"".join([memoryview(data)[:place], rows.to_bytes(2, "big"), memoryview(data)[place + 2 :]])
        mode, layout = ("L", "L") if self.grey else ("RGBX", "RGB")
        pixels = np.empty((rows, self.width, len(mode)), np.uint8)
        picture = Image.frombuffer(mode, (self.width, rows), pixels, "raw", mode, 0, 1)
        picture.readonly = False  # so that the decoder writes into the array
        with _decoding.naming(self.name):
            picture.frombytes(data, "jpeg", layout, "")
        part = pixels[top:bottom, left:right, :3]
        return np.broadcast_to(part, (*part.shape[:2], 3)) if self.grey else part


def open_rgb(path: str | os.PathLike[str]) -> Jpeg | Image.Image:
    """The file as a `Jpeg` if it is an ordinary one, and otherwise as `pil_loader` gives it."""
    with open(path, "rb", buffering=0) as file:
        data, name = file.read(), os.fsdecode(path)
    return _parsed(data, name) or _decoding.in_mode(_decoding.decode(data, name), "RGB", name)


def _parsed(data: bytes, name: str) -> Jpeg | None:
    if not (data.startswith(b"\xff\xd8") and data.endswith(b"\xff\xd9")):
        return None
    place = 2
    while place + 10 < len(data) and data[place] == 0xFF:
        marker, length, bits, height, width, channels = struct.unpack_from(">BHBHHB", data, place + 1)
        if marker in _SEQUENTIAL or marker == _PROGRESSIVE:
            ordinary = bits == 8 and channels in (1, 3) and 0 < height * width <= (Image.MAX_IMAGE_PIXELS or 2**32)
            return Jpeg(data, name, place, height, width, channels == 1) if ordinary else None
        if marker < 0xE0 and marker not in (0xC4, 0xDB, 0xDD):  # neither metadata nor a table
            break
        place += 2 + length
    return None
