"""Transforms of size and position. Those that the classic set has too take their arguments from there."""

from collections.abc import Sequence
from typing import Any

from PIL import Image

import danlu
from danlu.vision import transforms as classic
from danlu.vision import tv_tensors
from danlu.vision.transforms import _chains, _geometry
from danlu.vision.transforms._base import below, between
from danlu.vision.transforms._geometry import Fill, Interpolation, InterpolationMode, Size, interpolation_mode
from danlu.vision.transforms.v2 import functional as F
from danlu.vision.transforms.v2._transform import Params, Sometimes, Transform, get_bounding_boxes, has_any, query_size
from danlu.vision.transforms.v2.functional._kinds import POINTS, plain

_BILINEAR = InterpolationMode.BILINEAR


def fill_for(fill: Any, inpt: Any) -> Fill:
    """`fill` may be a dict by type, with the key "others" for the rest."""
    kind = Image.Image if isinstance(inpt, Image.Image) else type(inpt)  # a picture from a file is of a subclass
    found: Fill = fill.get(kind, fill.get("others")) if isinstance(fill, dict) else fill
    return found


class _Moving(Transform):
    """Calls one function with the params, and with those of its own attributes that the function also takes."""

    _function: str
    _passed: tuple[str, ...] = ()

    def transform(self, inpt: Any, params: Params) -> Any:
        own = {name: getattr(self, name) for name in self._passed}
        if "fill" in own:
            own["fill"] = fill_for(own["fill"], inpt)
        return self._call_kernel(getattr(F, self._function), inpt, **own, **params)


def _blank(flat_inputs: list[Any]) -> danlu.Tensor:
    """Something of the sample's size, for the classic `get_params`."""
    return danlu.empty(0, *query_size(flat_inputs))


class RandomHorizontalFlip(_Moving, Sometimes, classic.RandomHorizontalFlip):
    """Swap left and right with probability `p`."""

    _function = "horizontal_flip"


class RandomVerticalFlip(_Moving, Sometimes, classic.RandomVerticalFlip):
    """Swap top and bottom with probability `p`."""

    _function = "vertical_flip"


class _Resizing(_Moving):
    _function, _passed = "resize", ("interpolation", "antialias")

    def __init__(self, interpolation: Interpolation, antialias: bool | None) -> None:
        super().__init__()
        self.interpolation, self.antialias = interpolation_mode(interpolation), antialias


class Resize(_Resizing):
    """Resize to (height, width); so that the shorter side is `size`; or, without one, the longer side `max_size`."""

    def __init__(
        self,
        size: Size | None,
        interpolation: Interpolation = _BILINEAR,
        max_size: int | None = None,
        antialias: bool | None = True,
    ) -> None:
        super().__init__(interpolation, antialias)
        self.size, self.max_size = [size] if isinstance(size, int) else size, max_size

    def make_params(self, flat_inputs: list[Any]) -> Params:
        return {"size": self.size, "max_size": self.max_size}


class RandomResize(_Resizing):
    """Resize so that the shorter side is a random length from `min_size` to below `max_size`."""

    def __init__(
        self, min_size: int, max_size: int, interpolation: Interpolation = _BILINEAR, antialias: bool | None = True
    ) -> None:
        super().__init__(interpolation, antialias)
        self.min_size, self.max_size = min_size, max_size

    def make_params(self, flat_inputs: list[Any]) -> Params:
        return {"size": below(self.max_size, self.min_size)}


class RandomShortestSize(_Resizing):
    """Resize so that the shorter side is one of `min_size`, and the longer at most `max_size`."""

    def __init__(
        self,
        min_size: int | Sequence[int],
        max_size: int | None = None,
        interpolation: Interpolation = _BILINEAR,
        antialias: bool | None = True,
    ) -> None:
        super().__init__(interpolation, antialias)
        self.min_size, self.max_size = [min_size] if isinstance(min_size, int) else list(min_size), max_size

    def make_params(self, flat_inputs: list[Any]) -> Params:
        size = query_size(flat_inputs)
        factor = self.min_size[below(len(self.min_size))] / min(size)
        factor = factor if self.max_size is None else min(factor, self.max_size / max(size))
        return {"size": [int(side * factor) for side in size]}


