"""The geometric functions, for images, masks, boxes and key points alike."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

import danlu
from danlu._core.tensor import Tensor
from danlu.vision.transforms import _geometry, _warping
from danlu.vision.transforms._geometry import Fill, Interpolation, InterpolationMode, Size
from danlu.vision.transforms._warping import Point
from danlu.vision.transforms.v2.functional._boxes import moved
from danlu.vision.transforms.v2.functional._kinds import POINTS, dispatching, get_size, like, plain
from danlu.vision.tv_tensors import KeyPoints, Mask

_NEAREST, _BILINEAR = InterpolationMode.NEAREST, InterpolationMode.BILINEAR
_geometric = dispatching(Mask, *POINTS)


def _warped(inpt: Any, warp: Callable[[Any, Interpolation], Any], interpolation: Interpolation) -> Any:
    return like(warp(plain(inpt), _NEAREST if isinstance(inpt, Mask) else interpolation), inpt)


def _shifted(inpt: Any, x: float, y: float, canvas: Sequence[int]) -> Any:
    return moved(inpt, lambda points: points + points.new_tensor([x, y]), canvas)


def _mapped(inpt: Any, sources: NDArray[np.float64], canvas: Sequence[int]) -> Any:
    """Points under the inverse of the (3, 3) matrix that takes a pixel to its source."""

    def move(points: Tensor) -> Tensor:
        forward = points.new_tensor(np.linalg.inv(sources).T)
        projected = points @ forward[:2] + forward[2]
        return projected[..., :2] / projected[..., 2:]

    return moved(inpt, move, canvas)


def _flipped(inpt: Any, axis: int) -> Any:
    canvas, scale, shift = get_size(inpt), [1, 1], [0, 0]
    scale[axis], shift[axis] = -1, canvas[1 - axis] - isinstance(inpt, KeyPoints)  # a key point names a pixel
    return moved(inpt, lambda points: points * points.new_tensor(scale) + points.new_tensor(shift), canvas, clamp=False)


@_geometric
def horizontal_flip(inpt: Any) -> Any:
    """Swap left and right."""
    return _flipped(inpt, 0) if isinstance(inpt, POINTS) else like(_geometry.hflip(plain(inpt)), inpt)


@_geometric
def vertical_flip(inpt: Any) -> Any:
    """Swap top and bottom."""
    return _flipped(inpt, 1) if isinstance(inpt, POINTS) else like(_geometry.vflip(plain(inpt)), inpt)


@_geometric
def resize(
    inpt: Any,
    size: Size | None,
    interpolation: Interpolation = _BILINEAR,
    max_size: int | None = None,
    antialias: bool | None = True,
) -> Any:
    """Resize to (height, width); so that the shorter side is `size`; or, without one, the longer side `max_size`."""
    rows, columns = get_size(inpt)
    if size is not None:
        new = _geometry.resized_size(rows, columns, size, max_size)
    elif max_size is not None:
        new = max_size * rows // max(rows, columns), max_size * columns // max(rows, columns)
    else:
        raise ValueError("resize: give size or max_size.")
    if isinstance(inpt, POINTS):
        return moved(inpt, lambda points: points * points.new_tensor([new[1] / columns, new[0] / rows]), new, False)
    if isinstance(inpt, Mask):
        exact = _geometry.interpolation_mode(interpolation) is InterpolationMode.NEAREST_EXACT
        return like(_geometry.resize(plain(inpt), new, interpolation if exact else _NEAREST), inpt)
    return like(_resized_image(plain(inpt), new, _geometry.interpolation_mode(interpolation), antialias), inpt)


def _resized_image(image: Any, size: tuple[int, int], mode: InterpolationMode, antialias: bool | None) -> Any:
    """A tensor of bytes is smoothed as a picture is."""
    smooth = antialias and not mode.value.startswith("nearest") and tuple(get_size(image)) != size
    if not (smooth and isinstance(image, Tensor) and image.dtype is danlu.uint8 and image.is_cpu and image.numel()):
        return _geometry.resize(image, size, mode, None, antialias)
    planes = image.reshape(-1, *image.shape[-2:]).numpy()
    resized = np.stack([_geometry.resize(Image.fromarray(plane), size, mode) for plane in planes])
    return danlu.tensor(resized).view(*image.shape[:-2], *size)


@_geometric
def crop(inpt: Any, top: int, left: int, height: int, width: int) -> Any:
    """The rectangle at (top, left). What lies outside the image is zero."""
    if isinstance(inpt, POINTS):
        return _shifted(inpt, -left, -top, (height, width))
    return like(_geometry.crop(plain(inpt), top, left, height, width), inpt)


@_geometric
def center_crop(inpt: Any, output_size: Size) -> Any:
    """The middle of the image, with zeros round it if it is too small."""
    rows, columns = get_size(inpt)
    return crop(inpt, *_geometry.middle(rows, columns, output_size))


@_geometric
def resized_crop(
    inpt: Any,
    top: int,
    left: int,
    height: int,
    width: int,
    size: Size,
    interpolation: Interpolation = _BILINEAR,
    antialias: bool | None = True,
) -> Any:
    """`crop`, then `resize`."""
    return resize(crop(inpt, top, left, height, width), size, interpolation, antialias=antialias)


@_geometric
def pad(inpt: Any, padding: Size, fill: Fill = None, padding_mode: str = "constant") -> Any:
    """Add a border, as the classic `pad` does. Boxes and key points take only a constant one."""
    if not isinstance(inpt, POINTS):
        return like(_geometry.pad(plain(inpt), padding, fill, padding_mode), inpt)
    if padding_mode != "constant":
        raise ValueError(f"pad: a border of mode {padding_mode!r} would show objects that have no boxes.")
    (left, top, right, bottom), (rows, columns) = _geometry.borders(padding), get_size(inpt)
    return _shifted(inpt, left, top, (top + rows + bottom, left + columns + right))


@_geometric
def affine(
    inpt: Any,
    angle: float,
    translate: Point,
    scale: float,
    shear: float | Point,
    interpolation: Interpolation = _NEAREST,
    fill: Fill = None,
    center: Point | None = None,
) -> Any:
    """Shear, turn clockwise and scale about `center` (x, y), by default the middle, and then move by (x, y)."""
    warp = (angle, translate, scale, shear)
    if not isinstance(inpt, POINTS):
        return _warped(inpt, lambda image, mode: _warping.affine(image, *warp, mode, fill, center), interpolation)
    rows, columns = get_size(inpt)
    sources = _warping.source_map((columns / 2, rows / 2) if center is None else center, *warp)
    return _mapped(inpt, np.vstack([sources, (0, 0, 1)]), (rows, columns))


@_geometric
def rotate(
    inpt: Any,
    angle: float,
    interpolation: Interpolation = _NEAREST,
    expand: bool = False,
    center: Point | None = None,
    fill: Fill = None,
) -> Any:
    """Turn anticlockwise by degrees about `center` (x, y). With `expand` the result grows to hold all of the image."""
    rows, columns = get_size(inpt)
    if expand and angle % 90 == 0 and isinstance(inpt, Tensor) and not isinstance(inpt, POINTS):
        return like(plain(inpt).rot90(int(angle // 90), (-2, -1)), inpt)
    center = None if expand else center  # the whole of it looks the same about any centre
    if not isinstance(inpt, POINTS):
        return _warped(
            inpt, lambda image, mode: _warping.rotate(image, angle, mode, expand, center, fill), interpolation
        )
    if not expand:
        return affine(inpt, -angle, (0, 0), 1.0, 0.0, center=center)
    sources = _warping.source_map((0, 0), -angle, (0, 0), 1.0, 0.0)
    canvas = _warping.expanded_size(sources, rows, columns)
    canvas = canvas if angle % 90 else (columns, rows) if angle % 180 else (rows, columns)
    corners = np.array([(0, 0), (columns, 0), (0, rows), (columns, rows)]) @ sources[:, :2]
    sources[:, 2] = sources[:, :2] @ corners.min(0)  # the turned image touches the top and the left
    return _mapped(inpt, np.vstack([sources, (0, 0, 1)]), canvas)


@_geometric
def perspective(
    inpt: Any,
    startpoints: Sequence[Point] | None,
    endpoints: Sequence[Point] | None,
    interpolation: Interpolation = _BILINEAR,
    fill: Fill = None,
    coefficients: Sequence[float] | None = None,
) -> Any:
    """The projection that takes four corners (x, y) to four others, or the one with these eight coefficients."""
    if (coefficients is None) == (startpoints is None or endpoints is None) or len(coefficients or range(8)) != 8:
        raise ValueError("perspective: give either startpoints and endpoints, or eight coefficients.")
    known = coefficients or _warping.homography(startpoints or (), endpoints or ())
    if isinstance(inpt, POINTS):
        return _mapped(inpt, np.array([*known, 1.0]).reshape(3, 3), get_size(inpt))
    return _warped(inpt, lambda image, mode: _warping.projected(image, known, mode, fill), interpolation)


@_geometric
def elastic(inpt: Any, displacement: Tensor, interpolation: Interpolation = _BILINEAR, fill: Fill = None) -> Any:
    """Take each pixel from a place that is `displacement` (1, H, W, 2) away. Points go the opposite way."""
    if not isinstance(inpt, POINTS):
        return _warped(inpt, lambda x, mode: _warping.elastic_transform(x, displacement, mode, fill), interpolation)
    rows, columns = get_size(inpt)

    def move(points: Tensor) -> Tensor:
        size = points.new_tensor([columns, rows])
        whole = points.floor() if isinstance(inpt, KeyPoints) else points.ceil()
        pixels = danlu.minimum(whole.clamp(min=0), size - 1).long()
        return pixels - displacement[0, pixels[..., 1], pixels[..., 0]].to(points) * size / 2

    return moved(inpt, move, (rows, columns))


@dispatching()
def five_crop(inpt: Any, size: Size) -> tuple[Any, ...]:
    """The corners (top left, top right, bottom left, bottom right) and the middle."""
    return tuple(like(part, inpt) for part in _geometry.five_crop(plain(inpt), size))


@dispatching()
def ten_crop(inpt: Any, size: Size, vertical_flip: bool = False) -> tuple[Any, ...]:
    """`five_crop` of the image, and of its mirror image."""
    return tuple(like(part, inpt) for part in _geometry.ten_crop(plain(inpt), size, vertical_flip))
