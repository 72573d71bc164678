"""This process's part in a job: finding the others, starting MPI, and leaving in good order."""

from __future__ import annotations

import atexit
import contextlib
import json
import multiprocessing.util
import os
import socket
import sys
import time
from datetime import timedelta
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

import danlu
from danlu.distributed import _mpi, _progress
from danlu.distributed._errors import DistBackendError, DistError, DistNetworkError
from danlu.distributed._roster import Roster, never_joined
from danlu.distributed._stores import FileStore, Store, TCPStore

_ADDRESS = "danlu/address"
_LINGER = 3.0  # seconds for which a rank that has finished lets MPI deliver what it has sent


class Job:
    """MPI starts once in a process, so this outlives `destroy_process_group`."""

    current: Job | None = None

    def __init__(
        self, init_method: str | None, store: Store | None, rank: int, size: int, by_launcher: bool, timeout: timedelta
    ) -> None:
        self.pid, self._left, mpi = os.getpid(), False, _mpi.library()
        started = mpi.Is_initialized()
        if started or by_launcher:
            _mpi.start_under_launcher()
            self._check_world(rank, size)
            rank, size = mpi.COMM_WORLD.rank, mpi.COMM_WORLD.size
            meeting = _meet_by_mpi(mpi.COMM_WORLD, timeout)
        elif not _mpi.starts_apart():
            raise DistBackendError(f"{mpi.get_vendor()[0]} joins only ranks of its own mpiexec. Use that, or MPICH.")
        else:
            meeting = _meet(init_method, store, rank, size, timeout)
        self._finalizes = by_launcher and not started
        self._waits_for_all = started or by_launcher or rank == 0  # rank 0 keeps the roster's log
        if meeting.add(f"claims/{rank}", 1) > 1:
            raise ValueError(f"init_process_group: two processes say that they are rank {rank}.")
        if (expected := int(meeting.get("size"))) != size:
            raise ValueError(f"init_process_group: rank {rank} has world_size={size}, but rank 0 has {expected}.")
        self.roster = Roster(meeting, rank, size)

        def exchange(key: str, text: str) -> list[str]:
            return self.roster.exchange(key, text, range(size), timeout.total_seconds())

        places = [json.loads(text) for text in exchange("place", json.dumps([_machine(), _cores()]))]
        if not mpi.Is_initialized():
            _mpi.start_apart(rank, [machine for machine, _ in places], exchange)
            exchange("started", "")
        _mpi.unlink_shared_memory()
        if meeting._close_server is not None:
            meeting._close_server()  # everybody is connected, and the program may want the port again
        _share_cores(places.count(places[rank]))
        atexit.register(self.leave)
        multiprocessing.util.Finalize(None, self.leave, exitpriority=0)  # a forked process skips `atexit`
        Job.current = self

    @staticmethod
    def _check_world(rank: int, size: int) -> None:
        world = _mpi.library().COMM_WORLD
        if rank not in (-1, world.rank) or size not in (-1, world.size):
            raise ValueError(
                f"init_process_group: this process is to be rank {rank} of {size}, but MPI has started as rank "
                f"{world.rank} of {world.size}, and starts only once in a process. If a library has imported "
                "mpi4py.MPI first, as Lightning does, start the program with `danlu launch` or mpiexec."
            )

    def leave(self) -> None:
        if self._left or os.getpid() != self.pid:
            return
        self._left, roster = True, self.roster
        cause = _cause_of_exit()
        if cause is None:
            with contextlib.suppress(DistError):
                for work in _progress.in_flight():
                    if work._number or work._label.startswith("send"):
                        work.wait(timedelta(seconds=10))
        _progress.abandon()
        if cause is None:
            roster.post("left", roster.begun)
        roster.post("ended", cause)
        mpi, deadline = _mpi.library(), time.monotonic() + _LINGER
        while cause is None and not roster.failures and not self._all_done() and not mpi.Is_finalized():
            if time.monotonic() > deadline and not self._waits_for_all:
                break
            with _progress.lock:
                mpi.COMM_WORLD.Iprobe()
            roster.await_news(self._all_done, 0.02)
        if roster.rank == 0:
            time.sleep(0.1)  # for the last events to go out
        # MPI_Finalize waits for every rank. Without it, mpiexec ends the others, which is right after a failure.
        if self._finalizes and cause is None and not roster.failures and not mpi.Is_finalized():
            with _progress.lock:
                mpi.Finalize()

    def _all_done(self) -> bool:
        """A rank that has destroyed its groups needs nothing more, and may be waiting for this process to end."""
        roster = self.roster
        running = set(range(roster.size)) - roster.ended
        return all(not self._finalizes and (roster.world, rank) in roster.departures for rank in running)


def _cause_of_exit() -> str | None:
    error = (None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)) or sys.exc_info()[1]
    if error is None:
        return None
    if isinstance(error, SystemExit):
        return f"has exited with {error.code}" if error.code else None
    summary = str(error).partition("\n")[0][:300]
    return f"has raised {type(error).__name__}{': ' * bool(summary)}{summary}"


