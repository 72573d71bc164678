"""A COCO annotation file in flat arrays, with the questions that programs ask of `pycocotools.coco.COCO`."""

import json
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from danlu.vision.datasets._coco_masks import mask_of
from danlu.vision.datasets._packed import PackedList
from danlu.vision.datasets._text import number, read_text

Record = dict[str, Any]

_LONGEST_ID = 256  # characters, in an array that gives each id the room of the longest


def _array_of(ids: list[Any]) -> NDArray[Any]:
    """Of objects, where a flat array would be too large or would change an id."""
    if (
        all(len(each) <= _LONGEST_ID for each in ids if isinstance(each, str))
        and (flat := np.array(ids)).tolist() == ids
    ):
        return flat
    return np.array(ids, object)


class _ById(Mapping[Any, Any]):
    """Items in the file's order, found by bisection."""

    def __init__(self, ids: list[Any], items: Iterable[Any]) -> None:
        self._ids, self._items = _array_of(ids), PackedList(items)
        self._order = np.argsort(self._ids, kind="stable")
        self._sorted = self._ids[self._order]

    def __getitem__(self, key: Any) -> Any:
        key = key.item() if hasattr(key, "item") else key
        comparable = len(self) and isinstance(key, str) == isinstance(self._ids[0], str)
        sought = np.array(key, object) if self._ids.dtype == object else key
        place = int(self._sorted.searchsorted(sought, "right")) - 1 if comparable else -1
        if place < 0 or self._sorted[place] != key:
            raise KeyError(key)
        return self._items[int(self._order[place])]

    def __iter__(self) -> Iterator[Any]:
        yield from self._ids.tolist()

    def __len__(self) -> int:
        return len(self._ids)


