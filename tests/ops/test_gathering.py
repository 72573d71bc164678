import pytest

import danlu


def test_a_sparse_gradient_of_gather_equals_the_dense_one():
    x, index = danlu.arange(12.0).view(3, 4).requires_grad_(), danlu.tensor([[1, 1], [3, 0]])
    dense, sparse = (
        danlu.autograd.grad(x.gather(1, index, sparse_grad=flag).square().sum(), x)[0] for flag in (False, True)
    )
    assert sparse.is_sparse
    assert danlu.equal(sparse.to_dense(), dense)


def test_one_hot_names_the_class_that_does_not_fit():
    with pytest.raises(RuntimeError, match=r"from 0 to num_classes - 1 = 2, but index 7"):
        danlu.nn.functional.one_hot(danlu.tensor([1, 7]), 3)


@pytest.mark.parametrize(
    "product",
    [
        lambda x: x.new_ones(2).scatter_reduce(0, danlu.tensor([0, 1, 0, 0, 1, 0, 0]), x, "prod"),
        lambda x: x.new_ones(2).index_reduce(0, danlu.tensor([0, 1, 0, 0, 1, 0, 0]), x, "prod", include_self=False),
        lambda x: danlu.stack([x[[0, 2, 3, 5, 6]].view(1, 5).prod(), x[[1, 4]].prod(0)]),
    ],
)
@pytest.mark.parametrize("values", [[0, 2, 3, 4, 0, 5, 6], [0, 0, 3, 0, 0, 5, 6], [0, 2, 0, 4, 7, 0, 6]])
def test_a_product_has_three_right_derivatives_at_zero_factors(product, values):
    def derivatives(function):
        x = danlu.tensor(values, dtype=danlu.float64, requires_grad=True)
        y, found = function(x), []
        for order in range(3):
            (y,) = danlu.autograd.grad((y * (danlu.arange(len(y)) + order + 1)).sum(), x, create_graph=True)
            found.append(y.tolist())
        return found

    assert derivatives(product) == derivatives(lambda x: danlu.stack([x[0] * x[2] * x[3] * x[5] * x[6], x[1] * x[4]]))
