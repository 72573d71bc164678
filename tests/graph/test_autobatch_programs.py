"""Random programs and the operator table under `autobatch`, with several examples so that there are batches."""

import contextlib
import itertools

import numpy as np
import pytest
from support.compare import assert_same, flatten, is_tensor
from support.programs import FEATURES, Program, assert_equals_eager, assert_observed_equal, observed
from support.records import build, load_table

import danlu
from danlu._graph.autobatch import rows

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")

TABLE = load_table()


@pytest.mark.parametrize("seed", range(10))
def test_a_random_program_equals_eager(seed):
    assert_equals_eager(Program(seed), danlu.autobatch, calls=2)


@pytest.mark.parametrize("seed", range(100, 136))
def test_examples_of_a_random_program_equal_eager(seed, monkeypatch):
    program = Program(seed, FEATURES if seed % 2 else FEATURES - {"writes", "reads", "backward"})
    if seed % 3 == 0:  # as on a GPU, or under a recorder
        monkeypatch.setattr(rows, "can_touch_memory", lambda spec: False)

    def run(block):
        danlu.manual_seed(seed)
        weights, function, examples = program.weights(), program.function(), [program.data(i) for i in range(4)]
        with block():
            results = [function(*example, *weights) for example in examples]
        used = flatten(results if seed % 4 else results[1:])
        if terms := [y.sin().sum() for y in used if y.requires_grad]:
            sum(terms).backward()
        return observed(flatten([weights, examples, results, danlu.rand(1)]))

    expected = run(contextlib.nullcontext)
    assert_observed_equal(run(danlu.autobatch), expected, range(len(expected)), f"in\n{program}")


def examples_of(op, sample, dtype, block, shared):
    """Two calls whose tensors differ, but for those at the places `shared`; and their gradients."""
    first, calls = build(danlu, sample, dtype, grad=True)[2], []
    for scale in (1, 0.99):
        places = itertools.count()

        def place(x, places=places, scale=scale):
            number = next(places)
            return first[number] if number in shared else x * scale if x.is_floating_point() else x

        calls.append(build(danlu, sample, dtype, grad=True, place=place))
    danlu.manual_seed(0)
    with block():
        results = [op.function(danlu)(*args, **kwargs) for args, kwargs, _ in calls]
    outputs = [y for y in flatten(results) if is_tensor(y)]
    tracked = [y for y in outputs if y.requires_grad]
    inputs = [x for _, _, tensors in calls for x in tensors]
    seeds = [danlu.tensor(np.cos(np.arange(y.numel()) + i)).view(y.shape).to(y.dtype) for i, y in enumerate(tracked)]
    danlu.autograd.backward(tracked, seeds)
    facts = [(y.requires_grad, [y._storage is x._storage for x in inputs]) for y in outputs]
    return [results, inputs, [x.grad for x in inputs], str(facts)]


@pytest.mark.parametrize("op", TABLE.values(), ids=TABLE)
def test_the_operator_table_equals_eager(op):
    dtype, compared = op.main_dtype, 0
    for number, sample in enumerate(op.samples[:6]):
        count = len(build(danlu, sample, dtype)[2])
        sharings = [(), range(1, count), (0,)] if count > 1 else [()]
        for shared in [sharings[number % len(sharings)]] if number else sharings:
            try:
                expected = examples_of(op, sample, dtype, contextlib.nullcontext, shared)
            except (RuntimeError, ValueError, NotImplementedError):  # a scaled input is out of bounds, or has no slope
                continue
            found = examples_of(op, sample, dtype, danlu.autobatch, shared)
            assert_same(found, expected, 5 * op.tolerance, f"of sample {number}, sharing {shared}")
            compared += 1
    if not compared:
        pytest.skip("eager code cannot differentiate any of its samples")


@pytest.mark.parametrize("mode", ["compile", "hybridize"])
@pytest.mark.parametrize("seed", range(200, 204))
def test_batches_inside_a_recorded_function_equal_eager(seed, mode):
    def wrap(function):
        def with_twin(*inputs):
            twin = function(*[x.clone() for x in inputs[:-3]], *inputs[-3:])
            return (function(*inputs), twin)[0]

        return getattr(danlu, mode)(danlu.autobatch(with_twin))

    assert_equals_eager(Program(seed, FEATURES - {"random", "reads", "backward"}), wrap)
