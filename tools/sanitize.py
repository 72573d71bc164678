"""Run the native code under AddressSanitizer with UBSan, and under ThreadSanitizer. See docs/safety.md.

Each sanitizer has a build and a copy of the package of its own, in build/sanitize/. Arguments after `--` go to pytest
in place of the usual tests.
"""

from __future__ import annotations

import argparse
import ctypes
import os
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
KERNEL_TESTS = [
    "tests/devices/cpu",
    "tests/graph",
    "tests/native/test_glue.py",
    "tests/vision/transforms/test_fast_path.py",
]
KERNEL_TESTS += ["tests/long_runs/test_threads.py"]
RUNTIME_TESTS = ["tests/native/test_memory.py"]
PROGRAMS = {"stress": "tests/native/stress.cpp", "threads_scenarios": "tests/native/threads_scenarios.cpp"}
# The scenarios that are wrong on purpose: the sanitizer that must notice, and its words.
FAULTS = {
    "fault_past_the_size_that_was_asked": ("address", "heap-buffer-overflow"),
    "fault_in_a_masked_load": ("address", "heap-buffer-overflow"),
    "fault_between_two_buffers_of_the_arena": ("address", "use-after-poison"),
    "fault_of_signed_overflow": ("address", "signed integer overflow"),
    "fault_of_two_ranges_that_overlap": ("thread", "data race"),
}
# ThreadSanitizer cannot start threads in the child of a process that has some.
FORKS = "a_forked_child_gets_workers_of_its_own"
OPTIONS = {
    # Python never frees everything, and a size beyond all memory must be a MemoryError here too.
    "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1:malloc_context_size=8",
    "UBSAN_OPTIONS": "print_stacktrace=1",
    "TSAN_OPTIONS": "halt_on_error=1:allocator_may_return_null=1:atexit_sleep_ms=0",
}
_ADDR_NO_RANDOMIZE = 0x0040000
_STARTS = 500
# The Makefile's editable install has a finder that goes before the path, in every process.
_WITHOUT_EDITABLE = """import sys
sys.meta_path[:] = [finder for finder in sys.meta_path if type(finder).__module__ != "_editable_skbc_danlu"]
"""


def configure(sanitizer: str, isa: str) -> Path:
    folder = ROOT / "build/sanitize" / sanitizer
    settings = {"Python_EXECUTABLE": sys.executable, "CMAKE_BUILD_TYPE": "None", "DANLU_ISAS": isa}
    options = [f"-D{name}={value}" for name, value in {**settings, "DANLU_SANITIZE": sanitizer}.items()]
    subprocess.run(["cmake", "-S", ROOT, "-B", folder, "-G", "Ninja", *options], check=True, stdout=subprocess.DEVNULL)
    return folder


def build(folder: Path, *targets: str) -> None:
    subprocess.run(["cmake", "--build", folder, "--parallel", str(os.cpu_count()), "--target", *targets], check=True)


def start(command: Sequence[str | Path], environment: dict[str, str], shown: bool = False) -> tuple[int, str]:
    """The exit status and, unless it is `shown`, the output.

    Where addresses stay random, ThreadSanitizer may find libraries in the range that it needs, and dies before the
    program begins. Another start draws other addresses.
    """
    for _ in range(_STARTS):
        process = subprocess.Popen(
            command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
        )
        assert process.stdout is not None
        output = process.stdout.readline()
        misplaced = "FATAL: ThreadSanitizer" in output or (not output and process.wait() == -signal.SIGSEGV)
        if shown and not misplaced:
            print(output, end="", flush=True)
            for line in process.stdout:
                print(line, end="", flush=True)
        output += process.communicate()[0]
        if not misplaced:
            return process.returncode, output
    sys.exit(f"{output}\nThe sanitizer did not start in {_STARTS} attempts. Try `sysctl vm.mmap_rnd_bits=28`.")


def environment_with(**settings: str) -> dict[str, str]:
    options = {name: f"{value}:{os.environ.get(name, '')}" for name, value in OPTIONS.items()}
    return {**os.environ, **options, **settings}


def scenario_passes(sanitizer: str, program: Path, scenario: str, keeps_runtime: bool) -> bool:
    status, output = start([program, scenario], environment_with(DANLU_SANITIZE_RUNTIME=str(int(keeps_runtime))))
    passes = status != 0 and FAULTS[scenario][1] in output if scenario in FAULTS else status == 0
    if not passes:
        verdict = "went unreported" if scenario in FAULTS else f"ended with status {status}"
        print(f"{output}\nFAILED under the {sanitizer} sanitizer: {scenario} {verdict}", flush=True)
    return passes


