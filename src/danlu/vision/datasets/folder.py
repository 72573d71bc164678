"""Data sets that are a folder with one subfolder for each class."""

import os
from collections.abc import Callable, Iterator, MutableSequence, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from PIL import Image

import danlu
from danlu.vision import _decoding
from danlu.vision._jpeg import open_rgb
from danlu.vision.datasets._packed import PackedList
from danlu.vision.datasets.vision import Transform, VisionDataset, _apply_both
from danlu.vision.transforms import _chains
from danlu.vision.transforms._cutout import Cutout

__all__ = [
    "IMG_EXTENSIONS",
    "DatasetFolder",
    "ImageFolder",
    "default_loader",
    "find_classes",
    "has_file_allowed_extension",
    "is_image_file",
    "make_dataset",
    "pil_loader",
]

IMG_EXTENSIONS = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")
_LITTER = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found", "__pycache__"})
_AHEAD = 4  # files that wait for each decoding thread

PathLike = str | os.PathLike[str]
Extensions = str | tuple[str, ...]


def pil_loader(path: PathLike) -> Image.Image:
    """The picture in a file, as RGB of 8 bits, the way up that it is stored."""
    return _decoding.in_mode(_decoding.load(path), "RGB", os.fsdecode(path))


default_loader = pil_loader


def has_file_allowed_extension(filename: PathLike, extensions: Extensions) -> bool:
    """Whether the name ends in one of the extensions, in either case."""
    endings = (extensions,) if isinstance(extensions, str) else extensions
    return os.fspath(filename).lower().endswith(tuple(map(str.lower, endings)))


def is_image_file(filename: PathLike) -> bool:
    """Whether the name ends in one of `IMG_EXTENSIONS`."""
    return os.fspath(filename).lower().endswith(IMG_EXTENSIONS)


def _visible(names: list[str]) -> list[str]:
    """Without `.ipynb_checkpoints`, the `._` files of macOS and their kind."""
    return sorted(name for name in names if not name.startswith(".") and name not in _LITTER)


def _files(folder: str) -> Iterator[str]:
    """Every visible file, by folder and then by name. Links are followed, but not back into a folder above."""

    def fail(error: OSError) -> None:
        if error.filename != folder or not isinstance(error, FileNotFoundError):
            raise error  # `walk` would pass over a folder that it may not read, and its images with it

    found, above = [], {folder: {os.path.realpath(os.path.dirname(folder))}}
    for parent, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        trail, place = above.pop(parent), os.path.realpath(parent)
        folders[:] = [] if place in trail else _visible(folders)
        above |= {os.path.join(parent, name): trail | {place} for name in folders}
        if place not in trail:
            found.append((parent, _visible(names)))
    return (os.path.join(parent, name) for parent, names in sorted(found) for name in names)


def find_classes(directory: PathLike) -> tuple[list[str], dict[str, int]]:
    """The names of the visible folders in `directory`, in order, and their numbers."""
    names = [name for name in _visible(os.listdir(directory)) if os.path.isdir(os.path.join(directory, name))]
    if not names:
        raise FileNotFoundError(f"{directory} needs a folder for each class, but has none.")
    return names, {name: index for index, name in enumerate(names)}


def make_dataset(
    directory: PathLike,
    class_to_idx: dict[str, int] | None = None,
    extensions: Extensions | None = None,
    is_valid_file: Callable[[str], bool] | None = None,
    allow_empty: bool = False,
) -> list[tuple[str, int]]:
    """(path, class) of each file under `directory/<class>/` with one of `extensions`, or that `is_valid_file` takes."""
    if (extensions is None) == (is_valid_file is None):
        raise ValueError("give either extensions or is_valid_file.")
    directory = os.path.expanduser(directory)
    if class_to_idx is None:
        _, class_to_idx = find_classes(directory)
    elif not class_to_idx:
        raise ValueError("class_to_idx names no class.")
    endings = tuple(map(str.lower, (extensions,) if isinstance(extensions, str) else extensions or ()))
    accepts = is_valid_file or (lambda path: path.lower().endswith(endings))
    samples = []
    for name, index in sorted(class_to_idx.items()):
        folder = os.path.join(directory, name)
        paths = list(filter(accepts, _files(folder)))
        if not paths and not allow_empty:
            wanted = f"that ends in one of {extensions}" if extensions else "that is_valid_file accepts"
            raise FileNotFoundError(f"{folder} has no file {wanted}. Remove it, or pass allow_empty=True.")
        samples += [(path, index) for path in paths]
    return samples


class DatasetFolder(VisionDataset):
    """Samples `(loader(path), class)` for the files under `root/<class>/` that have one of the `extensions`, or that
    `is_valid_file` accepts. Classes are numbered by name. Hidden files and folders are passed over."""

    make_dataset = staticmethod(make_dataset)

    def __init__(
        self,
        root: PathLike,
        loader: Callable[[str], Any],
        extensions: Extensions | None = None,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
    ) -> None:
        super().__init__(root, transform=transform, target_transform=target_transform)
        self.loader, self.extensions = loader, extensions
        self.classes, self.class_to_idx = self.find_classes(self.root)
        samples = self.make_dataset(
            self.root,
            class_to_idx=self.class_to_idx,
            extensions=extensions,
            is_valid_file=is_valid_file,
            allow_empty=allow_empty,
        )
        self.samples: MutableSequence[tuple[str, int]] = PackedList(samples)
        self.targets = [sample[1] for sample in samples]

    def find_classes(self, directory: PathLike) -> tuple[list[str], dict[str, int]]:
        """The names of the classes, and their numbers."""
        return find_classes(directory)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        path, target = self.samples[index]
        if (steps := self._fast_steps()) is None:
            return _apply_both(self.transform, self.target_transform, self.loader(path), target)
        return _apply_both(None, self.target_transform, _chains.run(steps, Cutout.of(open_rgb(path))), target)

    def _fast_steps(self) -> Sequence[_chains.Step] | None:
        """The transform's steps, if decoding can wait until they have chosen a crop."""
        return _chains.steps_of(self.transform) if self.loader is pil_loader else None

    def _danlu_samples(self, indices: Sequence[int]) -> list[Any]:
        """For a loader. Random numbers are drawn here, in order, while other threads decode."""
        threads, inherited = min(danlu.get_num_threads(), len(indices)), DatasetFolder.__getitem__
        if threads < 2 or type(self).__getitem__ is not inherited or (steps := self._fast_steps()) is None:
            return [self[index] for index in indices]
        samples, writes = [], []
        with ThreadPoolExecutor(threads) as pool:
            for index in indices:
                path, target = self.samples[index]
                image, rest = _chains.begin(steps, Cutout.of(open_rgb(path)))
                fused = _chains.conversion(image, rest) if type(image) is Cutout else None
                if fused is None or fused[2]:
                    image = _chains.finish(image, rest)
                else:
                    image = fused[0]
                    writes.append(pool.submit(fused[1]))
                    if len(writes) > _AHEAD * threads:
                        writes.pop(0).result()
                samples.append(_apply_both(None, self.target_transform, image, target))
        for write in writes:
            write.result()
        return samples

    def __len__(self) -> int:
        return len(self.samples)


class ImageFolder(DatasetFolder):
    """Samples `(picture, class)` for the images under `root/<class>/`."""

    def __init__(
        self,
        root: PathLike,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        loader: Callable[[str], Any] = default_loader,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
    ) -> None:
        extensions = None if is_valid_file else IMG_EXTENSIONS
        super().__init__(root, loader, extensions, transform, target_transform, is_valid_file, allow_empty)
        self.imgs = self.samples
