"""How far a compressed file may expand, and reading a zip archive's members without passing that."""

import bz2
import copy
import zipfile
from collections.abc import Iterator

RATIO = 100  # Weights and pictures shrink by less than 10, and zeros by 1,000 or more.
FREE_BYTES = 256 << 20  # so that a small file may hold nothing but zeros

# Bytes to ask for at once. zipfile expands all the LZMA that it has read, which is as much as it was asked for.
_STEPS = {
    zipfile.ZIP_STORED: 1 << 20,
    zipfile.ZIP_DEFLATED: 1 << 20,
    zipfile.ZIP_BZIP2: 1 << 20,
    zipfile.ZIP_LZMA: 1 << 12,
}


def allowance(file_size: int) -> int:
    """The most bytes that a file of this size may turn into."""
    return FREE_BYTES + RATIO * file_size


def chunks_of(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[bytes]:
    """Exactly the `file_size` bytes that the member declares, whatever its compressed data would give."""
    name, rest, opened = member.filename, member.file_size, member
    if member.flag_bits & 1:
        raise zipfile.BadZipFile(f"{name!r} is encrypted")
    if member.compress_type not in _STEPS:
        raise zipfile.BadZipFile(f"{name!r} is compressed by the unknown method {member.compress_type}")
    if member.compress_type == zipfile.ZIP_BZIP2:  # zipfile would expand 4 KB of it at once, which can be gigabytes.
        opened = copy.copy(member)
        opened.compress_type, opened.file_size = zipfile.ZIP_STORED, member.compress_size
        del opened.CRC  # bzip2 has a checksum of its own.
    with archive.open(opened) as raw:
        stream = raw if opened is member else bz2.BZ2File(raw)
        while chunk := stream.read(min(rest + 1, _STEPS[member.compress_type])):
            if (rest := rest - len(chunk)) < 0:
                break
            yield chunk
    if rest:
        raise zipfile.BadZipFile(f"{name!r} does not have the {member.file_size} bytes that it declares")