class ScaleJitter(_Resizing):
    """Resize to fit `target_size` times a factor from `scale_range` (Ghiasi et al., 2021)."""

    def __init__(
        self,
        target_size: tuple[int, int],
        scale_range: tuple[float, float] = (0.1, 2.0),
        interpolation: Interpolation = _BILINEAR,
        antialias: bool | None = True,
    ) -> None:
        super().__init__(interpolation, antialias)
        self.target_size, self.scale_range = target_size, scale_range

    def make_params(self, flat_inputs: list[Any]) -> Params:
        height, width = query_size(flat_inputs)
        factor = min(self.target_size[1] / height, self.target_size[0] / width) * between(*self.scale_range)
        return {"size": [int(height * factor), int(width * factor)]}


class CenterCrop(_Moving, classic.CenterCrop):
    """The middle, with zeros round it if the image is too small."""

    _function = "center_crop"

    def make_params(self, flat_inputs: list[Any]) -> Params:
        return {"output_size": self.size}


class Pad(_Moving, classic.Pad):
    """Add a border. `fill` may be a dict by type."""

    _function, _passed = "pad", ("padding", "fill", "padding_mode")


class RandomResizedCrop(_Moving, classic.RandomResizedCrop):
    """A random rectangle, resized to `size`. `scale` bounds its share of the area, and `ratio` width / height."""

    _function, _passed = "resized_crop", ("size", "interpolation", "antialias")

    def make_params(self, flat_inputs: list[Any]) -> Params:
        top, left, height, width = self.get_params(_blank(flat_inputs), self.scale, self.ratio)
        return {"top": top, "left": left, "height": height, "width": width}


class RandomCrop(Transform, classic.RandomCrop):
    """A rectangle of `size` at a random place, after `padding`, and more of it with `pad_if_needed`."""

    def make_params(self, flat_inputs: list[Any]) -> Params:
        padding, places = _geometry.borders(self.padding or 0), []
        for axis, side, wanted in zip((1, 0), query_size(flat_inputs), self.size, strict=True):
            spare = padding[axis] + side + padding[axis + 2] - wanted
            if spare < 0 and not self.pad_if_needed:
                raise ValueError(f"RandomCrop: a side of {wanted + spare} has no part of {wanted}. Use pad_if_needed.")
            padding[axis] -= min(spare, 0)
            padding[axis + 2] -= min(spare, 0)
            places.append(below(abs(spare) + 1) if spare else 0)
        return {"padding": padding, "top": places[0], "left": places[1]}

    def transform(self, inpt: Any, params: Params) -> Any:
        if any(params["padding"]):
            inpt = self._call_kernel(F.pad, inpt, params["padding"], fill_for(self.fill, inpt), self.padding_mode)
        return self._call_kernel(F.crop, inpt, params["top"], params["left"], *self.size)


class RandomRotation(_Moving, classic.RandomRotation):
    """Turn anticlockwise by an angle from the range `degrees`."""

    _function, _passed = "rotate", ("interpolation", "expand", "center", "fill")

    def make_params(self, flat_inputs: list[Any]) -> Params:
        return {"angle": self.get_params(self.degrees)}


class RandomAffine(_Moving, classic.RandomAffine):
    """Turn, move, scale and shear at random."""

    _function, _passed = "affine", ("interpolation", "fill", "center")

    def make_params(self, flat_inputs: list[Any]) -> Params:
        warp = self.get_params(self.degrees, self.translate, self.scale, self.shear, query_size(flat_inputs)[::-1])
        return dict(zip(("angle", "translate", "scale", "shear"), warp, strict=True))


class RandomPerspective(_Moving, Sometimes, classic.RandomPerspective):
    """With probability `p`, move each corner inwards by up to `distortion_scale` of the way to the middle."""

    _function, _passed = "perspective", ("interpolation", "fill")

    def make_params(self, flat_inputs: list[Any]) -> Params:
        height, width = query_size(flat_inputs)
        return dict(
            zip(("startpoints", "endpoints"), self.get_params(width, height, self.distortion_scale), strict=True)
        )


class ElasticTransform(_Moving, classic.ElasticTransform):
    """Move the pixels by noise that is smoothed with the deviation `sigma` and scaled by `alpha`."""

    _function, _passed = "elastic", ("interpolation", "fill")

    def make_params(self, flat_inputs: list[Any]) -> Params:
        return {"displacement": self.get_params(self.alpha, self.sigma, query_size(flat_inputs))}


