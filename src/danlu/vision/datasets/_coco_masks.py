"""COCO's segmentations as masks: polygons, run lengths, and run lengths packed into text."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

_FINE = 5  # COCO's rule traces a polygon's edges on a grid that is this many times finer than the pixels


def mask_of(segmentation: Any, height: int, width: int) -> NDArray[np.uint8]:
    """Ones where the object is, (height, width)."""
    if isinstance(segmentation, dict):
        counts, (height, width) = segmentation["counts"], segmentation["size"]
        runs = _unpacked(counts) if isinstance(counts, str | bytes) else counts
        if sum(runs) != height * width or min(runs, default=0) < 0:
            raise ValueError(f"its run lengths cover {sum(runs)} pixels, but the mask has {height} by {width}")
        return _from_changes(np.cumsum(runs), height, width)
    mask = np.zeros((height, width), np.uint8)
    for polygon in segmentation or ():
        if len(polygon) % 2:
            raise ValueError(f"a polygon has {len(polygon)} numbers, which are not pairs (x, y)")
        if len(polygon) >= 6:
            mask |= _from_changes(_crossings(polygon, height, width), height, width)
    return mask


def _from_changes(places: NDArray[Any], height: int, width: int) -> NDArray[np.uint8]:
    """The mask that, read column by column, changes its value at each of these places."""
    changes = np.bincount(places.astype(np.int64), minlength=height * width)[: height * width].astype(np.uint8)
    return np.ascontiguousarray((changes.cumsum(dtype=np.uint8) & 1).reshape(width, height).T)


def _crossings(polygon: Sequence[float], height: int, width: int) -> NDArray[Any]:
    """Where the outline crosses the middle of a column of pixels, as places in the order of columns."""
    corners = np.trunc(np.array(polygon, float).reshape(-1, 2) * _FINE + 0.5).astype(np.int64)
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
        value, shift = value | bits << shift, shift + 5
        if not more:
            runs.append(value - (bits >> 4 << shift) + (runs[-2] if len(runs) > 2 else 0))
            value = shift = 0
    return runs
