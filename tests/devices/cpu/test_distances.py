import pytest
from support.compare import assert_same
from support.paths import assert_paths_agree, normal, threads

import danlu
from danlu._ops.distance_matrix import AllDistances


def exact(a, b, p):
    return danlu.cdist(a, b, p, "donot_use_mm_for_euclid_dist")


@pytest.mark.parametrize("p", [1, 2])
@pytest.mark.parametrize(("a", "b"), [((1, 1), (1, 1)), ((2, 1, 9, 3), (3, 17, 3)), ((70, 600), (33, 600))])
def test_distances_agree_with_numpy(a, b, p):
    with threads(3):
        assert_paths_agree([AllDistances], lambda a, b: exact(a, b, p), normal(*a), normal(*b, seed=1))


@pytest.mark.parametrize("p", [1, 2])
def test_close_points_far_from_the_origin_keep_their_gradients(p):
    x = (normal(20, 5) + 1e5).requires_grad_()
    found, expected = exact(x, x, p), (x[:, None] - x).norm(p, -1)
    slopes = normal(20, 20)
    assert_same(found, expected)
    assert_same(danlu.autograd.grad(found, x, slopes), danlu.autograd.grad(expected, x, slopes))
