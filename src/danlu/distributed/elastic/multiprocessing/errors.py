"""Telling the launcher what a rank has failed of."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import ParamSpec, TypeVar

__all__ = ["record"]

_P = ParamSpec("_P")
_T = TypeVar("_T")


def record(fn: Callable[_P, _T]) -> Callable[_P, _T]:
    """Decorates a script's main function, so that `danlu launch` repeats its exception beside the rank's number."""

    @functools.wraps(fn)
    def recording(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        try:
            return fn(*args, **kwargs)
        except Exception as error:
            if path := os.environ.get("TORCHELASTIC_ERROR_FILE"):
                report = {"message": f"{type(error).__name__}: {error}", "traceback": traceback.format_exc()}
                with contextlib.suppress(OSError):
                    Path(path).write_text(json.dumps(report))
            raise

    return recording
