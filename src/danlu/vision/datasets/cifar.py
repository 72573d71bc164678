"""CIFAR-10 and CIFAR-100 (Alex Krizhevsky, "Learning Multiple Layers of Features from Tiny Images", 2009)."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from danlu.serialization._bounded_pickle import cause_of
from danlu.vision.datasets._pickled import as_text, read_fields
from danlu.vision.datasets.utils import download_and_extract_archive
from danlu.vision.datasets.vision import _ImagesInMemory, _Unreadable

__all__ = ["CIFAR10", "CIFAR100"]

_ROW = 3 * 32 * 32


class CIFAR10(_ImagesInMemory):
    """Colour images of 32 by 32 in ten classes: 50,000 to train on and 10,000 to test. A sample is (picture, label).

    `data` is an array (N, 32, 32, 3) of bytes, and `targets` a list.
    """

    url = "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz"
    filename = "cifar-10-python.tar.gz"
    tgz_md5 = "c58f30108f718f92721af3b95e74349a"
    base_folder = "cifar-10-batches-py"
    _train_files: tuple[str, ...] = tuple(f"data_batch_{number}" for number in range(1, 6))
    _test_file, _names_file = "test_batch", "batches.meta"
    _labels_key, _names_key = "labels", "label_names"

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        return self._sample(self.data[index], self.targets[index])

    def download(self) -> None:
        download_and_extract_archive(self.url, self.root, filename=self.filename, md5=self.tgz_md5)

    def _read(self) -> None:
        folder = Path(self.root, self.base_folder)
        paths = [folder / name for name in (self._train_files if self.train else [self._test_file])]
        # The files' sizes bound their pixels, so each can be freed before the next is read.
        images = np.empty((sum(map(_size, paths)) // _ROW, _ROW), np.uint8)
        (names,) = _fields(folder / self._names_file, self._names_key)
        if not isinstance(names, list | tuple):
            raise _Unreadable(f"{folder / self._names_file} holds no list of class names")
        try:
            self.classes = [as_text(name) for name in names]
        except (pickle.UnpicklingError, ValueError) as error:
            raise _Unreadable(f"{folder / self._names_file} holds no list of class names: {error}") from None
        self.targets = []
        for path in paths:
            self.targets += self._read_batch(path, images[len(self.targets) :])
        # The planes stay apart in memory, as they are in the files and in a tensor.
        self.data = images[: len(self.targets)].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)

    def _read_batch(self, path: Path, images: NDArray[np.uint8]) -> list[int]:
        """Fill the first rows of `images`, and return their labels."""
        rows, labels = _fields(path, "data", self._labels_key)
        if not isinstance(rows, np.ndarray) or rows.dtype != np.uint8 or rows.shape[1:] != (_ROW,):
            raise _Unreadable(f"{path} does not hold its images as rows of {_ROW} bytes")
        listed = isinstance(labels, list | tuple) and all(isinstance(label, int | float) for label in labels)
        if not (listed or isinstance(labels, np.ndarray)):
            raise _Unreadable(f"{path} has labels that are not among its {len(self.classes)} classes")
        labels = np.asarray(labels)
        if labels.shape != rows.shape[:1]:
            raise _Unreadable(f"{path} has {len(rows)} images but {labels.size} labels")
        if labels.dtype.kind not in "iu" or ((labels < 0) | (labels >= len(self.classes))).any():
            raise _Unreadable(f"{path} has labels that are not among its {len(self.classes)} classes")
        images[: len(rows)] = rows
        return list(labels.tolist())


class CIFAR100(CIFAR10):
    """Like CIFAR10, in a hundred classes."""

    url = "https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz"
    filename = "cifar-100-python.tar.gz"
    tgz_md5 = "eb9058c3a382ffc7106e4002c42a8d85"
    base_folder = "cifar-100-python"
    _train_files = ("train",)
    _test_file, _names_file = "test", "meta"
    _labels_key, _names_key = "fine_labels", "fine_label_names"


def _size(path: Path) -> int:
    if not path.is_file():
        raise _Unreadable(f"{path} is missing")
    return path.stat().st_size


def _fields(path: Path, *keys: str) -> list[Any]:
    if not _size(path):
        raise _Unreadable(f"{path} is cut short: it is empty")
    try:
        fields = read_fields(path)
    except (OSError, MemoryError):
        raise
    except Exception as error:  # a damaged pickle can fail in almost any way
        raise _Unreadable(f"{path} is cut short or is not a CIFAR file ({cause_of(error)})") from error
    if absent := [key for key in keys if key not in fields]:
        raise _Unreadable(f"{path} is not the CIFAR file expected: it has no {absent[0]!r}")
    return [fields[key] for key in keys]
