"""Transforms that must find a sample's labels: mixing a batch, and dropping boxes."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import danlu
from danlu._core.tensor import Tensor
from danlu.nn.functional import one_hot
from danlu.utils._pytree import tree_flatten, tree_unflatten
from danlu.vision import tv_tensors
from danlu.vision.transforms._base import below
from danlu.vision.transforms.v2 import functional as F
from danlu.vision.transforms.v2._geometric import ImagesOnly
from danlu.vision.transforms.v2._transform import Transform, get_bounding_boxes, one, query_size
from danlu.vision.transforms.v2.functional._kinds import like, plain

Getter = Callable[[Any], Any] | str | None


def _checked(getter: Getter) -> Getter:
    if not (getter is None or getter == "default" or callable(getter)):
        raise ValueError(f"labels_getter must be 'default', a function or None, not {getter!r}.")
    return getter


def _labels(getter: Getter, sample: Any) -> Any:
    """By default the second of a pair, or in a dict (or the dict that is second) the entry whose key has "label"."""
    if not isinstance(getter, str):
        return getter and getter(sample)
    target = sample[1] if isinstance(sample, tuple | list) and len(sample) > 1 else sample
    if F.is_pure_tensor(target) and target is not sample:
        return target
    keys = [key for key in target if "label" in str(key).lower()] if isinstance(target, Mapping) else []
    if not keys:
        raise ValueError("found no labels: expected (images, labels), or a dict with 'labels'. Pass labels_getter.")
    return target[min(keys, key=lambda key: str(key).lower() != "labels")]


class _Mixing(ImagesOnly):
    def __init__(
        self, *, alpha: float = 1.0, num_classes: int | None = None, labels_getter: Getter = "default"
    ) -> None:
        super().__init__()
        if alpha <= 0:
            raise ValueError(f"{type(self).__name__}: alpha must be positive, not {alpha}.")
        self.alpha, self.num_classes, self._getter = float(alpha), num_classes, _checked(labels_getter)

    def _mixer(self, share: float, height: int, width: int) -> tuple[Callable[[Tensor], Tensor], float]:
        """What mixes a batch, and the share that each image keeps of itself."""
        raise NotImplementedError

    def _distributions(self, labels: Any) -> Tensor:
        name = type(self).__name__
        if not isinstance(labels, Tensor) or labels.ndim not in (1, 2):
            raise ValueError(
                f"{name}: expected a batch's labels as a tensor (N,) or (N, classes). Apply it to batches."
            )
        if labels.ndim == 1 and self.num_classes is None:
            raise ValueError(f"{name}: labels that are class numbers need num_classes.")
        if labels.ndim == 2 and self.num_classes not in (None, labels.shape[1]):
            raise ValueError(f"{name}: the labels have {labels.shape[1]} classes, but num_classes={self.num_classes}.")
        shares: Tensor = one_hot(labels, self.num_classes or -1) if labels.ndim == 1 else labels
        return shares if shares.is_floating_point() else shares.float()

    def forward(self, *inputs: Any) -> Any:
        leaves, shape = tree_flatten(one(inputs))
        self.check_inputs(leaves)
        labels = _labels(self._getter, one(inputs))
        targets = self._distributions(labels)
        chosen = self._chosen([None if leaf is labels else leaf for leaf in leaves])
        images = [leaf for leaf, wanted in zip(leaves, chosen, strict=True) if wanted]
        for batch in images:
            if getattr(batch, "ndim", 0) != 4 + isinstance(batch, tv_tensors.Video) or len(batch) != len(targets):
                raise ValueError(
                    f"{type(self).__name__}: expected a tensor ({len(targets)}, C, H, W) for these labels."
                )
        alpha = danlu.tensor([self.alpha], device="cpu")
        mix, share = self._mixer(float(danlu.distributions.Beta(alpha, alpha).sample()), *query_size(images))
        mixed = [like(mix(plain(leaf)), leaf) if wanted else leaf for leaf, wanted in zip(leaves, chosen, strict=True)]
        return tree_unflatten([_blend(targets, share) if leaf is labels else leaf for leaf in mixed], shape)


def _blend(batch: Tensor, share: float) -> Tensor:
    return batch.roll(1, 0) * (1 - share) + batch * share


class MixUp(_Mixing):
    """Blend each image of a batch, and its label, with the one before it (Zhang et al., 2018)."""

    def _mixer(self, share: float, height: int, width: int) -> tuple[Callable[[Tensor], Tensor], float]:
        return lambda batch: _blend(batch, share), share


class CutMix(_Mixing):
    """Paste a rectangle of the image before into each image of a batch, and blend the labels (Yun et al., 2019)."""

    def _mixer(self, share: float, height: int, width: int) -> tuple[Callable[[Tensor], Tensor], float]:
        def span(side: int) -> slice:
            centre, reach = below(side), int(0.5 * math.sqrt(1 - share) * side)
            return slice(max(centre - reach, 0), min(centre + reach, side))

        def paste(batch: Tensor) -> Tensor:
            pasted = batch.clone()
            pasted[..., down, across] = batch[..., down, across].roll(1, 0)
            return pasted

        across, down = span(width), span(height)
        return paste, 1 - (down.stop - down.start) * (across.stop - across.start) / (height * width)


class SanitizeBoundingBoxes(Transform):
    """Drop the boxes that are too small or leave the canvas, with their labels and their masks.

    `labels_getter` may give several tensors that have an entry for each box.
    """

    def __init__(self, min_size: float = 1.0, min_area: float = 1.0, labels_getter: Getter = "default") -> None:
        super().__init__()
        if min(min_size, min_area) < 1:
            raise ValueError(f"SanitizeBoundingBoxes: the limits must be at least 1, not {min_size} and {min_area}.")
        self.min_size, self.min_area, self.labels_getter = min_size, min_area, _checked(labels_getter)

    def forward(self, *inputs: Any) -> Any:
        leaves, shape = tree_flatten(one(inputs))
        boxes, found = get_bounding_boxes(leaves), _labels(self.labels_getter, one(inputs))
        labels = [] if found is None else found if isinstance(found, tuple | list) else [found]
        if not all(isinstance(each, Tensor) and len(each) == len(boxes) for each in labels):
            raise ValueError(f"SanitizeBoundingBoxes: the labels must be tensors with an entry for {len(boxes)} boxes.")
        _, valid = F.sanitize_bounding_boxes(boxes, min_size=self.min_size, min_area=self.min_area)

        def is_per_box(leaf: Any) -> bool:
            if isinstance(leaf, tv_tensors.Mask):
                return leaf.ndim > 2 and len(leaf) == len(boxes)  # any other labels the whole image
            return isinstance(leaf, tv_tensors.BoundingBoxes) or any(leaf is each for each in labels)

        return tree_unflatten([like(plain(leaf)[valid], leaf) if is_per_box(leaf) else leaf for leaf in leaves], shape)
