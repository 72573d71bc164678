import itertools

import pytest
from support import layouts
from support.calls import on_kernel, on_numpy, random
from support.compare import assert_same
from support.paths import threads

import danlu
from danlu._ops import updates
from danlu._ops.updates import AdamUpdate, RmspropUpdate, SgdUpdate

NUMBERS = {
    SgdUpdate: (0.1, 0.05, 0.9, 0.2),
    AdamUpdate: (0.1, 0.05, 0.9, 0.99, 1e-8),
    RmspropUpdate: (0.1, 0.05, 0.9, 1e-8, 0.8),
    updates.AdamaxUpdate: (0.1, 0.05, 0.9, 0.3, 1e-8),
    updates.NadamUpdate: (0.1, 0.05, 0.9, 0.99, 1e-8, 0.3),
    updates.RadamUpdate: (0.1, 0.05, 0.9, 0.9, 1e-8),
    updates.AdagradUpdate: (0.1, 0.05, 0.2, 1e-8),
    updates.AdadeltaUpdate: (0.1, 0.05, 0.9, 1e-6),
    updates.AsgdUpdate: (0.1, 0.05, 0.2, 0.75, 4.0),
    updates.RpropUpdate: (0.5, 1.2, 1.2, 3.0),
}
# The arrays of the state, given the options after `maximize`: "+" is positive, and "~" has either sign.
ARRAYS = {
    SgdUpdate: lambda momentum, _: "~" * momentum,
    AdamUpdate: lambda amsgrad, _: "~+" + "+" * amsgrad,
    RmspropUpdate: lambda centered, momentum: "+" + "~" * (centered + momentum),
    updates.AdagradUpdate: lambda: "+",
    updates.AdadeltaUpdate: lambda: "++",
    updates.AsgdUpdate: lambda: "~",
}
OPTIONS = [(p, own) for p in NUMBERS for own in itertools.product((False, True), repeat=len(p.param_names) - 1)]
SHAPES = [(), (0,), *[(length,) for length in range(1, 18)], (16, 16), (7, 75)]


def tensors_for(primitive, options, shapes, dtype, place):
    def floats(seed, low=-1, high=1, place=place):
        return [place(random(*shape, dtype=dtype, low=low, high=high, seed=seed)) for shape in shapes]

    tensors = floats(0) + floats(1, place=lambda x: x)
    tensors += [danlu.tensor(float(number)) for number in range(len(shapes)) if primitive.scalar_lists]
    tensors += [danlu.tensor(1 / (1 + n)) for _ in range(primitive.scalar_lists - 1) for n in range(len(shapes))]
    for seed, kind in enumerate(ARRAYS.get(primitive, lambda *_: "~+")(*options[1:]), 2):
        tensors += floats(seed, 2, 3) if kind == "+" else floats(seed)
    return tensors


def check(primitive, options, shapes, dtype=danlu.float32, place=lambda x: x):
    options = options[: len(primitive.param_names) - 1]
    found, expected = (tensors_for(primitive, options, shapes, dtype, place) for _ in range(2))
    for run, tensors in ((on_kernel, found), (on_numpy, expected)):
        run(primitive, (*NUMBERS[primitive], *tensors), (len(shapes), *options))
    assert_same(found, expected)


@pytest.mark.parametrize(("primitive", "options"), OPTIONS)
def test_every_option_matches_numpy_at_every_partial_vector(primitive, options):
    check(primitive, options, SHAPES)


@pytest.mark.parametrize("primitive", NUMBERS)
@pytest.mark.parametrize("dtype", [danlu.float64, danlu.bfloat16], ids=str)
def test_other_widths_match_numpy(primitive, dtype):
    check(primitive, (False, True, True), SHAPES[-4:], dtype)


@pytest.mark.parametrize("primitive", NUMBERS)
@pytest.mark.parametrize("place", [layouts.strided, lambda x: x.mT.contiguous().mT])
def test_a_parameter_may_lie_otherwise_than_its_gradient(primitive, place):
    check(primitive, (False, True, False), [(5, 7), (2, 3, 4)], place=place)


@pytest.mark.parametrize("primitive", NUMBERS)
def test_threads_share_parameters_of_unequal_sizes(primitive):
    with threads(3):
        check(primitive, (False, True, False), [(3,), (150001,), (0,), (700,), (90000,)])


def plain_sgd(params, grads):
    updates.update(SgdUpdate, (0.5, 0, 0, 0), (params, grads), (False, False, False))


def test_a_step_counts_as_a_write_to_the_parameters_alone():
    params, grads = [danlu.ones(2), danlu.ones(2).double()], [danlu.ones(2), danlu.ones(2).double()]
    plain_sgd(params, grads)
    assert [x.tolist() for x in params] == [[0.5, 0.5]] * 2
    assert [x._version for x in params + grads] == [1, 1, 0, 0]


def test_tensors_that_do_not_match_the_parameters_are_refused():
    with pytest.raises(RuntimeError, match=r"shape \(4,\) has a gradient or a state of shape \(3,\)"):
        plain_sgd([danlu.ones(4)], [danlu.ones(3)])
    with pytest.raises(ValueError, match="1 parameters, but a list of 0"):
        plain_sgd([danlu.ones(4)], [])


def test_scalars_of_float64_keep_their_precision():
    step, product = (danlu.tensor(value, dtype=danlu.float64) for value in (2.0**30, 0.1))
    lists = [[danlu.ones(2)], [danlu.ones(2)], [step], [product], [danlu.ones(2)], [danlu.ones(2)]]
    updates.update(updates.NadamUpdate, (0.1, 0, 0.9, 0.99, 1e-8, 0), lists, (False, False))
    assert (step.item(), product.item()) == (2.0**30 + 1, 0.1 * 0.45)
