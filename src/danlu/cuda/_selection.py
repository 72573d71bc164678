"""Which GPUs there are, and which is the current one."""

from __future__ import annotations

from typing import Any, NamedTuple

from danlu._core import devices
from danlu._core.devices import DeviceLike, as_device
from danlu._core.tensor import Tensor
from danlu._core.watching import catch_up
from danlu._devices.cuda import driver
from danlu._devices.cuda.driver import cupy


def device_count() -> int:
    """How many GPUs CUDA shows. Asking reserves nothing on them."""
    return driver.survey().count


def is_available() -> bool:
    """Whether CuPy, a driver and at least one GPU are there."""
    return device_count() > 0


def is_initialized() -> bool:
    """Whether this process has asked for a GPU yet."""
    return driver.has_started()


def index_of(device: DeviceLike) -> int:
    """The number of the GPU that an argument names; by default the current one."""
    place = devices.device("cuda" if device is None else device)
    if place.type != "cuda":
        raise ValueError(f"expected a CUDA device, but got '{place}'.")
    return as_device(place).index or 0


def init() -> None:
    """Check now, and not at the first use, that there is a GPU."""
    index_of(None)


def current_device() -> int:
    """The GPU that "cuda" means in this thread."""
    return index_of(None)


def set_device(device: DeviceLike) -> None:
    """Choose the GPU that "cuda" means in this thread. A negative number changes nothing."""
    if not (isinstance(device, int) and device < 0):
        index = index_of(device)
        cupy.cuda.runtime.setDevice(index)


class device:
    """A context in which "cuda" means this GPU. A negative number changes nothing."""

    def __init__(self, device: Any) -> None:
        self.idx = -1 if isinstance(device, int) and device < 0 else index_of(device)
        self._before: list[int] = []

    def __enter__(self) -> None:
        self._before.append(current_device() if self.idx >= 0 else -1)
        set_device(self.idx)

    def __exit__(self, *_: object) -> None:
        set_device(self._before.pop())


class device_of(device):
    """The same for the GPU of a tensor, if it is on one."""

    def __init__(self, obj: Tensor) -> None:
        super().__init__(obj.device if obj.device.type == "cuda" else -1)


def synchronize(device: DeviceLike = None) -> None:
    """Wait until every stream of the GPU has done its work."""
    index = index_of(device)
    catch_up("waits for the GPU")
    cupy.cuda.Device(index).synchronize()


class _Properties(NamedTuple):
    name: str
    major: int
    minor: int
    total_memory: int
    multi_processor_count: int


def get_device_properties(device: DeviceLike = None) -> _Properties:
    """The name, compute capability, bytes of memory and number of multiprocessors."""
    index = index_of(device)
    found = cupy.cuda.runtime.getDeviceProperties(index)
    numbers = (found[key] for key in ("major", "minor", "totalGlobalMem", "multiProcessorCount"))
    return _Properties(found["name"].decode(), *numbers)


def get_device_name(device: DeviceLike = None) -> str:
    """The GPU's model, as its driver names it."""
    return get_device_properties(device).name


def get_device_capability(device: DeviceLike = None) -> tuple[int, int]:
    """The GPU's compute capability, as (major, minor)."""
    return get_device_properties(device)[1:3]


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """Whether bfloat16 works on the current GPU. Before compute capability 8, it is computed in float32."""
    return is_available() and (including_emulation or get_device_capability() >= (8, 0))
