"""Writing files whole or not at all, with users' text kept as text."""

from __future__ import annotations

import csv
import io
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from danlu.serialization._save import _replacing

_DIRECTION_MARKS = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}


def write_text(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with _replacing(str(path)) as file:
        file.write(text.encode("utf-8", "backslashreplace"))


def write_csv(path: Path, rows: Iterable[Iterable[object]]) -> None:
    table = io.StringIO()
    csv.writer(table).writerows(map(_cell, row) for row in rows)
    write_text(path, table.getvalue())


def _cell(value: object) -> object:
    """A spreadsheet would run text that starts like a formula. After an apostrophe it is text."""
    risky = isinstance(value, str) and (value.lstrip().startswith(tuple("=+-@")) or value.startswith(tuple("\t\r")))
    return f"'{value}" if risky else value


def printable(text: object) -> str:
    """With escapes in place of what a terminal would obey or cannot encode."""
    return "".join(ascii(character)[1:-1] if _is_control(character) else character for character in str(text))


def _is_control(character: str) -> bool:
    category, direction = unicodedata.category(character), unicodedata.bidirectional(character)
    return category in ("Cc", "Cs", "Zl", "Zp") or direction in _DIRECTION_MARKS
