"""MNIST (LeCun, Cortes and Burges) and Fashion-MNIST (Xiao, Rasul and Vollgraf), in the IDX format."""

import gzip
import io
import math
import os
import struct
import zlib
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import danlu
from danlu.serialization._expansion import allowance
from danlu.vision.datasets.utils import download_and_extract_archive
from danlu.vision.datasets.vision import _ImagesInMemory, _Unreadable

__all__ = ["MNIST", "FashionMNIST"]

_CHUNK, _LONGEST_SIDE = 1 << 20, 1 << 16
_DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


class MNIST(_ImagesInMemory):
    """Grey handwritten digits of 28 by 28: 60,000 to train on and 10,000 to test. A sample is (picture, label).

    `data` is a tensor (N, 28, 28) of bytes, and `targets` a tensor (N,).
    """

    mirrors = ["https://ossci-datasets.s3.amazonaws.com/mnist/", "http://yann.lecun.com/exdb/mnist/"]  # noqa: RUF012
    resources = [  # noqa: RUF012
        ("train-images-idx3-ubyte.gz", "f68b3c2dcbeaaa9fbdd348bbdeb94873"),
        ("train-labels-idx1-ubyte.gz", "d53e105ee54ea40749a09fcbcd1e9432"),
        ("t10k-images-idx3-ubyte.gz", "9fb629c4189551a2d022fa330f9573f3"),
        ("t10k-labels-idx1-ubyte.gz", "ec29112dd5afa0611ce80d1b7f02629c"),
    ]
    classes = [f"{digit} - {name}" for digit, name in enumerate(_DIGITS)]  # noqa: RUF012

    # The names in older programs.
    train_data = test_data = property(attrgetter("data"))
    train_labels = test_labels = property(attrgetter("targets"))

    @property
    def raw_folder(self) -> str:
        return os.path.join(self.root, type(self).__name__, "raw")

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        return self._sample(np.asarray(self.data[index]), int(self.targets[index]))

    def download(self) -> None:
        for name, md5 in self.resources:
            failures = []
            for mirror in self.mirrors:
                try:
                    download_and_extract_archive(mirror + name, self.raw_folder, filename=name, md5=md5)
                    break
                except (OSError, RuntimeError) as error:
                    failures.append(f"\n  {mirror}{name}: {error.__cause__ or error}")
            else:
                raise RuntimeError(
                    f"{type(self).__name__}: could not download {name}:{''.join(failures)}\nGet the files "
                    f"{', '.join(name for name, _ in self.resources)} by other means and put them in {self.raw_folder}."
                )

    def _read(self) -> None:
        part = "train" if self.train else "t10k"
        images_path = Path(self.raw_folder, f"{part}-images-idx3-ubyte")
        labels_path = Path(self.raw_folder, f"{part}-labels-idx1-ubyte")
        images, labels = _read_idx(images_path, 3), _read_idx(labels_path, 1)
        if len(images) != len(labels):
            raise _Unreadable(f"{images_path} has {len(images)} images, but {labels_path} has {len(labels)} labels")
        if (labels >= len(self.classes)).any():
            raise _Unreadable(f"{labels_path} has labels that are not among its {len(self.classes)} classes")
        self.data, self.targets = danlu.from_numpy(images), danlu.from_numpy(labels.astype(np.int64))


class FashionMNIST(MNIST):
    """Like MNIST, with ten kinds of clothing."""

    mirrors = ["http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/"]  # noqa: RUF012
    resources = [  # noqa: RUF012
        ("train-images-idx3-ubyte.gz", "8d4fb7e6c68d591d4c3dfef9ec88bf0d"),
        ("train-labels-idx1-ubyte.gz", "25c81989df183df01b3e8a0aad5dffbe"),
        ("t10k-images-idx3-ubyte.gz", "bef4ecab320f06d8554ea6380940ec79"),
        ("t10k-labels-idx1-ubyte.gz", "bb300cfdad3c16e7a12a480ee83cd310"),
    ]
    classes = [  # noqa: RUF012
        "T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot",
    ]  # fmt: skip


def _read_idx(path: Path, ndim: int) -> NDArray[np.uint8]:
    """Two zero bytes, 8 for "unsigned bytes", the number of dimensions, each size in 32 bits, and the values.

    The file may be gzipped or not under either of its names, since browsers unpack downloads without renaming them.
    """
    dotted = path.with_name(path.name.replace("-idx", ".idx"))  # what some archivers call it
    found = next(filter(Path.is_file, [path, path.with_name(f"{path.name}.gz"), dotted]), None)
    if found is None:
        raise _Unreadable(f"{path} is missing")
    with found.open("rb") as file:
        packed = file.peek(2).startswith(b"\x1f\x8b")
        try:
            return _values(gzip.GzipFile(fileobj=file) if packed else file, found, ndim, packed)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise _Unreadable(f"{found} is cut short or damaged ({error})") from error


def _values(stream: io.BufferedIOBase, path: Path, ndim: int, packed: bool) -> NDArray[np.uint8]:
    """Nothing is read beyond what the header declares, nor allocated beyond what the file can hold."""
    head, size = stream.read(start := 4 + 4 * ndim), path.stat().st_size
    if not bytes([0, 0, 8, ndim]).startswith(head[:4]):
        raise _Unreadable(f"{path} is not an IDX file of bytes in {ndim} dimensions")
    if len(head) < start:
        raise _Unreadable(f"{path} is cut short: it has {len(head)} bytes")
    shape = struct.unpack_from(f">{ndim}I", head, 4)
    if not all(0 < side <= _LONGEST_SIDE for side in shape[1:]):
        raise _Unreadable(f"{path} is damaged: its shape {shape} is not that of pictures")
    expected = start + math.prod(shape)
    if packed and expected > allowance(size):
        raise _Unreadable(f"{path} has {size} bytes, but declares {expected}. If you trust it, unpack it first")
    if packed or size == expected:
        values, size = np.empty(expected - start, np.uint8), start
        while count := stream.readinto(values[size - start :][:_CHUNK].data):
            size += count
        if stream.read(1):
            raise _Unreadable(f"{path} is too long: its shape {shape} takes {expected} bytes")
    if size != expected:
        fault = "cut short" if size < expected else "too long"
        raise _Unreadable(f"{path} is {fault}: it has {size} bytes, and its shape {shape} takes {expected}")
    return values.reshape(shape)
