"""Composing transforms, converting between pictures and tensors, and normalising."""

import math
import random
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from PIL import Image

import danlu
from danlu._core.tensor import Tensor
from danlu.vision.transforms import _chains
from danlu.vision.transforms import functional as F
from danlu.vision.transforms._base import Transform, aspect_between, below, between, happens


class _Plain:
    """A transform that prints as its name."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class Compose:
    """Applies transforms one after another."""

    def __init__(self, transforms: Sequence[Callable[[Any], Any]]) -> None:
        self.transforms = transforms

    def __call__(self, img: Any) -> Any:
        return _chains.run(list(self.transforms), img)

    def __repr__(self) -> str:
        return "\n".join([f"{type(self).__name__}(", *(f"    {transform}" for transform in self.transforms), ")"])


class RandomApply(Transform):
    """Applies all of the transforms with probability `p`, and otherwise none."""

    def __init__(self, transforms: Iterable[Callable[[Any], Any]], p: float = 0.5) -> None:
        super().__init__()
        self.transforms, self.p = transforms, p

    def forward(self, img: Any) -> Any:
        return Compose(list(self.transforms))(img) if happens(self.p) else img


class RandomOrder(Compose):
    """Applies all of the transforms, in an order from Python's `random`."""

    def __call__(self, img: Any) -> Any:
        random.shuffle(steps := list(self.transforms))
        return _chains.run(steps, img)


class RandomChoice(Compose):
    """Applies one of the transforms, which Python's `random` chooses with the weights `p`."""

    def __init__(self, transforms: Sequence[Callable[..., Any]], p: Sequence[float] | None = None) -> None:
        super().__init__(transforms)
        self.p = p

    def __call__(self, *args: Any) -> Any:
        return random.choices(self.transforms, self.p)[0](*args)


class Lambda(_Plain):
    """Applies a function."""

    def __init__(self, lambd: Callable[[Any], Any]) -> None:
        if not callable(lambd):
            raise TypeError(f"Lambda: expected a function, but got {type(lambd).__name__}.")
        self.lambd = lambd

    def __call__(self, img: Any) -> Any:
        return self.lambd(img)


class ToTensor(_Plain):
    """A picture, or an array (H, W, C), as a tensor (C, H, W). Bytes become floats in [0, 1]."""

    def __call__(self, pic: Any) -> Tensor:
        return F.to_tensor(pic)


class PILToTensor(_Plain):
    """A picture as a tensor (C, H, W) of its own values, not scaled."""

    def __call__(self, pic: Image.Image) -> Tensor:
        return F.pil_to_tensor(pic)


class ToPILImage:
    """A tensor (C, H, W) or an array (H, W, C) as a picture."""

    def __init__(self, mode: str | None = None) -> None:
        self.mode = mode

    def __call__(self, pic: Any) -> Image.Image:
        return F.to_pil_image(pic, self.mode)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({f'mode={self.mode}' if self.mode else ''})"


class Normalize(Transform):
    """(image - mean) / std, channel by channel."""

    def __init__(self, mean: Sequence[float], std: Sequence[float], inplace: bool = False) -> None:
        super().__init__()
        self.mean, self.std, self.inplace = mean, std, inplace

    def forward(self, tensor: Tensor) -> Tensor:
        return F.normalize(tensor, self.mean, self.std, self.inplace)

    def extra_repr(self) -> str:
        return f"mean={self.mean}, std={self.std}"


class ConvertImageDtype(Transform):
    """Convert a tensor so that white stays white."""

    def __init__(self, dtype: danlu.dtype = danlu.float32) -> None:
        super().__init__()
        self.dtype = dtype

    def forward(self, image: Tensor) -> Tensor:
        return F.convert_image_dtype(image, self.dtype)


class LinearTransformation(Transform):
    """(flattened image - mean_vector) @ transformation_matrix, in the image's shape: whitening, for example."""

    def __init__(self, transformation_matrix: Tensor, mean_vector: Tensor) -> None:
        super().__init__()
        if tuple(transformation_matrix.shape) != (len(mean_vector),) * 2:
            raise ValueError(
                f"LinearTransformation: a mean of {len(mean_vector)} values needs a square matrix of that size, "
                f"not {tuple(transformation_matrix.shape)}."
            )
        self.transformation_matrix, self.mean_vector = transformation_matrix, mean_vector

    def forward(self, tensor: Tensor) -> Tensor:
        if tensor.shape[-3:].numel() != len(self.mean_vector):
            raise ValueError(f"LinearTransformation: {tuple(tensor.shape[-3:])} is not {len(self.mean_vector)} values.")
        centred = tensor.reshape(-1, len(self.mean_vector)) - self.mean_vector
        return (centred @ self.transformation_matrix.to(centred.dtype)).view(tensor.shape)


class RandomErasing(Transform):
    """With probability `p`, overwrite a rectangle of a tensor (Zhong et al., 2017).

    `scale` bounds its share of the area, and `ratio` height / width. `value` is a number, one for each channel, or
    "random" for normal noise.
    """

    def __init__(
        self,
        p: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: float | Sequence[float] | str = 0,
        inplace: bool = False,
    ) -> None:
        super().__init__()
        if isinstance(value, str) and value != "random":
            raise ValueError(f"RandomErasing: value is a number, a sequence or 'random', not {value!r}.")
        if not (0 <= p <= 1 and 0 <= scale[0] <= scale[1] <= 1):
            raise ValueError(f"RandomErasing: p and scale must lie in [0, 1], but they are {p} and {scale}.")
        self.p, self.scale, self.ratio, self.value, self.inplace = p, scale, ratio, value, inplace

    @staticmethod
    def get_params(
        img: Any, scale: Sequence[float], ratio: Sequence[float], value: Sequence[float] | None = None
    ) -> tuple[int, int, int, int, Any]:
        """A random (top, left, height, width, what to write), or the image itself if ten rectangles did not fit."""
        channels, rows, columns = F.get_dimensions(img)
        if value is not None and len(value) not in (1, channels):
            raise ValueError(f"RandomErasing: the image has {channels} channels, but value has {len(value)}.")
        for _ in range(10):
            area, aspect = rows * columns * between(*scale), aspect_between(ratio)
            height, width = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
            if height < rows and width < columns:
                patch = danlu.randn(channels, height, width) if value is None else danlu.tensor(value).view(-1, 1, 1)
                return below(rows - height + 1), below(columns - width + 1), height, width, patch
        return 0, 0, rows, columns, img

    def _place(self, img: Any) -> tuple[int, int, int, int, Any]:
        value = None if isinstance(self.value, str) else self.value
        return self.get_params(img, self.scale, self.ratio, [value] if isinstance(value, int | float) else value)

    def forward(self, img: Tensor) -> Tensor:
        return F.erase(img, *self._place(img), self.inplace) if happens(self.p) else img


_chains.COMPOSERS.add(Compose)
_chains.CONVERTERS |= {ToTensor: ((("unit",),), None), PILToTensor: ((), None)}
_chains.LEVELS[Normalize] = _chains.normalization
_chains.LEVELS[ConvertImageDtype] = lambda step: ("convert",) if step.dtype is danlu.float32 else None
