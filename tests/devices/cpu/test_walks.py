import itertools

import numpy as np
import pytest
from support import layouts
from support.calls import assert_kernel_matches, on_kernel, on_numpy, random
from support.compare import assert_same, values
from support.paths import threads

import danlu
from danlu._core import dtypes
from danlu._core.primitives import Add, Cast, Copy, Fill
from danlu._ops.arithmetic import Addcmul

REAL_DTYPES = [d for d in dtypes.BY_NAME.values() if d._code >= 0 and not d.is_complex]
SIZES = (1, 2, 3, 5, 16, 17, 33, 70, 257, 2100)


def random_shape(rng, limit=30000):
    while np.prod(shape := rng.choice(SIZES, rng.integers(0, 5))) > limit:
        pass
    return shape.tolist()


def random_view(rng, shape, dtype):
    """A tensor of `shape` in some order of dimensions, perhaps with gaps or backwards, and the tensor it lies in."""
    order, steps = rng.permutation(len(shape)), rng.choice([1, 1, 1, 1, 2, -1], len(shape))
    pads = rng.choice([0, 0, 0, 1], len(shape))
    room = random(*[int(shape[d] * abs(steps[d]) + pads[d]) for d in order], dtype=dtype, seed=rng.integers(99))
    view = room.permute(np.argsort(order).tolist())
    return view[tuple(slice(int(pad), None) for pad in pads)][tuple(slice(None, None, int(s)) for s in steps)], room


def random_operand(rng, shape, dtype):
    own = [size if rng.random() < 0.75 else 1 for size in shape]
    return random_view(rng, own[rng.choice([0, 0, 0, 1]) :], dtype)[0]


@pytest.mark.parametrize("seed", range(8))
def test_any_strides_broadcasting_and_mix_of_dtypes_match_numpy(seed):
    rng = np.random.default_rng(seed)
    for _ in range(25):
        shape, kinds = random_shape(rng), rng.choice([danlu.float32] * 3 + [danlu.float64, danlu.int16], 2)
        inputs = (random_view(rng, shape, danlu.float32)[0], *[random_operand(rng, shape, kind) for kind in kinds])
        assert_kernel_matches(Addcmul, (*inputs, 0.5))


@pytest.mark.parametrize("seed", range(8))
def test_a_write_through_any_view_changes_exactly_its_elements(seed):
    rng = np.random.default_rng(seed)
    for _ in range(25):
        kinds = rng.choice([danlu.float32, danlu.float32, danlu.int64, danlu.int16, danlu.int8], 2)
        shape = random_shape(rng)
        (target, room), source = random_view(rng, shape, kinds[0]), random_operand(rng, shape, rng.choice(kinds))
        before, window, factor = values(room).copy(), values(target), source.to(target.dtype)
        old = window.copy()
        np.testing.assert_array_equal(values(target.mul_(factor)), old * values(factor))
        np.testing.assert_array_equal(
            values(target.copy_(source)), np.broadcast_to(values(source), shape).astype(old.dtype)
        )
        window[...] = old
        np.testing.assert_array_equal(values(room), before)


@pytest.mark.parametrize("dtype", [danlu.float32, danlu.float64, danlu.int16, danlu.uint8], ids=str)
def test_transposing_copy_is_right_at_every_partial_tile(dtype):
    whole = random(70, 70, dtype=dtype, low=0, high=250)
    for rows, columns in itertools.product([*range(1, 19), 33, 70], [2, 7, 8, 15, 16, 17, 65]):
        x = whole[:rows, :columns].t()
        np.testing.assert_array_equal(values(on_kernel(Copy, (x,), (x._spec.like(),))), values(x))


@pytest.mark.parametrize("source", REAL_DTYPES, ids=str)
def test_every_cast_matches_numpy(source):
    x = random(700, low=0, high=127, dtype=danlu.float64) * (random(700) > -3)
    x = on_numpy(Cast, (x,), (x._spec.like(dtype=source),))
    for target in REAL_DTYPES:
        assert_kernel_matches(Cast, (x,), (x._spec.like(dtype=target),), tolerance=0)


