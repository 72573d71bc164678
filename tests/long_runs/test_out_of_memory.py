"""An allocation that fails raises MemoryError, and leaves a working process."""

import itertools
import subprocess
import sys
from pathlib import Path

import pytest
from support.moments import THOROUGH
from support.small_training import MODES, Training

from danlu._native import fail_allocation


def failed(number, function):
    """Whether `function` came as far as the allocation with this number."""
    fail_allocation(number)
    try:
        function()
    except MemoryError as error:
        assert "cannot allocate" in str(error)
    finally:
        left = fail_allocation(0)
    return not left


@pytest.mark.parametrize("mode", MODES)
def test_each_allocation_of_a_step_may_fail(mode):
    training = Training(mode)
    for number in itertools.count(1):
        if not failed(number, training.step):
            break
        training.assert_works()
    assert number > 4


@pytest.mark.parametrize(("mode", "warm"), [("eager", 0), ("compile", 0), ("hybridize", 2), ("autobatch", 0)])
def test_so_may_those_of_a_step_that_makes_the_state_and_the_program(mode, warm):
    for number in itertools.count(1, max(7 // THOROUGH, 1)):
        training = Training(mode, warm)
        if not failed(number, training.step):
            break
        training.assert_works()
    assert number > 4


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc, and macOS does not enforce the limit")
def test_training_goes_on_after_a_batch_has_exceeded_the_address_space():
    if "libasan" in (maps := Path("/proc/self/maps").read_text()) or "libtsan" in maps:
        pytest.skip("a sanitizer aborts at the limit")
    script = """
import resource, danlu
from support.small_training import MODES, Training
trainings = [Training(mode) for mode in MODES]
size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (size + (96 << 20), resource.getrlimit(resource.RLIMIT_AS)[1]))
for training in trainings:
    small, training.x = training.x, training.x[:1].expand(200_000, -1, -1, -1)
    try:
        training.step()
    except MemoryError:
        training.x = small
        training.assert_works()
        print("recovered")
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.stdout.split() == ["recovered"] * 4, done.stderr
