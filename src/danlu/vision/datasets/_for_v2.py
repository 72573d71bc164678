"""Data sets whose targets are the boxes and masks that the `v2` transforms move."""

import copy
import os
import warnings
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

import danlu
from danlu.vision import tv_tensors
from danlu.vision.datasets._text import number
from danlu.vision.datasets.coco import CocoCaptions, CocoDetection
from danlu.vision.datasets.vision import VisionDataset
from danlu.vision.datasets.voc import _CORNERS, VOCDetection, VOCSegmentation
from danlu.vision.transforms.functional import get_dimensions

Fields = dict[str, Callable[[], Any]]

_VOC_CLASSES = [
    "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow", "diningtable", "dog",
    "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor",
]  # fmt: skip
_COCO_KEYS = {"image_id", "boxes", "masks", "labels", "segmentation", "area", "iscrowd", "bbox", "category_id"}


class _Wrapped(VisionDataset):
    """Has the attributes of the set that it wraps, and passes for one of its class."""

    def __init__(self, dataset: VisionDataset, keys: Collection[str] | None) -> None:
        self._dataset, self._keys = copy.copy(dataset), keys
        self.transform, self.target_transform = dataset.transform, dataset.target_transform
        self.transforms = dataset.transforms
        self._dataset.transform = self._dataset.target_transform = self._dataset.transforms = None

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._dataset)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return object.__new__, (_Wrapped,), vars(self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._dataset, name)

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        dataset, (image, target) = self._dataset, self._dataset[index]
        if isinstance(dataset, VOCSegmentation):
            target = tv_tensors.Mask(target)[0].as_subclass(tv_tensors.Mask)
        elif self._keys is not None:
            _, height, width = get_dimensions(image)
            read: Any = _voc_fields if isinstance(dataset, VOCDetection) else _coco_fields
            fields = read(dataset, index, target, (height, width))
            target = {key: make() for key, make in fields.items() if "all" in self._keys or key in self._keys}
            given = _without_area(target)
            image, target = self._transformed(image, target)
            if given and _without_area(target):  # A detector will refuse it, but cannot know the file.
                warnings.warn(
                    f"{_file_name(dataset, index)}: {given}, has no area, and no detector can train on it. "
                    "Mend it, or end the transforms with v2.SanitizeBoundingBoxes().",
                    stacklevel=2,
                )
            return image, target
        return self._transformed(image, target)


def _without_area(target: Any) -> str | None:
    """The first such box, in words."""
    boxes = target.get("boxes") if isinstance(target, dict) else None
    if not isinstance(boxes, danlu.Tensor) or boxes.shape[1:] != (4,):
        return None
    sized = isinstance(boxes, tv_tensors.BoundingBoxes) and boxes.format is not tv_tensors.BoundingBoxFormat.XYXY
    for place, box in enumerate(boxes.tolist()):
        if min(box[2:] if sized else (box[2] - box[0], box[3] - box[1])) <= 0:
            return f"box {place}, {box}"
    return None


def _file_name(dataset: Any, index: int) -> str:
    if isinstance(dataset, VOCDetection):
        return os.path.basename(str(dataset.images[index]))
    return str(dataset.coco.imgs[dataset.ids[index]]["file_name"])


def _boxes(corners: list[Any], canvas: tuple[int, int], dtype: danlu.dtype | None) -> tv_tensors.BoundingBoxes:
    return tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=canvas, dtype=dtype)


