"""Models to and from ONNX."""

import importlib as _importlib
import typing as _typing

if _typing.TYPE_CHECKING:
    from danlu.onnx import backend
    from danlu.onnx._exporting.errors import OnnxExporterError
    from danlu.onnx._exporting.export import OperatorExportTypes, export, is_in_onnx_export
    from danlu.onnx._exporting.program import ONNXProgram
    from danlu.onnx._exporting.subject import TrainingMode
    from danlu.onnx._importing.module import load

__all__ = [
    "ONNXProgram",
    "OnnxExporterError",
    "OperatorExportTypes",
    "TrainingMode",
    "backend",
    "export",
    "is_in_onnx_export",
    "load",
]


def __getattr__(name: str) -> _typing.Any:
    """Each half loads on first use, as few programs need both."""
    if name not in __all__:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    if name == "backend":
        return _importlib.import_module(f"{__name__}.backend")
    home = "_importing.module" if name == "load" else "_exporting.export"
    return getattr(_importlib.import_module(f"{__name__}.{home}"), name)


def __dir__() -> list[str]:
    return __all__
