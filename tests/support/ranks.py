"""Tests whose bodies run on every rank of a job. Those of one file and one size share a single launch."""

import functools
import json
import os
import runpy
import subprocess
import sys
import tempfile
import textwrap
import traceback
from datetime import timedelta
from pathlib import Path

import pytest

import danlu
import danlu.distributed as dist

TESTS = Path(__file__).parent.parent
LAUNCH = [sys.executable, "-m", "danlu", "launch"]


def run(*command, cwd=None, **environment):
    """The exit code and the output of a command."""
    environment = os.environ | {"OMP_NUM_THREADS": "1"} | environment
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run(list(map(str, command)), text=True, cwd=cwd, env=environment, timeout=240, **streams)
    return done.returncode, done.stdout


def script(folder, source):
    path = folder / "program.py"
    path.write_text(textwrap.dedent(source))
    return path


def on_ranks(*sizes):
    def decorate(body):
        @pytest.mark.parametrize("size", sizes)
        def test(size):
            failures, output = _launched(body.__code__.co_filename, size)
            assert body.__name__ in failures, output
            assert not failures[body.__name__], failures[body.__name__]

        test.body, test.sizes = body, sizes
        return test

    return decorate


def shared_folder():
    return Path(sys.argv[2])


def assert_equal_on_all_ranks(tensors):
    flat = danlu.cat([x.detach().double().flatten() for x in tensors])
    copies = [danlu.empty_like(flat) for _ in range(dist.get_world_size())]
    dist.all_gather(copies, flat)
    assert all(danlu.equal(copy, flat) for copy in copies)


@functools.cache
def _launched(file, size):
    with tempfile.TemporaryDirectory() as folder:
        path = os.pathsep.join([str(TESTS), *filter(None, [os.environ.get("PYTHONPATH")])])
        _, output = run(*LAUNCH, "-n", size, "-m", "support.ranks", file, folder, PYTHONPATH=path)
        failures = {}
        for report in sorted(Path(folder).glob("*.report")):
            name, failure = json.loads(report.read_text())
            failures[name] = failures.get(name, "") + failure
        return failures, output


def _run_bodies(file):
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    for name, test in runpy.run_path(file).items():
        if size in getattr(test, "sizes", ()):
            dist.init_process_group("gloo", timeout=timedelta(seconds=60))  # a failure spoils only its own group
            danlu.manual_seed(0)
            try:
                test.body(rank, size)
                failure = ""
            except (Exception, pytest.fail.Exception):
                failure = f"rank {rank}: {traceback.format_exc()}"
            (shared_folder() / f"{name}.{rank}.report").write_text(json.dumps([name, failure]))
            dist.destroy_process_group()


if __name__ == "__main__":
    _run_bodies(sys.argv[1])
