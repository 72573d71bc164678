"""Transforms that change a part's type, dtype or format."""

from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

import danlu
from danlu._core.tensor import Tensor
from danlu.vision import transforms as classic
from danlu.vision import tv_tensors
from danlu.vision.transforms import _chains
from danlu.vision.transforms.v2 import functional as F
from danlu.vision.transforms.v2._transform import Params, Transform
from danlu.vision.transforms.v2.functional._kinds import is_image, plain


class Identity(Transform):
    """Changes nothing."""

    def transform(self, inpt: Any, params: Params) -> Any:
        return inpt


class Lambda(Transform):
    """Applies a function to the parts of these types, or to all."""

    _transformed_types = (object,)

    def __init__(self, lambd: Callable[[Any], Any], *types: type) -> None:
        super().__init__()
        self.lambd, self.types = lambd, types or (object,)

    def transform(self, inpt: Any, params: Params) -> Any:
        return self.lambd(inpt) if isinstance(inpt, self.types) else inpt


class ToImage(Transform):
    """A picture, an array (H, W, C) or a tensor as a `tv_tensors.Image`, not scaled."""

    _transformed_types = (F.is_pure_tensor, Image.Image, np.ndarray)

    def transform(self, inpt: Any, params: Params) -> Any:
        return F.to_image(inpt)


class ToTensor(Transform):
    """A picture, or an array (H, W, C), as a plain tensor (C, H, W). Bytes become floats in [0, 1]."""

    _transformed_types = (Image.Image, np.ndarray)

    def transform(self, inpt: Any, params: Params) -> Any:
        return F.to_tensor(inpt)


class PILToTensor(Transform):
    """A picture as a plain tensor (C, H, W) of its own values."""

    _transformed_types = (Image.Image,)

    def transform(self, inpt: Any, params: Params) -> Any:
        return F.pil_to_tensor(inpt)


class ToPILImage(Transform):
    """A tensor (C, H, W) or an array (H, W, C) as a picture."""

    _transformed_types = (F.is_pure_tensor, tv_tensors.Image, np.ndarray)

    def __init__(self, mode: str | None = None) -> None:
        super().__init__()
        self.mode = mode

    def transform(self, inpt: Any, params: Params) -> Any:
        return classic.functional.to_pil_image(plain(inpt), self.mode)


class ToPureTensor(Transform):
    """Every one of `tv_tensors` as a plain tensor."""

    def transform(self, inpt: Any, params: Params) -> Any:
        return plain(inpt)


class ToDtype(Transform):
    """Convert the images; or, with a dict, the parts of each type, with the key "others" for the rest.

    With `scale`, an image's white stays white.
    """

    _transformed_types = (Tensor,)

    def __init__(self, dtype: danlu.dtype | dict[Any, danlu.dtype | None], scale: bool = False) -> None:
        super().__init__()
        if not isinstance(dtype, danlu.dtype | dict):
            raise ValueError(f"ToDtype: expected a dtype or a dict of them, not {dtype!r}.")
        self.dtype, self.scale = dtype, scale

    def transform(self, inpt: Any, params: Params) -> Any:
        if not isinstance(self.dtype, dict):
            return F.to_dtype(inpt, self.dtype, self.scale) if is_image(inpt) else inpt
        if type(inpt) not in self.dtype and "others" not in self.dtype:
            raise ValueError(f"ToDtype: there is no dtype for {type(inpt).__name__}. Add it, or 'others': None.")
        dtype = self.dtype.get(type(inpt), self.dtype.get("others"))
        return inpt if dtype is None else self._call_kernel(F.to_dtype, inpt, dtype, self.scale)


class ConvertBoundingBoxFormat(Transform):
    """The boxes in another format."""

    _transformed_types = (tv_tensors.BoundingBoxes,)

    def __init__(self, format: tv_tensors.BoundingBoxFormat | str) -> None:
        super().__init__()
        self.format = tv_tensors._box_format(format)

    def transform(self, inpt: Any, params: Params) -> Any:
        return F.convert_bounding_box_format(inpt, new_format=self.format)


class ClampBoundingBoxes(Transform):
    """The boxes cut to their canvas."""

    _transformed_types = (tv_tensors.BoundingBoxes,)

    def __init__(self, clamping_mode: str | None = "auto") -> None:
        super().__init__()
        self.clamping_mode = clamping_mode

    def transform(self, inpt: Any, params: Params) -> Any:
        return F.clamp_bounding_boxes(inpt, clamping_mode=self.clamping_mode)


class ClampKeyPoints(Transform):
    """The key points moved onto their canvas."""

    _transformed_types = (tv_tensors.KeyPoints,)

    def transform(self, inpt: Any, params: Params) -> Any:
        return F.clamp_keypoints(inpt)


_chains.CONVERTERS |= {
    ToTensor: _chains.CONVERTERS[classic.ToTensor],
    PILToTensor: _chains.CONVERTERS[classic.PILToTensor],
    ToImage: ((), lambda tensor: tensor.as_subclass(tv_tensors.Image)),
}
_chains.LEVELS[ToDtype] = lambda step: ("to_dtype", step.dtype, step.scale) if step.dtype is danlu.float32 else None
