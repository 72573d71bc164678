"""From CUDA source to a kernel that takes tensors. CuPy compiles it with NVRTC, and keeps the result on disk."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, lru_cache
from importlib import resources
from typing import Any

import numpy as np

from danlu._core import dtypes
from danlu._core.tensor import Tensor
from danlu._devices.cuda.driver import cupy
from danlu._devices.cuda.memory import pointer_to

THREADS = 256
_MOST_BLOCKS = 8192  # enough to fill any GPU; a kernel loops over the rest

C_TYPES = {
    dtypes.bool: "bool",
    dtypes.uint8: "unsigned char",
    dtypes.int8: "signed char",
    dtypes.int16: "short",
    dtypes.int32: "int",
    dtypes.int64: "long long",
    dtypes.float16: "float16",
    dtypes.bfloat16: "bfloat16",
    dtypes.float32: "float",
    dtypes.float64: "double",
}

Kernel = Callable[..., None]  # kernel(threads in all, *arguments, block=THREADS), on the current stream


@cache
def _file(name: str) -> str:
    return resources.files("danlu._devices.cuda").joinpath(f"kernels/{name}.cu").read_text("utf-8")


def from_file(name: str, **given: dtypes.dtype | bool) -> Kernel:
    """The kernel of `kernels/<name>.cu`, with these types and flags."""
    lines = [
        f"typedef {C_TYPES[value]} {key};"
        if isinstance(value, dtypes.dtype)
        else f"constexpr bool {key} = {str(bool(value)).lower()};"
        for key, value in given.items()
    ]
    return from_source(name, "\n".join([*lines, _file(name)]))


@lru_cache(maxsize=1024)
def from_source(name: str, source: str) -> Kernel:
    """Tensors, arrays and None become pointers, ints `long long` and floats `double`."""
    kernel = cupy.RawKernel(f"{_file('prelude')}\n{source}", name, options=("--std=c++17",))

    def launch(threads: int, *arguments: Any, block: int = THREADS) -> None:
        kernel((min(-(-threads // block), _MOST_BLOCKS),), (block,), tuple(map(_argument, arguments)))

    return launch


def _argument(value: Any) -> Any:
    if isinstance(value, Tensor):
        return pointer_to(value)
    return np.int64(value) if isinstance(value, int) else np.float64(value) if isinstance(value, float) else value
