import gzip
import hashlib
import io
import os
import pickle
import struct
import tarfile
import zipfile

import numpy as np
import pytest
import scipy.io
from PIL import Image
from support.local_server import serving

import danlu
from danlu.vision import datasets, transforms
from danlu.vision.datasets.utils import extract_archive

ROWS = np.random.default_rng(0).integers(0, 256, (2, 3072), np.uint8)
PICTURES = ROWS.reshape(2, 3, 32, 32).transpose(0, 2, 3, 1)
DIGITS = ROWS[:, :784].reshape(2, 28, 28)


def as_python_2_wrote_it(fields):
    """The opcodes of the published batches: byte strings for keys and pixels, and NumPy's old module."""
    return b"".join([
        b"\x80\x02}(U\x04datacnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R",
        b"(K\x01K\x02M\x00\x0c\x86cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb",
        b"\x89T" + struct.pack("<I", fields["data"].size) + fields["data"].tobytes() + b"tb",
        b"U\x06labels](" + b"".join(b"K%c" % label for label in fields["labels"]) + b"eu.",
    ])  # fmt: skip


def cifar_files(dump=pickle.dumps):
    batches = [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]
    files = dict.fromkeys(batches, dump({"data": ROWS, "labels": [1, 0]}))
    files["batches.meta"] = pickle.dumps({"label_names": ["cat", "dog"]})
    return {f"cifar-10-batches-py/{name}": content for name, content in files.items()}


def mnist_files():
    images, labels = struct.pack(">4I", 0x803, 2, 28, 28) + DIGITS.tobytes(), struct.pack(">2I2B", 0x801, 2, 7, 3)
    parts = {"images-idx3-ubyte": images, "labels-idx1-ubyte": labels}
    return {f"{split}-{name}": content for split in ("train", "t10k") for name, content in parts.items()}


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def tar_of(files, kind=tarfile.REGTYPE):
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w:gz") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.type = len(content), kind
            tar.addfile(member, io.BytesIO(content))
    return archive.getvalue()


@pytest.fixture
def server(monkeypatch):
    """The data sets' addresses all point at this local server."""
    with serving(monkeypatch) as server:
        server.files = {f"{name}.gz": gzip.compress(content) for name, content in mnist_files().items()}
        digests = [(name, hashlib.md5(content).hexdigest()) for name, content in server.files.items()]
        for kind in (datasets.MNIST, datasets.FashionMNIST):
            monkeypatch.setattr(kind, "mirrors", [server.url + "cut/", server.url])
            monkeypatch.setattr(kind, "resources", digests)
        server.files["cifar"] = tar_of(cifar_files())
        monkeypatch.setattr(datasets.CIFAR10, "url", server.url + "cifar")
        monkeypatch.setattr(datasets.CIFAR10, "tgz_md5", hashlib.md5(server.files["cifar"]).hexdigest())
        yield server


@pytest.mark.parametrize(
    "dump",
    [
        as_python_2_wrote_it,
        *(lambda fields, protocol=protocol: pickle.dumps(fields, protocol) for protocol in (0, 2, 4, 5)),
        lambda fields: pickle.dumps({b"data": np.asfortranarray(ROWS), b"labels": np.array([1, 0], ">i4")}),
        lambda fields: pickle.dumps(fields | {"labels": list(np.array([1, 0]))}),
    ],
)
def test_cifar_reads_alike_however_it_was_pickled(tmp_path, dump):
    write(tmp_path, cifar_files(dump))
    cifar = datasets.CIFAR10(tmp_path)
    assert (len(cifar), cifar.targets, cifar.class_to_idx) == (10, [1, 0] * 5, {"cat": 0, "dog": 1})
    picture, label = cifar[3]
    assert (picture.mode, np.array_equal(picture, PICTURES[1]), label) == ("RGB", True, 0)


def test_cifar_goes_through_a_data_loader(tmp_path):
    write(tmp_path, cifar_files())
    images, labels = next(
        iter(danlu.utils.data.DataLoader(datasets.CIFAR10(tmp_path, transform=transforms.ToTensor()), 4))
    )
    assert (images.shape, labels.tolist()) == ((4, 3, 32, 32), [1, 0, 1, 0])


def test_numpy_agrees_on_what_the_python_2_pickle_holds():
    module = ROWS.__reduce__()[0].__module__.encode()  # NumPy 2 renamed it
    pickled = as_python_2_wrote_it({"data": ROWS, "labels": [1, 0]}).replace(b"numpy.core.multiarray", module)
    assert np.array_equal(pickle.loads(pickled, encoding="latin-1")["data"], ROWS)


