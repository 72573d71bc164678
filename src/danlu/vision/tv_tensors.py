"""Tensors that say what they are, so that the `v2` transforms can treat each in its own way."""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Callable
from typing import Any, TypeVar

import PIL.Image

import danlu
from danlu._core.devices import DeviceLike
from danlu._core.modes import switched
from danlu._core.tensor import Tensor
from danlu.vision.transforms.functional import pil_to_tensor

__all__ = [
    "BoundingBoxFormat",
    "BoundingBoxes",
    "Image",
    "KeyPoints",
    "Mask",
    "TVTensor",
    "Video",
    "set_return_type",
    "wrap",
]

T = TypeVar("T", bound="TVTensor")

# After these a tensor is what it was before. `pin_memory` is among them for the sake of a loader's batches.
_KEEPING = frozenset({"clone", "to", "detach", "requires_grad_", "pin_memory"})
_always_keep = False


class TVTensor(Tensor):
    """Operations on one give plain tensors, except `clone`, `to`, `detach` and those in place."""

    _fields: tuple[str, ...] = ()

    def __new__(
        cls: type[T],
        data: Any,
        *,
        dtype: danlu.dtype | None = None,
        device: DeviceLike = None,
        requires_grad: bool | None = None,
    ) -> T:
        return cls._shaped(_as_tensor(data, dtype, device, requires_grad)).as_subclass(cls)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    @classmethod
    def _shaped(cls, data: Tensor) -> Tensor:
        """Checked, and with the dimensions that may be left out."""
        return data

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if not all(issubclass(other, TVTensor) or issubclass(cls, other) for other in types):
            return NotImplemented
        with switched(overrides=False):
            result = func(*args, **(kwargs or {}))
            if not (_always_keep or (getattr(func, "__name__", "") in _KEEPING and args and isinstance(args[0], cls))):
                return result
            values = (x for value in (*args, *(kwargs or {}).values()) for x in _several(value))
            like = next(value for value in values if isinstance(value, cls))
            kept = [wrap(x, like=like) if type(x) is Tensor else x for x in _several(result)]
        return type(result)(kept) if isinstance(result, tuple | list) else kept[0]

    def __repr__(self) -> str:
        name = type(self).__name__
        body = repr(self.as_subclass(Tensor)).removeprefix("tensor").removesuffix(")")
        fields = "".join(f", {field}={getattr(self, field)}" for field in self._fields)
        return name + body.replace("\n" + " " * len("tensor"), "\n" + " " * len(name)) + fields + ")"


def _several(value: Any) -> Any:
    return value if isinstance(value, tuple | list) else (value,)


def _as_tensor(data: Any, dtype: danlu.dtype | None, device: DeviceLike, requires_grad: bool | None) -> Tensor:
    data = pil_to_tensor(data) if isinstance(data, PIL.Image.Image) else data
    tensor = danlu.as_tensor(data.as_subclass(Tensor) if isinstance(data, Tensor) else data, dtype=dtype, device=device)
    return (
        tensor if requires_grad in (None, tensor.requires_grad) else tensor.detach().requires_grad_(bool(requires_grad))
    )


class Image(TVTensor):
    """Images (..., C, H, W), from a tensor, an array or a picture."""

    @classmethod
    def _shaped(cls, data: Tensor) -> Tensor:
        if data.ndim < 2:
            raise ValueError(f"Image: expected (..., C, H, W) or (H, W), but the shape is {tuple(data.shape)}.")
        return data[None] if data.ndim == 2 else data


class Video(TVTensor):
    """Frames (..., T, C, H, W)."""

    @classmethod
    def _shaped(cls, data: Tensor) -> Tensor:
        if data.ndim < 4:
            raise ValueError(f"Video: expected (..., T, C, H, W), but the shape is {tuple(data.shape)}.")
        return data


class Mask(TVTensor):
    """Labels (..., H, W) of pixels. They move with the image, and are never blended."""


