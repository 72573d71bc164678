"""Random programs and the operator table under `compile` and `hybridize`."""

import numpy as np
import pytest
from support.compare import assert_same, flatten, is_tensor
from support.programs import FEATURES, Program, assert_equals_eager
from support.records import build, load_table

import danlu

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")

TABLE = load_table()


@pytest.mark.parametrize("seed", range(60))
def test_a_compiled_random_program_equals_eager(seed):
    assert_equals_eager(Program(seed), danlu.compile, calls=3)


@pytest.mark.parametrize("seed", range(200, 260))
def test_a_hybridized_random_program_equals_eager(seed):
    assert_equals_eager(Program(seed, FEATURES if seed % 4 == 0 else FEATURES - {"reads"}), danlu.hybridize, calls=8)


@pytest.mark.parametrize("seed", range(300, 320))
def test_a_random_program_that_recomputes_all_it_can_equals_eager(seed):
    program = Program(seed, FEATURES - {"reads"}, length=20)
    assert_equals_eager(program, lambda function: danlu.compile(function, memory_budget=1), calls=2)


def history(op, sample, dtype, wrap, calls):
    """The results and gradients of several calls, each on new tensors."""
    function, seen = wrap(op.function(danlu)), []
    danlu.manual_seed(0)
    for _ in range(calls):
        args, kwargs, tensors = build(danlu, sample, dtype, grad=True)
        result = function(*args, **kwargs)
        tracked = [y for y in flatten(result) if is_tensor(y) and y.requires_grad and not y.is_sparse]
        seeds = [danlu.tensor(np.cos(np.arange(y.numel()))).view(y.shape).to(y.dtype) for y in tracked]
        try:
            danlu.autograd.backward(tracked, seeds)
        except RuntimeError:  # it has no derivative, which the comparison of the counts then shows for both
            tracked = []
        seen.append((result, tensors, [x.grad for x in tensors if x.is_leaf], len(tracked)))
    return seen


@pytest.mark.parametrize("op", TABLE.values(), ids=TABLE)
def test_an_operator_gives_its_eager_results_in_both_modes(op):
    dtype = op.main_dtype
    for number, sample in enumerate(op.samples[:3]):
        expected = history(op, sample, dtype, lambda function: function, 3)
        assert_same(
            history(op, sample, dtype, danlu.compile, 1), expected[:1], op.tolerance, f"of sample {number}, compiled"
        )
        assert_same(
            history(op, sample, dtype, danlu.hybridize, 3), expected, op.tolerance, f"of sample {number}, hybridized"
        )
