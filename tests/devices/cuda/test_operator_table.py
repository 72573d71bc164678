"""The operator table on a GPU, against the CPU, which `tests/ops` checks against PyTorch."""

import os

import numpy as np
import pytest
from support.compare import assert_same, flatten, is_tensor
from support.programs import FEATURES, Program, assert_equals_eager
from support.records import build, load_table
from support.simulated_gpu import REAL, gpus

import danlu

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
TABLE = load_table()
# Every sample in every dtype, and with the kernels, which the simulation takes minutes to compile.
THOROUGH = REAL or "DANLU_TEST_ALL_KERNELS" in os.environ


@pytest.fixture(scope="module", autouse=True)
def _gpus():
    with gpus(kernels=THOROUGH):
        yield


def outcome(op, sample, dtype, device):
    """The results, the inputs as they are afterwards, and the gradients."""
    args, kwargs, tensors = build(danlu, sample, dtype, place=lambda x: x.to(device))
    result = flatten(op.function(danlu)(*args, **kwargs))
    if dtype not in ("float32", "complex64"):
        return result, tensors, None
    try:
        args, kwargs, leaves = build(danlu, sample, dtype, grad=True, place=lambda x: x.to(device))
        ys = [y for y in flatten(op.function(danlu)(*args, **kwargs)) if is_tensor(y) and y.requires_grad]
        slopes = [danlu.tensor(np.cos(np.arange(y.numel())).reshape(y.shape)).to(y) for y in ys]
        found = ys and danlu.autograd.grad(ys, [x for x in leaves if x.requires_grad], slopes, allow_unused=True)
    except RuntimeError:  # there is no derivative, or an input is written; the two devices must agree about that
        if device != "cpu" and outcome(op, sample, dtype, "cpu")[2] is not None:
            raise
        return result, tensors, None
    return result, tensors, [g for g in found if g is not None]


@pytest.mark.parametrize("op", TABLE.values(), ids=TABLE)
def test_values_and_gradients_are_those_of_the_cpu(op):
    compared = 0
    main = op.main_dtype
    for dtype in op.dtypes:
        for number, sample in enumerate(op.samples if THOROUGH or dtype == main else op.samples[:1]):
            try:
                expected = outcome(op, sample, dtype, "cpu")
            except (RuntimeError, TypeError, ValueError, IndexError, OverflowError):
                continue
            found, context = outcome(op, sample, dtype, "cuda"), f"of sample {number} in {dtype}"
            assert_same(found[:2], expected[:2], op.tolerance, context)
            assert_same(found[2] or [], expected[2] or [], 5 * op.tolerance, f"among the gradients {context}")
            tensors = [y for y in flatten([found[0], found[2]]) if is_tensor(y)]
            assert not found[1] or all(y.is_cuda for y in tensors) or op.name == "cpu", context
            compared += 1
    assert compared


def history(op, dtype, wrap):
    """The results and gradients of five calls on new tensors, of which `hybridize` launches the last two as graphs."""

    def step(*args, **kwargs):
        results = flatten(op.function(danlu)(*args, **kwargs))
        ys = [y for y in results if is_tensor(y) and y.requires_grad and not y.is_sparse]
        leaves = [x for x in flatten([args, list(kwargs.values())]) if is_tensor(x) and x.requires_grad]
        try:
            found = ys and danlu.autograd.grad(ys, leaves, list(map(danlu.ones_like, ys)), allow_unused=True)
        except RuntimeError:  # there is no derivative, which the counts then show for both modes
            found = []
        return [y.detach() if is_tensor(y) else y for y in results], [g for g in found if g is not None]

    function, seen = wrap(step), []
    danlu.manual_seed(0)
    for _ in range(5):
        args, kwargs, tensors = build(danlu, op.samples[0], dtype, grad=True, place=lambda x: x.cuda())
        seen.append((function(*args, **kwargs), tensors))
    return seen


@pytest.mark.parametrize("name", list(TABLE)[:: 1 if THOROUGH else 16])
def test_cuda_graphs_give_the_eager_results(name):
    op = TABLE[name]
    dtype = op.main_dtype
    assert_same(history(op, dtype, danlu.hybridize), history(op, dtype, lambda step: step), op.tolerance)


@pytest.mark.parametrize("seed", range(60 if THOROUGH else 6))
def test_a_hybridized_random_program_equals_eager(seed):
    program = Program(seed, FEATURES - {"reads"})
    with danlu.device("cuda"):
        assert_equals_eager(program, danlu.hybridize, calls=12)
