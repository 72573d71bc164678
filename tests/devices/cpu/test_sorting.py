import numpy as np
import pytest
from support.paths import assert_paths_agree, normal, threads

import danlu
from danlu._ops.sorting import Sort, Topk, UnstableSort

PRIMITIVES = (Sort, UnstableSort, Topk)
both_ways = pytest.mark.parametrize("descending", [False, True])


@both_ways
@pytest.mark.parametrize("dim", [0, 1, 2])
def test_distinct_values_agree_with_numpy_on_threads(descending, dim):
    x = normal(7, 200, 9, dtype="float64")
    with threads(3):
        assert_paths_agree(PRIMITIVES, lambda x: x.sort(dim, descending), x)
        for k in (1, 3, 7):
            assert_paths_agree(PRIMITIVES, lambda x, k=k: x.topk(k, dim, descending), x)


@both_ways
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_stable_sort_keeps_ties_zeros_and_nans_in_order(descending, dtype):
    x = normal(3, 100, dtype=dtype).round()
    x[:, ::9], x[:, 1::17], x[:, 2::23] = float("nan"), -float("inf"), -float("nan")
    assert_paths_agree(PRIMITIVES, lambda x: x.sort(descending=descending, stable=True), x)


@both_ways
def test_the_best_of_a_long_line_count_nan_as_the_largest(descending):
    x = normal(3, 1000)
    x[0, 0] = x[1, 700] = x[2, :500] = float("nan")
    np.testing.assert_array_equal(
        x.topk(4, largest=descending)[0].numpy(), x.sort(descending=descending)[0][:, :4].numpy()
    )


@both_ways
def test_integers_sort_up_to_their_limits(descending):
    values = [2**63 - 1, 0, -(2**63), 5, -1, 2**63 - 2, 5]
    found, positions = danlu.tensor(values).sort(descending=descending)
    assert found.tolist() == sorted(values, reverse=descending)
    np.testing.assert_array_equal(np.array(values)[positions.numpy()], found.numpy())


@both_ways
@pytest.mark.parametrize("length", [1, 8, 9, 63, 511])
def test_the_few_best_of_a_short_line_are_found_among_ties_and_near_ties(descending, length):
    x = normal(6, length, dtype="float64")
    x = danlu.cat([x, x.round(), 1 + x * 1e-14, x.masked_fill(x > 1, float("nan"))])
    for k in range(1, min(length, 9) + 1):
        found, positions = x.topk(k, largest=descending)
        np.testing.assert_array_equal(found.numpy(), x.sort(descending=descending)[0][:, :k].numpy())
        np.testing.assert_array_equal(found.numpy(), x.gather(1, positions).numpy())
        assert all(len(set(row)) == k for row in positions.tolist())


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
@both_ways
def test_a_long_stable_sort_keeps_equal_values_in_order(dtype, descending):
    special = [float("nan"), float("inf"), -float("inf"), -0.0, 0.0, 1e-42, -1e-42, 1 + 2**-23, 1, -1, -1 - 2**-23]
    x = danlu.cat([(normal(3, 700) * 20).round(), normal(3, 300), danlu.tensor([special * 2] * 3)], 1)
    x = (x.nan_to_num(0, 2**40, -(2**50)) if dtype == "int64" else x).to(getattr(danlu, dtype))
    expected = Sort().compute(np, x.numpy(), dim=1, descending=descending, count=x.shape[1])[1]
    assert x.argsort(descending=descending, stable=True).tolist() == expected.tolist()
