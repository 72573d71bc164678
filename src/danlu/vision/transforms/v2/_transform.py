"""The base of the transforms that take a whole sample, and their containers."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from PIL import Image

import danlu
from danlu._core.tensor import Tensor
from danlu.nn import ModuleList
from danlu.utils._pytree import tree_flatten, tree_unflatten
from danlu.vision import tv_tensors
from danlu.vision.transforms import _base, _chains
from danlu.vision.transforms._base import happens
from danlu.vision.transforms._geometry import get_dimensions
from danlu.vision.transforms.v2.functional._kinds import (
    PICTURES,
    PIXELS,
    POINTS,
    applies,
    get_size,
    is_image,
    is_pure_tensor,
)

Params = dict[str, Any]
Checks = Iterable[type | Callable[[Any], bool]]
Steps = Sequence[Callable[..., Any]]


def check_type(obj: Any, types_or_checks: Checks) -> bool:
    """Whether `obj` has one of the types, or passes one of the tests."""
    return any(isinstance(obj, check) if isinstance(check, type) else check(obj) for check in types_or_checks)


def has_any(flat_inputs: list[Any], *types_or_checks: Any) -> bool:
    """Whether any input has one of the types, or passes one of the tests."""
    return any(check_type(inpt, types_or_checks) for inpt in flat_inputs)


def has_all(flat_inputs: list[Any], *types_or_checks: Any) -> bool:
    """Whether each type or test has an input."""
    return all(has_any(flat_inputs, check) for check in types_or_checks)


def _agreed(found: set[Any], what: str) -> Any:
    if len(found) != 1:
        raise (
            ValueError(f"the sample has several {what}: {sorted(found)}.")
            if found
            else TypeError("the sample has no image.")
        )
    return found.pop()


def query_size(flat_inputs: list[Any]) -> tuple[int, int]:
    """The (height, width) that the images, masks and canvases of a sample share."""
    sized = (inpt for inpt in flat_inputs if is_image(inpt) or isinstance(inpt, (tv_tensors.Mask, *POINTS)))
    height, width = _agreed({tuple(get_size(inpt)) for inpt in sized}, "sizes")
    return height, width


def query_chw(flat_inputs: list[Any]) -> tuple[int, int, int]:
    """The (channels, height, width) that the images of a sample share."""
    channels, height, width = _agreed({tuple(get_dimensions(inpt)) for inpt in flat_inputs if is_image(inpt)}, "shapes")
    return channels, height, width


def get_bounding_boxes(flat_inputs: list[Any]) -> tv_tensors.BoundingBoxes:
    """The first `BoundingBoxes` of a sample."""
    for inpt in flat_inputs:
        if isinstance(inpt, tv_tensors.BoundingBoxes):
            return inpt
    raise ValueError("the sample has no boxes. Wrap them in tv_tensors.BoundingBoxes.")


def one(inputs: tuple[Any, ...]) -> Any:
    return inputs if len(inputs) > 1 else inputs[0]


class Transform(_base.Transform):
    """Takes any nesting of tuples, lists and dicts, calls `make_params` once, and `transform` on each part.

    Pictures and `tv_tensors` are parts. A plain tensor is one only if it is the first, in a sample without an image.
    """

    _transformed_types: Checks = (Tensor, *PICTURES)

    def check_inputs(self, flat_inputs: list[Any]) -> None:
        """Raise if the sample does not suit this transform."""

    def make_params(self, flat_inputs: list[Any]) -> Params:
        """What all parts share: the random draws."""
        return {}

    def transform(self, inpt: Any, params: Params) -> Any:
        """One part, transformed."""
        raise NotImplementedError(f"{type(self).__name__} does not define transform.")

    def _happens(self) -> bool:
        return True

    def _chosen(self, leaves: list[Any]) -> list[bool]:
        has_image = any(isinstance(leaf, (Image.Image, *PIXELS)) for leaf in leaves)
        image = None if has_image else next((at for at, leaf in enumerate(leaves) if is_pure_tensor(leaf)), None)
        return [
            check_type(leaf, self._transformed_types) and (at == image or not is_pure_tensor(leaf))
            for at, leaf in enumerate(leaves)
        ]

    def forward(self, *inputs: Any) -> Any:
        leaves, shape = tree_flatten(one(inputs))
        self.check_inputs(leaves)
        if not self._happens():
            return one(inputs)
        parts = list(zip(leaves, self._chosen(leaves), strict=True))
        params = self.make_params([leaf for leaf, chosen in parts if chosen])
        return tree_unflatten([self.transform(leaf, params) if chosen else leaf for leaf, chosen in parts], shape)

    def _call_kernel(self, functional: Callable[..., Any], inpt: Any, *args: Any, **kwargs: Any) -> Any:
        """Parts to which the function does not apply pass unchanged."""
        return functional(inpt, *args, **kwargs) if applies(functional, inpt) else inpt


class Sometimes(Transform):
    p: float

    def _happens(self) -> bool:
        return happens(self.p)


def _in_turn(steps: Iterable[Callable[..., Any]], inputs: tuple[Any, ...]) -> Any:
    if len(inputs) == 1:
        return _chains.run(list(steps), inputs[0])
    for step in steps:
        inputs = step(*inputs)
    return inputs


class Compose(Transform):
    """Applies transforms one after another."""

    def __init__(self, transforms: Steps) -> None:
        super().__init__()
        if not isinstance(transforms, Sequence | ModuleList):
            raise TypeError(f"{type(self).__name__}: expected a list of transforms, not {type(transforms).__name__}.")
        if not transforms:
            raise ValueError(f"{type(self).__name__}: the list of transforms is empty.")
        self.transforms = transforms

    def forward(self, *inputs: Any) -> Any:
        return _in_turn(self.transforms, inputs)

    def extra_repr(self) -> str:
        return "\n".join(map(repr, self.transforms))


class RandomApply(Compose):
    """Applies all of the transforms with probability `p`, and otherwise none."""

    def __init__(self, transforms: Steps, p: float = 0.5) -> None:
        super().__init__(transforms)
        self.p = p

    def forward(self, *inputs: Any) -> Any:
        return super().forward(*inputs) if happens(self.p) else one(inputs)


class RandomChoice(Compose):
    """Applies one of the transforms, chosen with the weights `p`."""

    def __init__(self, transforms: Steps, p: Sequence[float] | None = None) -> None:
        super().__init__(transforms)
        if p is not None and len(p) != len(transforms):
            raise ValueError(f"RandomChoice: there are {len(transforms)} transforms, but {len(p)} weights.")
        weights = p or [1] * len(transforms)
        self.p = [weight / sum(weights) for weight in weights]

    def forward(self, *inputs: Any) -> Any:
        return self.transforms[int(danlu.multinomial(danlu.tensor(self.p, device="cpu"), 1))](*inputs)


class RandomOrder(Compose):
    """Applies all of the transforms, in random order."""

    def forward(self, *inputs: Any) -> Any:
        return _in_turn([self.transforms[at] for at in danlu.randperm(len(self.transforms)).tolist()], inputs)


_chains.COMPOSERS.add(Compose)
