"""ImageNet's classification set of 2012 (Russakovsky et al., 2015), which its owners hand out after registration."""

import os
import tempfile
from pathlib import Path
from typing import Any

import danlu
from danlu._core.extras import import_extra
from danlu.vision.datasets._text import read_text
from danlu.vision.datasets.folder import ImageFolder, _visible, is_image_file
from danlu.vision.datasets.utils import extract_archive

__all__ = ["ImageNet"]

_DEVKIT, _META = "ILSVRC2012_devkit_t12", "meta.bin"


class ImageNet(ImageFolder):
    """Samples (picture, class) from `root/train` or `root/val`. Other arguments go to `ImageFolder`.

    A folder that is missing is unpacked from `ILSVRC2012_img_<split>.tar`. The names of the classes come from
    `ILSVRC2012_devkit_t12.tar.gz`, once, or from the `meta.bin` that torchvision made of it.
    """

    classes: list[Any]

    def __init__(self, root: str | os.PathLike[str], split: str = "train", **kwargs: Any) -> None:
        if split not in ("train", "val"):
            raise ValueError(f"ImageNet: split must be 'train' or 'val', not {split!r}.")
        home, self.split = Path(root).expanduser(), split
        self.split_folder = str(home / split)
        names, validation = _meta(home)
        if not os.path.isdir(self.split_folder):
            _unpack(home, split, validation)
        super().__init__(self.split_folder, **kwargs)
        if unknown := [wnid for wnid in self.classes if wnid not in names]:
            raise RuntimeError(f"ImageNet: {os.path.join(self.split_folder, unknown[0])} is not one of its classes.")
        self.root, self.wnids, self.wnid_to_idx = str(home), self.classes, self.class_to_idx
        self.classes = [names[wnid] for wnid in self.wnids]
        self.class_to_idx = {name: index for index, synonyms in enumerate(self.classes) for name in synonyms}

    def extra_repr(self) -> str:
        return f"Split: {self.split}"


def _archive(home: Path, name: str) -> Path:
    if not (home / name).is_file():
        raise RuntimeError(f"ImageNet: it cannot be downloaded from here. Get {name} and put it in {home}.")
    return home / name


def _meta(home: Path) -> tuple[dict[str, tuple[str, ...]], list[str]]:
    """The names for each WordNet id, and the id of each validation image."""
    if not (home / _META).is_file():
        archive = _archive(home, f"{_DEVKIT}.tar.gz")
        with tempfile.TemporaryDirectory(dir=home, prefix=".") as staging:
            data = Path(extract_archive(archive, staging), _DEVKIT, "data")
            synsets = import_extra("scipy.io", "scipy").loadmat(data / "meta.mat", squeeze_me=True)["synsets"]
            leaves = [synset for synset in synsets if not synset["num_children"]]
            wnids = {int(synset["ILSVRC2012_ID"]): str(synset["WNID"]) for synset in leaves}
            truth = read_text(data / "ILSVRC2012_validation_ground_truth.txt").split()
            names = {str(synset["WNID"]): tuple(str(synset["words"]).split(", ")) for synset in leaves}
            danlu.save((names, [wnids[int(label)] for label in truth]), Path(staging, _META))
            Path(staging, _META).replace(home / _META)
    names, validation = danlu.load(home / _META, weights_only=True)
    return names, validation


def _unpack(home: Path, split: str, validation: list[str]) -> None:
    """The folder appears only once it is whole, so an interrupted run cannot leave a part that passes for the set."""
    archive = _archive(home, f"ILSVRC2012_img_{split}.tar")
    with tempfile.TemporaryDirectory(dir=home, prefix=".") as staging:
        folder = Path(extract_archive(archive, Path(staging, split)))
        names = _visible(os.listdir(folder))
        if split == "train":
            for part in (folder / name for name in names if name.endswith(".tar")):
                extract_archive(part, part.with_suffix(""), remove_finished=True)
        else:
            if len(images := list(filter(is_image_file, names))) != len(validation):
                raise RuntimeError(f"ImageNet: {archive} has {len(images)} images, but {len(validation)} have labels.")
            for name, wnid in zip(images, validation, strict=True):
                (folder / wnid).mkdir(exist_ok=True)
                (folder / name).rename(folder / wnid / name)
        folder.rename(home / split)
