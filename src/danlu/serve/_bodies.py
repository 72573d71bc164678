"""Reading what a client sends, never past a limit."""

from __future__ import annotations

import asyncio
import email.parser
import io
import zlib
from typing import Any

from PIL import Image, UnidentifiedImageError

from danlu._core.arrays import Array
from danlu.serve._protocol import Refusal
from danlu.training._classifier.pictures import decode_picture
from danlu.training._classifier.saved import Preprocessing

_PATIENCE = 60  # seconds for a body to arrive, so that a stalled client cannot hold its place or delay a stop
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "PPM")  # Some of Pillow's others start programs.


def _too_large(limit: int) -> Refusal:
    return Refusal(f"the body is larger than {limit} bytes, which is the server's --max-body.", 413)


def check_length(request: Any, limit: int) -> None:
    if int(request.headers.get("content-length", 0)) > limit:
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


def _only_file(body: bytes, content_type: str) -> bytes:
    form = email.parser.BytesParser().parsebytes(f"Content-Type: {content_type}\r\n\r\n".encode("latin-1") + body)
    parts = [part for part in form.walk() if not part.is_multipart() and part is not form]
    files = [part for part in parts if part.get_filename() is not None] or parts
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
    except (OSError, SyntaxError, ValueError) as error:
        raise Refusal(f"the image cannot be read: {error}") from None
