"""Affine, perspective and elastic warps of a picture or of a tensor (..., C, H, W)."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

import danlu
import danlu.nn.functional as F
from danlu._core.tensor import Tensor
from danlu.vision.transforms._geometry import (
    Fill,
    Interpolation,
    InterpolationMode,
    as_levels,
    colour_of,
    get_dimensions,
    ink,
    pillow_method,
)
from danlu.vision.transforms._geometry import interpolation_mode as _mode
from danlu.vision.transforms._pixels import pil_to_tensor, to_pil_image

Point = Sequence[float]
_NEAREST, _BILINEAR = InterpolationMode.NEAREST, InterpolationMode.BILINEAR


def source_map(
    centre: Point, angle: float, translate: Point, scale: float, shear: float | Point
) -> NDArray[np.float64]:
    """The (2, 3) matrix from a pixel of the result to its source, for: shear, turn clockwise and scale about `centre`,
    then move. Angles are in degrees."""
    if scale <= 0 or len(translate) != 2 or len(centre) != 2:
        raise ValueError(f"expected a positive scale, and pairs (x, y), but got {scale}, {translate} and {centre}.")
    shears = shear if isinstance(shear, Sequence) else [shear, 0.0]
    if len(shears) not in (1, 2):
        raise ValueError(f"shear is one angle or two, not {shear}.")
    turn, along, across = map(math.radians, (angle, shears[0], shears[-1]))
    a, c = math.cos(turn - across) / math.cos(across), math.sin(turn - across) / math.cos(across)
    b, d = -a * math.tan(along) - math.sin(turn), -c * math.tan(along) + math.cos(turn)
    x, y = -centre[0] - translate[0], -centre[1] - translate[1]
    rows = [(d / scale, -b / scale), (-c / scale, a / scale)]  # the determinant is 1
    return np.array([(p, q, p * x + q * y + origin) for (p, q), origin in zip(rows, centre, strict=True)])


def _from_middle(centre: Point | None, height: int, width: int) -> Point:
    return (0.0, 0.0) if centre is None else (centre[0] - width / 2, centre[1] - height / 2)


def affine(
    img: Any,
    angle: float,
    translate: Point,
    scale: float,
    shear: float | Point,
    interpolation: Interpolation = _NEAREST,
    fill: Fill = None,
    center: Point | None = None,
) -> Any:
    """Shear, turn clockwise and scale about `center` (x, y), by default the middle, and then move by (x, y)."""
    _, height, width = get_dimensions(img)
    if isinstance(img, Image.Image):
        matrix = source_map((width / 2, height / 2) if center is None else center, angle, translate, scale, shear)
        return _transformed(img, Image.Transform.AFFINE, matrix.ravel().tolist(), interpolation, fill)
    matrix = source_map(_from_middle(center, height, width), angle, translate, scale, shear)
    return _sampled(img, _affine_grid(matrix, (height, width), (height, width)), interpolation, fill)


def rotate(
    img: Any,
    angle: float,
    interpolation: Interpolation = _NEAREST,
    expand: bool = False,
    center: Point | None = None,
    fill: Fill = None,
) -> Any:
    """Turn anticlockwise by degrees about `center` (x, y). With `expand` the result grows to hold all of the image."""
    _, height, width = get_dimensions(img)
    if isinstance(img, Image.Image):
        about = None if center is None else (center[0], center[1])
        return img.rotate(angle, pillow_method(interpolation), expand, about, fillcolor=ink(img, fill))
    matrix = source_map(_from_middle(center, height, width), -angle, (0, 0), 1.0, 0.0)
    size = expanded_size(matrix, height, width) if expand else (height, width)
    return _sampled(img, _affine_grid(matrix, (height, width), size), interpolation, fill)


def expanded_size(matrix: NDArray[np.float64], height: int, width: int) -> tuple[int, int]:
    """The whole pixels that the mapped corners span, ignoring a ten-thousandth."""
    corners = np.array([(x * width / 2, y * height / 2, 1) for x in (-1, 1) for y in (-1, 1)], np.float32)
    mapped = corners @ matrix.astype(np.float32).T + np.array([width / 2, height / 2], np.float32)
    rounded = np.trunc(mapped / np.float32(1e-4)) * np.float32(1e-4)
    across, down = np.ceil(rounded.max(0)) - np.floor(rounded.min(0))
    return int(down), int(across)


def homography(startpoints: Sequence[Point], endpoints: Sequence[Point]) -> list[float]:
    """(a, ..., h) such that the result's (x, y) comes from (ax + by + c, dx + ey + f) / (gx + hy + 1)."""
    if len(startpoints) != 4 or len(endpoints) != 4:
        raise ValueError(f"perspective: expected four corners each, but got {len(startpoints)} and {len(endpoints)}.")
    equations = []
    for (x, y), (u, v) in zip(endpoints, startpoints, strict=True):
        equations += [(x, y, 1, 0, 0, 0, -u * x, -u * y), (0, 0, 0, x, y, 1, -v * x, -v * y)]
    solution = np.linalg.lstsq(np.array(equations, float), np.array(startpoints, float).ravel(), rcond=None)[0]
    return list(solution.astype(np.float32).tolist())