@pytest.mark.parametrize("narrow", [danlu.float16, danlu.bfloat16], ids=str)
def test_sixteen_bit_floats_widen_exactly_and_round_to_nearest_even(narrow):
    every = danlu.from_numpy(np.arange(2**16).astype(np.int16)).view(narrow)
    wide = on_numpy(Cast, (every,), (every._spec.like(dtype=danlu.float32),))
    np.testing.assert_array_equal(values(every.float()), values(wide))
    half_place = 2**12 if narrow is danlu.float16 else 2**15
    ties = (wide[:-1] + wide[1:]) / 2
    bits = [wide.view(danlu.int32) + half_place, *[ties.view(danlu.int32) + step for step in (-1, 0, 1)]]
    x = danlu.cat(bits).view(danlu.float32)
    np.testing.assert_array_equal(values(x.to(narrow)), values(on_numpy(Cast, (x,), (x._spec.like(dtype=narrow),))))


@pytest.mark.parametrize("dtype", REAL_DTYPES[:-1], ids=str)
def test_fill_stores_a_number_in_any_dtype(dtype):
    for value, length in itertools.product((True, 0, 3, 0.5, 2.75), (1, 67)):
        assert_kernel_matches(Fill, (value,), (danlu.empty(length, dtype=dtype)._spec,), tolerance=0)


def test_a_list_of_floats_is_rounded_to_float32_and_overflows_in_silence():
    assert danlu.tensor([1e300, -1e300, 0.1]).tolist() == [float("inf"), -float("inf"), 0.10000000149011612]


def test_a_result_stays_in_the_private_order_of_its_input():
    plain = random(2, 20, 3, 5)
    x = layouts.private(plain)
    for function in (
        danlu.relu,
        danlu.clone,
        danlu.Tensor.double,
        lambda x: plain * x,
        lambda x: x + plain[0, :, :1, :1],
    ):
        result = function(x)
        assert result._spec.is_channels_last and result.is_contiguous()
        assert_same(result, function(plain), 0)


@pytest.mark.parametrize("count", [2, 5])
def test_threads_share_a_walk_without_gaps(count):
    x, y = random(7, 310, 330), random(330, 310)
    with threads(count):
        for other in (x, y.t(), y[:, 0], y[0, :, None], 2.0):
            assert_kernel_matches(Add, (x, other))


@pytest.mark.parametrize("columns", [15, 16, 63, 64, 65, 79, 255, 256, 8192, 8193])
def test_rows_with_gaps_reversed_rows_and_broadcast_rows_are_walked_whole(columns):
    rows = 40000 // columns + 1
    x = random(2, rows, columns + 3)[..., 1:-2]
    for other in (random(rows, 1), random(2, 1, 1), random(columns), random(rows, columns), x[..., ::-1]):
        np.testing.assert_array_equal(values(x * other), values(x) * values(other))
        np.testing.assert_array_equal(values(x > other), values(x) > values(other))
        np.testing.assert_array_equal(values(danlu.empty_like(x).copy_(other)), values(other.expand_as(x)))
        np.testing.assert_array_equal(values(danlu.where(other > 0, x, 2.0)), np.where(values(other) > 0, values(x), 2))


@pytest.mark.parametrize("count", [1, 3])
def test_long_walks_give_the_same_result_in_either_direction(count):
    x, bias = random(1001, 333), random(333)
    expected = values(x)
    with threads(count):
        for _ in range(3):  # each walk turns round where the last one ended
            expected = expected + values(bias)
            np.testing.assert_array_equal(values(x.add_(bias)), expected)


@pytest.mark.parametrize("dtype", [danlu.uint8, danlu.int16, danlu.float32, danlu.float64], ids=str)
def test_a_transposing_copy_is_right_for_few_lines_and_for_every_edge(dtype):
    for rows in (2, 3, 4, 5, 9, 16, 17, 70, 300):
        for columns in (2, 3, 4, 7, 33, 290):
            x = (danlu.arange(rows * (columns + 1)) % 251).to(dtype)
            for matrix in (x[: rows * columns].view(rows, columns), x.view(rows, -1)[:, 1:]):
                assert (matrix.T.contiguous().numpy() == matrix.numpy().T).all()
