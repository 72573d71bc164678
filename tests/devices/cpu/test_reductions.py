import itertools
import math

import pytest
from support import layouts
from support.calls import assert_kernel_matches, on_kernel, random
from support.paths import threads

import danlu
from danlu._core.primitives import SumToShape
from danlu._ops.extrema import Amax, Amin, Argmax, Argmin, Max, Min
from danlu._ops.reductions import AllTrue, AnyTrue, Mean, Prod, Sum
from danlu._ops.vector_norms import VectorNorm

FLOATS = (danlu.float32, danlu.float64, danlu.bfloat16)
CASES = [
    *itertools.product([Sum, Amax, Amin, Max, Min, Argmax, Argmin], [*FLOATS, danlu.int64]),
    *itertools.product([Mean, Prod], FLOATS),
    *itertools.product([Sum, Amax, AnyTrue, AllTrue], [danlu.bool, danlu.uint8]),
]
LAYOUTS = [
    lambda x: x,
    layouts.private,
    layouts.strided,
    lambda x: x.mT.contiguous().mT,
    lambda x: x[:1].expand(x.shape),
]


@pytest.mark.parametrize(("primitive", "dtype"), CASES, ids=lambda value: getattr(value, "name", str(value)))
def test_rows_and_columns_are_right_at_every_partial_vector(primitive, dtype):
    for length in [*range(1, 18), 63, 64, 67]:
        x = random(3, length, dtype=dtype, low=-1 if length % 2 else -9, high=1.5)
        for dim in (0, 1):
            assert_kernel_matches(primitive, (x,), ((dim,), False))


@pytest.mark.parametrize("place", LAYOUTS)
def test_any_dimensions_of_any_layout_are_reduced(place):
    x = place(random(3, 5, 1, 18, 2))
    for count in range(6):
        for dims in itertools.combinations(range(5), count):
            assert_kernel_matches(Mean, (x,), (dims, count == 2))
            assert_kernel_matches(VectorNorm, (x,), (dims, False, 1.0 + count % 2))
    for dim in range(5):
        assert_kernel_matches(Max, (x,), ((dim,), False))
    for shape in [(), (2,), (5, 1, 1, 1), (3, 1, 1, 18, 1)]:
        assert_kernel_matches(SumToShape, (x,), (shape,))


@pytest.mark.parametrize("shape", [(300007, 1), (2, 150001), (70001, 5), (40000, 3), (514, 10), (300, 1100)], ids=str)
def test_long_reductions_are_right_and_the_same_on_any_number_of_threads(shape):
    x = random(*shape)
    for primitive, dim in itertools.product((Sum, Amin, Argmax), (0, 1)):
        with threads(1):
            alone = on_kernel(primitive, (x,), ((dim,), False))
        with threads(3):
            assert_kernel_matches(primitive, (x,), ((dim,), False))
            assert danlu.equal(alone, on_kernel(primitive, (x,), ((dim,), False)))


@pytest.mark.parametrize(("shape", "dim"), [((2**21, 2), 0), ((2, 2**21), 1)])
def test_long_sums_keep_their_precision_along_every_axis(shape, dim):
    assert danlu.full(shape, 0.1).sum(dim).tolist() == pytest.approx([2**21 / 10] * 2, rel=1e-6)


@pytest.mark.parametrize("primitive", [Amax, Amin, Max, Min])
def test_nan_wins_wherever_it_stands(primitive):
    x = random(70, 70)
    x.diagonal().fill_(math.nan)
    x[::2, -1] = math.nan
    for dim in (0, 1):
        assert_kernel_matches(primitive, (x,), ((dim,), False))


@pytest.mark.parametrize("value", [0.0, -math.inf, math.inf])
def test_the_first_of_equal_elements_is_found(value):
    x = danlu.full((40, 40), value)
    assert {position for dim in (0, 1) for position in (*x.argmax(dim).tolist(), *x.argmin(dim).tolist())} == {0}


@pytest.mark.parametrize("channels", [3, 70, 1100])
def test_the_largest_point_is_found_in_channels_last_and_its_gradient_lies_so_too(channels):
    x = random(9, 40, channels).round().mT
    x[0, 2, 7:9] = float("nan")
    values, indices = x.requires_grad_().max(2)
    assert indices.tolist() == x.detach().numpy().argmax(2).tolist()
    (gradient,) = danlu.autograd.grad(values, x, danlu.ones(9, channels))
    assert gradient.stride() == x.stride()
    assert gradient.equal(danlu.nn.functional.one_hot(indices, 40).float())
