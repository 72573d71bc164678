"""PyTorch's format since 1.6: a zip archive of a pickle, `data.pkl`, and one member `data/<key>` for each storage."""

import io
import lzma
import struct
import sys
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from typing import IO, Any

from danlu._core.storage import Storage
from danlu.serialization._errors import Unreadable, cut_short, damaged
from danlu.serialization._expansion import RATIO, allowance, chunks_of
from danlu.serialization._pickler import Record
from danlu.serialization._source import CHUNK, Source, joined_storage

_LOCAL_HEADER = struct.Struct("<4s22xHH")  # the signature, and the lengths of the name and of the extra field
_SIGNATURE = b"PK\x03\x04"
_ALIGNMENT = 64  # of each member's data, so that it can be mapped
_ZIP64_FIELD = 20  # bytes that a large member adds to its header
_FREE_PICKLE = 1 << 20  # less than for tensors, because a byte of a pickle can become an object of 200
_ZIP_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    RuntimeError,
    ValueError,
    OverflowError,
    OSError,
)


class _Forward:
    """Hides a file's `seek`, so that an archive is written in one pass and can go to a pipe or a compressor."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._position = file, 0

    def write(self, data: Any) -> int:
        self._file.write(data)
        self._position += len(data)
        return len(data)

    def tell(self) -> int:
        return self._position

    def flush(self) -> None:
        if hasattr(self._file, "flush"):
            self._file.flush()


def write(file: IO[bytes], pickled: bytes, records: Sequence[Record]) -> None:
    target: Any = _Forward(file)
    with zipfile.ZipFile(target, "w") as archive:

        def add(name: str, contents: bytes | memoryview) -> None:
            member, large = zipfile.ZipInfo(f"archive/{name}"), len(contents) > zipfile.ZIP64_LIMIT // 2
            header = _LOCAL_HEADER.size + len(member.filename) + 4 + _ZIP64_FIELD * large
            padding = -(target.tell() + header) % _ALIGNMENT
            member.extra = struct.pack(f"<2sH{padding}x", b"FB", padding)
            with archive.open(member, "w", force_zip64=large) as stream:
                for start in range(0, len(contents), CHUNK):
                    stream.write(contents[start : start + CHUNK])

        add("data.pkl", pickled)
        add("byteorder", sys.byteorder.encode())
        for record in records:
            add(f"data/{record.key}", record.contents())
        add("version", b"3\n")


class ZipCheckpoint:
    """An archive opened for reading. It may have been unpacked and zipped again, with compression."""

    @staticmethod
    def recognizes(head: bytes) -> bool:
        return head.startswith(_SIGNATURE) or _SIGNATURE.startswith(head)

    def __init__(self, source: Source) -> None:
        self._source = source
        try:
            self._archive = zipfile.ZipFile(source.file)
        except _ZIP_ERRORS as error:
            if "not a zip file" not in str(error):
                raise damaged(error) from None
            raise cut_short(
                f"its {source.end - source.start} bytes begin a zip archive, but lack the directory that ends one"
            ) from None
        names = self._archive.namelist()
        folders = [name.removesuffix("data.pkl") for name in names if name.rpartition("/")[2] == "data.pkl"]
        if not folders:
            raise Unreadable(f"is a zip archive of other files ({', '.join(names[:3])[:300]}), not a checkpoint")
        self._folder = min(folders, key=len)
        if f"{self._folder}constants.pkl" in names:
            raise Unreadable("is a TorchScript program, which danlu cannot run. Save its state_dict() with PyTorch")
        size = source.end - source.start
        self._limit("its records", sum(member.file_size for member in self._archive.infolist()), allowance(size))
        self.byteorder = self._read("byteorder").decode("latin1") if f"{self._folder}byteorder" in names else "little"
        if self.byteorder not in ("little", "big"):
            raise damaged(f"its byte order is {self.byteorder[:20]!r}")

    def pickle(self) -> IO[bytes]:
        return io.BytesIO(self._read("data.pkl"))

    def storage(self, key: str, nbytes: int, itemsize: int) -> Storage:
        member = self._member(f"data/{key}")
        if member.file_size != nbytes:
            raise damaged(f"its record data/{key} has {member.file_size} bytes instead of {nbytes}")
        if member.compress_type != zipfile.ZIP_STORED:
            return joined_storage(self._chunks(member), nbytes)
        return self._source.storage(self._position(member), nbytes, max(itemsize, 16), member.CRC)

    def finish(self) -> None:
        self._source.file.seek(self._source.end)

    def _limit(self, subject: str, declared: int, most: int) -> None:
        if declared > most:
            raise Unreadable(
                f"has {self._source.end - self._source.start} bytes, but declares {declared} for {subject}. It is "
                "damaged, or expands too far. If you trust it, unpack it and zip it again without compression"
            )

    def _member(self, name: str) -> zipfile.ZipInfo:
        try:
            return self._archive.getinfo(self._folder + name)
        except KeyError:
            raise damaged(f"its record {name} is missing") from None

    def _position(self, member: zipfile.ZipInfo) -> int:
        signature, *lengths = _LOCAL_HEADER.unpack(self._source.read(member.header_offset, _LOCAL_HEADER.size))
        if signature != _SIGNATURE:
            raise damaged(f"the header of {member.filename} is not where its directory says")
        return member.header_offset + _LOCAL_HEADER.size + int(sum(lengths))

    def _read(self, name: str) -> bytes:
        member = self._member(name)
        self._limit(name, member.file_size, _FREE_PICKLE + RATIO * (self._source.end - self._source.start))
        if member.compress_type == zipfile.ZIP_STORED and not member.CRC:  # PyTorch can be told to skip checksums.
            return self._source.read(self._position(member), member.file_size)
        return b"".join(self._chunks(member))

    def _chunks(self, member: zipfile.ZipInfo) -> Iterator[bytes]:
        try:
            yield from chunks_of(self._archive, member)
        except _ZIP_ERRORS as error:
            raise damaged(str(error) or f"its record {member.filename} ends too early") from None