def perspective(
    img: Any,
    startpoints: Sequence[Point],
    endpoints: Sequence[Point],
    interpolation: Interpolation = _BILINEAR,
    fill: Fill = None,
) -> Any:
    """The projection that takes four corners (x, y) to four others."""
    return projected(img, homography(startpoints, endpoints), interpolation, fill)


def projected(img: Any, coefficients: Sequence[float], interpolation: Interpolation, fill: Fill) -> Any:
    _, height, width = get_dimensions(img)
    if isinstance(img, Image.Image):
        return _transformed(img, Image.Transform.PERSPECTIVE, coefficients, interpolation, fill)
    matrix = danlu.tensor([*coefficients, 1.0], dtype=danlu.float32).view(3, 3).T
    points = _centres(height, width, 0.0, 0.0) @ (matrix / matrix.new_tensor([width / 2, height / 2, 1]))
    return _sampled(img, points[..., :2] / points[..., 2:] - 1, interpolation, fill)


def elastic_transform(
    img: Any, displacement: Tensor, interpolation: Interpolation = _BILINEAR, fill: Fill = None
) -> Any:
    """Take each pixel from a place that is `displacement` (1, H, W, 2) away, where the image spans -1 to 1."""
    _, height, width = get_dimensions(img)
    if tuple(displacement.shape) != (1, height, width, 2):
        raise ValueError(f"elastic_transform: displacement must be {1, height, width, 2}, not {displacement.shape}.")
    if isinstance(img, Image.Image):
        return to_pil_image(elastic_transform(pil_to_tensor(img), displacement, interpolation, fill), img.mode)
    unmoved = _affine_grid(np.eye(2, 3), (height, width), (height, width))
    return _sampled(img, unmoved.to(displacement.device) + displacement[0], interpolation, fill)


def _transformed(img: Image.Image, kind: Image.Transform, data: Point, interpolation: Interpolation, fill: Fill) -> Any:
    return img.transform(img.size, kind, data, pillow_method(interpolation), fillcolor=ink(img, fill))


def _centres(height: int, width: int, top: float, left: float) -> Tensor:
    """(x, y, 1) of each pixel, measured from (left, top)."""
    points = np.ones((height, width, 3), np.float32)
    points[..., 0], points[..., 1] = np.arange(width) + 0.5 - left, np.arange(height)[:, None] + 0.5 - top
    return danlu.tensor(points)


def _affine_grid(matrix: NDArray[np.float64], old: tuple[int, int], new: tuple[int, int]) -> Tensor:
    scaled = matrix.T.astype(np.float32) / np.array([old[1] / 2, old[0] / 2], np.float32)
    return _centres(*new, new[0] / 2, new[1] / 2) @ danlu.tensor(scaled)


def _sampled(img: Tensor, grid: Tensor, interpolation: Interpolation, fill: Fill) -> Tensor:
    """The image at the points (h, w, 2) of `grid`, with `fill` outside it."""
    mode, (channels, height, width) = _mode(interpolation).value, get_dimensions(img)
    if mode not in ("nearest", "bilinear", "bicubic"):
        raise ValueError(f"a tensor is warped by nearest, bilinear or bicubic interpolation, not by {mode}.")
    shape = (*img.shape[:-2], *grid.shape[:2])
    if not img.numel():
        return img.new_empty(shape)
    planes = img.reshape(1, -1, height, width).to(img.dtype if img.dtype is danlu.float64 else danlu.float32)
    if fill is not None:
        planes = danlu.cat([planes, danlu.ones_like(planes[:, :1])], 1)
    planes = F.grid_sample(planes, grid.to(planes)[None], mode, align_corners=False)
    if fill is not None:
        colour, inside = planes.new_tensor(colour_of(fill, channels)).view(-1, 1, 1), planes[0, -1]
        planes = planes[0, :-1].reshape(-1, channels, *shape[-2:]) * inside + (1 - inside) * colour
    return as_levels(planes, img.dtype).reshape(shape)
