import itertools

import pytest
from support import layouts
from support.paths import assert_paths_agree, channels_last, normal, threads

import danlu
from danlu._ops.joining import Cat, Stack
from danlu._ops.padding import ConstantPad, RepeatingPad

F = danlu.nn.functional
PRIMITIVES = (Cat, Stack, ConstantPad, RepeatingPad)
JOINS = {
    **{
        f"cat {dim}": lambda a, b, dim=dim: danlu.cat([a, b.narrow(dim, 1, 1), a.narrow(dim, 0, 0), b], dim)
        for dim in range(4)
    },
    **{f"stack {dim}": lambda a, b, dim=dim: danlu.stack([a, b, a], dim) for dim in (0, 2, 4)},
    "mixed dtypes": lambda a, b: danlu.cat([a.double(), b], 1),
    "pad": lambda a, b: F.pad(a, (1, 2, 3, 0, 0, 1), value=2.5) * b.sum(),
    "pad and cut": lambda a, b: F.pad(a + b, (-1, 2, 1, -2)),
}
every_join = pytest.mark.parametrize("join", JOINS.values(), ids=JOINS)


@every_join
@pytest.mark.parametrize("layout", [danlu.clone, channels_last, layouts.strided, layouts.private])
def test_every_layout_agrees_with_numpy(join, layout):
    for shape in [(2, 3, 4, 5), (2, 20, 11, 12)]:
        assert_paths_agree(PRIMITIVES, join, layout(normal(*shape)), normal(*shape, seed=2))


@every_join
def test_threads_agree_with_numpy(join):
    with threads(3):
        assert_paths_agree(PRIMITIVES, join, normal(2, 20, 51, 50), normal(2, 20, 51, 50, seed=2))


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
def test_every_width_of_a_repeating_border_agrees_with_numpy(mode):
    x = layouts.strided(normal(2, 3, 4, 6))
    for widths in itertools.product(range(-2, 6), repeat=2):
        assert_paths_agree(PRIMITIVES, lambda x, widths=widths: F.pad(x, (*widths, 2, 1), mode), x)


def test_a_private_layout_passes_through_concatenation_and_padding():
    x = layouts.private(normal(2, 8, 3, 3))
    for result in (danlu.cat([x, x], 1), F.pad(x, (1, 1, 1, 1)), F.pad(x, (1, 1, 1, 1), "reflect")):
        assert result._spec.is_channels_last
        assert result.is_contiguous()


def test_many_single_elements_are_stacked_in_order():
    assert danlu.stack([danlu.tensor(i) for i in range(300)]).tolist() == list(range(300))


@pytest.mark.parametrize("count", [1, 3])
def test_thin_borders_of_a_large_tensor_are_all_written(count):
    with threads(count):
        assert_paths_agree(PRIMITIVES, lambda x: F.pad(x, (1, 2, 2, 1), mode="reflect"), normal(1, 7, 200, 190))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("count", [2, 3, 4, 5])
def test_a_stack_along_the_last_dimension_agrees_with_numpy(count, dtype):
    with threads(3):
        for length in (5, 37, 100_003):
            parts = [normal(length + 1, dtype=dtype, seed=seed)[1:] for seed in range(count)]
            assert_paths_agree(PRIMITIVES, lambda *parts: danlu.stack(parts, -1), *parts)


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
def test_narrow_borders_that_move_with_their_rows_agree_with_numpy(mode):
    x = normal(2, 3, 4, 9)
    for widths in itertools.product((-2, 0, 1, 3, 8), repeat=2):
        assert_paths_agree(PRIMITIVES, lambda x, widths=widths: F.pad(x, (*widths, 2, 1), mode), x)
    with threads(3):
        assert_paths_agree(PRIMITIVES, lambda x: F.pad(x, (2, 3), mode), normal(1, 1, 200_000))
