import pytest
from support.compare import assert_same
from support.paths import assert_paths_agree, normal, threads

import danlu
from danlu._ops.distance_matrix import AllDistances, GapSums


def exact(a, b, p):
    return danlu.cdist(a, b, p, "donot_use_mm_for_euclid_dist")


@pytest.mark.parametrize("p", [1, 2])
@pytest.mark.parametrize(("a", "b"), [((1, 1), (1, 1)), ((2, 1, 9, 3), (3, 17, 3)), ((70, 600), (33, 600))])
def test_distances_agree_with_numpy(a, b, p):
    with threads(3):
        assert_paths_agree([AllDistances, GapSums], lambda a, b: exact(a, b, p), normal(*a), normal(*b, seed=1))


@pytest.mark.parametrize("p", [1, 2])
def test_close_points_far_from_the_origin_keep_their_gradients(p):
    x = (normal(20, 5) + 1e5).requires_grad_()
    found, expected = exact(x, x, p), (x[:, None] - x).norm(p, -1)
    slopes = normal(20, 20)
    assert_same(found, expected)
    assert_same(danlu.autograd.grad(found, x, slopes), danlu.autograd.grad(expected, x, slopes))


@pytest.mark.parametrize("dtype", [danlu.float16, danlu.float32, danlu.float64])
def test_points_that_all_but_touch_push_each_other_with_a_unit_force(dtype):
    x = danlu.tensor([[0, 1000], [danlu.finfo(dtype).eps ** 2, 1000], [0, 0]], dtype=dtype, requires_grad=True)
    danlu.pdist(x).sum().backward()
    assert_same(x.grad, danlu.tensor([[-1, 1], [1, 1], [0, -2]], dtype=dtype))


@pytest.mark.parametrize("p", [1, 2])
def test_distances_have_second_derivatives(p):
    a, b = (x.double().requires_grad_() for x in (normal(2, 3, 2), normal(4, 2, seed=1)))
    assert danlu.autograd.gradgradcheck(lambda a, b: exact(a, b, p), (a, b))


def test_pdist_maps_over_a_batch():
    x = normal(2, 4, 3)
    assert_same(danlu.func.vmap(danlu.pdist)(x), danlu.stack([danlu.pdist(one) for one in x]))
