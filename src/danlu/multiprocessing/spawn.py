"""Running one function in several processes, so that a failure of one ends them all."""

import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

__all__ = [
    "ProcessContext",
    "ProcessException",
    "ProcessExitedException",
    "ProcessRaisedException",
    "spawn",
    "start_processes",
]

_GRACE_SECONDS = 5.0  # between SIGTERM and SIGKILL
_LOOK_SECONDS = 0.2


class ProcessException(Exception):
    """Process number `error_index` has failed."""

    def __init__(self, msg: str, error_index: int, error_pid: int | None) -> None:
        super().__init__(msg)
        self.msg, self.error_index, self.pid = msg, error_index, error_pid

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.msg, self.error_index, self.pid)


class ProcessRaisedException(ProcessException):
    """The function raised. The message has its traceback."""


class ProcessExitedException(ProcessException):
    """The process ended with an error code or by a signal."""

    def __init__(
        self, msg: str, error_index: int, error_pid: int | None, exit_code: int, signal_name: str | None = None
    ) -> None:
        super().__init__(msg, error_index, error_pid)
        self.exit_code, self.signal_name = exit_code, signal_name

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.msg, self.error_index, self.pid, self.exit_code, self.signal_name)


class ProcessContext:
    """The processes of one call of `spawn`."""

    def __init__(self) -> None:
        self.processes: list[BaseProcess] = []
        self._running: dict[int, int] = {}  # sentinel -> index
        self._reports: dict[Connection, int] = {}
        self._tracebacks: dict[int, str] = {}

    def _start(self, context: Any, fn: Callable[..., object], args: Sequence[Any], daemon: bool) -> None:
        index = len(self.processes)
        reader, writer = context.Pipe(duplex=False)
        with writer:
            process = context.Process(target=_call, args=(fn, index, args, writer), daemon=daemon)
            process.start()
        self.processes.append(process)
        self._running[process.sentinel] = self._reports[reader] = index

    def pids(self) -> list[int | None]:
        return [process.pid for process in self.processes]

    def join(self, timeout: float | None = None, grace_period: float | None = None) -> bool:
        """Wait for some process to end, and return whether all have.

        If one has failed, the others get `grace_period` seconds and are then stopped, and the failure is raised.
        """
        ready = self._news(timeout) if self._running else []
        for reader in [reader for reader in self._reports if reader.poll()]:
            with reader:
                self._read_report(reader, self._reports.pop(reader))
        for sentinel in [sentinel for sentinel in self._running if sentinel in ready]:
            index = self._running.pop(sentinel)
            self.processes[index].join()
            if self.processes[index].exitcode:
                # Ranks that wait for one which has raised fail too, and may end before it does.
                first = next(iter(self._tracebacks)) if index in self._tracebacks else index
                self._stop(grace_period or 0)
                raise self._failure(first)
        if ready and not any(isinstance(item, int) for item in ready):  # only a report: its process is about to end
            return self.join(timeout, grace_period)
        return not self._running

    def _news(self, timeout: float | None) -> list[Any]:
        """The reports and sentinels that are ready. A process's own children may hold both open after it has ended."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while True:
            ready = wait([*self._reports, *self._running], min(max(deadline - time.monotonic(), 0), _LOOK_SECONDS))
            ready += [sentinel for sentinel, index in self._running.items() if not self.processes[index].is_alive()]
            if ready or time.monotonic() >= deadline:
                return ready

    def _read_report(self, reader: Connection, index: int) -> None:
        try:
            self._tracebacks[index] = reader.recv()
        except (EOFError, OSError):
            return

    def _stop(self, patience: float) -> None:
        self._wait_for_all(patience)
        for process in self.processes:
            process.terminate()
        self._wait_for_all(_GRACE_SECONDS)
        for process in self.processes:
            process.kill()
            process.join()
        self._running.clear()

    def _wait_for_all(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        for process in self.processes:
            while process.is_alive() and (left := deadline - time.monotonic()) > 0:
                process.join(min(left, _LOOK_SECONDS))

    def _failure(self, index: int) -> ProcessException:
        pid, code = self.processes[index].pid, self.processes[index].exitcode or 0
        if index in self._tracebacks:
            return ProcessRaisedException(f"spawn: process {index} raised:\n{self._tracebacks[index]}", index, pid)
        name = next((known.name for known in signal.Signals if known == -code), None)
        cause = f"was killed by signal {name or -code}" if code < 0 else f"ended with exit code {code}"
        return ProcessExitedException(f"spawn: process {index} {cause}.", index, pid, code, name)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _call(fn: Callable[..., object], index: int, args: Sequence[Any], report: Connection) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        fn(index, *args)
    except KeyboardInterrupt:  # the parent has it too
        sys.exit(128 + signal.SIGINT)
    except Exception as error:
        report.send(traceback.format_exc())
        sys.last_value = error  # as for any uncaught error, so that `distributed` can tell the other ranks
        sys.exit(1)


def start_processes(
    fn: Callable[..., object],
    args: Sequence[Any] = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> ProcessContext | None:
    """Call `fn(index, *args)` in `nprocs` processes. Waits for them, or with `join=False` returns their context."""
    context, group = multiprocessing.get_context(start_method), ProcessContext()
    try:
        for _ in range(nprocs):
            group._start(context, fn, args, daemon)
        while join and not group.join():
            pass
    except BaseException:
        group._stop(0)
        raise
    return None if join else group


spawn = start_processes
