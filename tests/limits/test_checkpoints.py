import collections
import gc
import io
import json
import pickle
import re
import weakref
import zipfile

import pytest
import torch
from support.bombs import BZIP2_ZEROS, DEEP_JSON, DOUBLING, relabelled, zipped

import danlu
from danlu.distributed import checkpoint
from danlu.training._classifier import load_classifier

HUGE = pickle.dumps(2**40, 2)[2:-1]
STORAGE = b"(U\7storagectorch\nFloatStorage\nU\x010U\3cpuK\2tQ"
LONGS = STORAGE.replace(b"Float", b"Long").replace(b"K\2", b"K\1")


def tensor(shape, strides, storage=STORAGE, flags=b""):
    return b"ctorch._utils\n_rebuild_tensor_v2\n(%sK\0(%st(%st\x89}%stR" % (storage, shape, strides, flags)


EXPANDED = tensor(HUGE, b"K\0")


def holding(pickled, method=zipfile.ZIP_STORED):
    return zipped({"m/data.pkl": b"\x80\2" + pickled + b".", "m/data/0": bytes(8)}, method)


def older(pickled, count=2):
    head = b"".join(pickle.dumps(value, 2) for value in (0x1950A86A20F9469CFC6C, 1001, {}))
    return head + pickled + b"." + pickle.dumps(["0"], 2) + count.to_bytes(8, "little") + bytes(8)


def safetensors(header):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + bytes(8)


def entry(shape, end=8, dtype="U8"):
    return {"dtype": dtype, "shape": shape, "data_offsets": [0, end]}


HOSTILE = {
    "huge storage": (holding(STORAGE.replace(b"K\2", HUGE)), "8 bytes instead of"),
    "huge record": (relabelled(holding(STORAGE), 8, 2**32 - 2), "expands too far"),
    "huge pickle": (holding(b"\x8f" * (4 << 20), zipfile.ZIP_DEFLATED), "expands too far"),
    "bzip2 beyond its size": (relabelled(zipped({"m/data.pkl": BZIP2_ZEROS}), 12, 9), "does not have the 9 bytes"),
    "huge older storage": (older(STORAGE, 2**40), "cut short"),
    "huge older text": (older(b"\x8d" + (2**40).to_bytes(8, "little")), "cut short"),
    "huge bytearray": (holding(b"\x96" + (2**40).to_bytes(8, "little")), "ends too early"),
    "bytes by count": (holding(b"c__builtin__\nbytearray\n" + HUGE + b"\x85R"), r"bytearray\(int\)"),
    "storage by count": (holding(b"ctorch\nFloatStorage\n" + HUGE + b"\x85R"), r"FloatStorage\(int\)"),
    "tensor by count": (holding(b"(ctorch\nTensor\n" + HUGE + b"o"), r"Tensor\(int\)"),
    "blank tensor": (holding(b"ctorch\nTensor\n)\x81"), r"Tensor\(\)"),
    "call within a call": (
        holding(b"ctorch._tensor\n_rebuild_from_type_v2\n(c__builtin__\nbytes\nctorch\nTensor\n" + HUGE + b"\x85}tR"),
        r"bytes\(int\)",
    ),
    "call as a method": (
        holding(b"ccollections\nOrderedDict\n)R}U\x0c__setstate__c__builtin__\nbytes\nsb" + HUGE + b"b"),
        "rewrites the methods",
    ),
    "set of a tensor": (holding(b"c__builtin__\nset\n" + EXPANDED + b"\x85R"), r"set\(Tensor\)"),
    "tensor as arguments": (holding(b"c__builtin__\nset\n" + EXPANDED + b"R"), "as the arguments"),
    "write to a tensor": (holding(EXPANDED + b"K\0K\1s"), "fills a Tensor"),
    "property of a tensor": (
        holding(b"ctorch._utils\n_rebuild_parameter_with_state\n(" + EXPANDED + b"\x89}}U\4grad" + EXPANDED + b"stR"),
        "attribute grad",
    ),
    "huge negation": (holding(tensor(HUGE, b"K\0", flags=b"}U\3neg\x88s")), "far beyond"),
    "huge sparse tensor": (
        holding(
            b"ctorch._utils\n_rebuild_sparse_tensor\nctorch.serialization\n_get_layout\nU\x10torch.sparse_coo\x85R("
            + tensor(b"K\1" + HUGE, b"K\0K\0", LONGS)
            + EXPANDED
            + b"K\1\x85\x88t\x86R"
        ),
        "far beyond",
    ),
    "deep lists": (holding(b"]" * 20_000 + b"a" * 19_999), "nested more than"),
    "deep key": (holding(b"})" + b"\x85" * 200_000 + b"Ns"), "nested more than 100"),
    "doubling key": (holding(b"})" + DOUBLING + b"Ns"), "repeats"),
    "doubling older key": (older(b"\x8f()" + DOUBLING + b"\x90"), "repeats"),
    "doubling id": (holding(b")" + DOUBLING + b"Q"), "no storage"),
    "repeated copies": (
        holding(b"c__builtin__\nbytearray\nq\0B\0\0\1\0" + bytes(2**16) + b"\x85q\1" + b"h\0h\1R" * 10_000),
        "repeats",
    ),
    "deep header": (safetensors(b'{"a":' + DEEP_JSON + b"}"), "nested too deeply"),
    "huge tensor": (safetensors({"a": entry([2**40], 2**40)}), "cut short"),
    "overflowing shape": (safetensors({"a": entry([2**62, 2**62])}), "too large"),
    "endless shape": (safetensors({"a": entry([2**62] * 20_000)}), "no valid dtype, shape"),
    "odd dtype": (safetensors({"a": entry([8], dtype=[])}), "no valid dtype"),
    "shared bytes": (safetensors({"a": entry([8]), "b": entry([8])}), "overlap"),
}


