import math

import numpy as np
import pytest
from support.paths import assert_paths_agree, insisting, normal, rules_replaced, threads

import danlu
from danlu import linalg
from danlu._devices.cpu.linalg import _TASKS
from danlu._ops.linalg.lu import LuFactor

SIZES = [1, 2, 3, 4, 8, 15, 17, 32, 33, 70, 200]


@pytest.fixture(autouse=True)
def _on_kernels():
    with threads(3), rules_replaced(list(_TASKS), insisting):
        yield


def assert_solves(a, x, b):
    """The residual is of the size of rounding, however ill-conditioned `a` is."""
    limit, (a, x, b) = 4 * danlu.finfo(x.dtype).eps, (own.double().numpy() for own in (a, x, b))
    assert np.linalg.norm(a @ x - b) <= limit * np.linalg.norm(a) * np.linalg.norm(x)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("batch", [(), (3, 7)])
@pytest.mark.parametrize("n", SIZES)
def test_solutions_leave_only_rounding(n, batch, dtype):
    a, b = normal(*batch, n, n, dtype=dtype), normal(*batch, n, 67, dtype=dtype)
    identity = danlu.eye(n, dtype=a.dtype)
    assert_solves(a, linalg.solve(a, b), b)
    assert_solves(a, linalg.solve(a, b[..., :3]), b[..., :3])
    assert_solves(a.mT, linalg.inv(a.mT), identity)
    positive = a @ a.mT + identity
    factor = linalg.cholesky(positive)
    assert_solves(factor, factor.mT, positive)
    assert_solves(positive, danlu.cholesky_solve(b, factor), b)
    assert_solves(factor.mT, linalg.solve_triangular(factor.mT, b[..., :1], upper=True), b[..., :1])


@pytest.mark.parametrize("shape", [(3, 5, 70), (70, 5), (40, 90), (2, 90, 40), (33, 33)])
def test_the_pivots_are_those_of_the_reference(shape):
    assert_paths_agree([LuFactor], linalg.lu_factor, normal(*shape, dtype="float64"), tolerance=1000)


@pytest.mark.parametrize("n", [3, 70])
def test_the_other_triangle_is_never_read(n):
    lower, b = normal(n, n).tril() / n + 2 * danlu.eye(n), normal(n, 4)
    spoilt = lower + danlu.full((n, n), math.nan).triu(1)
    for function in (
        linalg.cholesky,
        lambda a: danlu.cholesky_solve(b, a),
        lambda a: linalg.solve_triangular(a, b, upper=False),
        lambda a: linalg.solve_triangular(a.mT, b, upper=True),
    ):
        assert danlu.equal(function(spoilt), function(lower))


@pytest.mark.parametrize(("n", "place"), [(3, 0), (4, 3), (50, 0), (50, 31), (50, 32), (50, 49)])
def test_a_failure_is_located_in_any_block_and_spares_the_other_matrices(n, place):
    a = danlu.eye(n).repeat(9, 1, 1)
    a[1, place, place] = 0
    for function in (linalg.inv_ex, linalg.cholesky_ex, linalg.lu_factor_ex):
        result, *_, info = function(a)
        assert info.tolist() == [0, place + 1, *[0] * 7] and danlu.equal(result[::2], a[::2])
        with pytest.raises(linalg.LinAlgError, match=f"matrix 1 of the batch .* {place + 1} is"):
            function(a, check_errors=True)


@pytest.mark.parametrize("n", [2, 3, 4, 8])
def test_a_repeated_row_or_column_of_small_integers_is_found_singular(n):
    a = danlu.tensor(np.random.default_rng(n).integers(-5, 10, (100, n, n))).float()
    a[:, -1] = a[:, 0]
    assert linalg.inv_ex(a).info.all() and linalg.inv_ex(a.mT).info.all() and not linalg.det(a).any()


def test_a_determinant_may_leave_the_range_on_the_way():
    a = danlu.tensor([1e300] * 3 + [-1e-300] * 3, dtype=danlu.float64).diag()
    assert linalg.det(a).item() == pytest.approx(-1)
    sign, logarithm = linalg.slogdet(a[:4, :4])
    assert (sign.item(), logarithm.item()) == (-1, pytest.approx(600 * math.log(10)))
