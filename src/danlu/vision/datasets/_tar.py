"""Walking a tar archive once, forwards.

Left to itself, `tarfile` reads a header of any declared length into memory, follows a negative size back without end,
and takes a damaged header for the end of the archive.
"""

import bz2
import contextlib
import gzip
import lzma
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

_HEADERS = 1 << 20  # bytes, for one member
_OPENERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open, b"]\0\0": lzma.open}


class _Fenced:
    """A file that is read only forwards, and only up to `fence`."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._position = file, 0
        self.fence, self.last = _HEADERS, b""

    def tell(self) -> int:
        return self._position

    def seekable(self) -> bool:
        return True

    def seek(self, position: int) -> None:
        self._check(position - self._position)
        self._position = self._file.seek(position)

    def read(self, count: int) -> bytes:
        self._check(count)
        self.last = self._file.read(count)
        self._position += len(self.last)
        return self.last

    def _check(self, step: int) -> None:
        if not 0 <= step <= self.fence - self._position:
            raise tarfile.TarError(f"a header has a negative size, or more than {_HEADERS} bytes")


def _head(archive: Path) -> bytes:
    with archive.open("rb") as file:
        return file.read(tarfile.BLOCKSIZE)


def is_plain_tar(archive: Path) -> bool:
    head = _head(archive)
    return head[257:262] == b"ustar" and not head.startswith((b"PK\3\4", b"\x1f\x8b"))


@contextlib.contextmanager
def _reading_headers() -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise tarfile.TarError("its headers go on without end") from None
    except (ValueError, IndexError) as error:
        raise tarfile.TarError(f"a header is damaged: {error}") from None


def tar_members(archive: Path, room: int) -> Iterator[tuple[tarfile.TarInfo, IO[bytes] | None]]:
    """Each member with its content, which can be read until the next is asked for. `room` is for the whole tar."""
    head = b"" if is_plain_tar(archive) else _head(archive)
    with next((opener for mark, opener in _OPENERS.items() if head.startswith(mark)), open)(archive, "rb") as file:
        fenced: Any = _Fenced(file)
        with _reading_headers():
            tar = tarfile.TarFile(fileobj=fenced)
        while True:
            with _reading_headers():
                if (member := tar.next()) is None:
                    break
            if member.size < 0 or tar.offset < fenced.tell():
                raise tarfile.TarError("a member has a negative size")
            if tar.offset > room:
                raise ValueError(f"it declares more than {room} bytes, so it is damaged or expands too far")
            fenced.fence = tar.offset + _HEADERS
            yield member, tar.extractfile(member) if member.isfile() else None
            tar.members.clear()  # type: ignore[attr-defined]
        if any(fenced.last):
            raise tarfile.TarError("a header is damaged")
        try:
            file.read(_HEADERS)  # The checksum of a compressed stream is at its end.
        except gzip.BadGzipFile as error:
            if not str(error).startswith("Not a gzipped file"):  # Other bytes may follow a sound stream.
                raise
