"""Boxes, masks and key points drawn on an image."""

import colorsys
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

import danlu
from danlu._core.arrays import copy_of
from danlu._core.tensor import Tensor

Colour = str | tuple[int, int, int]
Colours = Colour | list[Colour] | Sequence[Colour] | None

_GOLDEN = (5**0.5 - 1) / 2  # steps of this share of the colour wheel never come close to each other soon
_FILL_OPACITY = 100


def draw_bounding_boxes(
    image: Tensor,
    boxes: Tensor,
    labels: Sequence[str] | None = None,
    colors: Colours = None,
    fill: bool | None = False,
    width: int = 1,
    font: str | None = None,
    font_size: int | None = None,
    label_colors: Colours = None,
    label_background_colors: Colours = None,
    fill_labels: bool = False,
) -> Tensor:
    """A copy of an image (1 or 3, H, W), of bytes or of floats in [0, 1], with boxes and their labels drawn on it.

    A box is (x1, y1, x2, y2), or four corners (x, y) if it is rotated. A colour is a name, "#rrggbb" or a tuple; give
    one for all, or a list. `font` is a TrueType file, which labels in scripts other than Latin need.
    """
    caller = "draw_bounding_boxes"
    _check_image(caller, image)
    if not boxes.numel():
        warnings.warn(f"{caller}: there are no boxes, so nothing is drawn.", stacklevel=2)
        return image
    if boxes.ndim != 2 or boxes.shape[1] not in (4, 8):
        raise ValueError(f"{caller}: expected boxes (N, 4), but their shape is {tuple(boxes.shape)}.")
    places, count = boxes.detach().cpu().double().numpy(), len(boxes)
    for index, place in enumerate(places):
        if not np.isfinite(place).all() or (len(place) == 4 and (place[:2] > place[2:]).any()):
            raise ValueError(f"{caller}: box {index}, {place.tolist()}, is not (left, top, right, bottom).")
    if labels is not None and len(labels) != count:
        raise ValueError(f"{caller}: there are {count} boxes, but {len(labels)} labels.")
    outlines = _colours(caller, colors, count)
    inks = _colours(caller, label_colors or ("black" if fill_labels else outlines), count)
    grounds = _colours(caller, label_background_colors or outlines, count)
    typeface = ImageFont.load_default(font_size) if font is None else ImageFont.truetype(font, font_size or 10)
    picture = _as_picture(image)
    pen, corners = ImageDraw.Draw(picture, "RGBA" if fill else None), places.astype(np.int64).tolist()
    for box, colour in zip(corners, outlines, strict=True):
        shape = pen.rectangle if len(box) == 4 else pen.polygon
        shape(box, fill=(*colour, _FILL_OPACITY) if fill else None, outline=colour, width=width)
    for box, label, ink, ground in zip(corners, () if labels is None else _names(labels), inks, grounds, strict=False):
        if label is not None:
            start = (box[0] + width + 1, box[1] + width + 1)
            if fill_labels:
                left, top, right, bottom = pen.textbbox(start, str(label), font=typeface)
                pen.rectangle((left - 1, top - 1, right + 1, bottom + 1), fill=ground)
            pen.text(start, str(label), fill=ink, font=typeface)
    return _like(image, picture)


def draw_segmentation_masks(image: Tensor, masks: Tensor, alpha: float = 0.8, colors: Colours = None) -> Tensor:
    """A copy of an image (1 or 3, H, W) with boolean masks (N, H, W) laid over it. Where masks overlap it darkens."""
    caller = "draw_segmentation_masks"
    _check_image(caller, image)
    if masks.dtype is not danlu.bool or masks.ndim not in (2, 3) or masks.shape[-2:] != image.shape[-2:]:
        raise ValueError(
            f"{caller}: expected boolean masks (N, {image.shape[1]}, {image.shape[2]}), "
            f"but got {masks.dtype} of shape {tuple(masks.shape)}."
        )
    layers = masks.reshape(-1, *masks.shape[-2:]).to(image.device)
    if not len(layers):
        warnings.warn(f"{caller}: there are no masks, so nothing is drawn.", stacklevel=2)
        return image
    image = image.detach().expand(3, -1, -1)
    painted, white = image, 255 if image.is_floating_point() else 1
    for layer, colour in zip(layers, _colours(caller, colors, len(layers)), strict=True):
        painted = danlu.where(layer, image.new_tensor([level / white for level in colour]).view(3, 1, 1), painted)
    return (image * (1 - alpha) + painted.masked_fill(layers.sum(0) > 1, 0) * alpha).to(image.dtype)


