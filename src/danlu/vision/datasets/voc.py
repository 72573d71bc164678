"""Pascal VOC (Everingham, Van Gool, Williams, Winn and Zisserman), and any folder that is laid out like it."""

import os
import unicodedata
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from danlu.vision import _decoding
from danlu.vision.datasets._packed import PackedList
from danlu.vision.datasets._text import number, read_text
from danlu.vision.datasets._xml import read_xml
from danlu.vision.datasets.folder import IMG_EXTENSIONS, _visible, pil_loader
from danlu.vision.datasets.utils import download_and_extract_archive
from danlu.vision.datasets.vision import Transform, VisionDataset

__all__ = ["VOCDetection", "VOCSegmentation"]

_SITE = "https://thor.robots.ox.ac.uk/pascal/VOC"
# The archive, its checksum, and the folder that it unpacks to.
_RELEASES = {
    "2007": ("VOCtrainval_06-Nov-2007.tar", "c52e279531787c972589f7e41ab4ae64", "VOCdevkit/VOC2007"),
    "2007-test": ("VOCtest_06-Nov-2007.tar", "b6e924de25625d8de591ea690078ad9f", "VOCdevkit/VOC2007"),
    "2008": ("VOCtrainval_14-Jul-2008.tar", "2629fa636546599198acfcfbfcf1904a", "VOCdevkit/VOC2008"),
    "2009": ("VOCtrainval_11-May-2009.tar", "a3e00b113cfcfebf17e343f59da3caa1", "VOCdevkit/VOC2009"),
    "2010": ("VOCtrainval_03-May-2010.tar", "da459979d0c395079b5c75ee67908abb", "VOCdevkit/VOC2010"),
    "2011": ("VOCtrainval_25-May-2011.tar", "6c3384ef61512963050cb5d687e5bf1e", "TrainVal/VOCdevkit/VOC2011"),
    "2012": ("VOCtrainval_11-May-2012.tar", "6cd6e144f989b92b3379bac3b3de84fd", "VOCdevkit/VOC2012"),
}
_CORNERS = ("xmin", "ymin", "xmax", "ymax")


class _VOC(VisionDataset):
    _lists: str  # the folder under ImageSets
    _targets_folder: str
    _targets_extension: str

    def __init__(
        self,
        root: str | os.PathLike[str],
        year: str = "2012",
        image_set: str = "train",
        download: bool = False,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        transforms: Callable[[Any, Any], Any] | None = None,
    ) -> None:
        super().__init__(root, transforms, transform, target_transform)
        self.year, self.image_set = str(year), image_set
        if self.year not in _RELEASES or not self.year.isdecimal():
            raise ValueError(f"{type(self).__name__}: year must be from '2007' to '2012', not {year!r}.")
        self.filename, self.md5, usual = _RELEASES.get(f"{year}-{image_set}") or _RELEASES[self.year]
        self.url = f"{_SITE}/voc{year}/{self.filename}"
        if download and not self._list_in(self._folder(usual)).is_file():
            download_and_extract_archive(self.url, self.root, filename=self.filename, md5=self.md5)
        folder = self._folder(usual)
        names = self._names(folder, usual)
        self.images = self._paths(folder / "JPEGImages", names, IMG_EXTENSIONS)
        self.targets = self._paths(folder / self._targets_folder, names, (self._targets_extension,))

    def _folder(self, usual: str) -> Path:
        places = [Path(self.root, below) for below in (usual, f"VOC{self.year}", "")]
        return next((place for place in places if (place / "ImageSets").is_dir()), places[0])

    def _list_in(self, folder: Path) -> Path:
        return folder / "ImageSets" / self._lists / f"{self.image_set}.txt"

    def _names(self, folder: Path, usual: str) -> list[str]:
        listing = self._list_in(folder)
        if not (folder / "ImageSets").is_dir():
            raise RuntimeError(
                f"{type(self).__name__}: there is no ImageSets folder in {self.root} or in its {usual}. "
                f"Pass download=True, or unpack {self.url} in {self.root}."
            )
        if not listing.is_file():
            others = sorted(path.stem for path in listing.parent.glob("[!.]*.txt") if "_" not in path.stem)
            raise ValueError(f"{type(self).__name__}: {listing} is missing. The image sets there are {others}.")
        if "\0" in (text := read_text(listing)):
            raise ValueError(f"{listing} is not a list of names: it holds zero bytes.")
        return [name for line in text.splitlines() if (name := line.strip())]

    def _paths(self, folder: Path, names: list[str], extensions: tuple[str, ...]) -> PackedList[str]:
        """The file for each name, whatever its extension's case. A list may give names with their extensions."""
        present = [os.path.splitext(name) for name in (_visible(os.listdir(folder)) if folder.is_dir() else ())]
        files = {
            _composed(stem): stem + ending
            for extension in reversed(extensions)
            for stem, ending in present
            if ending.lower() == extension
        }
        paths = []
        for name in names:
            stem, ending = os.path.splitext(name)
            stem = stem if ending.lower() in IMG_EXTENSIONS and _composed(name) not in files else name
            paths.append(os.path.join(folder, files.get(_composed(stem), stem + extensions[0])))
        if missing := [path for path in paths if not os.path.isfile(path)]:
            warnings.warn(
                f"{type(self).__name__}: {len(missing)} of the files that {self.image_set}.txt calls for are missing, "
                f"such as {missing[0]}. Reading those samples will fail.",
                stacklevel=3,
            )
        return PackedList(paths)

    def _target(self, path: str) -> Any:
        raise NotImplementedError

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        return self._transformed(pil_loader(self.images[index]), self._target(self.targets[index]))

    def __len__(self) -> int:
        return len(self.images)