def _machine() -> str:
    """Equal for processes that can share memory."""
    parts = [socket.gethostname()]
    with contextlib.suppress(OSError):
        parts += [os.readlink(f"/proc/self/ns/{kind}") for kind in ("ipc", "net")]
    return " ".join(parts)


def _cores() -> str:
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    return ",".join(map(str, cores))


def _share_cores(sharers: int) -> None:
    """Ranks that may all run on the same cores take a part each, unless the program has chosen a thread count."""
    cores = _cores().count(",") + 1
    if sharers > 1 and "OMP_NUM_THREADS" not in os.environ and danlu.get_num_threads() == cores:
        danlu.set_num_threads(max(1, cores // sharers))


def rank_and_size(init_method: str | None, rank: int, size: int) -> tuple[int, int]:
    """The arguments, or else the URL's query, or else the environment; -1 for what none of them gives."""
    query = parse_qs(urlsplit(init_method or "").query)
    given = _mpi.place_by_launcher() | dict(os.environ)

    def choose(argument: int, name: str) -> int:
        text = query.get(name, [given.get(name.upper(), "-1")])[0] if argument == -1 else argument
        try:
            return int(text)
        except (TypeError, ValueError):
            raise ValueError(f"init_process_group: {name} must be a whole number, but is {text!r}.") from None

    return choose(rank, "rank"), choose(size, "world_size")


def _host(host: str, port: int, size: int, timeout: timedelta) -> TCPStore:
    meeting = TCPStore(host, port, is_master=True, timeout=timeout)
    meeting.multi_set(["size", "attempt"], [str(size), _attempt()])
    return meeting


def _attempt() -> str:
    return os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")


def _meet(init_method: str | None, store: Store | None, rank: int, size: int, timeout: timedelta) -> TCPStore:
    """A connection to a store of this job's own, on rank 0."""
    url = urlsplit(init_method or "env://")
    if rank < 0 or size < 1:
        raise ValueError(
            "init_process_group: the rank and the number of ranks are not known. Start the program with "
            "`danlu launch -n 2 script.py`, pass rank and world_size, or set RANK and WORLD_SIZE."
        )
    if store is None and url.scheme == "file":
        store = FileStore(unquote(url.netloc + url.path), size)
    address = None if store is not None else _address(url)
    if rank == 0 and address is not None:
        return _host(*address, size, timeout)
    if rank == 0 and store is not None:
        host = getattr(store, "host", "localhost" if size == 1 else socket.gethostname())
        meeting = _host(_from_here(host), 0, size, timeout)
        store.set(_ADDRESS, json.dumps([host, meeting.port]))
        return meeting
    deadline, cause = time.monotonic() + timeout.total_seconds(), "it has not announced its address."
    while time.monotonic() < deadline:  # what is found first may be left over from an earlier run
        if never_joined(rank, size, [0]):
            raise DistBackendError("the group cannot form: rank 0 ended without joining.")
        if store is not None and (announced := store._values([_ADDRESS], 1)[0]):
            address = json.loads(announced)
        try:
            if address is not None:
                meeting = TCPStore(_from_here(address[0]), address[1], timeout=timedelta(seconds=1))
                if meeting._values(["attempt"], 5) == [_attempt()]:
                    meeting.set_timeout(timeout)
                    return meeting
                time.sleep(0.2)
        except DistNetworkError as error:
            cause = str(error)
    raise DistNetworkError(f"init_process_group: rank {rank} found no rank 0 in {timeout.total_seconds():g} s: {cause}")


def _from_here(host: str) -> str:
    """A machine cannot always resolve its own name."""
    return "0.0.0.0" if host == socket.gethostname() else host


def _address(url: Any) -> tuple[str, int]:
    if url.scheme == "tcp":
        if not url.hostname or url.port is None:
            raise ValueError(f"init_process_group: {url.geturl()!r} lacks a host or a port, as in tcp://node1:29500.")
        return url.hostname, url.port
    if url.scheme != "env":
        raise ValueError(f"init_process_group: init_method must begin with env://, tcp:// or file://: {url.geturl()!r}")
    host, port = os.environ.get("MASTER_ADDR"), os.environ.get("MASTER_PORT", "")
    if not host or not port.isdigit() or int(port) > 65535:
        raise ValueError(
            f"init_process_group: MASTER_ADDR and MASTER_PORT must say where rank 0 listens, but are {host!r} and "
            f"{port or None!r}. Set them, pass init_method, or start the program with `danlu launch`."
        )
    return host, int(port)


def _meet_by_mpi(world: Any, timeout: timedelta) -> TCPStore:
    hosts = world.allgather(socket.gethostname())
    host = "localhost" if len(set(hosts)) == 1 else os.environ.get("MASTER_ADDR", hosts[0])
    meeting = _host(_from_here(host), 0, world.size, timeout) if world.rank == 0 else None
    port = world.bcast(meeting and meeting.port)
    return meeting or TCPStore(_from_here(host), port, timeout=min(timeout, timedelta(seconds=20)))
