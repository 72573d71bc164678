import gzip
import json
import pickle
import re
import struct
import tarfile
import zipfile

import pytest
from PIL import Image
from support.bombs import BZIP2_ZEROS, DEEP_JSON, DOUBLING, gzipped_zeros, relabelled, zipped

from danlu.serialization import _expansion
from danlu.vision import datasets
from danlu.vision.datasets.utils import extract_archive


def put(folder, name, content):
    (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def mnist(folder, content):
    put(folder, "MNIST/raw/train-images-idx3-ubyte", content)
    datasets.MNIST(folder)


def cifar(folder, content):
    put(folder, "cifar-100-python/meta", pickle.dumps({"fine_label_names": ["a"]}))
    put(folder, "cifar-100-python/train", content)
    datasets.CIFAR100(folder)


def cifar_names(folder, content):
    put(folder, "cifar-100-python/meta", content)
    put(folder, "cifar-100-python/train", b".")
    datasets.CIFAR100(folder)


def voc(folder, content):
    put(folder, "ImageSets/Main/train.txt", b"a")
    put(folder, "Annotations/a.xml", content)
    Image.new("L", (2, 2)).save(put(folder, "JPEGImages/a.png", b""))
    datasets.wrap_dataset_for_transforms_v2(datasets.VOCDetection(folder))[0]


def coco(folder, content):
    index = datasets.CocoDetection(folder, put(folder, "a.json", content)).coco
    return index.annToMask(index.anns[0])


def archive(folder, content):
    extract_archive(put(folder, "a", content), folder / "out")


def idx(*shape):
    return struct.pack(">4B3I", 0, 0, 8, 3, *shape)


def thing(box, more=b""):
    corners = b"<bndbox>%s<ymin>1</ymin><xmax>2</xmax><ymax>2</ymax></bndbox>" % box
    return b"<annotation><object><name>cat</name>%s%s</object></annotation>" % (corners, more and corners)


def annotated(segmentation=(), **image):
    images = [{"id": 1, "file_name": "a", "height": 4, "width": 4} | image]
    return json.dumps({"images": images, "annotations": [{"image_id": 1, "segmentation": segmentation}]}).encode()


def header(name="a", size=0, kind=tarfile.REGTYPE, **pax):
    member = tarfile.TarInfo(name)
    member.size, member.type, member.pax_headers = size, kind, pax
    return member.tobuf(tarfile.PAX_FORMAT if pax else tarfile.GNU_FORMAT)


LAUGHS = b"".join(b'<!ENTITY a%d "%s">' % (n + 1, b"&a%d;" % n * 10) for n in range(12))
EMPTY_ROWS = b"cnumpy\n_frombuffer\n(U\0cnumpy\ndtype\nU\2u1\x85RK\0M\0\x0c\x86U\1CtR"
HOSTILE = {
    "huge IDX": (mnist, idx(2**32 - 1, 28, 28), "cut short"),
    "huge gzipped IDX": (mnist, gzip.compress(idx(2**22, 32, 32)) + gzipped_zeros(1024), "unpack it first"),
    "IDX before a bomb": (mnist, gzip.compress(idx(1, 28, 28)) + gzipped_zeros(1024), "too long"),
    "IDX without pixels": (mnist, idx(9, 0, 2**32 - 1), "not that of pictures"),
    "huge string": (cifar, b"\x8e" + (2**40).to_bytes(8, "little"), "ends too early"),
    "far memo": (cifar, b"Nr\xff\xff\xff\x7f.", "holds a NoneType"),
    "doubling key": (cifar, b"})" + DOUBLING + b"Ns.", "repeats"),
    "doubling labels": (cifar, b"}(U\4data" + EMPTY_ROWS + b"U\x0bfine_labelsK\0" + DOUBLING + b"u.", "has labels"),
    "doubling name": (cifar_names, b"}U\x10fine_label_names)" + DOUBLING + b"s.", "no text"),
    "changed function": (cifar, b"cnumpy\nscalar\n}b.", "change a function"),
    "entities": (voc, b'<!DOCTYPE a [<!ENTITY a0 "a">%s]><annotation>&a12;</annotation>' % LAUGHS, "entity"),
    "deep XML": (voc, b"<annotation>" + b"<a>" * 100_000, "64 deep"),
    "codec": (voc, b'<?xml version="1.0" encoding="punycode"?><annotation/>', "unknown encoding"),
    "huge corner": (voc, thing(b"<xmin>1e300</xmin>"), "xmin"),
    "two corners": (voc, thing(b"<xmin>1</xmin>" * 2), "xmin"),
    "two boxes": (voc, thing(b"<xmin>1</xmin>", b"again"), "several <bndbox>"),
    "deep JSON": (coco, DEEP_JSON, "nested too deeply"),
    "section": (coco, b'{"images": 1}', "not a list"),
    "list as id": (coco, annotated(id=[1]), "no number or name"),
    "number as name": (coco, annotated(file_name=1), "not the name of a file"),
    "huge image": (coco, annotated(height=10**6, width=10**6), "too many"),
    "huge runs": (coco, annotated({"size": [10**6] * 2, "counts": [10**12]}), "too many"),
    "endless run": (coco, annotated({"size": [4, 4], "counts": "o" * 10**6}), "not packed"),
    "huge polygon": (coco, annotated([[0, 0, 10**9, 0, 0, 1]]), "outline is longer"),
    "huge member": (archive, gzip.compress(header(size=2**32)) + gzipped_zeros(1024), "expands"),
    "huge sparse member": (archive, header(**{"GNU.sparse.map": "0,0", "GNU.sparse.size": str(2**40)}), "expands"),
    "huge name": (archive, gzip.compress(header(size=2**30, kind=b"L")) + gzipped_zeros(1024), "1048576 bytes"),
    "endless names": (archive, header(kind=b"L") * 2000, "without end"),
    "negative size": (archive, header() + header(size=-512), "negative size"),
    "damaged header": (archive, header() + header()[:-1] + b"\1" + header("b"), "header is damaged"),
    "damaged stream": (archive, gzip.compress(header() + bytes(1024))[:-8] + bytes(8), "CRC"),
    "deep folders": (archive, zipped({"a/" * 2000 + "b": ""}), "64 folders"),
    "file as folder": (archive, zipped({"a": "", "a/b": ""}), "cannot be made"),
    "huge zip member": (archive, relabelled(zipped({"a": ""}), 8, 2**32 - 2), "expands"),
    "bzip2 beyond its size": (archive, relabelled(zipped({"a": BZIP2_ZEROS}), 12, 9), "does not have the 9 bytes"),
}


@pytest.mark.parametrize("name", HOSTILE)
def test_a_hostile_data_file_is_refused_under_the_caps(capped, tmp_path, name):
    read, content, cause = HOSTILE[name]
    kind = "ValueError" if read in (voc, coco) else "RuntimeError"
    assert re.match(f"{kind}: .*{re.escape(str(tmp_path))}.*{cause}", capped(read, tmp_path, content))
    assert not list(tmp_path.glob("out/*"))


def test_a_gzip_file_is_stopped_at_the_allowance(tmp_path, monkeypatch):
    monkeypatch.setattr(_expansion, "FREE_BYTES", 1 << 20)
    assert extract_archive(put(tmp_path, "small.gz", gzipped_zeros(1))) == str(tmp_path / "small")
    with pytest.raises(RuntimeError, match=r"large\.gz is refused: it expands"):
        extract_archive(put(tmp_path, "large.gz", gzipped_zeros(9)))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["large.gz", "small", "small.gz"]


@pytest.mark.parametrize("mode", ["w", "w:gz", "w:bz2", "w:xz"])
def test_a_tar_with_a_large_member_and_a_zip_at_its_end_unpacks(tmp_path, mode):
    files = {"large": bytes(3 << 20), "é" * 120: b"a", "last.zip": zipped({"inner": "a"}, zipfile.ZIP_DEFLATED)}
    with tarfile.open(tmp_path / "a", mode) as tar:
        for name, content in files.items():
            tar.add(put(tmp_path, name, content), name)
    extract_archive(tmp_path / "a", tmp_path / "out")
    assert {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()} == files


@pytest.mark.parametrize("ids", [[2**64 - 1, 2**64 - 2, 5], [10**30, 1], ["a" * 10**5, "b"], [2**60 + 1, 2**60]])
def test_coco_finds_images_by_ids_of_any_size(tmp_path, ids):
    content = json.dumps({"images": [{"id": id, "file_name": str(n)} for n, id in enumerate(ids)]})
    index = datasets.CocoDetection(tmp_path, put(tmp_path, "a.json", content.encode())).coco
    assert list(index.imgs) == ids and [index.imgs[id]["file_name"] for id in ids] == [*map(str, range(len(ids)))]


def test_polygons_that_overlap_make_one_mask(tmp_path):
    mask = coco(tmp_path, annotated([[0, 0, 3, 0, 3, 2, 0, 2], [1, 1, 4, 1, 4, 3, 1, 3], [1, 0, 2, 0, 2, 1, 1, 1]]))
    assert mask.tolist() == [[1, 1, 1, 0], [1, 1, 1, 1], [0, 1, 1, 1], [0, 0, 0, 0]]


def test_run_lengths_may_be_written_as_text(tmp_path):
    assert coco(tmp_path, annotated({"size": ["1", "3"], "counts": ["1", "2"]})).tolist() == [[0, 1, 1]]
