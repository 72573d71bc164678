"""A picture whose crops, flips and resizing are only noted, and done in one native pass when its pixels are needed."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

import danlu
from danlu._core.arrays import window
from danlu._core.spec import contiguous
from danlu._core.tensor import Tensor, allocate
from danlu._native import pictures
from danlu.vision._jpeg import Jpeg

Size = tuple[int, int]  # (height, width)

# Whether the height is resized before the width, which changes the rounding. Versions of Pillow differ in this.
_ORDERS: tuple[Callable[[Size, Size], bool], ...] = (
    lambda old, new: old[0] - new[0] > max(0, 2 * (old[1] - new[1])),
    lambda old, new: old[0] > max(100 * old[1], new[0]),
    lambda old, new: False,
)
_TELLING = [((24, 20), (13, 15)), ((24, 20), (14, 15)), ((9, 9), (8, 14)), ((9, 9), (11, 14)), ((303, 3), (9, 5))]


class Axis(NamedTuple):
    """`length` source pixels from `start` are resized to `resized`, of which `shown` from `first` on are shown."""

    start: int
    length: int
    resized: int
    first: int
    shown: int
    flipped: bool = False

    @classmethod
    def whole(cls, length: int) -> Axis:
        return cls(0, length, length, 0, length)

    def cut(self, offset: int, count: int) -> Axis | None:
        """None if the zeros round the picture would have to hide what was cut away earlier."""
        start, length, resized, first, shown, flipped = self
        if (offset < 0 or offset + count > shown) and (first > 0 or first + shown < resized):
            return None
        first += shown - offset - count if flipped else offset
        low, high = max(first, 0), min(first + count, resized)
        if length == resized and low < high:  # less of the source will do
            return Axis(start + low, high - low, high - low, first - low, count, flipped)
        return Axis(start, length, resized, first, count, flipped)

    @property
    def is_plain(self) -> bool:
        return self.length == self.resized == self.shown and not self.first and not self.flipped


@dataclass(slots=True)
class Cutout:
    """Stands for a picture in RGB or L. It never leaves `Compose`. The methods are those of `functional`."""

    source: Jpeg | Image.Image | NDArray[np.uint8]
    channels: int
    rows: Axis
    columns: Axis
    method: tuple[bool, bool] = (False, False)  # bicubic, and the height first

    @classmethod
    def of(cls, source: Any) -> Cutout:
        """From a `Jpeg`, a picture that `can_cut`, or bytes (H, W, C)."""
        if isinstance(source, np.ndarray):
            height, width, channels = source.shape
        else:
            height, width, channels = source.height, source.width, 3 if type(source) is Jpeg else len(source.mode)
        return cls(source, channels, Axis.whole(height), Axis.whole(width))

    def crop(self, top: int, left: int, height: int, width: int) -> Cutout | Image.Image:
        rows, columns = self.rows.cut(top, height), self.columns.cut(left, width)
        if rows is None or columns is None or height < 1 or width < 1:
            return self.picture().crop((left, top, left + width, top + height))
        return Cutout(self.source, self.channels, rows, columns, self.method)

    def flip(self, horizontally: bool) -> Cutout:
        rows, columns = self.rows, self.columns
        if horizontally:
            columns = Axis(*columns[:5], not columns.flipped)
        else:
            rows = Axis(*rows[:5], not rows.flipped)
        return Cutout(self.source, self.channels, rows, columns, self.method)

    def resize(self, height: int, width: int, method: Image.Resampling) -> Cutout | Image.Image:
        rows, columns, cubic = self.rows, self.columns, method is Image.Resampling.BICUBIC
        smooth = cubic or method is Image.Resampling.BILINEAR
        if not smooth or min(height, width) < 1 or (order := _pillows_order()) is None:
            return self.picture().resize((width, height), method)
        if not (rows.is_plain and columns.is_plain):
            return Cutout.of(self._bytes()).resize(height, width, method)
        return self._resized((height, width), cubic, order)

    def _resized(self, size: Size, cubic: bool, order: Callable[[Size, Size], bool]) -> Cutout:
        rows, columns = Axis(*self.rows[:2], size[0], 0, size[0]), Axis(*self.columns[:2], size[1], 0, size[1])
        return Cutout(self.source, self.channels, rows, columns, (cubic, order((rows.length, columns.length), size)))

    def picture(self) -> Image.Image:
        source, rows, columns = self.source, self.rows, self.columns
        if isinstance(source, Image.Image) and (columns, rows) == tuple(map(Axis.whole, source.size)):
            return source
        picture = Image.frombytes("RGB" if self.channels == 3 else "L", (columns.shown, rows.shown), self._bytes().data)
        picture.info = dict(getattr(source, "info", {}))
        return picture

    def blank(self, dtype: danlu.dtype) -> Tensor:
        """A tensor (C, H, W) for `fill`."""
        return allocate(contiguous((self.channels, self.rows.shown, self.columns.shown), dtype))

    def fill(self, tensor: Tensor, *table: NDArray[np.float32]) -> Tensor:
        """Write the bytes, or their entries in a table (C, 256). The long parts release the GIL."""
        self._render(window(tensor).transpose(1, 2, 0), *table)
        return tensor

    def _bytes(self) -> NDArray[np.uint8]:
        pixels = np.empty((self.rows.shown, self.columns.shown, self.channels), np.uint8)
        self._render(pixels)
        return pixels

    def _render(self, out: NDArray[Any], *table: NDArray[np.float32]) -> None:
        rows, columns = self.rows, self.columns
        out = out[:: -1 if rows.flipped else 1, :: -1 if columns.flipped else 1]
        region = self._region(rows.start, rows.start + rows.length, columns.start, columns.start + columns.length)
        pictures.render(region, (rows.resized, rows.first), (columns.resized, columns.first), self.method, out, *table)

    def _region(self, top: int, bottom: int, left: int, right: int) -> NDArray[np.uint8]:
        source = self.source
        if isinstance(source, Jpeg):
            return source.region(top, bottom, left, right)
        if isinstance(source, np.ndarray):
            return source[top:bottom, left:right]
        part = source if (right - left, bottom - top) == source.size else source.crop((left, top, right, bottom))
        layout = "RGBX" if self.channels == 3 else "L"  # as Pillow holds it
        return np.frombuffer(part.tobytes("raw", layout), np.uint8).reshape(bottom - top, right - left, -1)[..., :3]


def can_cut(image: object) -> bool:
    return isinstance(image, Image.Image) and image.mode in ("RGB", "L") and 0 not in image.size


@functools.cache
def _pillows_order() -> Callable[[Size, Size], bool] | None:
    """The order with which our resizing gives the installed Pillow's values. Without one, Pillow does the resizing."""

    def agrees(order: Callable[[Size, Size], bool], old: Size, new: Size, method: Image.Resampling) -> bool:
        noise = (np.arange(old[0] * old[1]) ** 2 % 251).astype(np.uint8).reshape(old)
        ours = Cutout.of(noise[..., None])._resized(new, method is Image.Resampling.BICUBIC, order)._bytes()
        return ours.tobytes() == Image.fromarray(noise).resize(new[::-1], method).tobytes()

    trials = [
        (*sizes, method) for sizes in _TELLING for method in (Image.Resampling.BILINEAR, Image.Resampling.BICUBIC)
    ]
    return next((order for order in _ORDERS if all(agrees(order, *trial) for trial in trials)), None)
