"""The files of data sets: IDX, CIFAR's pickles, VOC's XML and lists, COCO's JSON with its masks, and archives."""

import bz2
import contextlib
import gzip
import io
import json
import lzma
import pickle
import shutil
import struct
import tarfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from PIL import Image

from danlu.serialization import _expansion
from danlu.vision import datasets
from danlu.vision.datasets.utils import extract_archive
from tools.fuzz.mutation import PICKLE_EXTREMES, TEXT_EXTREMES, pickle_pieces, refusal, text_pieces

READERS = (
    "danlu.vision.datasets",
    "danlu.serialization._bounded",
    "danlu.serialization._expansion",
    "tarfile",
    "zipfile",
)
EXTREMES = [
    *TEXT_EXTREMES,
    *PICKLE_EXTREMES,
    *(b"<a>" * 100, b"&a;", b"&#0;", b"<![CDATA[1]]>", b'<!DOCTYPE a [<!ENTITY a "b">]>', b'<!DOCTYPE a SYSTEM "a">'),
    *(b'"%s"' % name for name in (b"idna", b"utf-7", b"hex", b"gbk", b"cp037", b"utf-16")),
]
IDX, IDX_GZIPPED, BATCH, NAMES, XML, LIST, JSON, ARCHIVE, GZIP, TAR = _FORMS = range(10)

_ROWS = b"\7" * 3072  # An input has "@" in their place, so that changes fall on the rest.
_LABELS = struct.pack(">4BI", 0, 0, 8, 1, 2) + b"\1\2"
_CLASSES = pickle.dumps({b"fine_label_names": [b"a", "b"], "n": 2}, 2)
_BATCHES = [pickle.dumps({"data": np.full((1, 3072), 7, "u1"), "fine_labels": labels}, protocol)
            for labels, protocol in (([1], 2), (np.array([1]), 3), ([np.int64(1)], 2))]  # fmt: skip
_XML = b"""<?xml version="1.0" encoding="latin-1"?><annotation xmlns:v="u"><size><width>8</width></size>
<object><name>cat</name><bndbox><xmin>1</xmin><ymin>1.5</ymin><xmax>4</xmax><ymax>5,5</ymax></bndbox>
<v:part a="1"><name>head</name></v:part></object><object><name>dog</name></object></annotation>"""


def _put(folder: Path, name: str, content: bytes) -> Path:
    (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def _picture(path: Path) -> None:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 6)).save(path)


def _mnist(images: bytes, folder: Path) -> None:
    _put(folder, "MNIST/raw/t10k-images-idx3-ubyte", images)
    _put(folder, "MNIST/raw/t10k-labels-idx1-ubyte", _LABELS)
    datasets.MNIST(folder, train=False)[1]


def _cifar(batch: bytes, names: bytes, folder: Path) -> None:
    _put(folder, "cifar-100-python/test", batch.replace(b"@", _ROWS, 2))
    _put(folder, "cifar-100-python/meta", names)
    dataset = datasets.CIFAR100(folder, train=False)
    for index in range(len(dataset)):
        dataset[index]


def _voc(xml: bytes, listing: bytes, folder: Path) -> None:
    _picture(folder / "JPEGImages/a.png")
    _put(folder, "Annotations/a.xml", xml)
    _put(folder, "ImageSets/Main/train.txt", listing)
    _first_sample(datasets.VOCDetection(folder))


def _coco(text: bytes, folder: Path) -> None:
    _picture(folder / "a.png")
    dataset = datasets.CocoDetection(folder, _put(folder, "coco.json", text))
    for annotation in dataset.coco.loadAnns(dataset.coco.getAnnIds()[:3]):
        dataset.coco.annToMask(annotation)
    _first_sample(dataset)


def _first_sample(dataset: Any) -> None:
    if len(dataset):
        with contextlib.suppress(OSError):  # The file may name any picture, and the error then names that.
            datasets.wrap_dataset_for_transforms_v2(dataset, ["all"])[0]


def _unpack(name: str, content: bytes, folder: Path) -> None:
    try:
        extract_archive(_put(folder, name, content), folder / "out")
    except RuntimeError:
        assert not any((folder / "out").iterdir()), "a refused archive left files"
        raise
    finally:
        shutil.rmtree(folder / "out")


def _with_checksums(tar: bytes) -> bytes:
    blocks = [tar[start : start + 512] for start in range(0, len(tar), 512)]
    return b"".join(
        block[:148] + b"%06o\0 " % (sum(block[:148] + block[156:]) + 256) + block[156:] if b"ustar" in block else block
        for block in blocks
    )


