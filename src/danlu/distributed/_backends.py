"""The backends that a program may ask for, and which of them this machine can serve."""

from __future__ import annotations

import importlib.util
from typing import ClassVar

import danlu
from danlu import cuda


class Backend(str):
    """The names that a program may ask for. MPI serves them all, with NCCL for some collectives of GPUs."""

    UNDEFINED, GLOO, NCCL, MPI = "undefined", "gloo", "nccl", "mpi"
    backend_list: ClassVar[list[str]] = [UNDEFINED, GLOO, NCCL, MPI]
    default_device_backend_map: ClassVar[dict[str, str]] = {"cpu": GLOO, "cuda": NCCL}

    def __new__(cls, name: str) -> Backend:
        if not isinstance(name, str):
            raise ValueError(f"a backend is named by a string, not by a {type(name).__name__}.")
        if any(part.rpartition(":")[2].strip() not in cls.backend_list for part in name.lower().split(",")):
            raise ValueError(f"there is no backend {name!r}. Use 'gloo', 'nccl' or 'mpi'.")
        return super().__new__(cls, name.lower())


def is_available() -> bool:
    """Whether the extra `mpi` is installed."""
    return importlib.util.find_spec("mpi4py") is not None


is_gloo_available = is_mpi_available = is_available


def is_nccl_available() -> bool:
    """Whether there is a GPU, and NCCL loads. If not, a program may still ask for "nccl", and MPI serves it."""
    return cuda.is_available() and bool(importlib.import_module("cupy.cuda.nccl").available)


def is_ucc_available() -> bool:
    return False


is_xccl_available = is_ucc_available


def get_default_backend_for_device(device: str | danlu.device) -> str:
    if (kind := danlu.device(device).type) not in Backend.default_device_backend_map:
        raise ValueError(f"no backend serves the device '{kind}'.")
    return Backend.default_device_backend_map[kind]


def is_backend_available(backend: str) -> bool:
    """Whether `init_process_group` can serve the back end of this name."""
    served = is_nccl_available() if backend.lower() == Backend.NCCL else backend.lower() in (Backend.GLOO, Backend.MPI)
    return served and is_available()
