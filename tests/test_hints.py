import pytest

import danlu
from danlu import backends, compiler, jit
from danlu.torch_version import TorchVersion


@pytest.mark.parametrize(
    "decorate",
    [jit.script, jit.ignore, jit.ignore(drop=True), jit.unused, compiler.disable, compiler.disable(recursive=False)],
)
def test_a_compilers_decorator_leaves_the_function_as_it_is(decorate):
    assert decorate(len) is len


def test_switches_read_back_and_a_block_restores_them():
    with backends.cudnn.flags(enabled=False, benchmark=True), backends.cuda.sdp_kernel(enable_flash=False):
        assert (backends.cudnn.enabled, backends.cudnn.benchmark, backends.cuda.flash_sdp_enabled()) == (0, 1, 0)
    assert (backends.cudnn.enabled, backends.cudnn.benchmark, backends.cuda.flash_sdp_enabled()) == (1, 0, 1)
    with pytest.raises(TypeError, match="bench"), backends.cudnn.flags(bench=True):
        pass


def test_a_program_that_looks_for_other_devices_finds_none():
    assert not any(module.is_available() for module in (danlu.accelerator, backends.mps))
    assert danlu.accelerator.current_accelerator() is None
    with pytest.raises(RuntimeError, match="no accelerator"):
        danlu.accelerator.synchronize()


def test_versions_compare_by_their_numbers():
    version = TorchVersion("2.14.1")
    assert "2.9" < version <= (2, 14, 1) and version == "2.14.1.0" and version != "2.14" and version < "2.20.0+cpu"
    assert version in {"2.14.1"} and version != None  # noqa: E711
