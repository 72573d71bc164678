"""The text and the numbers in annotation files, however they were saved."""

import codecs
import json
import os
import re
from pathlib import Path

_DECLARED = re.compile(rb"""\s*<\?xml[^>]*encoding\s*=\s*["']([\w.:-]+)""")
_PYTHONS_OWN = ("idna", "punycode", "unicode-escape", "raw-unicode-escape", "undefined")  # codecs, but not of files
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,(\d{1,2}|\d{4,})")  # three digits could as well be thousands


def read_text(path: str | os.PathLike[str]) -> str:
    """A file in UTF-8, -16 or -32, with or without a byte-order mark, or in the encoding that its XML declares."""
    data = Path(path).read_bytes()
    declared = _DECLARED.match(data)
    try:
        encoding = codecs.lookup(declared[1].decode()).name if declared else "utf-16"
        if encoding in _PYTHONS_OWN:
            raise LookupError
        # A declaration that reads as ASCII is not in UTF-16, whatever it says.
        encoding = json.detect_encoding(data) if encoding.startswith("utf") else encoding
        return data.decode(encoding).lstrip("\ufeff").rstrip("\0\x1a")
    except LookupError:
        name = declared[1][:40].decode() if declared else ""
        raise ValueError(f"{path} declares an unknown encoding: {name}. Save it as UTF-8.") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{path}, line {line}, is not text in {error.encoding}. Save it as UTF-8.") from None


def number(value: object) -> int | float:
    """A number below 2**53, from itself or from text with a decimal point or comma. Else a ValueError."""
    if isinstance(value, str):
        text = value.strip()
        value = float(text.replace(",", ".") if _DECIMAL_COMMA.fullmatch(text) else text)
        value = int(value) if value.is_integer() else value
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < 2**53:
        raise ValueError(f"{value!r} is not a number")
    return value
