"""TorchScript's hints. They leave the code as it is, which then runs as Python. Tracing and its files are absent."""

from collections.abc import Callable
from typing import Any, Final, TypeVar

from danlu._hints import unchanged

__all__ = [
    "Final",
    "TracerWarning",
    "annotate",
    "export",
    "ignore",
    "interface",
    "is_scripting",
    "is_tracing",
    "script",
    "script_if_tracing",
    "script_method",
    "unused",
]

_T = TypeVar("_T")

export = interface = script_if_tracing = script_method = unused = unchanged


class TracerWarning(Warning):
    """Programs filter this warning, which is never given."""


def script(obj: _T, optimize: bool | None = None, example_inputs: Any = None) -> _T:
    """Return `obj` itself."""
    return obj


def ignore(drop: Any = False, *, drop_on_export: bool = False) -> Callable[..., Any]:
    """A decorator, with or without arguments, that returns the function itself."""
    return drop if callable(drop) else unchanged


def annotate(the_type: object, the_value: _T) -> _T:
    return the_value


def is_scripting() -> bool:
    """Always false: danlu has no TorchScript."""
    return False


def is_tracing() -> bool:
    """Always false: danlu has no TorchScript."""
    return False