@pytest.mark.parametrize("name", HOSTILE)
def test_a_hostile_checkpoint_is_refused_under_the_caps(capped, tmp_path, name):
    content, cause = HOSTILE[name]
    (tmp_path / "x.pt").write_bytes(content)
    assert re.match(rf"CheckpointError: .*x\.pt.*{cause}", capped(danlu.load, tmp_path / "x.pt"))


@pytest.mark.parametrize(
    "content", [holding(EXPANDED), older(STORAGE + b"r\xff\xff\xff\x7f")], ids=["expanded", "far memo"]
)
def test_what_only_looks_large_loads_under_the_caps(capped, content):
    assert capped(danlu.load, io.BytesIO(content)) == "accepted"


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_zeros_that_were_zipped_again_load(method):
    danlu.save(danlu.zeros(600_000), file := io.BytesIO())
    with zipfile.ZipFile(file) as archive:
        packed = zipped({name: archive.read(name) for name in archive.namelist()}, method)
    assert len(packed) < 5000 and danlu.equal(danlu.load(io.BytesIO(packed)), danlu.zeros(600_000))


@pytest.mark.parametrize("protocol", [2, 5])
def test_plain_data_that_is_deep_shared_or_circular_loads(protocol):
    deep, circle, row = [], [], list(range(5000))
    for _ in range(100):
        deep = [deep]
    circle.append(circle)
    plain = [deep, [row] * 5000, {(1, ("a",)): {2}}, b"", b"\xff", bytearray(b"a"), 1j, collections.Counter("aa")]
    torch.save([circle, torch.Size([1] * 70), plain], file := io.BytesIO(), pickle_protocol=protocol)
    found = danlu.load(io.BytesIO(file.getvalue()))
    assert found[0][0] is found[0] and found[1] == (1,) * 70 and found[2][1][0] is found[2][1][-1]
    assert found[2][0] == deep and found[2][2:] == plain[2:]


def test_a_loaded_tensor_dies_with_its_last_user():
    gc.disable()
    try:
        loaded = weakref.ref(danlu.load(io.BytesIO(holding(EXPANDED + b"q\0"))))
        assert loaded() is None
    finally:
        gc.enable()


def test_text_of_python_2_raises_what_programs_catch():
    with pytest.raises(UnicodeDecodeError, match="encoding='latin1'"):
        danlu.load(io.BytesIO(holding(b"U\1\xe9")))
    assert danlu.load(io.BytesIO(holding(b"U\1\xe9")), encoding="latin1") == "é"


def test_an_error_of_the_callers_function_is_not_blamed_on_the_file():
    with pytest.raises(KeyError, match="cpu"):
        danlu.load(io.BytesIO(holding(EXPANDED)), lambda storage, location: {}[location])


def manifest(**changes):
    numbers = {"size": 8, "mean": [0, 0, 0], "std": [1, 1, 1]} | changes
    classifier = {"model": "resnet18", "classes": ["a"], "preprocessing": numbers}
    return json.dumps({"format": "danlu-run", "version": 1, "classifier": classifier}).encode()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (DEEP_JSON, "nested"),
        (manifest(size=10**6), "size"),
        (manifest(mean=[1, 2]), "mean"),
        (manifest(std=[0]), "std"),
    ],
    ids=["deep", "size", "mean", "std"],
)
def test_a_hostile_manifest_is_refused(capped, tmp_path, content, cause):
    (tmp_path / "run.json").write_bytes(content)
    (tmp_path / "model.pt").touch()
    assert re.match(rf"RunError: .*run\.json.*{cause}", capped(load_classifier, tmp_path))


PART = "rank0-0123456789ab.pt"
ROWS = {"state": {"x": {"danlu.rows": "x"}}, "parts": {"x": {"shard": (2**40, 0, 1), "rows": danlu.ones(1, 1)}}}


@pytest.mark.parametrize(
    ("files", "part", "cause"),
    [
        (DEEP_JSON.decode(), {}, "index.json is not the index"),
        ("[1]", {}, "index.json is damaged"),
        (json.dumps([PART] * 2), {}, "index.json is damaged"),
        (json.dumps([PART]), [], f"{PART} is not a part"),
        (json.dumps([PART]), ROWS, "1 of the 1099511627776 rows"),
    ],
    ids=["deep", "number", "twice", "foreign", "huge"],
)
def test_a_hostile_sharded_checkpoint_is_refused(capped, tmp_path, files, part, cause):
    (tmp_path / "index.json").write_text(f'{{"format": "danlu sharded checkpoint", "version": 1, "files": {files}}}')
    danlu.save(part, tmp_path / PART)
    assert re.match(f"ValueError: .*{cause}", capped(lambda: checkpoint.load({"x": None}, checkpoint_id=tmp_path)))
