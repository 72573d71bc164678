"""Starting MPI, under its own launcher or without one.

MPICH learns who its peers are by asking its launcher a few questions over a socket, in the protocol PMI-1. For
processes that were started apart, a thread gives those answers from a store. MPI then connects the ranks itself.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import itertools
import json
import os
import socket
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from danlu._core.extras import import_extra
from danlu.distributed._errors import DistBackendError, DistError

# (key, this rank's text) -> every rank's text
Exchange = Callable[[str, str], list[str]]

LAUNCHER_PREFIXES = ("PMI_", "PMIX_", "OMPI_COMM_", "MPI_LOCAL")
_PLACES = (  # the variables in which launchers give the rank, the size, and both within the machine
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "SLURM_NTASKS_PER_NODE"),
)
_FIXED_ANSWERS = {
    "init": "response_to_init rc=0 pmi_version=1 pmi_subversion=1",
    "get_maxes": "maxes rc=0 kvsname_max=256 keylen_max=64 vallen_max=1024",
    "get_appnum": "appnum rc=0 appnum=0",
    "get_universe_size": "universe_size rc=0 size=-1",
    "finalize": "finalize_ack rc=0",
}


@functools.cache
def library() -> Any:
    """`mpi4py.MPI`, which this import does not start."""
    os.environ.setdefault("MPIR_CVAR_CH4_PROGRESS_THROTTLE", "1")  # the few calls that block give up the core
    import_extra("mpi4py", "mpi").rc(initialize=False, finalize=False)
    try:
        return import_extra("mpi4py.MPI", "mpi")
    except (ImportError, RuntimeError) as error:
        raise ImportError("mpi4py finds no MPI library. Run: pip install 'danlu[mpi]'") from error


def place_by_launcher() -> dict[str, str]:
    """RANK, WORLD_SIZE, LOCAL_RANK and LOCAL_WORLD_SIZE, as far as `mpiexec` or `srun` has given them."""
    place: dict[str, str] = {}
    for variables in _PLACES:
        if variables[0] in os.environ and variables[1] in os.environ:
            names = zip(("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"), variables, strict=True)
            place = {ours: os.environ[theirs] for ours, theirs in names if theirs in os.environ} | place
    return place


def has_launcher() -> bool:
    return any(name in os.environ for name in ("PMI_FD", "PMI_PORT", "PMIX_RANK", "OMPI_COMM_WORLD_RANK"))


def starts_apart() -> bool:
    """Whether this MPI can join processes that its own launcher did not start."""
    return bool(library().get_vendor()[0] == "MPICH")


def start_under_launcher() -> None:
    mpi = library()
    if not mpi.Is_initialized():
        mpi.Init_thread(mpi.THREAD_SERIALIZED)
    if mpi.Query_thread() < mpi.THREAD_SERIALIZED:
        raise DistBackendError("MPI was started for one thread only, but danlu needs MPI_THREAD_SERIALIZED.")
    mpi.COMM_WORLD.Set_errhandler(mpi.ERRORS_RETURN)


def start_apart(rank: int, machines: Sequence[str], exchange: Exchange) -> None:
    """Start MPI as one of as many ranks as `machines` has entries. Those with equal entries share memory."""
    mpi, (ours, theirs) = library(), socket.socketpair()
    job = exchange("name", uuid.uuid4().hex)[0]  # MPICH names its shared memory after this
    threading.Thread(target=_answer, args=(ours, job, machines, exchange), name="danlu PMI", daemon=True).start()
    foreign = dict.fromkeys(name for name in os.environ if name.startswith(LAUNCHER_PREFIXES))
    with _environment(
        foreign | {"PMI_FD": str(theirs.detach()), "PMI_RANK": str(rank), "PMI_SIZE": str(len(machines))}
    ):
        # Through ctypes, which lets go of the GIL: the thread has to answer meanwhile.
        granted = ctypes.c_int()
        if ctypes.CDLL(mpi.__file__).MPI_Init_thread(None, None, mpi.THREAD_SERIALIZED, ctypes.byref(granted)):
            raise DistBackendError(f"MPI could not start on rank {rank}.")
    mpi.COMM_WORLD.Set_errhandler(mpi.ERRORS_RETURN)


def unlink_shared_memory() -> None:
    """MPICH leaves this to MPI_Finalize, which a rank that fails never reaches. Call it once all ranks have started."""
    with contextlib.suppress(OSError), open("/proc/self/maps") as maps:
        for path in {path for line in maps if (path := line.split()[-1]).startswith("/dev/shm/mpich_")}:
            Path(path).unlink(missing_ok=True)


@contextlib.contextmanager
def _environment(changes: dict[str, str | None]) -> Iterator[None]:
    def apply(values: dict[str, str | None]) -> None:
        for name, value in values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

    before = {name: os.environ.get(name) for name in changes}
    apply(changes)
    try:
        yield
    finally:
        apply(before)


def process_mapping(machines: Sequence[str]) -> str:
    """PMI's description of which rank is where: runs of (first machine, machines, ranks on each)."""
    numbers = {name: number for number, name in enumerate(dict.fromkeys(machines))}
    runs: list[list[int]] = []
    for name, ranks in itertools.groupby(machines):
        count = len(list(ranks))
        if runs and runs[-1][0] + runs[-1][1] == numbers[name] and runs[-1][2] == count:
            runs[-1][1] += 1
        else:
            runs.append([numbers[name], 1, count])
    return "(vector," + ",".join(f"({first},{length},{count})" for first, length, count in runs) + ")"


def _answer(connection: socket.socket, job: str, machines: Sequence[str], exchange: Exchange) -> None:
    known, added, barriers = {"PMI_process_mapping": process_mapping(machines)}, {}, itertools.count()
    with connection, connection.makefile() as lines:
        for line in lines:
            fields = dict(word.partition("=")[::2] for word in line.split())
            match fields["cmd"]:
                case "get_my_kvsname":
                    answer = f"my_kvsname rc=0 kvsname={job}"
                case "put":
                    known[fields["key"]] = added[fields["key"]] = fields["value"]
                    answer = "put_result rc=0"
                case "get":
                    value = known.get(fields["key"])
                    answer = "get_result rc=1 msg=unknown" if value is None else f"get_result rc=0 value={value}"
                case "barrier_in":
                    try:
                        for entries in exchange(f"pmi/{next(barriers)}", json.dumps(added)):
                            known.update(json.loads(entries))
                    except DistError as error:  # MPI cannot be left by an exception, and would wait for ever
                        os.write(2, f"danlu: {error}\n".encode())
                        os._exit(1)
                    added, answer = {}, "barrier_out rc=0"
                case command if command in _FIXED_ANSWERS:
                    answer = _FIXED_ANSWERS[command]
                case _:  # "abort": the closed socket lets MPI end the process
                    return
            connection.sendall(f"cmd={answer}\n".encode())