def test_cifar_100_has_its_fine_labels(tmp_path):
    fields = {"test": {"data": ROWS, "fine_labels": [2, 0]}, "meta": {"fine_label_names": ["ape", "bee", "cow"]}}
    write(tmp_path / "cifar-100-python", {name: pickle.dumps(value) for name, value in fields.items()})
    cifar = datasets.CIFAR100(tmp_path, train=False, target_transform=lambda label: cifar.classes[label])
    assert [label for _, label in cifar] == ["cow", "ape"]


def test_a_transform_gets_a_picture_and_to_tensor_the_same_values_without_one(tmp_path):
    write(tmp_path, cifar_files())
    write(tmp_path / "MNIST" / "raw", mnist_files())

    def picture_only(image):
        assert isinstance(image, Image.Image)
        return image

    for kind in (datasets.CIFAR10, datasets.MNIST):
        direct = kind(tmp_path, transform=transforms.Compose([transforms.ToTensor()]))
        indirect = kind(tmp_path, transform=transforms.Compose([picture_only, transforms.ToTensor()]))
        assert danlu.equal(direct[1][0], indirect[1][0])


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        (None, "is missing"),
        (b"", "cut short"),
        (pickle.dumps({"data": ROWS, "labels": [1, 0]})[:4000], "cut short"),
        (b"<html>Not found</html>", "not a CIFAR file"),
        (pickle.dumps([1]), "holds a list"),
        (pickle.dumps({"data": ROWS}), "no 'labels'"),
        (pickle.dumps({"data": ROWS[:, :9], "labels": [1, 0]}), "3072"),
        (pickle.dumps({"data": ROWS, "labels": [1]}), "2 images but 1 labels"),
        (pickle.dumps({"data": ROWS, "labels": [1, 2]}), "not among its 2 classes"),
        (pickle.dumps({"data": ROWS.astype(object), "labels": [1, 0]}), "array of object"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_faulty_cifar_file_is_named(tmp_path, content, fault):
    files = cifar_files() | {"cifar-10-batches-py/data_batch_3": content}
    write(tmp_path, {name: content for name, content in files.items() if content is not None})
    with pytest.raises(RuntimeError, match=f"data_batch_3 .*{fault}.*download=True"):
        datasets.CIFAR10(tmp_path)


def test_a_cifar_file_cannot_run_code(tmp_path):
    class Call:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "called"),)

    write(tmp_path, cifar_files(lambda fields: pickle.dumps(fields | {"extra": Call()})))
    with pytest.raises(RuntimeError, match=r"asks to run \w+\.mkdir"):
        datasets.CIFAR10(tmp_path)
    assert not (tmp_path / "called").exists()


@pytest.mark.parametrize(("suffix", "pack"), [("", bytes), (".gz", gzip.compress), (".gz", bytes)])
def test_mnist_reads_plain_and_gzipped_files(tmp_path, suffix, pack):
    write(tmp_path / "MNIST" / "raw", {name + suffix: pack(content) for name, content in mnist_files().items()})
    mnist = datasets.MNIST(tmp_path, train=False)
    assert (mnist.data.tolist(), mnist.targets.tolist()) == (DIGITS.tolist(), [7, 3])
    assert mnist.test_data is mnist.data and mnist.test_labels is mnist.targets
    picture, label = mnist[0]
    assert (picture.mode, picture.size, mnist.classes[label]) == ("L", (28, 28), "7 - seven")
    assert "Number of datapoints: 2" in repr(mnist)


@pytest.mark.parametrize(
    ("damage", "fault"),
    [
        (lambda content: content[:-1], "cut short"),
        (lambda content: b"", "cut short"),
        (lambda content: gzip.compress(content)[:-9], "cut short"),
        (lambda content: b"<html>", "not an IDX file"),
        (lambda content: content[:7] + b"\1" + content[8:-784], "has 1 images"),
    ],
)
def test_a_faulty_mnist_file_is_named(tmp_path, damage, fault):
    files, name = mnist_files(), "train-images-idx3-ubyte"
    write(tmp_path / "MNIST" / "raw", files | {name: damage(files[name])})
    with pytest.raises(RuntimeError, match=f"{name} .*{fault}"):
        datasets.MNIST(tmp_path)


