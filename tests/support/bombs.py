"""Small files that expand enormously, made without expanding them."""

import functools
import gzip
import io
import struct
import zipfile

DEEP_JSON = b"[" * 100_000 + b"]" * 100_000
DOUBLING = b"2\x86" * 80  # pickle's instructions for x = (x, x), 80 times


@functools.cache
def gzipped_zeros(mebibytes):
    return gzip.compress(bytes(1 << 20)) * mebibytes


def zipped(members, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def relabelled(archive, method, size):
    """The last member's stored bytes are declared to be compressed, and to expand to `size`."""
    changed, entry = bytearray(archive), archive.rindex(b"PK\1\2")
    struct.pack_into("<H", changed, entry + 10, method)
    struct.pack_into("<I", changed, entry + 24, size)
    return bytes(changed)


# One bzip2 stream of 256 MiB of zeros.
BZIP2_ZEROS = bytes.fromhex(
    "425a68393141592653590e09e2df015f8e4000c0000008200030804d4642a025a90a80973141592653590e09e2df015f8e4000c000000820"
    "0030804d4642a025a90a80973141592653590e09e2df015f8e4000c0000008200030804d4642a025a90a80973141592653590e09e2df015f"
    "8e4000c0000008200030804d4642a025a90a80973141592653590e09e2df015f8e4000c0000008200030804d4642a025a90a809731415926"
    "53591ecee4db012a3fc000c0040008200030cc0529a6aaa8491b002248f1772453850906b17caf00"
)