def draw_keypoints(
    image: Tensor,
    keypoints: Tensor,
    connectivity: Sequence[tuple[int, int]] | None = None,
    colors: Colour | None = None,
    radius: int = 2,
    width: int = 3,
    visibility: Tensor | None = None,
) -> Tensor:
    """A copy of an image (1 or 3, H, W) with the visible ones of the points (N, K, 2), and lines between pairs."""
    _check_image("draw_keypoints", image)
    if keypoints.ndim != 3 or keypoints.shape[2] < 2:
        raise ValueError(f"draw_keypoints: expected points (N, K, 2), but their shape is {tuple(keypoints.shape)}.")
    shown = danlu.ones(keypoints.shape[:2]) if visibility is None else visibility
    if tuple(shown.shape) not in (tuple(keypoints.shape[:2]), (*keypoints.shape[:2], 1)):
        raise ValueError(f"draw_keypoints: visibility {tuple(shown.shape)} does not fit {tuple(keypoints.shape)}.")
    picture = _as_picture(image)
    pen = ImageDraw.Draw(picture)
    for points, seen in zip(keypoints[..., :2].long().tolist(), shown.flatten(1).tolist(), strict=True):
        for (x, y), visible in zip(points, seen, strict=True):
            if visible:
                pen.ellipse((x - radius, y - radius, x + radius, y + radius), fill=colors, width=0)
        for first, second in connectivity or ():
            if seen[first] and seen[second]:
                pen.line([*points[first], *points[second]], fill=colors, width=width)
    return _like(image, picture)


def _check_image(caller: str, image: Tensor) -> None:
    if not isinstance(image, Tensor):
        raise TypeError(f"{caller}: expected a tensor, but got {type(image).__name__}. Use pil_to_tensor.")
    if image.ndim != 3 or image.shape[0] not in (1, 3) or not (image.is_floating_point() or image.dtype is danlu.uint8):
        raise ValueError(
            f"{caller}: expected one image (1 or 3, H, W) of bytes or floats, "
            f"but got {image.dtype} of shape {tuple(image.shape)}."
        )


def _names(labels: Any) -> Sequence[Any]:
    """Class numbers in a tensor are written as numbers."""
    return labels.tolist() if isinstance(labels, Tensor) else list(labels)


def _as_picture(image: Tensor) -> Image.Image:
    levels = (image.detach().float() * 255.999).clamp(0, 255).to(danlu.uint8) if image.is_floating_point() else image
    return Image.fromarray(levels.cpu().expand(3, -1, -1).permute(1, 2, 0).numpy())


def _like(image: Tensor, picture: Image.Image) -> Tensor:
    levels = copy_of(np.asarray(picture).transpose(2, 0, 1))
    return levels.to(image.dtype) * (1 / 255) if image.is_floating_point() else levels


def _colours(caller: str, colours: Any, count: int) -> list[tuple[int, ...]]:
    if colours is None:
        wheel = (colorsys.hsv_to_rgb(index * _GOLDEN % 1, 0.9, 0.95) for index in range(count))
        return [tuple(round(255 * level) for level in colour) for colour in wheel]
    if isinstance(colours, str) or (isinstance(colours, tuple) and not isinstance(colours[0], str | tuple)):
        colours = [colours] * count
    if len(colours) < count:
        raise ValueError(f"{caller}: there are {count} things to draw, but only {len(colours)} colours.")
    found = [ImageColor.getrgb(colour)[:3] if isinstance(colour, str) else colour for colour in colours[:count]]
    if not all(isinstance(colour, Sequence) and len(colour) == 3 for colour in found):
        raise ValueError(f"{caller}: a colour is a name or (red, green, blue), but got {colours}.")
    return [tuple(map(int, colour)) for colour in found]
