import os
import subprocess
import sys
import warnings
from pathlib import Path

import pytest

TOOLS = Path(__file__).parents[2] / "tools"
EXTRAS = """cudnn cupy google huggingface_hub matplotlib mpi4py onnx onnxruntime prometheus_client safetensors scipy
    starlette tensorboardX torch uvicorn"""


@pytest.fixture(scope="module")
def tool():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(TOOLS)
        import write_interface
    return write_interface


def test_nothing_that_is_recorded_has_broken_even_without_the_extras():
    """In a process of its own, since other tests define operators and patch modules."""
    program = f"""
import sys
sys.modules.update(dict.fromkeys({EXTRAS.split()}))
sys.path.insert(0, {os.fspath(TOOLS)!r})
import write_interface
write_interface.main()
"""
    done = subprocess.run([sys.executable, "-c", program, "--check"], capture_output=True, text=True, timeout=120)
    if done.returncode:
        pytest.fail(done.stderr, pytrace=False)
    if done.stdout:
        warnings.warn(done.stdout, stacklevel=1)


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ("(a, b=)", "(a, b=, c=, *more, d=, **rest)", None),
        ("(a, b)", "(a, b=)", None),
        ("(a, /)", "(renamed)", None),
        ("(a, *, b=, c=)", "(a, c=, *, b=)", None),
        ("(*args)", "(*sizes)", None),
        ("(a, b=)", "(a)", "the argument `b` is gone"),
        ("(a, b=)", "(a, **rest)", "the argument `b` is gone"),
        ("(a)", "(a, /)", "the argument `a` is gone"),
        ("(a, b=, c=)", "(a, c=, b=)", "the argument `b` has left position 2"),
        ("(a, b=)", "(a, *, b=)", "the argument `b` has left position 2"),
        ("(a, b=)", "(a, b)", "the argument `b` has lost its default"),
        ("(a)", "(a, *, b)", "the new argument `b` has no default"),
        ("(a, **rest)", "(a)", "**rest is gone"),
        ("(a, *more)", "(a, b=, *more)", "`b` now stands before *more"),
    ],
)
def test_a_change_of_signature_is_judged_by_the_calls_that_it_breaks(tool, old, new, fault):
    assert tool.public.spelled(tool._parsed(old)) == old
    assert next(tool.incompatibilities(tool._parsed(old), tool._parsed(new)), None) == fault


@pytest.mark.parametrize(
    ("record", "fault"),
    [
        ("[danlu.gone]\nf(x)\n", "danlu.gone: the name is gone"),
        ("[danlu.nn]\nGone(x)\n  forward(x)\n", "danlu.nn.Gone: the name is gone"),
        ("[danlu.nn]\nLinear\n  gone()\n", "danlu.nn.Linear.gone: the name is gone"),
        ("[danlu.nn]\nLinear\n  forward(x)\n", "danlu.nn.Linear.forward: the argument `x` is gone"),
        (
            "[danlu.nn]\nReLU(inplace=) < danlu.nn.Linear\n",
            "danlu.nn.ReLU: it is no longer a subclass of danlu.nn.Linear",
        ),
        ("[danlu]\ncumsum(dim, input)\n", "danlu.cumsum: the argument `dim` has left position 1"),
        ("[danlu]\npi(x)\n", "danlu.pi: it was called as (x), and now has no signature"),
        ("[danlu]\nfit\n[danlu.nn]\nfrom danlu: fit\n", "danlu.nn.fit: the name is gone"),
        ("[danlu]\nabs(input)\nfrom danlu: mul=abs\n", "danlu.mul: the new argument `other` has no default"),
        ("[commands]\ndanlu serve --gone VALUE\n", "danlu serve --gone VALUE: the command or flag is gone"),
        ("[commands]\ndanlu train(folder, /)\n", "danlu train: the new argument `out` has no default"),
        ("[routes]\nPUT /v2\n", "PUT /v2: the route is gone"),
    ],
)
def test_each_kind_of_loss_is_named(tool, record, fault):
    found = tool.breaks(record)
    assert found[0].startswith(fault)
    assert {line.partition(":")[0] for line in found} == {fault.partition(":")[0]}


def test_additions_break_nothing(tool):
    record = "[danlu.nn]\nLinear(in_features, out_features) < danlu.nn.Module\n  eval()\n[commands]\ndanlu info()\n"
    assert tool.breaks(record) == []
