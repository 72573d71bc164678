import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from danlu import _native


def run(code, folder=None, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env={**os.environ, **environment}, cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize("asked", ["", *_native.available_isas])
def test_exactly_one_instruction_set_is_loaded_and_the_fastest_by_default(asked):
    loaded = "[isa for isa in n.available_isas if f'danlu._native._{isa}' in sys.modules]"
    code = f"import sys; from danlu import _native as n; print(n.isa, *{loaded})"
    assert run(code, DANLU_ISA=asked).stdout.split() == [asked or _native.available_isas[-1]] * 2


def test_an_unknown_instruction_set_is_named_with_the_choices():
    error = run("import danlu._native", DANLU_ISA="sse9").stderr
    assert "ImportError: DANLU_ISA asks for 'sse9', but this machine runs only baseline" in error


def test_a_checkout_without_built_modules_says_how_to_build(tmp_path):
    (tmp_path / "unbuilt").mkdir()
    shutil.copy(_native.__file__, tmp_path / "unbuilt")
    assert "make build" in run("import unbuilt", tmp_path).stderr


def load_from(folder, supported, built, present, asked=""):
    """Runs the loader beside stand-ins for the compiled modules, and gives what it chose or its error."""
    package = folder / "loader"
    package.mkdir()
    shutil.copy(_native.__file__, package)
    (package / "_features.py").write_text(f"supported, built = {supported!r}, {built!r}")
    for isa in present.split():
        (package / f"_{isa}.py").write_text(f"loaded = {isa!r}")
    result = run("import loader; print(loader.loaded, loader.available_isas)", folder, DANLU_ISA=asked)
    return (result.stdout + result.stderr).splitlines()[-1]


ALL = "baseline avx2 avx512"


def test_the_fastest_module_that_is_there_and_can_run_is_chosen(tmp_path):
    assert load_from(tmp_path, "baseline avx2", ALL, "baseline avx512") == "baseline ('baseline',)"


def test_a_module_left_by_an_earlier_build_is_not_chosen(tmp_path):
    assert load_from(tmp_path, ALL, "avx2 baseline", ALL) == "avx2 ('baseline', 'avx2')"


def test_a_module_left_by_an_earlier_build_cannot_be_asked_for(tmp_path):
    error = load_from(tmp_path, ALL, "avx512", ALL, asked="avx2")
    assert error.startswith("ImportError: DANLU_ISA asks for 'avx2', but this build of danlu holds avx512.")


def test_a_build_for_a_newer_machine_says_how_to_build_for_this_one(tmp_path):
    error = load_from(tmp_path, "baseline avx2", "avx512", ALL)
    assert error.startswith("ImportError: this machine runs only baseline, avx2, but this build of danlu holds avx512.")
    assert "DANLU_ISAS=all" in error


@pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="reads Linux's list of x86 flags")
def test_the_detected_instruction_sets_agree_with_the_operating_system():
    flags = set(Path("/proc/cpuinfo").read_text().split())
    supported = _native._features.supported.split()
    assert ("avx2" in supported) == ({"avx2", "fma", "f16c", "bmi2"} <= flags)
    assert ("avx512" in supported) == ({"avx512vl", "avx512bw", "avx512dq"} <= flags)


def test_a_family_is_importable_as_a_module():
    from danlu._native.machine import fma_peak, memory_bandwidth

    assert fma_peak(0.0) > 0 and memory_bandwidth(0.0) > 0
