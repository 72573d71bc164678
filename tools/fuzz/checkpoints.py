"""`danlu.load`: whole files of any format, and pickles and safetensors headers in sound wrappings."""

import collections
import io
import json
import pickle
import zipfile
from pathlib import Path
from typing import Any

import danlu
from danlu import serialization
from tools.fuzz.mutation import PICKLE_EXTREMES, TEXT_EXTREMES, pickle_pieces, refusal, text_pieces

READERS = ("danlu.serialization", "danlu._utils", "danlu._ops.storages", "zipfile")
EXTREMES = [*PICKLE_EXTREMES, *TEXT_EXTREMES, *(b"c%s\n%s\n" % tuple(name.encode().rsplit(b".", 1)) for name in (
    "torch.Tensor", "torch.FloatTensor", "torch.nn.parameter.Parameter", "torch.storage.UntypedStorage",
    "torch.storage.TypedStorage", "torch._utils._rebuild_tensor", "builtins.bytes", "torch.channels_last",
))]  # fmt: skip
WHOLE, MAPPED, ZIPPED, LEGACY, HEADER = _FORMS = range(5)
_STORED = bytes(48)  # every storage of every seed has this size


def _values() -> list[Any]:
    x, counts = danlu.arange(12.0), danlu.zeros(6, dtype=danlu.int64)
    marked, parameter = x[1:], danlu.nn.Parameter(x)
    marked.note = parameter.note = "n"
    state = collections.OrderedDict(w=x.view(3, 4).t(), b=x[:1].expand(5))
    state._metadata = {"": {"version": 1}}
    return [
        state,
        [danlu.nn.Parameter(x), parameter, marked],
        (x.view(danlu.uint16), x.view(danlu.complex64), x.storage(), danlu.empty(2, 3, device="meta")),
        danlu.sparse_coo_tensor(counts.view(2, 3), x.view(3, 4), (2, 2, 4)),
        _Flagged(x),
        {(1, "a"): {2}, frozenset([3]): collections.Counter("ab"), 1j: [b"\xff", bytearray(b"a"), 2**70, 0.5, None]},
        [x.shape, x.dtype, x.device, x.layout],
    ]


class _Flagged:
    """A tensor whose negation PyTorch has deferred."""

    def __init__(self, x: danlu.Tensor) -> None:
        self.x = x

    def __reduce__(self) -> tuple[Any, ...]:
        return danlu._utils._rebuild_tensor_v2, (self.x.storage(), 0, (3, 4), (0, 1), False, {}, {"neg": True})


def _saved(value: Any, **options: Any) -> bytes:
    danlu.save(value, file := io.BytesIO(), **options)
    return file.getvalue()


def _zipped(pickled: bytes, method: int = zipfile.ZIP_STORED) -> bytes:
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        for name, content in {"data.pkl": pickled, "data/0": _STORED, "data/1": _STORED, "byteorder": "big"}.items():
            archive.writestr(f"m/{name}", content)
    return file.getvalue()


def _legacy(pickled: bytes) -> bytes:
    before = b"".join(pickle.dumps(value, 2) for value in (0x1950A86A20F9469CFC6C, 1001, {}))
    return before + pickled + pickle.dumps(["0"], 2) + (12).to_bytes(8, "little") + _STORED


def _safetensors(header: bytes) -> bytes:
    return len(header).to_bytes(8, "little") + header + _STORED


def seeds() -> list[bytes]:
    pickles = [
        zipfile.ZipFile(io.BytesIO(_saved(value, pickle_protocol=protocol))).read("archive/data.pkl")
        for value in _values()
        for protocol in (2, 5)
    ]
    header = {
        "__metadata__": {"format": "pt"},
        "a": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]},
        "b": {"dtype": "BF16", "shape": [12], "data_offsets": [24, 48]},
        "c": {"dtype": "BOOL", "shape": [0, 1], "data_offsets": [48, 48]},
    }
    text, methods = json.dumps(header).encode(), (zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
    files = [_saved(_values()[0], _use_new_zipfile_serialization=new) for new in (True, False)]
    files += [_safetensors(text), *(_zipped(pickles[0], method) for method in methods)]
    viewing = pickles[0].replace(b"K\x0ct", b"K\x0c(X\1\0\0\0vK\x00K\x0ctt")  # a storage that is a part of another
    forms = {WHOLE: files, MAPPED: files[:3], ZIPPED: pickles, LEGACY: [viewing, pickles[2]], HEADER: [text]}
    return [bytes([form]) + content for form, contents in forms.items() for content in contents]


def pieces(data: bytes) -> list[bytes]:
    pickled = data and data[0] % len(_FORMS) in (ZIPPED, LEGACY)
    return [data[:1], *(pickle_pieces if pickled else text_pieces)(data[1:])]


def load(data: bytes, folder: Path) -> None:
    form, content, path = sum(data[:1]) % len(_FORMS), data[1:], folder / "model.pt"
    path.write_bytes({ZIPPED: _zipped, LEGACY: _legacy, HEADER: _safetensors}.get(form, bytes)(content))
    if form == WHOLE:
        serialization.get_unsafe_globals_in_checkpoint(path)
    _touch(danlu.load(path, map_location="cpu", mmap=form == MAPPED))


def read(data: bytes, folder: Path) -> None:
    with refusal((pickle.UnpicklingError, NotImplementedError), folder):  # CheckpointError is the first of these
        load(data, folder)


def _touch(loaded: Any) -> None:
    """Read the tensors, so that one which points outside its memory shows."""
    for x in loaded.values() if type(loaded) is dict else loaded if type(loaded) in (list, tuple) else [loaded]:
        if isinstance(x, danlu.Tensor) and not x.is_sparse and x.numel() < 1000:
            danlu.Tensor.clone(x)
