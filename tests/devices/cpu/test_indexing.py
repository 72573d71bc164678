import numpy as np
import pytest
from support import layouts
from support.compare import assert_same
from support.paths import assert_paths_agree, normal, threads

import danlu
from danlu._ops.embedding import Embedding
from danlu._ops.entries import IndexAdd, IndexCopy, IndexSelect
from danlu._ops.gathering import Gather, Scatter, ScatterAdd
from danlu._ops.indexing import Index, IndexPut

F = danlu.nn.functional
PRIMITIVES = (Index, IndexPut, IndexSelect, IndexCopy, IndexAdd, Embedding, Gather, Scatter, ScatterAdd)


def places(*shape, below, low=0):
    return danlu.tensor(np.random.default_rng(shape).integers(low, below, shape))


def backwards(x, dim):
    return danlu.arange(x.size(dim) - 1, -1, -1)


USES = {
    "rows": lambda x: x[places(2, 5, low=-len(x), below=len(x))],
    "neighbouring indices": lambda x: x[:, places(4, 1, below=x.size(1)), places(6, below=x.size(2))],
    "separated indices": lambda x: x[places(6, below=len(x)), :, places(6, below=x.size(2)).int()],
    "mask": lambda x: x[x > 0],
    "put a number": lambda x: x.index_fill(1, places(3, below=x.size(1)), 2.5),
    "put broadcast values": lambda x: x.index_put((backwards(x, 0)[:2],), x[0, 0]),
    "accumulate": lambda x: x.index_put((places(len(x), below=len(x)),), x, accumulate=True),
    "select": lambda x: x.index_select(2, places(2 * x.size(2), below=x.size(2))),
    "copy": lambda x: x.index_copy(1, backwards(x, 1), x),
    "add": lambda x: x.index_add(1, places(x.size(1), below=x.size(1)), x),
    "embedding": lambda x: F.embedding(places(3, 400, below=x.size(1)), x[0]),
    "gather": lambda x: x.gather(1, places(2, 9, x.size(2), below=x.size(1))),
    "gather expanded": lambda x: x.gather(0, places(4, 1, 1, below=len(x)).expand(4, *x.shape[1:])),
    "scatter": lambda x: x.scatter(2, backwards(x, 2).expand(x.shape), x),
    "scatter add": lambda x: x.scatter_add(2, places(*x.shape, below=x.size(2)), x),
}
every_use = pytest.mark.parametrize("use", USES.values(), ids=USES)


@every_use
@pytest.mark.parametrize("layout", [danlu.clone, layouts.strided, layouts.private])
def test_every_layout_agrees_with_numpy(use, layout):
    for shape in [(3, 5, 2), (4, 3, 19)]:
        assert_paths_agree(PRIMITIVES, use, layout(normal(*shape)))
    assert_paths_agree(PRIMITIVES, use, layout(normal(3, 4, 5, dtype="float64")))


@every_use
def test_threads_agree_with_numpy(use):
    with threads(3):
        assert_paths_agree(PRIMITIVES, use, normal(9, 110, 101))


@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "int32", "int64"])
def test_every_width_of_element_is_moved_whole(dtype):
    x, index = (normal(5, 7) * 3).to(getattr(danlu, dtype)), places(4, below=5)
    expected = x.numpy().copy()
    np.testing.assert_array_equal(x[index].numpy(), expected[index.numpy()])
    x[:, index], expected[:, index.numpy()] = 1, 1
    np.testing.assert_array_equal(x.numpy(), expected)


def test_the_last_write_to_a_place_stays():
    x = danlu.zeros(2)
    x[danlu.tensor([[0, 1], [1, 0]])] = danlu.tensor([[1.0, 3.0], [2.0, 4.0]]).T
    assert x.tolist() == [4, 3]


@pytest.mark.parametrize("bad", [4, -5, 2**63 - 1, -(2**63)])
def test_a_bad_index_is_named_and_nothing_is_written(bad):
    x, index = danlu.zeros(4, 3), danlu.tensor([0, 1, bad])
    message = f"index {bad} is out of bounds for dimension 0 with size 4"
    with pytest.raises(IndexError, match=message):
        x[index]
    with pytest.raises(IndexError, match=message):
        x[index] = 1
    with pytest.raises(IndexError, match=message):
        x.index_add_(0, index, danlu.ones(3, 3))
    with pytest.raises(RuntimeError, match=message):
        x.scatter_(0, index.view(1, 3), 1)
    assert not x.any()


def test_threads_that_divide_the_table_add_every_short_row_once():
    index = places(3000, below=70)
    with threads(3):
        assert_paths_agree(PRIMITIVES, lambda x: x[:70].index_add(0, index, x), normal(3000, 40))


@pytest.mark.parametrize("skew", [lambda i: i * 0, lambda i: i.clamp_min(60), lambda i: i - 70, lambda i: i.sort()[0]])
def test_the_threads_ranges_cover_the_table_however_the_index_is_spread(skew):
    index, rows = skew(places(3000, below=70)).view(60, 50).T, normal(50, 60, 40).round()
    expected = np.zeros((70, 40), np.float32)
    np.add.at(expected, index.numpy(), rows.numpy())
    with threads(3):
        np.testing.assert_array_equal(danlu.zeros(70, 40).index_put_((index,), rows, True).numpy(), expected)


@pytest.mark.parametrize("mode", [lambda step: step, danlu.compile, danlu.hybridize])
def test_sums_into_16_bit_floats_are_rounded_once(mode):
    @mode
    def step(total, index, terms):
        return total.index_add(0, index, terms), total.index_add_(0, index, terms).clone()

    for dtype in (danlu.bfloat16, danlu.float16) * 3:
        total, terms = danlu.full((3, 2), 2048.0, dtype=dtype).T, danlu.ones(64, 3, dtype=dtype)
        for found in (*step(total, danlu.zeros(64, dtype=danlu.int64), terms), total):
            assert found.tolist() == [[2112] * 3, [2048] * 3]


@pytest.mark.parametrize("reduce", ["sum", "prod", "mean", "amax", "amin"])
@pytest.mark.parametrize("include_self", [False, True])
def test_an_expanded_index_reduces_as_its_copy_does(reduce, include_self):
    def results(index):
        x, source = normal(2, 50, 20).requires_grad_(), (1 + normal(2, 3000, 20, seed=1) / 50).requires_grad_()
        y = x.scatter_reduce(-2, index, source, reduce, include_self=include_self)
        with danlu.no_grad():
            untracked = x.detach().scatter_reduce(-2, index, source.detach(), reduce, include_self=include_self)
        return y, untracked, danlu.autograd.grad(y.square().sum(), (x, source))

    index = (danlu.arange(3000) * 7 % 45).view(1, -1, 1).expand(2, -1, 20)
    with threads(3):
        assert_same(results(index), results(index.contiguous()))
