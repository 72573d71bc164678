"""Unpacking archives that may be damaged or hostile."""

import errno
import gzip
import lzma
import stat
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from danlu.serialization._expansion import allowance, chunks_of
from danlu.vision.datasets._tar import is_plain_tar, tar_members

_CHUNK = 1 << 20
_DEEPEST = 64  # folders in a member's name
_ENTRY = 1024  # bytes that a file or a folder counts for, however empty
_DAMAGE = (EOFError, tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, OverflowError)
_CLASHES = (errno.EEXIST, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG, errno.EILSEQ)


class _Member(NamedTuple):
    name: str
    size: int  # as far as it is declared
    content: Iterable[bytes] | None  # None for a folder


def unpack(archive: Path, folder: Path) -> Path:
    """Unpack into `folder`. Returns that folder, or the file in it if the archive is one gzipped file."""
    room = allowance(archive.stat().st_size)
    folder.mkdir(parents=True, exist_ok=True)
    damaged = f"extract_archive: {archive} is cut short, or is no tar, zip or gzip file"
    with tempfile.TemporaryDirectory(dir=folder) as staging:
        try:
            if not is_plain_tar(archive) and zipfile.is_zipfile(archive):  # A tar's last member may be a zip.
                members, result = _zip_members(archive), folder
            elif archive.suffix == ".gz" and not archive.name.endswith(".tar.gz"):
                members, result = _gzip_member(archive), folder / archive.stem
            else:
                members, result = _tar_members(archive, room), folder
            _write(members, Path(staging), room)
        except (*_DAMAGE, OSError) as error:
            if getattr(error, "errno", None) not in (None, errno.EINVAL):  # Those two come from bad data and offsets.
                raise
            raise RuntimeError(
                f"{damaged} ({str(error).splitlines()[0] if str(error) else 'no more data'})."
            ) from error
        except (ValueError, NotImplementedError) as error:
            raise RuntimeError(f"extract_archive: {archive} is refused: {error}.") from None
        _move_contents(Path(staging), folder)
    return result


def _write(members: Iterable[_Member], folder: Path, room: int) -> None:
    too_much = f"it expands to more than {room} bytes. If you trust it, unpack it with another program"
    for name, size, content in members:
        parts, path = Path(name).parts, folder / name
        if Path(name).anchor or ".." in parts:
            raise ValueError(f"its member {name[:300]!r} would land outside the folder")
        if len(parts) > _DEEPEST:
            raise ValueError(f"its member {name[:300]!r} lies more than {_DEEPEST} folders deep")
        try:
            room -= _ENTRY * (1 if path.parent.is_dir() else len(parts))
            if size > room:
                raise ValueError(too_much)
            (path if content is None else path.parent).mkdir(parents=True, exist_ok=True)
            if content is not None:
                with path.open("wb") as file:
                    for chunk in content:
                        if (room := room - len(chunk)) < 0:
                            raise ValueError(too_much)
                        file.write(chunk)
        except OSError as error:
            if error.errno not in _CLASHES:
                raise
            raise ValueError(f"its member {name[:300]!r} cannot be made ({error.strerror})") from None


def _move_contents(source: Path, target: Path) -> None:
    for path in source.iterdir():
        if path.is_dir() and (target / path.name).is_dir():
            _move_contents(path, target / path.name)
        else:
            path.replace(target / path.name)


def _not_plain(name: str) -> ValueError:
    return ValueError(f"its member {name[:300]!r} is a link or a device")


def _chunks(stream: Any) -> Iterator[bytes]:
    while chunk := stream.read(_CHUNK):
        yield chunk


def _tar_members(archive: Path, room: int) -> Iterator[_Member]:
    for member, content in tar_members(archive, room):
        if not (member.isfile() or member.isdir()):
            raise _not_plain(member.name)
        yield _Member(member.name, member.size, None if content is None else _chunks(content))


def _zip_members(archive: Path) -> Iterator[_Member]:
    with zipfile.ZipFile(archive) as zipped:
        for member in zipped.infolist():
            if stat.S_ISLNK(member.external_attr >> 16):
                raise _not_plain(member.filename)
            is_folder = member.filename.endswith("/")
            yield _Member(member.filename, member.file_size, None if is_folder else chunks_of(zipped, member))


def _gzip_member(archive: Path) -> Iterator[_Member]:
    with gzip.open(archive) as content:
        yield _Member(archive.stem, 0, _chunks(content))
