"""Which line of the user's program is running."""

from __future__ import annotations

import linecache
import os
import sys
from typing import NamedTuple

PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class Line(NamedTuple):
    file: str
    number: int

    def __str__(self) -> str:
        text = linecache.getline(self.file, self.number).strip()
        return f'"{self.file}", line {self.number}' + (f": {text}" if text else "")


def current_line() -> Line:
    """The innermost frame outside danlu."""
    frame = sys._getframe(1)
    while frame.f_back is not None and frame.f_code.co_filename.startswith(PACKAGE):
        frame = frame.f_back
    return Line(frame.f_code.co_filename, frame.f_lineno)
