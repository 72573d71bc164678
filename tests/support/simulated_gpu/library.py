"""The modules that stand in for CuPy's and cuDNN's."""

import math
import os
from types import ModuleType
from types import SimpleNamespace as Names

import numpy as np

from support.simulated_gpu import arrays, kernels, runtime, vendor
from support.simulated_gpu.runtime import thread


def _module(name, **contents):
    module = ModuleType(name)
    vars(module).update(contents)
    return module


def _special(function):
    return arrays.offered("x", lambda x: np.vectorize(function, otypes=[x.dtype])(x))


_cuda = Names(
    runtime=Names(
        CUDARuntimeError=runtime.CUDARuntimeError,
        getDeviceCount=lambda: runtime.COUNT,
        getDevice=lambda: thread.device,
        setDevice=lambda device: setattr(thread, "device", runtime.Device(device).id),
        getDeviceProperties=runtime.properties,
        memGetInfo=lambda: runtime.Device.mem_info,
        memcpyPeerAsync=runtime.copy_between,
    ),
    memory=Names(OutOfMemoryError=runtime.OutOfMemoryError),
    using_allocator=lambda allocator: runtime.setting("allocator", allocator),
    **{
        name: getattr(runtime, name)
        for name in """Device Event Stream MemoryPointer MemoryPool UnownedMemory alloc_pinned_memory get_current_stream
        get_elapsed_time""".split()
    },
)
_as_strided = arrays.offered("x, shape=None, strides=None", np.lib.stride_tricks.as_strided, 1)

MODULES = {
    module.__name__: module
    for module in (
        _module(
            "cupy",
            **arrays.NAMES,
            cuda=_cuda,
            RawKernel=kernels.RawKernel,
            fft=Names(**arrays.FFT),
            linalg=Names(**arrays.LINALG, LinAlgError=np.linalg.LinAlgError),
            lib=Names(stride_tricks=Names(as_strided=_as_strided)),
        ),
        _module(
            "cupy.cuda.nccl",
            available=True,
            get_unique_id=lambda: os.urandom(128),
            NcclCommunicator=vendor.NcclCommunicator,
        ),
        _module(
            "cudnn",
            create_handle=lambda: {"device": thread.device},
            set_stream=lambda handle, stream: handle.update(stream=stream),
            **{
                name: getattr(vendor, name)
                for name in "pygraph data_type heur_mode numerical_note norm_forward_phase".split()
            },
            cudnnGraphNotSupportedError=vendor.cudnnGraphNotSupportedError,
        ),
        _module("cupyx", errstate=lambda *, linalg: runtime.setting("linalg", linalg)),
        _module("cupyx.scipy.special", erf=_special(math.erf), erfc=_special(math.erfc)),
    )
}