class ImagesOnly(Transform):
    def check_inputs(self, flat_inputs: list[Any]) -> None:
        if has_any(flat_inputs, tv_tensors.Mask, *POINTS):
            raise TypeError(f"{type(self).__name__}: it cannot take boxes, key points or masks along.")


class FiveCrop(_Moving, ImagesOnly, classic.FiveCrop):
    """The four corners and the middle, as a tuple."""

    _function, _passed = "five_crop", ("size",)


class TenCrop(_Moving, ImagesOnly, classic.TenCrop):
    """The four corners and the middle of the image and of its mirror image, as a tuple."""

    _function, _passed = "ten_crop", ("size", "vertical_flip")


class RandomZoomOut(_Moving, Sometimes):
    """With probability `p`, put the image somewhere on a canvas that is larger by a factor from `side_range` (SSD)."""

    _function, _passed = "pad", ("fill",)

    def __init__(self, fill: Any = 0, side_range: Sequence[float] = (1.0, 4.0), p: float = 0.5) -> None:
        super().__init__()
        if not 1 <= side_range[0] <= side_range[1]:
            raise ValueError(f"RandomZoomOut: side_range is a range of factors from 1 up, not {side_range}.")
        self.fill, self.side_range, self.p = fill, side_range, p

    def make_params(self, flat_inputs: list[Any]) -> Params:
        factor = between(*self.side_range)
        down, across = (int(side * factor) - side for side in query_size(flat_inputs))
        left, top = int(across * between(0, 1)), int(down * between(0, 1))
        return {"padding": [left, top, across - left, down - top]}


class RandomIoUCrop(Transform):
    """A crop that overlaps some box by at least one of `sampler_options`, or for 1 none at all (SSD).

    Boxes whose centres fall outside become empty, for `SanitizeBoundingBoxes` to remove. Without boxes nothing changes.
    """

    def __init__(
        self,
        min_scale: float = 0.3,
        max_scale: float = 1.0,
        min_aspect_ratio: float = 0.5,
        max_aspect_ratio: float = 2.0,
        sampler_options: Sequence[float] | None = None,
        trials: int = 40,
    ) -> None:
        super().__init__()
        self.min_scale, self.max_scale, self.trials = min_scale, max_scale, trials
        self.min_aspect_ratio, self.max_aspect_ratio = min_aspect_ratio, max_aspect_ratio
        self.options = [0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0] if sampler_options is None else sampler_options

    def make_params(self, flat_inputs: list[Any]) -> Params:
        from danlu.vision.ops import box_iou

        rows, columns = query_size(flat_inputs)
        boxes = plain(F.convert_bounding_box_format(get_bounding_boxes(flat_inputs), new_format="XYXY")).float()
        x, y = ((boxes[:, :2] + boxes[:, 2:]) / 2).unbind(1)
        for _ in range(100 * bool(len(boxes))):  # some options can never be met
            if (least := self.options[below(len(self.options))]) >= 1:
                break
            for _ in range(self.trials):
                width, height = (int(side * between(self.min_scale, self.max_scale)) for side in (columns, rows))
                if not (height and self.min_aspect_ratio <= width / height <= self.max_aspect_ratio):
                    continue
                left, top = int((columns - width) * between(0, 1)), int((rows - height) * between(0, 1))
                inside = (left < x) & (x < left + width) & (top < y) & (y < top + height)
                window = boxes.new_tensor([[left, top, left + width, top + height]])
                if inside.any() and box_iou(boxes[inside], window).max() >= least:
                    return {"place": (top, left, height, width), "inside": inside}
        return {}

    def transform(self, inpt: Any, params: Params) -> Any:
        if not params:
            return inpt
        cropped = self._call_kernel(F.crop, inpt, *params["place"])
        if isinstance(cropped, tv_tensors.BoundingBoxes):
            cropped[~params["inside"]] = 0
        return cropped


def _on_cutout(step: Transform, cutout: Any) -> Any:
    if isinstance(getattr(step, "fill", None), dict):  # its keys are types
        return step(cutout.picture())
    return step.transform(cutout, step.make_params([cutout])) if step._happens() else cutout


for _kind in (Resize, CenterCrop, Pad, RandomHorizontalFlip, RandomVerticalFlip, RandomCrop, RandomResizedCrop):
    _chains.GEOMETRIC[_kind] = _on_cutout
