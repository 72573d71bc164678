"""The open file from which `load` takes the bytes of storages."""

import mmap
import os
import zlib
from collections.abc import Iterable
from typing import IO, Any

import numpy as np

from danlu._core import arrays, dispatch, dtypes
from danlu._core.devices import CPU, device
from danlu._core.spec import contiguous
from danlu._core.storage import Storage
from danlu._ops.memory import bytes_of
from danlu.serialization._errors import cut_short, damaged

CHUNK = 1 << 20  # bytes that are still in cache when their checksum is taken


def blank(nbytes: int, place: device = CPU) -> Storage:
    return dispatch.empty(contiguous((nbytes,), dtypes.uint8, place))._storage


def read_storage(stream: IO[bytes], nbytes: int, checksum: int = 0) -> Storage:
    """Read straight into new memory. A `checksum` of 0 stands for none."""
    storage, found = blank(nbytes), 0
    rest = memoryview(arrays.window(bytes_of(storage)))
    reader: Any = stream
    while rest:
        if not (count := reader.readinto(rest[:CHUNK])):
            raise cut_short(f"{len(rest)} bytes of a tensor are missing")
        found = zlib.crc32(rest[:count], found) if checksum else 0
        rest = rest[count:]
    if found != checksum:
        raise damaged("the bytes of a tensor do not match their checksum")
    return storage


def joined_storage(chunks: Iterable[bytes], nbytes: int) -> Storage:
    """New memory with these chunks, which have `nbytes` in all."""
    storage = blank(nbytes)
    rest = memoryview(arrays.window(bytes_of(storage)))
    for chunk in chunks:
        rest[: len(chunk)], rest = chunk, rest[len(chunk) :]
    return storage


class Source:
    """A seekable binary file, and its private mapping if one was asked for."""

    def __init__(self, file: IO[bytes], name: str, mapped: bool) -> None:
        self.file, self.name, self.start = file, name, file.tell()
        self.head = file.read(512)
        file.seek(0, os.SEEK_END)
        self.end = file.tell()
        file.seek(self.start)
        self._mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) if mapped and self.head else None

    def require(self, position: int, nbytes: int) -> None:
        if min(position, nbytes) < 0:
            raise damaged(f"it declares {nbytes} bytes at position {position}")
        if position + nbytes > self.end:
            raise cut_short(
                f"it has {self.end - self.start} bytes, but needs at least {position + nbytes - self.start}"
            )

    def read(self, position: int, nbytes: int) -> bytes:
        self.require(position, nbytes)
        self.file.seek(position)
        return self.file.read(nbytes)

    def storage(self, position: int, nbytes: int, alignment: int, checksum: int = 0) -> Storage:
        """These bytes of the file: mapped if that was asked for and their elements are aligned, and otherwise read."""
        self.require(position, nbytes)
        if self._mapping is not None and nbytes and position % alignment == 0:
            return arrays.share(np.frombuffer(self._mapping, np.uint8, nbytes, position), foreign=True)._storage
        self.file.seek(position)
        return read_storage(self.file, nbytes, checksum)
