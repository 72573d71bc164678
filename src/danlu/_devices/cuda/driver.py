"""Finding CuPy and the GPUs, and the first use of one."""

from __future__ import annotations

import importlib
import warnings
from functools import cache
from typing import Any, NamedTuple

from danlu._core.devices import device
from danlu._core.primitive import BACKENDS

UNTRIED = (
    "danlu's cuda device has never run on a real GPU: it is tested on a simulated one only. "
    "Compare your results with the CPU's, or run `make test-gpu` in danlu's source."
)


class OutOfMemoryError(RuntimeError):
    """A device has no room for an allocation."""


OutOfMemoryError.__module__ = "danlu.cuda"


class Library:
    """Stands for a module, and imports it when one of its names is first needed."""

    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        value = vars(self)[name] = getattr(importlib.import_module(self._module), name)
        return value


cupy: Any = Library("cupy")


class Survey(NamedTuple):
    count: int  # type: ignore[assignment]
    obstacle: str  # why there is no GPU, and what to install


@cache
def survey() -> Survey:
    """Count the GPUs. This makes no context, so it takes none of their memory."""
    try:
        runtime = importlib.import_module("cupy").cuda.runtime
    except ImportError as error:
        state = "is not installed" if error.name == "cupy" else f"does not load ({' '.join(str(error).split())})"
        return Survey(0, f"it needs CuPy, which {state}. Run: pip install 'danlu[cuda]'")
    try:
        count = runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        return Survey(0, f"CUDA finds no GPU ({error}). Install NVIDIA's driver, and check it with nvidia-smi.")
    return Survey(count, "" if count else "CUDA finds no GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES.")


def has_started() -> bool:
    return "cuda" in BACKENDS


def resolve(place: device) -> device:
    """`place` with its index, once it is known to exist."""
    count, obstacle = survey()
    if not count:
        raise RuntimeError(f"the device '{place}' is not available: {obstacle}")
    if (place.index or 0) >= count:
        raise RuntimeError(
            f"the device '{place}' is not available: the last GPU that CUDA finds is 'cuda:{count - 1}'."
        )
    if not has_started():
        warnings.warn(UNTRIED, stacklevel=2)
        # By name, since the back end imports this module.
        BACKENDS["cuda"] = importlib.import_module("danlu._devices.cuda.backend").Cuda()
    return device("cuda", cupy.cuda.runtime.getDevice()) if place.index is None else place
