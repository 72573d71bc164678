"""Reading what a client sends, never past a limit."""

from __future__ import annotations

import asyncio
import email.message
import email.parser
import io
import re
import zlib
from typing import Any

from PIL import Image, UnidentifiedImageError

from danlu._core.arrays import Array
from danlu.serve._protocol import Refusal
from danlu.training._classifier.pictures import decode_picture
from danlu.training._classifier.saved import Preprocessing

_PATIENCE = 60  # seconds for a body to arrive, so that a stalled client cannot hold its place or delay a stop
_MOST_PARTS, _LONGEST_HEADERS = 64, 8192  # of a form, and of each of its parts
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "PPM")  # Some of Pillow's others start programs.


def _too_large(limit: int) -> Refusal:
    return Refusal(f"the body is larger than {limit} bytes, which is the server's --max-body.", 413)


def check_length(request: Any, limit: int) -> None:
    declared = request.headers.get("content-length", "0").strip()
    if not declared.isdecimal():
        raise Refusal(f"the Content-Length must be a number, but is {declared[:40]!r}.")
    if len(declared) > 20 or int(declared) > limit:
        raise _too_large(limit)


async def read_body(request: Any, limit: int) -> bytes:
    async def chunks() -> bytes:
        parts, size = [], 0
        async for part in request.stream():
            if (size := size + len(part)) > limit:
                raise _too_large(limit)
            parts.append(part)
        return b"".join(parts)

    try:
        body = await asyncio.wait_for(chunks(), _PATIENCE)
    except asyncio.TimeoutError:
        raise Refusal(f"the body did not arrive within {_PATIENCE} seconds.", 408) from None
    encoding = request.headers.get("content-encoding", "identity").lower()
    return body if encoding == "identity" else _inflated(body, encoding, limit)


def _inflated(body: bytes, encoding: str, limit: int) -> bytes:
    if encoding not in ("gzip", "deflate"):
        raise Refusal(f"the Content-Encoding must be gzip or deflate, but is {encoding[:40]!r}.", 415)
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # either header
    try:
        plain = inflater.decompress(body, limit + 1)
    except zlib.error as error:
        raise Refusal(f"the body is not compressed with {encoding} ({error}).") from None
    if len(plain) > limit:
        raise _too_large(limit)
    if not inflater.eof:
        raise Refusal("the compressed body is cut short.")
    return plain


def _headers(text: bytes) -> email.message.Message:
    if len(text) > _LONGEST_HEADERS:
        raise Refusal(f"the headers of the form or of a part of it are longer than {_LONGEST_HEADERS} bytes.")
    return email.parser.HeaderParser().parsestr(text.decode("latin-1"))


def _parts(body: bytes, content_type: str) -> list[email.message.Message]:
    """Cut here, because the email package follows forms within forms without end, and takes any number of parts."""
    if not (boundary := _headers(f"Content-Type: {content_type}".encode("latin-1")).get_boundary()):
        raise Refusal("the Content-Type of the form has no boundary.")
    delimiter = rb"\n--" + re.escape(boundary.encode("latin-1")) + rb"(--|[ \t]*(?=\r?\n))"
    pieces = re.split(delimiter, b"\n" + body, maxsplit=_MOST_PARTS + 1)
    parts: list[email.message.Message] = []
    for ending, piece in zip(pieces[1::2], pieces[2::2], strict=True):
        if ending == b"--":
            break
        if len(parts) == _MOST_PARTS:
            raise Refusal(f"the form has more than {_MOST_PARTS} parts.")
        head, *content = re.split(rb"\n\r?\n", piece.removesuffix(b"\r"), maxsplit=1)
        parts.append(part := _headers(head.lstrip()))
        part.set_payload(b"".join(content))
    return parts


def _only_file(body: bytes, content_type: str) -> bytes:
    try:
        parts = _parts(body, content_type)
        files = [part for part in parts if part.get_filename() is not None] or parts
    except (ValueError, TypeError) as error:  # from parameters in the encoding of RFC 2231
        raise Refusal(f"the headers of the form cannot be read: {error}.") from None
    if len(files) != 1:
        raise Refusal(f"the form must hold one image, but has {len(files)} files.")
    return files[0].get_payload(decode=True)  # type: ignore[return-value]


def prepared_image(body: bytes, content_type: str, preprocessing: Preprocessing, most_pixels: int) -> Array:
    """A batch of one, from an image file or a form with one. Its size is checked before its pixels are decoded."""
    data = _only_file(body, content_type) if content_type.lower().startswith("multipart/form-data") else body
    Image.init()
    limit = f"the server's --max-pixels is {most_pixels}."
    try:
        width, height = Image.open(io.BytesIO(data), formats=[name for name in _FORMATS if name in Image.OPEN]).size
        if width * height > most_pixels:
            raise Refusal(f"the image has {width} by {height} pixels, but {limit}", 413)
        return preprocessing(decode_picture(data, "the body")).numpy()[None]
    except Image.DecompressionBombError:
        raise Refusal(f"the image has too many pixels: {limit}", 413) from None
    except UnidentifiedImageError:
        raise Refusal(f"the body is no image in one of the formats {', '.join(_FORMATS)}.") from None
    except (Refusal, MemoryError):
        raise
    except Exception as error:  # Pillow's decoders fail in many ways.
        raise Refusal(f"the image cannot be read: {error}") from None
