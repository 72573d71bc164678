"""Runs each library in a process of its own, and lets them take turns.

A worker is suspended while it is not its turn, so its spinning threads take nothing from the one that is being timed,
and all meet the same noise. With several threads the machine must be otherwise idle: PyTorch loses milliseconds in each
call while another process holds one of its cores.
"""

from __future__ import annotations

import argparse
import importlib
import os
import pickle
import signal
import statistics
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from typing import Any

THREAD_SETTINGS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
HANDICAPS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "OMP_WAIT_POLICY")  # removed, so that each library tunes itself
ISA_LIMITS = {
    "avx2": {
        "DANLU_ISA": "avx2",
        "ATEN_CPU_CAPABILITY": "avx2",
        "ONEDNN_MAX_CPU_ISA": "AVX2",
        "MKL_ENABLE_INSTRUCTIONS": "AVX2",
        "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_SKX AVX512_ICL AVX512_SPR",  # for what danlu leaves to NumPy
    }
}


class WorkerError(RuntimeError):
    """A call failed in a worker; the message holds its traceback."""


class Worker:
    """A process that runs functions of the benchmarks, named `module.function`. In danlu's, `import torch` is danlu."""

    def __init__(self, library: str, threads: int, isa: str | None = None) -> None:
        environment = {name: value for name, value in os.environ.items() if name not in HANDICAPS}
        environment |= dict.fromkeys(THREAD_SETTINGS, str(threads)) | (ISA_LIMITS[isa] if isa else {})
        command = [sys.executable, *(["-m", "danlu", "run"] if library == "danlu" else []), __file__]
        self.library = library
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)

    def __enter__(self) -> Worker:
        return self

    def __exit__(self, *error: object) -> None:
        self.process.kill()
        self.process.communicate()

    def start(self, function: str, *arguments: object) -> None:
        self.process.send_signal(signal.SIGCONT)
        pickle.dump((function, arguments), self.process.stdin)
        self.process.stdin.flush()

    def finish(self) -> Any:
        try:
            result, failure = pickle.load(self.process.stdout)
        except EOFError:
            raise SystemExit(f"the {self.library} process ended with status {self.process.wait()}") from None
        self.process.send_signal(signal.SIGSTOP)
        if failure:
            raise WorkerError(f"{self.library}: {failure}")
        return result

    def call(self, function: str, *arguments: object) -> Any:
        self.start(function, *arguments)
        return self.finish()


_step: Callable[[], object] | None = None


def hold(step: Callable[[], object] | None) -> None:
    """In a worker: make `step` the thing that `burst` times."""
    global _step
    _step = step


def burst(seconds: float, least: int, clock: Callable[[], float] = time.perf_counter) -> list[float]:
    """In a worker: the time of each call, for about `seconds` and at least `least` calls."""
    times, end = [], clock() + seconds
    while (start := clock()) < end or len(times) < least:
        _step()
        times.append(clock() - start)
    return times


def turns(workers: Sequence[Worker], rounds: int, seconds: float, busy: bool = False) -> list[list[float]]:
    """For each round, the seconds of each worker's step: the median of a burst, in CPU time on a `busy` machine."""
    clock = time.process_time if busy else time.perf_counter
    return [
        [statistics.median(worker.call("harness.burst", seconds, 3, clock)) for worker in workers]
        for _ in range(rounds)
    ]


def take_turns(workers: Sequence[Worker], rounds: int, seconds: float) -> list[float]:
    """The seconds of each worker's step in its best burst."""
    return [min(own) for own in zip(*turns(workers, rounds, seconds), strict=True)]


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a positive whole number, not {text!r}")
    return int(text)


def command_line(description: str | None, rounds: int) -> argparse.ArgumentParser:
    """A parser with the options that every benchmark has."""
    from danlu import get_num_threads

    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--threads", type=positive, default=get_num_threads(), help="default: %(default)s")
    parser.add_argument("--rounds", type=positive, default=rounds, help="bursts of each library (default: %(default)s)")
    return parser


def add_isa_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--isa", choices=list(ISA_LIMITS), help="hold both libraries to this instruction set")


def describe() -> str:
    """In a worker: the library that answers to `torch`, its instruction set and its threads."""
    import torch

    if torch.__name__ == "danlu":
        return f"danlu on {torch._native.isa}, {torch.get_num_threads()} threads"
    isa = torch.backends.cpu.get_cpu_capability().lower()
    return f"PyTorch {torch.__version__} on {isa}, {torch.get_num_threads()} threads"


def serve() -> None:
    requests, replies = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a library prints must not get among the replies
    while requests.peek(1):
        name, arguments = pickle.load(requests)
        module, _, function = name.rpartition(".")
        try:
            reply = getattr(importlib.import_module(module), function)(*arguments), None
        except Exception:
            reply = None, traceback.format_exc()
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    serve()
