"""COCO's segmentations as masks: polygons, run lengths, and run lengths packed into text."""

from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from danlu.vision.datasets._text import number

_FINE = 5  # COCO's rule traces a polygon's edges on a grid that is this many times finer than the pixels
_LONGEST_OUTLINE = 1 << 20  # pixels, for all the polygons of a mask
_FARTHEST = 2**31  # for a coordinate


def mask_of(segmentation: Any, height: Any, width: Any) -> NDArray[np.uint8]:
    """Ones where the object is, (height, width). Run lengths bring their own size."""
    if isinstance(segmentation, dict):
        if absent := [key for key in ("counts", "size") if key not in segmentation]:
            raise ValueError(f'its run lengths have no "{absent[0]}"')
        counts, (height, width) = segmentation["counts"], _checked_size(*segmentation["size"])
        runs = _numbers(_unpacked(counts) if isinstance(counts, str | bytes) else counts)
        if runs.sum() != height * width or (runs < 0).any() or (runs % 1).any():
            raise ValueError(f"its run lengths cover {runs.sum():.0f} pixels, but the mask has {height} by {width}")
    else:
        height, width = _checked_size(height, width)
        runs = _runs_inside([_crossings(corners, height, width) for corners in _polygons(segmentation)], height * width)
    columns = np.repeat((np.arange(len(runs)) % 2).astype(np.uint8), runs.astype(np.int64))
    return np.ascontiguousarray(columns.reshape(width, height).T)


def _checked_size(*size: Any) -> tuple[int, int]:
    """No larger than a picture that Pillow opens."""
    size = tuple(number(n) if isinstance(n, str) else n for n in size)
    if len(size) != 2 or not all(isinstance(n, Real) and 0 <= float(n) < _FARTHEST and n % 1 == 0 for n in size):
        raise ValueError("its size, or that of its image, is no height and width")
    height, width = map(int, size)
    if Image.MAX_IMAGE_PIXELS and height * width > 2 * Image.MAX_IMAGE_PIXELS:
        raise ValueError(f"{height} by {width} pixels are too many. Raise PIL.Image.MAX_IMAGE_PIXELS")
    return height, width


def _numbers(values: Any) -> NDArray[np.float64]:
    numbers = np.array(values, np.float64)
    if numbers.ndim != 1 or not (abs(numbers) < 2**53).all():
        raise ValueError("a polygon or its run lengths are no list of numbers")
    return numbers


def _polygons(segmentation: Any) -> list[NDArray[np.int64]]:
    """The corners of each, on the fine grid."""
    polygons, outline = [], 0
    for polygon in map(_numbers, segmentation or ()):
        if len(polygon) % 2:
            raise ValueError(f"a polygon has {len(polygon)} numbers, which are not pairs (x, y)")
        if len(polygon) >= 6:
            if abs(polygon).max() > _FARTHEST:
                raise ValueError(f"a polygon has the coordinate {abs(polygon).max()}")
            polygons.append(corners := np.trunc(polygon.reshape(-1, 2) * _FINE + 0.5).astype(np.int64))
            if (outline := outline + abs(corners - np.roll(corners, 1, 0)).max(1).sum()) > _FINE * _LONGEST_OUTLINE:
                raise ValueError(f"its outline is longer than {_LONGEST_OUTLINE} pixels")
    return polygons


def _runs_inside(outlines: list[NDArray[Any]], pixels: int) -> NDArray[Any]:
    """The run lengths, zeros first, of the union of shapes. Each is given by the places at which it changes sides."""
    spans = [np.sort(np.append(places, [pixels] * (len(places) % 2))).reshape(-1, 2) for places in outlines]
    starts, ends = np.concatenate([np.empty((0, 2)), *spans]).T
    order = np.argsort(starts)
    changes = np.stack([starts[order], ends[order]], 1).ravel()
    return np.diff(np.maximum.accumulate(changes), prepend=0, append=pixels)


def _crossings(corners: NDArray[np.int64], height: int, width: int) -> NDArray[Any]:
    """Where the outline crosses the middle of a column of pixels, as places in the order of columns."""
    x, y = np.concatenate([_traced(*edge) for edge in zip(corners, np.roll(corners, -1, 0), strict=True)]).T
    steps = np.flatnonzero(x[1:] != x[:-1])
    column, phase = np.divmod(np.where(x[steps + 1] < x[steps], x[steps + 1], x[steps + 1] - 1), _FINE)
    row = np.ceil(((np.minimum(y[steps], y[steps + 1]) + 0.5) / _FINE - 0.5).clip(0, height))
    return np.asarray((column * height + row)[(phase == _FINE // 2) & (column >= 0) & (column < width)])


def _traced(start: NDArray[Any], end: NDArray[Any]) -> NDArray[Any]:
    """A grid point for each step along the edge's longer axis. The other is rounded from the edge's lower end."""
    along = int(abs(end - start).argmax())
    if start[along] > end[along]:
        return _traced(end, start)[::-1]
    length = end[along] - start[along]
    steps, points = np.arange(length + 1), np.empty((length + 1, 2), np.int64)
    points[:, along] = start[along] + steps
    points[:, 1 - along] = start[1 - along] + (end - start)[1 - along] / max(length, 1) * steps + 0.5
    return points


def _unpacked(text: str | bytes) -> list[int]:
    """Signed numbers in groups of five bits, lowest first, as characters from "0" up; a sixth bit says "more follow".
    From the fourth on, a number is the difference from the one two places before."""
    runs: list[int] = []
    value = shift = 0
    for character in text.encode() if isinstance(text, str) else text:
        more, bits = divmod(character - ord("0"), 32)
        if more not in (0, 1) or shift > 60:
            raise ValueError("its run lengths are not packed as COCO packs them")
        value, shift = value | bits << shift, shift + 5
        if not more:
            runs.append(value - (bits >> 4 << shift) + (runs[-2] if len(runs) > 2 else 0))
            value = shift = 0
    return runs