def check_programs(sanitizer: str, folder: Path) -> bool:
    """The scenarios with the real allocator and pool, and those of `stress` with the exposing ones too."""
    build(folder, *PROGRAMS)
    runs = []
    for program, source in PROGRAMS.items():
        for scenario in re.findall(r"  SCENARIO\((\w+)\)", (ROOT / source).read_text()):
            if scenario in FAULTS:
                modes = [False] if FAULTS[scenario][0] == sanitizer else []
            else:
                modes = [] if (sanitizer, scenario) == ("thread", FORKS) else [True, *[False] * (program == "stress")]
            runs += [scenario_passes(sanitizer, folder / program, scenario, mode) for mode in modes]
    print(f"{sanitizer}: {sum(runs)} of {len(runs)} native scenarios passed", flush=True)
    return all(runs)


def install(folder: Path) -> Path:
    """A copy of the package with the sanitizer's modules."""
    build(folder, "all")
    site = folder / "site"
    shutil.rmtree(site, ignore_errors=True)
    shutil.copytree(ROOT / "src/danlu", site / "danlu", ignore=shutil.ignore_patterns("*.so"))
    (site / "sitecustomize.py").write_text(_WITHOUT_EDITABLE)
    subprocess.run(["cmake", "--install", folder, "--prefix", site], check=True, stdout=subprocess.DEVNULL)
    return site


def libraries(sanitizer: str, module: Path) -> str:
    """What to load before Python, which is not instrumented: the sanitizer, and the C++ library that it wraps."""
    linked = subprocess.run(["ldd", module], check=True, capture_output=True, text=True).stdout
    found = [re.search(rf"{name}\S* => (\S+)", linked) for name in (f"lib{sanitizer[0]}san", r"libstdc\+\+")]
    if not all(found):
        sys.exit(f"{module} is not linked to GCC's sanitizer, which the tests in Python need. Build with CXX=g++.")
    return " ".join(match[1] for match in found if match)


def check_tests(sanitizer: str, folder: Path, arguments: list[str]) -> bool:
    site = install(folder)
    environment = environment_with(
        PYTHONPATH=str(site),
        LD_PRELOAD=libraries(sanitizer, next(site.glob("danlu/_native/_features*.so"))),
        OMP_NUM_THREADS="3",
        OPENBLAS_NUM_THREADS="1",  # Its threads are not instrumented.
        DANLU_KERNEL_CASES=os.environ.get("DANLU_KERNEL_CASES", "4"),
    )
    environment.pop("DANLU_ISA", None)
    if sanitizer == "address":
        environment["PYTHONMALLOC"] = "malloc"  # so that a binding's use of a dead object shows
    # If any other install won over the path, the tests would pass on the ordinary module.
    code = (
        "import sys, pytest; from danlu import _native; "
        f"assert _native.sanitizer == {sanitizer!r}, _native.__file__; sys.exit(pytest.main(sys.argv[1:]))"
    )
    pytest = [sys.executable, "-c", code, "--capture=sys", "-p", "no:cacheprovider"]  # Reports go to the real stderr.
    parts = [(arguments, {})] if arguments else [(KERNEL_TESTS, {}), (RUNTIME_TESTS, {"DANLU_SANITIZE_RUNTIME": "1"})]
    statuses = [start([*pytest, *tests], {**environment, **more}, shown=True)[0] for tests, more in parts]
    return not any(statuses)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only the native programs, which need few kernels")
    parser.add_argument("--only", choices=["address", "thread"], help="one sanitizer in place of both")
    parser.add_argument("--isa", default="best", choices=["best", "baseline", "avx2", "avx512"])
    parser.add_argument("pytest", nargs="*", help="arguments for pytest, after --")
    options = parser.parse_args()
    if options.quick and options.pytest:
        parser.error("--quick does not run pytest.")
    if sys.platform != "linux":
        parser.error("the sanitizers are set up for Linux only.")
    # Children inherit this. Some containers refuse it, which `start` makes up for.
    personality = ctypes.CDLL(None).personality
    personality(personality(0xFFFFFFFF) | _ADDR_NO_RANDOMIZE)

    sanitizers = [options.only] if options.only else ["address", "thread"]
    with ThreadPoolExecutor() as pool:
        folders = dict(zip(sanitizers, pool.map(configure, sanitizers, [options.isa] * 2), strict=False))
        results = [] if options.pytest else list(pool.map(check_programs, sanitizers, folders.values()))
    if not options.quick:
        results += [check_tests(sanitizer, folder, options.pytest) for sanitizer, folder in folders.items()]
    sys.exit(0 if all(results) else "The sanitizers found faults.")


if __name__ == "__main__":
    main()
