"""The safetensors format: the length of a JSON header in eight bytes, the header, and the tensors' bytes.

It is read here and not by the `safetensors` package, whose NumPy interface copies each tensor once more and takes
neither open files nor 8-bit floats.
"""

import functools
import itertools
import json
from collections.abc import Callable
from typing import Any, NamedTuple

from danlu import _utils
from danlu._core import dtypes
from danlu._core.spec import Spec, contiguous
from danlu._core.storage import Storage
from danlu._core.tensor import Tensor
from danlu._ops.storages import UntypedStorage
from danlu.serialization._errors import Unreadable, damaged
from danlu.serialization._signatures import is_count, is_shape
from danlu.serialization._source import Source

_DTYPES = {
    "BOOL": dtypes.bool,
    **{f"I{bits}": dtypes.BY_NAME[f"int{bits}"] for bits in (8, 16, 32, 64)},
    **{f"U{bits}": dtypes.BY_NAME[f"uint{bits}"] for bits in (8, 16, 32, 64)},
    **{f"F{bits}": dtypes.BY_NAME[f"float{bits}"] for bits in (16, 32, 64)},
    "BF16": dtypes.bfloat16,
    "C64": dtypes.complex64,
    "F8_E4M3": dtypes.float8_e4m3fn,
    "F8_E5M2": dtypes.float8_e5m2,
    "F8_E8M0": dtypes.float8_e8m0fnu,
}
_LONGEST_HEADER = 100_000_000  # the format's own limit

# Given a function that reads a storage, its size, and the device that it was saved from, gives it where it is wanted.
Placer = Callable[[Callable[[], Storage], int, str], Storage]


def recognizes(head: bytes) -> bool:
    return head[8:9] == b"{" and int.from_bytes(head[:8], "little") <= _LONGEST_HEADER


class _Entry(NamedTuple):
    name: str
    spec: Spec
    begin: int  # among the bytes after the header


def _entry(name: str, described: Any) -> _Entry:
    match described:
        case {"dtype": str(kind), "shape": shape, "data_offsets": [begin, end]} if (
            is_shape(shape) and is_count(begin) and is_count(end)
        ):
            if kind not in _DTYPES:
                raise Unreadable(f"holds the tensor {name[:200]!r} of type {kind[:40]}, which danlu does not have")
        case _:
            raise damaged(f"its safetensors header gives no valid dtype, shape and data_offsets for {name!r}")
    try:
        spec = contiguous(tuple(shape), _DTYPES[kind])
    except RuntimeError as error:
        raise damaged(f"for {name!r}, {error}") from None
    if begin < 0 or end - begin != spec.nbytes:
        raise damaged(f"the tensor {name!r} needs {spec.nbytes} bytes, but lies between {begin} and {end}")
    return _Entry(name, spec, begin)


def read(source: Source, place: Placer) -> dict[str, Tensor]:
    length = int.from_bytes(source.head[:8], "little")
    data, tensors = source.start + 8 + length, {}
    try:
        header = json.loads(source.read(source.start + 8, length))
    except RecursionError:
        raise damaged("its safetensors header is nested too deeply") from None
    except ValueError as error:
        raise damaged(f"its safetensors header is not valid ({error})") from None
    entries = [_entry(name, described) for name, described in header.items() if name != "__metadata__"]
    for entry in entries:
        source.require(data + entry.begin, entry.spec.nbytes)
    filled = sorted((entry for entry in entries if entry.spec.nbytes), key=lambda entry: entry.begin)
    for first, second in itertools.pairwise(filled):  # Each is read into memory of its own.
        if first.begin + first.spec.nbytes > second.begin:
            raise damaged(f"the tensors {first.name!r} and {second.name!r} overlap")
    for name, spec, begin in entries:
        storage = place(
            functools.partial(source.storage, data + begin, spec.nbytes, spec.dtype.itemsize), spec.nbytes, "cpu"
        )
        tensors[name] = _utils._rebuild_tensor_v3(
            UntypedStorage._of(storage), 0, spec.shape, spec.strides, False, None, spec.dtype
        )
    return tensors
