"""`RawKernel`: the real NVRTC compiles the source for a GPU, and the host's compiler makes the code that runs."""

import ctypes
import functools
import os
import subprocess
import sysconfig
import tempfile
from pathlib import Path

import numpy as np

from support.simulated_gpu import arrays, runtime

HERE = Path(__file__).parent
_MOST_BLOCKS = 3  # so that a kernel's loop over the grid is used


def nvrtc_path():
    return min(Path(sysconfig.get_path("purelib")).glob("nvidia/*/lib/libnvrtc.so.*"), default=None)


@functools.cache
def _nvrtc():
    for builtins in nvrtc_path().parent.glob("libnvrtc-builtins.so.*"):  # which NVRTC asks for by name alone
        ctypes.CDLL(str(builtins))
    return ctypes.CDLL(str(nvrtc_path()))


def compile_for_gpu(source, options):
    nvrtc, program, size = _nvrtc(), ctypes.c_void_p(), ctypes.c_size_t()
    assert not nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernel.cu", 0, None, None)
    flags = [flag.encode() for flag in (*options, "--gpu-architecture=sm_80")]
    failed = nvrtc.nvrtcCompileProgram(program, len(flags), (ctypes.c_char_p * len(flags))(*flags))
    nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    nvrtc.nvrtcGetProgramLog(program, log := ctypes.create_string_buffer(size.value))
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    assert not failed, log.value.decode()


def _compile_for_host(source, mode=ctypes.RTLD_LOCAL):
    with tempfile.TemporaryDirectory() as folder:
        # Each library needs a name of its own, or the loader may take it for an earlier one.
        path = f"{folder}/{hash(source):x}.so"
        flags = ["-std=c++17", "-shared", "-fPIC", "-w", "-fno-gnu-unique", "-Wl,-Bsymbolic", "-pipe", f"-I{HERE}"]
        command = [os.environ.get("CC", "gcc"), *flags, "-x", "c++", "-", "-o", path, "-lm"]
        done = subprocess.run(command, input=source, text=True, capture_output=True)
        assert not done.returncode, done.stderr
        return ctypes.CDLL(path, mode)


@functools.cache
def _threads():
    library = _compile_for_host((HERE / "threads.cpp").read_text(), ctypes.RTLD_GLOBAL)
    library.launch.restype = ctypes.c_bool
    return library


def _word(value, used):
    if value is None:
        return "p", bytes(8)
    if isinstance(value, arrays.ndarray):
        assert value._values.flags.c_contiguous
        value = value.data
    if isinstance(value, runtime.MemoryPointer):
        runtime.require_current(value.device_id)
        used.append(value.mem)
        return "p", np.uint64(value.ptr).tobytes()
    return {np.int64: "i", np.float64: "f"}[type(value)], value.tobytes()


class RawKernel:
    def __init__(self, code, name, options=()):
        self._code, self._name, self._options = code, name, options

    @functools.cached_property
    def _library(self):
        compile_for_gpu(self._code, self._options)
        _threads()
        library = _compile_for_host(
            f'#include "host.h"\n{self._code}\n'
            f'extern "C" void enter(const char* words) {{ call({self._name}, words); }}\n'
            f'extern "C" const char* kinds() {{ return kinds_of({self._name}); }}\n'
        )
        library.kinds.restype = ctypes.c_char_p
        return library

    def __call__(self, grid, block, args):
        used = []
        kinds, words = zip(*[_word(value, used) for value in args], strict=True)
        assert "".join(kinds) == self._library.kinds().decode(), "the arguments are not of the parameters' types"
        assert grid[0] > 0 and 0 < block[0] <= 1024 and not block[0] % 32
        barriers = self._name in ("softmax", "suppression")
        blocks = min(grid[0], _MOST_BLOCKS)

        def work():
            runtime.counts[self._name] += 1
            assert _threads().launch(self._library.enter, b"".join(words), blocks, block[0], barriers), "a block hangs"

        runtime.submit(work, used)
