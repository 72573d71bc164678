"""COCO (Lin et al., 2014), and any annotation file in its format. It needs no pycocotools."""

import os
import unicodedata
from collections.abc import Callable
from typing import Any

from PIL import Image

from danlu.vision.datasets._coco_index import CocoIndex
from danlu.vision.datasets._packed import PackedList
from danlu.vision.datasets.folder import pil_loader
from danlu.vision.datasets.vision import Transform, VisionDataset

__all__ = ["CocoCaptions", "CocoDetection"]


class CocoDetection(VisionDataset):
    """Samples (picture, list of its annotations as dicts), in the order of the images' `ids`.

    `root` is the folder of the images, and `coco` answers questions about the file `annFile`.
    `wrap_dataset_for_transforms_v2` gives boxes and masks as tensors.
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        annFile: str | os.PathLike[str],
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        transforms: Callable[[Any, Any], Any] | None = None,
    ) -> None:
        super().__init__(root, transforms, transform, target_transform)
        self.coco = CocoIndex(os.path.expanduser(annFile))
        self.ids = PackedList(sorted(self.coco.imgs))

    def _load_image(self, id: Any) -> Image.Image:
        name = self.coco.imgs[id]["file_name"]
        spellings = [name, *(unicodedata.normalize(form, name.replace("\\", "/")) for form in ("NFC", "NFD"))]
        paths = [os.path.join(self.root, spelling) for spelling in spellings]
        return pil_loader(next(filter(os.path.isfile, paths), paths[0]))

    def _load_target(self, id: Any) -> list[Any]:
        return self.coco.imgToAnns[id]

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        id = self.ids[index]
        return self._transformed(self._load_image(id), self._load_target(id))

    def __len__(self) -> int:
        return len(self.ids)


class CocoCaptions(CocoDetection):
    """Samples (picture, list of its captions)."""

    def _load_target(self, id: Any) -> list[Any]:
        annotations = super()._load_target(id)
        if absent := [each["id"] for each in annotations if "caption" not in each]:
            raise ValueError(f'{self.coco._path}: the annotation {absent[0]!r} has no "caption".')
        return [annotation["caption"] for annotation in annotations]
