"""cuBLAS's matrix product, called directly: CuPy's binding refuses to run while a CUDA graph is captured."""

from __future__ import annotations

import ctypes
import importlib
from functools import cache
from typing import Any

from danlu._devices.cuda.driver import cupy
from danlu._devices.cuda.memory import malloc

_POINTER, _INT = ctypes.c_void_p, ctypes.c_int
_MATRICES = (_POINTER, _INT, _INT, ctypes.c_longlong)  # the first one, cudaDataType, leading dimension, step
_PARAMETERS = {
    "cublasSetStream_v2": (_POINTER, _POINTER),
    "cublasSetWorkspace_v2": (_POINTER, _POINTER, ctypes.c_size_t),
    "cublasGemmStridedBatchedEx": (_POINTER, *[_INT] * 5, _POINTER, *_MATRICES * 2, _POINTER, *_MATRICES, *[_INT] * 3),
}


def open_library() -> Any:
    """The one that CuPy uses."""
    return ctypes.CDLL(importlib.import_module("cuda.pathfinder").load_nvidia_dynamic_lib("cublas").abs_path)


@cache
def _function(name: str) -> Any:
    function = getattr(open_library(), name)
    function.argtypes = _PARAMETERS[name]
    return function


def _call(name: str, *arguments: int) -> None:
    if status := _function(name)(*arguments):
        raise RuntimeError(f"{name} failed with cuBLAS's status {status}.")


def gemm_strided_batched(*arguments: int) -> None:
    """`cublasGemmStridedBatchedEx` without its handle, on the current stream.

    The workspace is ours, so that a captured product allocates nothing. Setting the stream, which CuPy also does before
    each of its own calls, takes it from the handle again.
    """
    gpu = cupy.cuda.Device()
    handle, nbytes = gpu.cublas_handle, (32 if int(gpu.compute_capability) >= 90 else 4) << 20
    workspace = malloc(nbytes)
    _call("cublasSetStream_v2", handle, cupy.cuda.get_current_stream().ptr)
    _call("cublasSetWorkspace_v2", handle, workspace.ptr, nbytes)
    _call("cublasGemmStridedBatchedEx", handle, *arguments)