def _composed(name: str) -> str:
    """macOS stores an accented letter in a file's name as two characters."""
    return unicodedata.normalize("NFC", name)


class VOCSegmentation(_VOC):
    """Samples (picture, mask), where the mask is a picture whose palette indices are the classes.

    `root` holds `VOCdevkit/VOC<year>`, or is itself a folder with `ImageSets`, `JPEGImages` and `SegmentationClass`.
    """

    _lists, _targets_folder, _targets_extension = "Segmentation", "SegmentationClass", ".png"

    @property
    def masks(self) -> PackedList[str]:
        return self.targets

    def _target(self, path: str) -> Any:
        return _decoding.load(path)


class VOCDetection(_VOC):
    """Samples (picture, annotation), where the annotation is the XML file as nested dicts of text.

    `root` holds `VOCdevkit/VOC<year>`, or is itself a folder with `ImageSets`, `JPEGImages` and `Annotations`.
    `target["annotation"]["object"]` is always a list. `wrap_dataset_for_transforms_v2` gives boxes as tensors.
    """

    _lists, _targets_folder, _targets_extension = "Main", "Annotations", ".xml"

    @property
    def annotations(self) -> PackedList[str]:
        return self.targets

    def _target(self, path: str) -> Any:
        root = read_xml(path)
        if root.tag != "annotation":
            raise ValueError(f"{path} is not a VOC annotation: it starts with <{root.tag}>, not <annotation>.")
        for position, thing in enumerate(root.findall("object"), 1):
            _tidy(thing, f"{path}: object {position}")
        target = self.parse_voc_xml(root)
        for thing in target.get("annotation", {}).get("object", ()):
            if isinstance(box := thing.get("bndbox"), dict):
                box.update(
                    {corner: _Fraction(box[corner]) for corner in _CORNERS if not box[corner].lstrip("-").isdecimal()}
                )
        return target

    @staticmethod
    def parse_voc_xml(node: ElementTree.Element) -> dict[str, Any]:
        """{tag: contents}: text, or a dict of the children, in which a repeated tag gives a list."""
        if not len(node) and node.tag != "annotation":
            return {node.tag: node.text.strip()} if node.text else {}
        groups: dict[str, list[Any]] = {}
        for child in node:
            for tag, contents in VOCDetection.parse_voc_xml(child).items():
                groups.setdefault(tag, []).append(contents)
        fields = {tag: group[0] if len(group) == 1 else group for tag, group in groups.items()}
        return {node.tag: fields | ({"object": groups.get("object", [])} if node.tag == "annotation" else {})}


class _Fraction(str):
    """A coordinate such as "48.5". Programs call `int` on coordinates, which plain text of that kind refuses."""

    def __int__(self) -> int:
        return int(float(self))


def _tidy(thing: ElementTree.Element, where: str) -> None:
    """Check an object, and spell its coordinates plainly: "48.0" becomes "48"."""
    if (name := thing.find("name")) is None or len(name) or not (name.text or "").strip():
        raise ValueError(f"{where} has no <name>.")
    name.text = _composed(name.text or "").replace("\xa0", " ")  # or one class would count as two that look alike
    for box in thing.findall("bndbox"):
        for corner in _CORNERS:
            if (element := box.find(corner)) is None:
                raise ValueError(f"{where} has no <{corner}> in its <bndbox>.")
            if len(element) or len(box.findall(corner)) > 1:
                raise ValueError(f"{where} has more than a number for its <{corner}>.")
            try:
                element.text = format(number(element.text))
            except ValueError:
                raise ValueError(f"{where} has the <{corner}> {element.text!r}. Write it like 1234.5.") from None