class _View(Mapping[Any, Any]):
    def __init__(self, inner: Mapping[Any, Any], convert: Callable[[Any], Any]) -> None:
        self._inner, self._convert = inner, convert

    def __getitem__(self, key: Any) -> Any:
        return self._convert(self._inner[key])

    def __iter__(self) -> Iterator[Any]:
        return iter(self._inner)

    def __len__(self) -> int:
        return len(self._inner)


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _whole(value: Any) -> Any:
    """3.0 and "3" are the number 3, as some exporters write it. Other text is a name."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return int(value) if isinstance(value, str) and value.isdecimal() and len(value) <= _LONGEST_ID else value


def _is_id(value: Any) -> bool:
    return isinstance(value, int | str) or (isinstance(value, float) and math.isfinite(value))


def _is_file_name(value: Any) -> bool:
    try:
        return isinstance(value, str) and b"\0" not in os.fsencode(value)
    except UnicodeError:
        return False


class CocoIndex:
    """`imgs`, `anns` and `cats` by id, and `imgToAnns`. Records are read as copies, so changing one changes nothing."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = os.fspath(path)
        try:
            self._read(self._path)
        except RecursionError:
            raise ValueError(f"{path} is nested too deeply.") from None

    def _read(self, path: str) -> None:
        text = read_text(path)
        try:
            content = json.loads(text)
        except ValueError as error:
            raise ValueError(f"{path} is cut short or is not JSON: {error}.") from None
        del text
        if not isinstance(content, dict) or "images" not in content:
            raise ValueError(f'{path} is not a COCO annotation file: it has no "images".')
        images = self._records(content, "images", "id", "file_name")
        annotations = self._records(content, "annotations", "image_id")
        self.cats = {category["id"]: category for category in self._records(content, "categories", "id")}
        if len({type(image["id"]) for image in images}) > 1:
            for record, key in [*((image, "id") for image in images), *((each, "image_id") for each in annotations)]:
                record[key] = str(record[key])
        places: dict[Any, list[int]] = {}
        for image in images:
            if not _is_file_name(image["file_name"]):
                raise ValueError(f"{path}: the file_name of the image {image['id']!r} is not the name of a file.")
            if image["id"] in places:
                raise ValueError(f"{path}: two images have the id {image['id']!r}; one is {image['file_name']}.")
            places[image["id"]] = []
        for place, annotation in enumerate(annotations):
            self._check(annotation, place, places)
            places[annotation["image_id"]].append(place)
        if len({isinstance(annotation["id"], str) for annotation in annotations}) > 1:
            for annotation in annotations:
                annotation["id"] = str(annotation["id"])
        self.imgs = _ById(list(places), images)
        self.anns = _ById([annotation["id"] for annotation in annotations], annotations)
        # By place and not by id: files that were merged often number their annotations twice.
        self._places = _ById(list(places), places.values())
        self._rest = {key: value for key, value in content.items() if key not in ("images", "annotations")}

    def _records(self, content: Record, section: str, *needed: str) -> list[Record]:
        records = content.get(section) or []
        if not isinstance(records, list):
            raise ValueError(f'{self._path}: "{section}" is not a list.')
        for place, record in enumerate(records):
            if absent := [key for key in needed if not isinstance(record, dict) or record.get(key) is None]:
                raise ValueError(f'{self._path}: entry {place} of "{section}" has no "{absent[0]}".')
            for key in record.keys() & {"id", "image_id", "category_id", "width", "height", "iscrowd"}:
                record[key] = value = _whole(record[key])
                if type(value) is not int and key.endswith("id") and not (value is None or _is_id(value)):
                    raise ValueError(f'{self._path}: the "{key}" of entry {place} of "{section}" is no number or name.')
        return records

    def _check(self, annotation: Record, place: int, images: Mapping[Any, Any]) -> None:
        if annotation.get("id") is None:
            annotation["id"] = place
        where = f"{self._path}: the annotation {annotation['id']!r}"
        if annotation["image_id"] not in images:
            raise ValueError(f"{where} is for the image {annotation['image_id']!r}, which the file does not list.")
        if "bbox" in annotation:
            try:
                x, y, width, height = map(number, annotation["bbox"])
            except (TypeError, ValueError):
                raise ValueError(f"{where} has the bbox {annotation['bbox']!r}, not [x, y, width, height].") from None
            annotation["bbox"] = [x, y, width, height]

    @property
    def imgToAnns(self) -> Mapping[Any, list[Record]]:
        return _View(self._places, lambda places: [self.anns._items[place] for place in places])

    @property
    def dataset(self) -> Record:
        """The whole file, made anew."""
        return self._rest | {"images": list(self.imgs._items), "annotations": list(self.anns._items)}

    def getAnnIds(
        self, imgIds: Any = (), catIds: Any = (), areaRng: Any = (), iscrowd: bool | None = None
    ) -> list[Any]:
        """The ids of the annotations that meet all of the conditions that are given."""
        images, categories = _listed(imgIds), _listed(catIds)
        found = (each for image in images for each in self.imgToAnns.get(image, ())) if images else self.anns._items
        return [
            each["id"]
            for each in found
            if (not categories or each["category_id"] in categories)
            and (not len(areaRng) or areaRng[0] < each["area"] < areaRng[1])
            and iscrowd in (None, each.get("iscrowd", 0))
        ]

    def getCatIds(self, catNms: Any = (), supNms: Any = (), catIds: Any = ()) -> list[Any]:
        """The ids of the categories that meet all of the conditions that are given."""
        wanted = {"name": _listed(catNms), "supercategory": _listed(supNms), "id": _listed(catIds)}
        return [
            id
            for id, category in self.cats.items()
            if all(not values or category.get(key) in values for key, values in wanted.items())
        ]

    def getImgIds(self, imgIds: Any = (), catIds: Any = ()) -> list[Any]:
        """The ids of the images, among `imgIds` if any are given, that show every one of the categories."""
        images, wanted = _listed(imgIds) or list(self.imgs), set(_listed(catIds))
        return [id for id in images if not wanted or wanted <= {each["category_id"] for each in self.imgToAnns[id]}]

    def loadAnns(self, ids: Any = ()) -> list[Record]:
        return [self.anns[id] for id in _listed(ids)]

    def loadCats(self, ids: Any = ()) -> list[Record]:
        return [self.cats[id] for id in _listed(ids)]

    def loadImgs(self, ids: Any = ()) -> list[Record]:
        return [self.imgs[id] for id in _listed(ids)]

    def annToMask(self, ann: Record) -> NDArray[np.uint8]:
        """Ones where the object is, (height, width)."""
        image = self.imgs[ann["image_id"]]
        return self._mask(ann, image.get("height"), image.get("width"))

    def _mask(self, annotation: Record, height: int, width: int) -> NDArray[np.uint8]:
        try:
            return mask_of(annotation.get("segmentation"), height, width)
        except (OverflowError, TypeError, ValueError) as error:
            raise ValueError(f"{self._path}: the annotation {annotation['id']!r} has no valid mask: {error}.") from None
