"""Running processes that succeed or fail together, so that none stays behind."""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

_TO_EXPLAIN = 2.0  # seconds for the others to print their own errors after the first failure
_TO_STOP = 5.0  # seconds between SIGTERM and SIGKILL
_PR_SET_PDEATHSIG = 1


@dataclass(frozen=True)
class Member:
    name: str
    command: Sequence[str]
    environment: Mapping[str, str]
    cores: Sequence[int] = ()  # none leaves it free
    on_lifeline: bool = False  # it supervises others, and stops them when its input closes
    notes: Path | None = None  # it may leave its exception at this path, and the suffix .ended tells of its end


class Outcome(NamedTuple):
    code: int
    report: list[str]
    interrupted: bool = False


def core_shares(count: int) -> list[list[int]]:
    """This process's CPUs in `count` equal parts, with the threads of a core together. Empty if they do not suffice."""

    def core(cpu: int) -> tuple[int, ...]:
        topology = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology")
        try:
            return *(int((topology / name).read_text()) for name in ("physical_package_id", "core_id")), cpu
        except (OSError, ValueError):
            return 0, cpu, cpu

    cpus = sorted(os.sched_getaffinity(0), key=core) if hasattr(os, "sched_getaffinity") else []
    share = len(cpus) // count
    return [cpus[number * share : (number + 1) * share] for number in range(count)]


def _start(member: Member, keeps_input: bool) -> subprocess.Popen[bytes]:
    prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" and not member.on_lifeline else None

    def prepare() -> None:
        if member.cores:
            os.sched_setaffinity(0, member.cores)
        if prctl is not None:  # in case this process is killed and can stop nobody
            prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)

    stdin = subprocess.PIPE if member.on_lifeline else None if keeps_input else subprocess.DEVNULL
    # In a session of its own, so that its loader's workers can be signalled with it.
    return subprocess.Popen(
        member.command, env=member.environment, stdin=stdin, start_new_session=True, preexec_fn=prepare
    )


def _wait(done: Callable[[], object], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not done() and time.monotonic() < deadline:
        time.sleep(0.02)


def _signal(process: subprocess.Popen[bytes], number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, number)


def _stop(processes: Sequence[subprocess.Popen[bytes]], number: int) -> None:
    patience = _TO_STOP
    for process in processes:
        if process.stdin is None:
            _signal(process, number)
        else:
            process.stdin.close()
            patience = _TO_STOP + 3
    _wait(lambda: all(process.poll() is not None for process in processes), patience)
    for process in processes:
        _signal(process, signal.SIGKILL)
        process.wait()


def _ending(code: int) -> str:
    name = next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
    return f"was killed by {name}" if code < 0 else f"ended with exit code {code}"


def _recorded_cause(member: Member) -> str:
    try:
        return "" if member.notes is None else f" ({json.loads(member.notes.read_bytes())['message'].splitlines()[0]})"
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return ""


def supervise(members: Sequence[Member], until_input_closes: bool = False) -> Outcome:
    """Run `members` until all have ended, one has failed, or this process is told to stop."""
    processes: list[subprocess.Popen[bytes]] = []
    failures: dict[str, int] = {}  # in the order in which they were seen
    received: list[int] = []

    def running() -> list[str]:
        codes = [(member.name, process.poll()) for member, process in zip(members, processes, strict=True)]
        for member, (_, code) in zip(members, codes, strict=True):
            if code == 0 and member.notes is not None:
                member.notes.with_suffix(".ended").touch()
        failures.update({name: code for name, code in codes if code})
        return [name for name, code in codes if code is None]

    def told_to_stop() -> bool:
        if until_input_closes and select.select([0], [], [], 0)[0] and not os.read(0, 4096):
            received.append(signal.SIGTERM)
        return bool(received)

    stops = [s for s in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if signal.getsignal(s) != signal.SIG_IGN]
    handlers = {number: signal.signal(number, lambda number, frame: received.append(number)) for number in stops}
    try:
        for member in members:
            processes.append(_start(member, keeps_input=not until_input_closes))
        _wait(lambda: not running() or failures or told_to_stop(), float("inf"))
        if failures:
            _wait(lambda: not running() or received, _TO_EXPLAIN)
        survivors = running()
    finally:
        _stop(processes, received[0] if received else signal.SIGTERM)
        for number, handler in handlers.items():
            signal.signal(number, handler)
    causes = {member.name: _recorded_cause(member) for member in members}
    report = [f"{name} {_ending(code)}{causes[name]}." for name, code in failures.items()]
    if not failures:
        return Outcome(128 + received[0] if received else 0, report, bool(received))
    code = next(iter(failures.values()))
    report += [f"stopped {', '.join(survivors)}."] * bool(survivors)
    return Outcome(code if code > 0 else 128 - code, report, bool(received))
