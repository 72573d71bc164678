"""danlu: a deep-learning framework with PyTorch's API and an engine of its own."""

import importlib as _importlib
import math as _math
import typing as _typing

from danlu import _devices, _ops  # noqa: F401  (they register the back ends and the operators)
from danlu._core import dtypes as _dtypes
from danlu._core.devices import *  # noqa: F403
from danlu._core.dtypes import *  # noqa: F403
from danlu._core.generator import Generator as Generator
from danlu._core.generator import default_generator as default_generator
from danlu._core.geometry import Size as Size
from danlu._core.tensor import Tensor as Tensor
from danlu._ops import registry as _registry
from danlu._ops.legacy import TENSOR_TYPES as _TENSOR_TYPES
from danlu._ops.storages import TypedStorage as TypedStorage
from danlu._ops.storages import UntypedStorage as UntypedStorage
from danlu.autograd.anomaly_mode import is_anomaly_check_nan_enabled as is_anomaly_check_nan_enabled
from danlu.autograd.anomaly_mode import is_anomaly_enabled as is_anomaly_enabled
from danlu.autograd.grad_mode import *  # noqa: F403

__version__ = "0.1.0"

short, int, long = _dtypes.int16, _dtypes.int32, _dtypes.int64
half, float, double = _dtypes.float16, _dtypes.float32, _dtypes.float64
cfloat, cdouble = _dtypes.complex64, _dtypes.complex128
Storage = TypedStorage
e, pi, inf, nan, newaxis = _math.e, _math.pi, _math.inf, _math.nan, None

globals().update(_registry.NAMESPACES[_registry.DANLU], **_TENSOR_TYPES, **TypedStorage._KINDS)

# Names that live in a module which loads on first use.
_ELSEWHERE = {
    name: module
    for module, names in {
        "serialization": "save load",
        "amp": "autocast GradScaler is_autocast_enabled set_autocast_enabled get_autocast_dtype set_autocast_dtype "
        "is_autocast_cpu_enabled get_autocast_cpu_dtype get_autocast_gpu_dtype is_autocast_cache_enabled "
        "clear_autocast_cache",
        "func": "vmap",
        "_graph.compiled": "compile",
        "_graph.hybrid": "hybridize",
        "_graph.memory_use": "memory_stats reset_peak_memory_stats",
        "training": "fit evaluate predict summary",
        "_graph.autobatch": "autobatch",
        "accelerator": "get_device_module",
        "ao.quantization": "qint8",
        "cuda": "OutOfMemoryError",
    }.items()
    for name in names.split()
}

if _typing.TYPE_CHECKING:
    from danlu import fft as fft
    from danlu import linalg as linalg
    from danlu import special as special
    from danlu._graph.autobatch import autobatch as autobatch
    from danlu._graph.compiled import compile as compile
    from danlu._graph.hybrid import hybridize as hybridize
    from danlu._graph.memory_use import memory_stats as memory_stats
    from danlu._graph.memory_use import reset_peak_memory_stats as reset_peak_memory_stats
    from danlu._stubs.danlu import *  # noqa: F403
    from danlu.amp import GradScaler as GradScaler
    from danlu.amp import autocast as autocast
    from danlu.serialization import load as load
    from danlu.serialization import save as save
    from danlu.training import evaluate as evaluate
    from danlu.training import fit as fit
    from danlu.training import predict as predict
    from danlu.training import summary as summary


def __getattr__(name: str) -> _typing.Any:
    if name in _ELSEWHERE:
        return getattr(_importlib.import_module(f"{__name__}.{_ELSEWHERE[name]}"), name)
    if not name.startswith("_"):
        try:
            return _importlib.import_module(f"{__name__}.{name}")
        except ModuleNotFoundError as error:
            if error.name != f"{__name__}.{name}":
                raise
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
