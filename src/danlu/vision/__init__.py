"""Images: data sets, transforms, models and detection operators, under torchvision's names. Each loads on first use."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from danlu.vision import datasets, io, models, ops, transforms, tv_tensors, utils

__all__ = [
    "datasets",
    "get_image_backend",
    "io",
    "models",
    "ops",
    "set_image_backend",
    "transforms",
    "tv_tensors",
    "utils",
]


def get_image_backend() -> str:
    """The library that decodes images: always Pillow."""
    return "PIL"


def set_image_backend(backend: str) -> None:
    """Check that `backend` is "PIL", the only one."""
    if backend != "PIL":
        raise ValueError(f"set_image_backend: danlu decodes images with 'PIL' only, not with {backend!r}.")


def __getattr__(name: str) -> ModuleType:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
