"""Why a model cannot be exported, and where."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from types import FrameType

import danlu
from danlu._core.lines import Line

PACKAGE = os.path.dirname(danlu.__file__) + os.sep
_MODELS = os.path.join(PACKAGE, "vision", "models", "")  # their lines are to the user what their own would be


class OnnxExporterError(RuntimeError):
    """The model does something that the ONNX file could not repeat."""

    _axis: str | None = None  # the dynamic axis that it fixes


def fixed_axis(name: str, where: str) -> OnnxExporterError:
    error = OnnxExporterError(f"the dynamic axis '{name}' is fixed {where}")
    error._axis = name
    return error


def line_among(frames: Iterable[tuple[FrameType, int]]) -> Line:
    """The first line that belongs to a model rather than to the framework. `frames` go outwards."""
    line = Line("<unknown>", 0)
    for frame, number in frames:
        line = Line(frame.f_code.co_filename, number)
        if not line.file.startswith(PACKAGE) or line.file.startswith(_MODELS):
            break
    return line


def model_line() -> Line:
    """The line of the model that is running."""

    def frames(frame: FrameType | None) -> Iterable[tuple[FrameType, int]]:
        while frame is not None:
            yield frame, frame.f_lineno
            frame = frame.f_back

    return line_among(frames(sys._getframe(1)))
