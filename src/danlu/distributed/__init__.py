"""Training in several processes and on several machines, with PyTorch's interface on MPI (extra `mpi`)."""

import importlib as _importlib
import os as _os
from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

from danlu.distributed import _mpi
from danlu.distributed._backends import (
    Backend,
    get_default_backend_for_device,
    is_available,
    is_backend_available,
    is_gloo_available,
    is_mpi_available,
    is_nccl_available,
    is_ucc_available,
    is_xccl_available,
)
from danlu.distributed._collectives import (
    all_gather,
    all_gather_into_tensor,
    all_gather_single,
    all_reduce,
    all_to_all,
    all_to_all_single,
    barrier,
    broadcast,
    gather,
    monitored_barrier,
    reduce,
    reduce_scatter,
    reduce_scatter_single,
    reduce_scatter_tensor,
    scatter,
)
from danlu.distributed._errors import DistBackendError, DistError, DistNetworkError, DistStoreError
from danlu.distributed._forming import destroy_process_group, init_process_group, new_group, new_subgroups
from danlu.distributed._groups import (
    GroupMember,
    ProcessGroup,
    get_backend,
    get_global_rank,
    get_group_rank,
    get_node_local_rank,
    get_process_group_ranks,
    get_rank,
    get_world_size,
    group,
    is_initialized,
    is_torchelastic_launched,
)
from danlu.distributed._messages import P2POp, batch_isend_irecv, irecv, isend, recv, send
from danlu.distributed._objects import (
    all_gather_object,
    broadcast_object_list,
    gather_object,
    recv_object_list,
    scatter_object_list,
    send_object_list,
)
from danlu.distributed._progress import Work
from danlu.distributed._stores import FileStore, HashStore, PrefixStore, Store, TCPStore
from danlu.distributed._transfers import ReduceOp
from danlu.distributed.constants import default_pg_timeout

if _TYPE_CHECKING:
    from danlu.distributed._sharded_embedding import ShardedEmbedding as ShardedEmbedding

__all__ = [
    "Backend",
    "DistBackendError",
    "DistError",
    "DistNetworkError",
    "DistStoreError",
    "FileStore",
    "GroupMember",
    "HashStore",
    "P2POp",
    "PrefixStore",
    "ProcessGroup",
    "ReduceOp",
    "Store",
    "TCPStore",
    "Work",
    "all_gather",
    "all_gather_into_tensor",
    "all_gather_object",
    "all_gather_single",
    "all_reduce",
    "all_to_all",
    "all_to_all_single",
    "barrier",
    "batch_isend_irecv",
    "broadcast",
    "broadcast_object_list",
    "default_pg_timeout",
    "destroy_process_group",
    "gather",
    "gather_object",
    "get_backend",
    "get_default_backend_for_device",
    "get_global_rank",
    "get_group_rank",
    "get_node_local_rank",
    "get_process_group_ranks",
    "get_rank",
    "get_world_size",
    "group",
    "init_process_group",
    "irecv",
    "is_available",
    "is_backend_available",
    "is_gloo_available",
    "is_initialized",
    "is_mpi_available",
    "is_nccl_available",
    "is_torchelastic_launched",
    "is_ucc_available",
    "is_xccl_available",
    "isend",
    "monitored_barrier",
    "new_group",
    "new_subgroups",
    "recv",
    "recv_object_list",
    "reduce",
    "reduce_scatter",
    "reduce_scatter_single",
    "reduce_scatter_tensor",
    "scatter",
    "scatter_object_list",
    "send",
    "send_object_list",
]

reduce_op = ReduceOp  # its older name

# A script written for torchrun reads these, also when mpiexec or srun has started it.
if (_place := _mpi.place_by_launcher()).get("WORLD_SIZE") != "1":
    _os.environ.update({name: value for name, value in _place.items() if name not in _os.environ})


def __getattr__(name: str) -> _Any:
    if name == "ShardedEmbedding":
        return _importlib.import_module(f"{__name__}._sharded_embedding").ShardedEmbedding
    if name in ("algorithms", "checkpoint", "distributed_c10d", "nn", "optim"):
        return _importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