_LOADERS: dict[int, Callable[[bytes, Path], None]] = {
    IDX: _mnist,
    IDX_GZIPPED: lambda content, folder: _mnist(gzip.compress(content, 1), folder),
    BATCH: lambda content, folder: _cifar(content, _CLASSES, folder),
    NAMES: lambda content, folder: _cifar(_BATCHES[0], content, folder),
    XML: lambda content, folder: _voc(content, b"a", folder),
    LIST: lambda content, folder: _voc(_XML, content, folder),
    JSON: _coco,
    ARCHIVE: lambda content, folder: _unpack("archive", content, folder),
    GZIP: lambda content, folder: _unpack("file.gz", content, folder),
    TAR: lambda content, folder: _unpack("archive", _with_checksums(content), folder),
}


def _tar(format: int, **pax: str) -> bytes:
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w", format=format) as tar:
        directory, member = tarfile.TarInfo("d"), tarfile.TarInfo("d/" + "é" * 60)
        directory.type, member.size, member.pax_headers = tarfile.DIRTYPE, 3, pax
        tar.addfile(directory)
        tar.addfile(member, io.BytesIO(b"abc"))
        return file.getvalue() + bytes(512)


def _zip(method: int) -> bytes:
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name in ("d/", "d/a", "é"):
            archive.writestr(zipfile.ZipInfo(name), b"" if name == "d/" else b"abc", method)
    return file.getvalue()


def _annotations(image: Any, segmentation: Any) -> bytes:
    annotation = {"id": 1, "image_id": image, "category_id": 1, "bbox": [1, 1, 2.5, "2"], "iscrowd": 0, "area": 4}
    images = [{"id": image, "file_name": "a.png", "width": 8, "height": 6}, {"id": 7, "file_name": "b"}]
    annotations = [annotation | {"segmentation": segmentation}, annotation | {"id": 2}]
    return json.dumps({"images": images, "annotations": annotations, "categories": [{"id": 1, "name": "c"}]}).encode()


def seeds() -> list[bytes]:
    idx, tar = struct.pack(">4B3I", 0, 0, 8, 3, 2, 2, 3) + bytes(12), _tar(tarfile.GNU_FORMAT)
    sparse = {"GNU.sparse.map": "0,1,5,2", "GNU.sparse.size": "9", "size": "3"}
    forms = {
        IDX: [idx, gzip.compress(idx, mtime=0)],
        IDX_GZIPPED: [idx],
        BATCH: [batch.replace(_ROWS, b"@") for batch in _BATCHES],
        NAMES: [_CLASSES],
        XML: [_XML, _XML.decode().encode("utf-16")],
        LIST: [b"a.jpg\r\n\r\nb\n"],
        JSON: [
            _annotations(1, [[1, 1, 6.5, 1, 4, 5], [0, 0, 9, 0, 0, -3]]),
            _annotations("a", {"size": [6, 8], "counts": [10, 30, 8]}),
            _annotations(2, {"size": [6, 8], "counts": ":n08"}),
        ],
        ARCHIVE: [
            *map(_zip, (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)),
            *(gzip.compress(tar, mtime=0), bz2.compress(tar), lzma.compress(tar, preset=0)),
        ],
        GZIP: [gzip.compress(b"abc", mtime=0)],
        TAR: [tar, _tar(tarfile.PAX_FORMAT), _tar(tarfile.PAX_FORMAT, **sparse)],
    }
    return [bytes([form]) + content for form, contents in forms.items() for content in contents]


def pieces(data: bytes) -> list[bytes]:
    form = sum(data[:1]) % len(_FORMS)
    if form == TAR:
        return [data[:1], *(data[start : start + 512] for start in range(1, len(data), 512))]
    return [data[:1], *(pickle_pieces if form in (BATCH, NAMES) else text_pieces)(data[1:])]


def load(data: bytes, folder: Path) -> None:
    # With lower limits, since writing all that is allowed takes seconds.
    with mock.patch.object(_expansion, "FREE_BYTES", 1 << 20), mock.patch.object(Image, "MAX_IMAGE_PIXELS", 1 << 20):
        _LOADERS[sum(data[:1]) % len(_FORMS)](data[1:], folder)


def read(data: bytes, folder: Path) -> None:
    with refusal(ValueError if sum(data[:1]) % len(_FORMS) in (XML, LIST, JSON) else RuntimeError, folder):
        load(data, folder)
