"""What programs tell and ask PyTorch's compiler. `danlu.compile` runs Python as it is, so it needs no hints."""

from collections.abc import Callable
from typing import Any

from danlu._core.modes import local
from danlu._graph.compiled import compile
from danlu._hints import ignore, unchanged

__all__ = [
    "allow_in_graph",
    "assume_constant_result",
    "compile",
    "cudagraph_mark_step_begin",
    "disable",
    "is_compiling",
    "is_dynamo_compiling",
    "is_exporting",
    "reset",
]

allow_in_graph = assume_constant_result = unchanged


def disable(
    fn: Callable[..., Any] | None = None, recursive: bool = True, *, reason: str | None = None
) -> Callable[..., Any]:
    """A decorator, with or without arguments, that returns the function itself."""
    return unchanged if fn is None else fn


def is_compiling() -> bool:
    """True only under `onnx.export`: otherwise the code that asks is running as Python, on real values."""
    return getattr(local.mode.recorder, "exports", False)


is_dynamo_compiling = is_exporting = is_compiling


cudagraph_mark_step_begin = reset = ignore
