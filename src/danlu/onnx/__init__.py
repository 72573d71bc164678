"""Models to and from ONNX."""

import importlib as _importlib
from typing import Any as _Any

# Each public name and its module, which loads on first use because it needs the onnx package.
_ELSEWHERE: dict[str, str] = {"load": "_importing.module"}
_ELSEWHERE |= dict.fromkeys(
    ["export", "is_in_onnx_export", "ONNXProgram", "OnnxExporterError", "OperatorExportTypes", "TrainingMode"],
    "_exporting.export",
)


def __getattr__(name: str) -> _Any:
    if name in _ELSEWHERE:
        return getattr(_importlib.import_module(f"{__name__}.{_ELSEWHERE[name]}"), name)
    if name == "backend":
        return _importlib.import_module(f"{__name__}.backend")
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
