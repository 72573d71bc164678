"""Run one target under atheris for an amount of CPU time. It goes on after a finding, and keeps one of each kind."""

import argparse
import importlib
import os
import random
import resource
import signal
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path
from typing import Any, NoReturn

import atheris

from tools.fuzz import TARGETS
from tools.fuzz.mutation import Mutator

_LONGEST = 16384  # bytes of an input
_SECONDS = 5  # of CPU time for one input
_RESIDENT = 1 << 30  # by which one input may raise the process's peak
_ADDRESSES = 8 << 30


class TooSlow(BaseException):
    """No reader catches this."""


def _interrupt(*_: object) -> NoReturn:
    raise TooSlow(f"an input took more than {_SECONDS} s")


def _peak() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


class Campaign:
    def __init__(self, target: Any, folder: Path, seconds: float) -> None:
        self.target, self.folder, self.seconds = target, folder, seconds
        self.scratch = tempfile.TemporaryDirectory(prefix="danlu-fuzz-")
        self.mutator = Mutator(target.pieces, target.seeds(), target.EXTREMES)
        self.findings: dict[str, str] = {}
        self.executions, self.started = 0, time.process_time()

    def mutate(self, data: bytes, longest: int, seed: int) -> bytes:
        chance = random.Random(seed)
        changed = atheris.Mutate(data, longest) if chance.random() < 0.35 else self.mutator(data, chance)
        return bytes(changed[:longest])

    def execute(self, data: bytes) -> None:
        if time.process_time() - self.started > self.seconds:
            self.finish()
        self.executions += 1
        before = _peak()
        try:
            signal.setitimer(signal.ITIMER_PROF, _SECONDS)
            try:
                self.target.read(data, Path(self.scratch.name))
            finally:
                signal.setitimer(signal.ITIMER_PROF, 0)
            if _peak() - before > _RESIDENT:
                raise MemoryError(f"an input took {_peak() - before} bytes")
        except (Exception, TooSlow) as error:
            self.note(data, error)

    def note(self, data: bytes, error: BaseException) -> None:
        """A kind of finding is a type of error and the last line of danlu that it came through."""
        frames = traceback.extract_tb(error.__traceback__)
        frame = next((each for each in reversed(frames) if f"{os.sep}danlu{os.sep}" in each.filename), frames[-1])
        kind = f"{type(error).__name__}-{Path(frame.filename).stem}-{frame.lineno}"
        if kind not in self.findings:
            self.findings[kind] = ascii(str(error)[:200])
            (self.folder / "findings" / kind).write_bytes(data)

    def finish(self) -> NoReturn:
        """libFuzzer counts only wall time, and never returns."""
        for kind, message in self.findings.items():
            print(f"{self.folder / 'findings' / kind}: {message}")
        spent = time.process_time() - self.started
        print(f"{self.folder.name}: {self.executions} inputs in {spent:.0f} s of CPU, {len(self.findings)} findings")
        sys.stdout.flush()
        self.scratch.cleanup()
        os._exit(bool(self.findings))


def main() -> None:
    parser = argparse.ArgumentParser("python -m tools.fuzz", description=__doc__)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--seconds", type=float, default=600, help="of CPU time")
    parser.add_argument("--out", type=Path, default=Path("build/fuzz"), help="for the corpus and the findings")
    parser.add_argument("--replay", type=Path, metavar="FILE", help="run this one input, and show its traceback")
    arguments = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_AS, (_ADDRESSES, resource.getrlimit(resource.RLIMIT_AS)[1]))
    warnings.simplefilter("ignore")
    target = importlib.import_module(f"tools.fuzz.{arguments.target}")
    if arguments.replay:
        with tempfile.TemporaryDirectory() as scratch:
            target.read(arguments.replay.read_bytes(), Path(scratch))
        return
    for name in [name for name in sys.modules if name.startswith(target.READERS)]:
        _instrument(sys.modules[name], name)
    folder = arguments.out / arguments.target
    for name in ("corpus", "findings"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(target.seeds()):
        (folder / "corpus" / f"seed-{number}").write_bytes(seed)
    signal.signal(signal.SIGPROF, _interrupt)
    campaign = Campaign(target, folder, arguments.seconds)
    options = [f"-max_len={_LONGEST}", "-len_control=0", "-rss_limit_mb=4096", f"-artifact_prefix={folder}/findings/"]
    atheris.Setup([sys.argv[0], str(folder / "corpus"), *options], campaign.execute, custom_mutator=campaign.mutate)
    atheris.Fuzz()


def _instrument(owner: Any, module: str) -> None:
    """The functions and methods of a module that is already imported, in place, so that tables of them count too."""
    for value in list(vars(owner).values()):
        value = getattr(value, "__func__", value)
        value = getattr(value, "__wrapped__", value)
        if getattr(value, "__module__", None) != module:
            continue
        if hasattr(value, "__code__"):
            atheris.instrument_func(value)
        elif isinstance(value, type) and not isinstance(owner, type):
            _instrument(value, module)


main()