def _voc_fields(dataset: Any, index: int, target: Any, canvas: tuple[int, int]) -> Fields:
    things = [thing for thing in target["annotation"]["object"] if "bndbox" in thing]
    classes = getattr(dataset, "classes", _VOC_CLASSES)

    def label(name: str) -> int:
        if name not in classes:
            raise ValueError(
                f"{dataset.annotations[index]} has the class {name!r}, which is not among {classes}. "
                "Set the data set's `classes` to your own names, without the background, before wrapping it."
            )
        return 1 + list(classes).index(name)

    if any(isinstance(thing["bndbox"], list) for thing in things):
        raise ValueError(f"{dataset.annotations[index]} has an object with several <bndbox>. Give each an <object>.")
    corners = [[number(thing["bndbox"][corner]) for corner in _CORNERS] for thing in things]
    return {
        "annotation": lambda: target["annotation"],
        "image_id": lambda: _file_name(dataset, index),
        "boxes": lambda: _boxes(corners, canvas, None if corners else danlu.int64),
        "labels": lambda: danlu.tensor([label(thing["name"]) for thing in things], dtype=danlu.int64),
    }


def _coco_fields(dataset: CocoDetection, index: int, target: Any, canvas: tuple[int, int]) -> Fields:
    def column(key: str) -> list[Any]:
        return [annotation.get(key) for annotation in target]

    def needed(key: str) -> list[Any]:
        if None in (values := column(key)):
            where = f"the annotation {target[values.index(None)]['id']!r} of {_file_name(dataset, index)}"
            raise ValueError(f'{dataset.coco._path}: {where} has no "{key}".')
        return values

    def masks() -> tv_tensors.Mask:
        layers = [dataset.coco._mask(annotation, *canvas) for annotation in target]
        if len(sizes := {layer.shape for layer in layers}) > 1:
            raise ValueError(
                f"{dataset.coco._path}: the masks of {_file_name(dataset, index)} differ in size: {sizes}."
            )
        return tv_tensors.Mask(np.stack(layers) if layers else np.zeros((0, *canvas), np.uint8))

    def labels() -> danlu.Tensor:
        numbers = needed("category_id")
        if odd := [each for each in numbers if not (isinstance(each, int) and abs(each) < 2**63)]:
            raise ValueError(f"{dataset.coco._path}: the category_id {odd[0]!r} is no integer, so it is no label.")
        return danlu.tensor(numbers, dtype=danlu.int64)

    raw = {*(key for annotation in target for key in annotation), *_COCO_KEYS} - {"boxes", "masks", "labels"}
    fields: dict[str, Any] = {key: lambda key=key: column(key) for key in sorted(raw)}
    return fields | {
        "image_id": lambda: dataset.ids[index],
        "boxes": lambda: _boxes([[x, y, x + w, y + h] for x, y, w, h in needed("bbox")], canvas, danlu.float32),
        "masks": masks,
        "labels": labels,
    }


def wrap_dataset_for_transforms_v2(dataset: Any, target_keys: Collection[str] | None = None) -> Any:
    """The data set with `tv_tensors` for targets, before its own transforms. A detection set gives a dict of
    `target_keys`: by default "boxes" (XYXY) and "labels", with COCO's "image_id"; "masks"; or "all". VOC's
    "image_id" is the image's file name."""
    if not isinstance(dataset, VisionDataset):
        raise TypeError(
            f"wrap_dataset_for_transforms_v2: expected one of vision.datasets, not {type(dataset).__name__}."
        )
    if isinstance(dataset, VOCDetection):
        known, usual = {"annotation", "image_id", "boxes", "labels"}, {"boxes", "labels"}
    elif isinstance(dataset, CocoDetection) and not isinstance(dataset, CocoCaptions):
        known, usual = _COCO_KEYS, {"image_id", "boxes", "labels"}
    elif target_keys is not None:
        raise ValueError(f"wrap_dataset_for_transforms_v2: {type(dataset).__name__} has no target_keys.")
    else:
        return _Wrapped(dataset, None) if isinstance(dataset, VOCSegmentation) else dataset
    keys = {target_keys} if isinstance(target_keys, str) else set(usual if target_keys is None else target_keys)
    if unknown := keys - known - {"all"}:
        raise ValueError(f"wrap_dataset_for_transforms_v2: {sorted(unknown)} are not among the keys {sorted(known)}.")
    return _Wrapped(dataset, keys)
