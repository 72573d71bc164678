"""Running one model on several devices."""

import importlib as _importlib
from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

from danlu.nn.parallel.data_parallel import DataParallel, data_parallel
from danlu.nn.parallel.replicate import replicate
from danlu.nn.parallel.scatter_gather import gather, scatter

if _TYPE_CHECKING:
    from danlu.nn.parallel.distributed import DistributedDataParallel

__all__ = ["DataParallel", "DistributedDataParallel", "data_parallel", "gather", "replicate", "scatter"]


def __getattr__(name: str) -> _Any:
    if name in ("distributed", "DistributedDataParallel"):
        module = _importlib.import_module(f"{__name__}.distributed")
        return module if name == "distributed" else module.DistributedDataParallel
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
