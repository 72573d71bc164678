"""Questions about the machine's accelerator, whatever its make. danlu knows only CUDA devices."""

import importlib
from types import ModuleType

import danlu
from danlu import cuda
from danlu._core.devices import DeviceLike

__all__ = [
    "current_accelerator",
    "current_device_index",
    "device_count",
    "is_available",
    "set_device_index",
    "synchronize",
]


def device_count() -> int:
    return cuda.device_count()


def is_available() -> bool:
    return device_count() > 0


def current_accelerator(check_available: bool = False) -> danlu.device | None:
    """The kind of device, or None. It is always checked for."""
    return danlu.device("cuda") if is_available() else None


def _require(operation: str) -> None:
    if not is_available():
        raise RuntimeError(f"accelerator.{operation}: there is no accelerator. Ask accelerator.is_available() first.")


def current_device_index() -> int:
    _require("current_device_index")
    return cuda.current_device()


def set_device_index(device: DeviceLike, /) -> None:
    _require("set_device_index")
    cuda.set_device(device)


def synchronize(device: DeviceLike = None, /) -> None:
    _require("synchronize")
    cuda.synchronize(device)


def get_device_module(device: danlu.device | str | None = None) -> ModuleType:
    """`danlu.cpu` or `danlu.cuda`: the module of this device, by default of the accelerator if there is one."""
    kind = danlu.device(device or current_accelerator() or "cpu").type
    if kind not in ("cpu", "cuda"):
        raise RuntimeError(f"get_device_module: the device '{kind}' has no module.")
    return importlib.import_module(f"danlu.{kind}")
