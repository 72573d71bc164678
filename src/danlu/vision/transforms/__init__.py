"""Transforms of images, to compose. `functional` has them as functions, and `v2` moves boxes and masks too."""

import importlib
from types import ModuleType

from danlu.vision.transforms import autoaugment, functional, transforms
from danlu.vision.transforms.autoaugment import *  # noqa: F403
from danlu.vision.transforms.transforms import *  # noqa: F403

__all__ = ["functional"]
__all__ += transforms.__all__
__all__ += autoaugment.__all__


def __getattr__(name: str) -> ModuleType:
    if name != "v2":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.v2")