class BoundingBoxFormat(enum.Enum):
    """Two corners; a corner and the size; or the centre and the size. There are no rotated boxes."""

    XYXY = "XYXY"
    XYWH = "XYWH"
    CXCYWH = "CXCYWH"


def _box_format(format: BoundingBoxFormat | str) -> BoundingBoxFormat:
    name = format.upper() if isinstance(format, str) else format.value
    if name in ("XYWHR", "CXCYWHR", "XYXYXYXY"):
        raise NotImplementedError(f"rotated boxes, such as {name}, are not implemented.")
    return BoundingBoxFormat(name)


class BoundingBoxes(TVTensor):
    """Boxes (N, 4) on an image of `canvas_size` (height, width). With `clamping_mode=None` they may leave it."""

    _fields = ("format", "canvas_size", "clamping_mode")
    format: BoundingBoxFormat
    canvas_size: tuple[int, int]
    clamping_mode: str | None

    def __new__(
        cls,
        data: Any,
        *,
        format: BoundingBoxFormat | str,
        canvas_size: tuple[int, int],
        clamping_mode: str | None = "soft",
        dtype: danlu.dtype | None = None,
        device: DeviceLike = None,
        requires_grad: bool | None = None,
    ) -> BoundingBoxes:
        if clamping_mode not in ("soft", "hard", None):
            raise ValueError(f"BoundingBoxes: clamping_mode must be 'soft', 'hard' or None, not {clamping_mode!r}.")
        known = _box_format(format)
        self = super().__new__(cls, data, dtype=dtype, device=device, requires_grad=requires_grad)
        self.format, self.canvas_size, self.clamping_mode = known, canvas_size, clamping_mode
        return self

    @classmethod
    def _shaped(cls, data: Tensor) -> Tensor:
        if data.ndim not in (1, 2) or (data.numel() and data.shape[-1] != 4):
            raise ValueError(f"BoundingBoxes: expected (N, 4) or (4,), but the shape is {tuple(data.shape)}.")
        return data.reshape(data.numel() // 4, 4)


class KeyPoints(TVTensor):
    """Points (..., 2), each (x, y), on an image of `canvas_size` (height, width)."""

    _fields = ("canvas_size",)
    canvas_size: tuple[int, int]

    def __new__(
        cls,
        data: Any,
        *,
        canvas_size: tuple[int, int],
        dtype: danlu.dtype | None = None,
        device: DeviceLike = None,
        requires_grad: bool | None = None,
    ) -> KeyPoints:
        self = super().__new__(cls, data, dtype=dtype, device=device, requires_grad=requires_grad)
        self.canvas_size = canvas_size
        return self

    @classmethod
    def _shaped(cls, data: Tensor) -> Tensor:
        if data.shape[-1:] != (2,):
            raise ValueError(f"KeyPoints: expected (..., 2), but the shape is {tuple(data.shape)}.")
        return data[None] if data.ndim == 1 else data


def wrap(wrappee: Tensor, *, like: T, **kwargs: Any) -> T:
    """`wrappee` as the kind of tensor that `like` is, with its format and canvas unless others are given."""
    result = wrappee.as_subclass(type(like))
    for field in like._fields:
        value = kwargs.get(field, getattr(like, field))
        setattr(result, field, _box_format(value) if field == "format" else value)
    return result


def set_return_type(return_type: str) -> contextlib.AbstractContextManager[Any]:
    """Whether operations give a plain "Tensor" or a "TVTensor": from now on, or within a `with` block."""
    global _always_keep
    if return_type.lower() not in ("tensor", "tvtensor"):
        raise ValueError(f"set_return_type: expected 'Tensor' or 'TVTensor', not {return_type!r}.")
    restore = contextlib.ExitStack()
    restore.callback(set_return_type, "TVTensor" if _always_keep else "Tensor")
    _always_keep = return_type.lower() == "tvtensor"
    return restore
