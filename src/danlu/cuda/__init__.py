"""NVIDIA GPUs: devices, streams, memory and seeds. Without CuPy or a driver there are no devices."""

from danlu._devices.cuda.driver import OutOfMemoryError
from danlu._ops.legacy import tensor_types as _tensor_types
from danlu.cuda import amp
from danlu.cuda._selection import (
    current_device,
    device,
    device_count,
    device_of,
    get_device_capability,
    get_device_name,
    get_device_properties,
    init,
    is_available,
    is_bf16_supported,
    is_initialized,
    set_device,
    synchronize,
)
from danlu.cuda.memory import *  # noqa: F403
from danlu.cuda.memory import __all__ as _memory_names
from danlu.cuda.random import *  # noqa: F403
from danlu.cuda.random import __all__ as _random_names
from danlu.cuda.streams import *  # noqa: F403
from danlu.cuda.streams import __all__ as _stream_names

__all__ = [
    "OutOfMemoryError",
    "amp",
    "current_device",
    "device",
    "device_count",
    "device_of",
    "get_device_capability",
    "get_device_name",
    "get_device_properties",
    "init",
    "is_available",
    "is_bf16_supported",
    "is_initialized",
    "set_device",
    "synchronize",
]
__all__ += _memory_names + _random_names + _stream_names

globals().update(_tensor_types(__name__, is_cuda=True))