@pytest.mark.parametrize("kind", [datasets.CIFAR10, datasets.MNIST, datasets.FashionMNIST])
def test_a_download_shows_progress_and_happens_once(tmp_path, server, capsys, kind):
    assert len(kind(tmp_path / "new folder", train=False, download=True)) == 2
    assert "100%" in capsys.readouterr().err
    server.requests.clear()
    kind(tmp_path / "new folder", download=True)
    assert server.requests == []


def test_a_download_mends_a_cut_file_and_a_cut_archive(tmp_path, server):
    write(tmp_path, cifar_files() | {"cifar-10-batches-py/data_batch_2": b"\x80", datasets.CIFAR10.filename: b"\x1f"})
    assert len(datasets.CIFAR10(tmp_path, download=True)) == 10


def test_an_archive_with_another_checksum_is_not_kept(tmp_path, server):
    server.files["cifar"] += b"!"
    with pytest.raises(RuntimeError, match="checksum"):
        datasets.CIFAR10(tmp_path, download=True)
    assert list(tmp_path.iterdir()) == []


def test_every_failed_mirror_is_listed(tmp_path, server):
    server.files.clear()
    with pytest.raises(RuntimeError, match=r"(?s)could not download train-images.*404.*404"):
        datasets.MNIST(tmp_path, download=True)


@pytest.mark.parametrize(
    ("make", "fault"),
    [
        (lambda folder: tar_of({"fine": b"1", "../escaped": b"1"}), "outside the folder"),
        (lambda folder: tar_of({str(folder / "escaped"): b"1"}), "outside the folder"),
        (lambda folder: tar_of({"link": b""}, tarfile.SYMTYPE), "is a link"),
        (lambda folder: tar_of({"fine": b"1", "long": ROWS.tobytes()})[:3000], "cut short"),
    ],
)
def test_a_bad_archive_writes_nothing(tmp_path, make, fault):
    (tmp_path / "data.tar.gz").write_bytes(make(tmp_path))
    with pytest.raises(RuntimeError, match=f"data.tar.gz .*{fault}"):
        extract_archive(tmp_path / "data.tar.gz", tmp_path / "out")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["data.tar.gz", "out"]


def test_a_zip_file_is_unpacked_among_the_files_that_are_there(tmp_path):
    write(tmp_path, {"images/mine": b"kept"})
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        archive.writestr("images/new", "unpacked")
    extract_archive(tmp_path / "data.zip", remove_finished=True)
    assert sorted(path.read_text() for path in tmp_path.rglob("*") if path.is_file()) == ["kept", "unpacked"]


def test_a_failed_download_says_which_file_to_put_where(tmp_path, server):
    server.files.clear()
    with pytest.raises(OSError, match=f"save it as {tmp_path / datasets.CIFAR10.filename}"):
        datasets.CIFAR10(tmp_path, download=True)


def test_imagenet_unpacks_its_archives_and_names_those_that_are_missing(tmp_path):
    Image.new("L", (2, 2)).save(picture := io.BytesIO(), "JPEG")
    fields = [(name, object) for name in ("ILSVRC2012_ID", "WNID", "words", "num_children")]
    synsets = np.array([(1, "n02", "cat, puss", 0), (2, "n01", "dog", 0), (3, "n00", "beast", 2)], fields)
    scipy.io.savemat(meta := io.BytesIO(), {"synsets": synsets})
    data = {"meta.mat": meta.getvalue(), "ILSVRC2012_validation_ground_truth.txt": b"1\n2\n1\n"}
    archives = {
        "ILSVRC2012_devkit_t12.tar.gz": {f"ILSVRC2012_devkit_t12/data/{name}": part for name, part in data.items()},
        "ILSVRC2012_img_val.tar": {f"{number}.JPEG": picture.getvalue() for number in range(3)},
    }
    for name, files in archives.items():
        with pytest.raises(RuntimeError, match=f"Get {name} and put it in {tmp_path}"):
            datasets.ImageNet(tmp_path, "val")
        write(tmp_path, {name: tar_of(files)})
    images = datasets.ImageNet(tmp_path, "val")
    assert (images.classes, images.wnids, images.targets) == ([("dog",), ("cat", "puss")], ["n01", "n02"], [0, 1, 1])
    write(tmp_path, {"ILSVRC2012_img_train.tar": tar_of({"n02.tar": tar_of({"a.JPEG": picture.getvalue()})})})
    assert [(image.size, label) for image, label in datasets.ImageNet(tmp_path)] == [((2, 2), 0)]
