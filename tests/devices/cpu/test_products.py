import itertools

import numpy as np
import pytest
from support.compare import assert_same
from support.paths import normal

import danlu
from danlu._native.convolution import vector_bytes
from danlu._native.products import MatrixProduct

F = danlu.nn.functional
DTYPES = ["float32", "float64", "bfloat16"]
LAYOUTS = {
    "rows": lambda x: x,
    "columns": lambda x: x.mT.contiguous().mT,
    "gaps": lambda x: danlu.stack([x, x], -1)[..., 0],
    "backwards": lambda x: x[..., ::-1, :].contiguous()[..., ::-1, :],
    "repeated": lambda x: x[..., :1, :].expand(x.shape),
}


def whole(*shape, dtype="float32"):
    """Small whole numbers, whose sums are exact in any order."""
    return danlu.tensor(np.random.default_rng(sum(shape)).integers(-3, 4, shape)).to(getattr(danlu, dtype))


def values(x):
    return x.double().numpy()


def rounded(array, like):
    return values(danlu.tensor(array).to(like.dtype))


def assert_product(a, b):
    """The sum is exact, and so is rounded once at most."""
    np.testing.assert_array_equal(values(a @ b), rounded(values(a) @ values(b), a), f"{a.shape} {b.shape}")


@pytest.fixture(params=[1, 3])
def threads(request):
    before = danlu._native.thread_count()
    danlu._native.set_thread_count(request.param)
    yield
    danlu._native.set_thread_count(before)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("k", [5, 200])
def test_every_partial_tile_is_right_and_stays_inside_the_output(dtype, k):
    lanes, guard = vector_bytes // (8 if dtype == "float64" else 4), 16
    a, b, bias = whole(14, k, dtype=dtype), whole(5 * lanes, k, dtype=dtype), whole(5 * lanes, dtype=dtype)
    expected = rounded(values(a) @ values(b).T + values(bias), a)
    room = danlu.empty(expected.size + 2 * guard, dtype=a.dtype)
    for m, n in itertools.product(range(1, 15), range(1, 5 * lanes + 1)):
        MatrixProduct(a.dtype._code, (), m, n, k, (k, 1), (1, k)).kernel()(a, b, bias, room.fill_(0.5)[guard:])
        found = values(room)
        assert np.array_equal(found[guard : guard + m * n].reshape(m, n), expected[:m, :n]), (m, n)
        assert np.count_nonzero(found == 0.5) == found.size - m * n, (m, n)


@pytest.mark.parametrize(("left", "right"), list(itertools.product(LAYOUTS, repeat=2)))
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_any_strides_give_the_same_product(left, right, dtype):
    for m, n, k in [
        (1, 1, 37),
        (1, 70, 130),
        (70, 1, 130),
        (4, 35, 300),
        (35, 3, 300),
        (33, 81, 530),
        (9, 9, 1),
        (35, 47, 69),
    ]:
        assert_product(LAYOUTS[left](whole(m, k, dtype=dtype)), LAYOUTS[right](whole(k, n, dtype=dtype)))


@pytest.mark.parametrize("layout", ["rows", "columns"])
@pytest.mark.parametrize(
    "shape",
    [
        (1600, 40, 70),
        (50, 700, 600),
        (15, 80, 2101),
        (96, 16, 1100),
        (24, 150, 1031),
        (20, 30, 20_000),
        (2, 900, 4203),
        (9, 900, 700),
        (1500, 1, 900),
    ],
    ids=str,
)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_products_beyond_one_block_are_right(threads, shape, layout, dtype):
    m, n, k = shape
    assert_product(LAYOUTS[layout](whole(m, k, dtype=dtype)), LAYOUTS[layout](whole(k, n, dtype=dtype)))


@pytest.mark.parametrize("dtype", DTYPES)
def test_batches_broadcast(threads, dtype):
    assert_product(whole(5, 1, 40, 64, dtype=dtype), whole(7, 64, 50, dtype=dtype).mT.contiguous().mT)
    assert_product(whole(2, 200, 200, dtype=dtype), whole(2, 200, 200, dtype=dtype))
    assert_product(whole(900, 1, 3, 4, dtype=dtype), whole(2, 2, 4, dtype=dtype).mT)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_dot_product_of_every_length_is_right(dtype):
    for k in (*range(vector_bytes + 20), 40_003):
        assert_product(whole(1, k, dtype=dtype), whole(2, k, dtype=dtype)[1:].T)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("rows", [1, 20])
def test_an_empty_sum_is_the_bias(rows, dtype):
    bias = whole(70, dtype=dtype)
    assert F.linear(whole(rows, 0, dtype=dtype), whole(70, 0, dtype=dtype), bias).tolist() == [bias.tolist()] * rows


def test_an_odd_sum_of_bfloat16_reads_nothing_beside_its_terms():
    for k in (1, 7, 33):
        room = danlu.full((2, 60, 60), float("nan"), dtype=danlu.bfloat16)
        room[:, 1:41, 1 : 1 + k] = whole(2, 40, k)
        a, b = room[:, 1:41, 1 : 1 + k]
        assert_product(a, b.T)
        assert_product(a[:k].T, b[:k])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("rows", [9, 14])
def test_a_nan_reaches_only_its_own_row(rows, dtype):
    a = whole(rows, 40, dtype=dtype)
    a[4, 39] = float("nan")
    for b in (whole(40, 33, dtype=dtype), whole(3, 40, dtype=dtype).T):
        assert np.isnan(values(a @ b)).sum(1).tolist() == [0] * 4 + [b.shape[1]] + [0] * (rows - 5)


def test_a_long_sum_keeps_its_precision():
    x = danlu.full((2_000_000,), 0.1)
    assert (x @ x).item() == pytest.approx(20_000, rel=1e-4)


@pytest.mark.parametrize("dtype", [danlu.float32, danlu.float64, danlu.bfloat16], ids=str)
def test_a_broadcast_batch_of_tiny_matrices_is_right(dtype):
    for n in range(1, 10):
        a, b = (danlu.arange(n * 30) % 5).to(dtype).view(n, 1, 5, 2, 3), danlu.arange(n * 12).to(dtype) % 3
        for right in (b.view(4, 1, 3, n), b.view(4, 1, n, 3).mT):
            assert (a @ right).equal((a.unsqueeze(-1) * right.unsqueeze(-3)).sum(-2))


def test_rows_that_another_thread_takes_over_keep_their_bits(threads):
    a, b = normal(401, 300), normal(300, 333, seed=1)
    first = a @ b
    assert all(danlu.equal(a @ b, first) for _ in range(30))
    assert_same(first, (a.double() @ b.double()).float(), 20)
