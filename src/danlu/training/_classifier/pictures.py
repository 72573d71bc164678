"""Pictures as a person sees them, and folders of them."""

from __future__ import annotations

import hashlib
import os
import random
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from PIL import ExifTags, Image, ImageOps
from tqdm import tqdm

import danlu
from danlu.training._run_folder import MANIFEST
from danlu.vision import _decoding
from danlu.vision.datasets.folder import IMG_EXTENSIONS, _visible

_SUFFIXES = (*IMG_EXTENSIONS, ".gif", ".jfif", ".avif", ".heic", ".heif")  # What Pillow lacks is listed as unreadable.
_SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}
_KEPT_BYTES = 2**30  # of decoded pictures


def decode_picture(data: bytes, name: object) -> Image.Image:
    """RGB, turned upright by its EXIF orientation, and on white where it is transparent."""
    picture = _decoding.decode(data, name)
    with _decoding.naming(name):
        transparent = picture.has_transparency_data and _decoding.sixteen_bit_greys(picture) is None
        seen = _decoding.in_mode(picture, "RGBA" if transparent else "RGB", name)
        if transparent:
            seen = Image.alpha_composite(Image.new("RGBA", seen.size, "white"), seen).convert("RGB")
        seen.info.clear()
        seen.getexif().clear()
        seen.getexif()[ExifTags.Base.Orientation] = _decoding.orientation_in(data, name)
        return ImageOps.exif_transpose(seen)


def read_picture(path: str | os.PathLike[str]) -> Image.Image:
    return decode_picture(Path(path).read_bytes(), os.fspath(path))


@dataclass
class Sample:
    path: Path
    name: str  # the path from the folder on
    side: int  # the shorter one
    limit: int
    kept: Image.Image | None
    label: int = 0

    def reduced(self) -> Image.Image:
        """With no side longer than `limit`: the same pixels whether they were kept or are read again."""
        return self.kept or _reduced(read_picture(self.path), self.limit)


def _reduced(picture: Image.Image, limit: int) -> Image.Image:
    return picture.resize((min(picture.width, limit), min(picture.height, limit)), Image.Resampling.BILINEAR)


class PictureFolder:
    """The readable images under `root/<class>/`. `note` is told of all that is left out, and `skipped` keeps that."""

    def __init__(self, root: Path, run: Path, limit: int, note: Callable[[str], None]) -> None:
        if not root.is_dir():
            raise ValueError(f"{root} is not a folder.")
        self.root, self._note = root, note
        self.skipped: list[str] = []
        entries = [entry for entry in _entries(root) if entry.resolve() != run.resolve()]
        is_inside = run.is_dir() and root.resolve() in run.resolve().parents
        if is_inside and not (run / MANIFEST).exists() and any(_images_in(run, set())):
            raise ValueError(f"{run} holds images of {root}, so it cannot be the run. Choose another --out.")
        files = {entry: list(_images_in(entry, {root.resolve(), run.resolve()})) for entry in entries if entry.is_dir()}
        splits = [folder for folder in files if folder.name.lower().startswith("train")]
        divided = splits and all(folder.name.lower() in _SPLITS for folder in files)
        if divided and len({path.parent for path in files[splits[0]]}) > 1:
            raise ValueError(f"{root} holds splits rather than classes: give {splits[0]} instead.")
        read = self._read([path for paths in files.values() for path in paths], limit)
        groups = {folder.name: [read[path] for path in paths if path in read] for folder, paths in files.items()}
        self.groups = {name: samples for name, samples in groups.items() if samples}
        self.classes = list(self.groups)
        if len(self.classes) < 2:
            found = f"only the class {self.classes[0]!r}" if self.classes else "no class with a readable image"
            raise ValueError(f"{root} has {found}, but needs a subfolder of images for each of two or more classes.")
        for name in sorted(groups.keys() - self.groups.keys()):
            self._skip(f"{root / name} has no readable image, so it is no class.")
        for loose in (entry for entry in entries if entry not in files and entry.suffix.lower() in _SUFFIXES):
            self._skip(f"{loose} is in no class's folder.")
        for label, samples in enumerate(self.groups.values()):
            for sample in samples:
                sample.label = label
        self.samples = list(read.values())

    def _skip(self, reason: str) -> None:
        self.skipped.append(reason)
        self._note(f"Skipped: {reason}")

    def _read(self, paths: list[Path], limit: int) -> dict[Path, Sample]:
        def attempt(path: Path) -> Sample | str:
            try:
                picture = read_picture(path)
            except OSError as error:
                return f"{path} cannot be read: {error.strerror}." if error.errno else str(error)
            return Sample(
                path, path.relative_to(self.root).as_posix(), min(picture.size), limit, _reduced(picture, limit)
            )

        samples, failures, room = {}, [], _KEPT_BYTES
        pool = ThreadPoolExecutor(danlu.get_num_threads())
        try:
            for outcome in tqdm(pool.map(attempt, paths), "reading", len(paths), False, unit="image", disable=None):
                if isinstance(outcome, str):
                    failures.append(outcome)
                    continue
                room -= 4 * outcome.reduced().width * outcome.reduced().height
                outcome.kept = outcome.kept if room >= 0 else None
                samples[outcome.path] = outcome
        finally:
            pool.shutdown(cancel_futures=True)
        for failure in failures:
            self._skip(failure)
        return samples

    def split(self, seed: int) -> tuple[list[Sample], list[Sample]]:
        """For training and for validation, which gets a fifth of each class, or a tenth in a large folder."""
        share, training, validation = 0.2 if len(self.samples) < 1000 else 0.1, [], []
        for samples in self.groups.values():
            draw = random.Random(seed).random  # the one method whose numbers every Python keeps
            order = sorted(samples, key=lambda _: draw())
            count = max(1, round(share * len(order))) if len(order) > 1 else 0
            validation += order[:count]
            training += order[count:]
        if not validation:
            raise ValueError(f"{self.root} has one image for each class, but validation needs a second.")
        return training, validation

    def fingerprint(self) -> str:
        names = hashlib.sha256(b"\0".join(os.fsencode(sample.name) for sample in self.samples)).hexdigest()
        return f"{len(self.samples)} files (names {names[:12]})"


def _entries(folder: Path) -> list[Path]:
    return [folder / name for name in _visible(os.listdir(folder))]


def _images_in(folder: Path, above: set[Path]) -> Iterator[Path]:
    if folder.resolve() not in above:  # A link may lead back up.
        for entry in _entries(folder):
            if entry.is_dir():
                yield from _images_in(entry, above | {folder.resolve()})
            elif entry.suffix.lower() in _SUFFIXES:
                yield entry
