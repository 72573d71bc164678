import copy
import io
import pickle

import numpy as np
import pytest
import torch
from support.compare import assert_same, flatten

import danlu

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

INDICES = [[2, 0, 1, 2, 0], [1, 3, 0, 1, 0]]  # out of order, and (2, 1) twice
VALUES = [1.5, -2.0, 3.0, 0.25, 0.75]


def sparse(lib, values=VALUES, **options):
    return lib.sparse_coo_tensor(INDICES, values, (3, 4, *np.shape(values)[1:]), **options)


def dense(lib, *shape):
    return lib.tensor(np.random.default_rng(0).standard_normal(shape), dtype=lib.float32)


def other(lib):
    return lib.sparse_coo_tensor([[0, 1, 2], [3, 2, 1]], [4.0, 5.0, 6.0], (3, 4))


def hybrid(lib):
    return sparse(lib, dense(lib, 5, 2).tolist())


def seen(result):
    """Tensors as their layout and their dense values."""
    return [(str(y.layout), y.to_dense()) if hasattr(y, "layout") else y for y in flatten(result)]


EXPRESSIONS = {
    "parts": lambda lib, s: (s._indices(), s._values(), s._nnz(), s.is_coalesced(), s.sparse_dim(), s.dense_dim()),
    "coalesce": lambda lib, s: ((c := s.coalesce()).indices(), c.values(), c.is_coalesced()),
    "inferred size": lambda lib, s: lib.sparse_coo_tensor(INDICES, [1, 2, 3, 4, 5]),
    "size alone": lambda lib, s: lib.sparse_coo_tensor(size=(2, 3)),
    "legacy": lambda lib, s: (lib.sparse.FloatTensor(s._indices(), s._values(), s.shape), lib.sparse.LongTensor(2, 3)),
    "to_sparse": lambda lib, s: [(t := s.to_dense().to_sparse(n), t.indices(), t.values()) for n in (1, 2)],
    "scalar": lambda lib, s: (t := lib.tensor(2.0).to_sparse(), t._nnz()),
    "sparse_mask": lambda lib, s: dense(lib, 3, 4).sparse_mask(s.coalesce()),
    "casts": lambda lib, s: (s.double(), s.coalesce().long(), s.clone(), s.detach()),
    "sums": lambda lib, s: (s + other(lib), s - s, dense(lib, 3, 4) + s, dense(lib, 3, 4).add(s, alpha=-2)),
    "scaling": lambda lib, s: (s * 2, 3 * s, s / 4, -s, s * lib.tensor(2.0), s * dense(lib, 4), s * other(lib)),
    "functions": lambda lib, s: (s.abs(), s**2, s.pow(3), s.tanh(), s.abs().sqrt(), s.norm()),
    "in place": lambda lib, s: (s.mul_(2).add_(other(lib)).div_(3), other(lib).zero_(), dense(lib, 3, 4).sub_(s)),
    "transpose": lambda lib, s: (s.t(), s.T, hybrid(lib).transpose(0, 1)),
    "cat": lambda lib, s: [lib.cat([s, other(lib)], dim) for dim in (0, 1)],
    "sum": lambda lib, s: (s.sum(), s.sum(1), s.sum(0, keepdim=True), lib.sparse.sum(s), lib.sparse.sum(s, -1)),
    "hybrid sum": lambda lib, s: [lib.sparse.sum(hybrid(lib), dims) for dims in (2, (0, 2), (0, 1))],
    "mm": lambda lib, s: (
        s @ dense(lib, 4, 2),
        lib.spmm(s, dense(lib, 4, 19)),
        dense(lib, 2, 3) @ s,
        s @ dense(lib, 4),
    ),
    "sparse mm": lambda lib, s: (lib.sparse.mm(s, other(lib).t()), lib.mm(s.t(), s)),
    "addmm": lambda lib, s: [f(dense(lib, 3, 2), s, dense(lib, 4, 2), beta=2) for f in (lib.addmm, lib.sparse.addmm)],
    "softmax": lambda lib, s: (lib.sparse.softmax(s, 1), *[lib.sparse.log_softmax(hybrid(lib), d) for d in (0, 2)]),
    "printing": lambda lib, s: [
        repr(t) for t in (s, s.double(), hybrid(lib), s.clone().zero_(), s.requires_grad_(), s * 2)
    ],
}

# Functions of a sparse matrix (3, 4) and a dense one (4, 2)
DIFFERENTIABLE = {
    "mm": lambda lib, s, d: lib.mm(s, d),
    "sparse.mm": lambda lib, s, d: lib.sparse.mm(s, d),
    "dense @ sparse": lambda lib, s, d: d.T @ s.t(),
    "sparse @ sparse": lambda lib, s, d: lib.sparse.mm(s, s.t()).to_dense() * d.sum(),
    "to_dense": lambda lib, s, d: s.to_dense() @ d,
    "values": lambda lib, s, d: s.coalesce().values() @ d,
    "mul": lambda lib, s, d: (s * dense(lib, 3, 4) * 2).to_dense() @ d,
    "add": lambda lib, s, d: d[:3, :1].expand(3, 4) + s,
    "sum": lambda lib, s, d: lib.sparse.sum(s, 0).to_dense() @ d + lib.sparse.sum(s),
    "softmax": lambda lib, s, d: lib.sparse.mm(lib.sparse.softmax(s, 1), d),
    "to_sparse": lambda lib, s, d: lib.mm(d.T.relu().to_sparse(), s.to_dense().T),
}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_results_are_pytorchs(name):
    found, expected = (seen(EXPRESSIONS[name](lib, sparse(lib))) for lib in (danlu, torch))
    if name == "printing":
        assert found == expected
    assert_same(found, expected)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_gradients_reach_the_values_and_the_dense_operand_as_pytorchs_do(name):
    def gradients(lib):
        values, d = lib.tensor(VALUES, requires_grad=True), dense(lib, 4, 2).requires_grad_()
        y = DIFFERENTIABLE[name](lib, lib.sparse_coo_tensor(INDICES, values, (3, 4)), d)
        return y, lib.autograd.grad(y.sin().sum(), (values, d))

    assert_same(gradients(danlu), gradients(torch))


@pytest.mark.parametrize("name", ["mm", "sparse.mm", "to_dense", "values"])
def test_a_sparse_leaf_accumulates_pytorchs_gradient(name):
    def gradient(lib):
        leaf = lib.nn.Parameter(sparse(lib))
        for _ in range(2):
            DIFFERENTIABLE[name](lib, leaf, dense(lib, 4, 2)).sin().sum().backward()
        return seen(leaf.grad)

    assert_same(gradient(danlu), gradient(torch))


@pytest.mark.parametrize("dtype", [danlu.float64, danlu.complex128])
def test_the_product_has_second_derivatives(dtype):
    def product(values, d):
        return danlu.sparse.mm(danlu.sparse_coo_tensor(INDICES, values, (3, 4)), d)

    factor = 1 + 0.5j if dtype.is_complex else 1
    inputs = [(x * factor).to(dtype).requires_grad_() for x in (danlu.tensor(VALUES), dense(danlu, 4, 2))]
    assert danlu.autograd.gradcheck(product, inputs)
    assert danlu.autograd.gradgradcheck(product, inputs)


def test_a_dense_factor_of_a_sparse_tensor_gets_a_dense_gradient():
    d = dense(danlu, 12).requires_grad_()
    danlu.sparse.sum(sparse(danlu) * d.view(3, 4)).backward()
    assert_same(d.grad, sparse(danlu).to_dense().flatten())


def test_a_sparse_matrix_multiplies_batches_and_feeds_a_linear_layer():
    s, layer = sparse(danlu), danlu.nn.Linear(4, 2)
    assert_same(s @ dense(danlu, 2, 4, 5), s.to_dense() @ dense(danlu, 2, 4, 5))
    assert_same(dense(danlu, 2, 5, 3) @ s, dense(danlu, 2, 5, 3) @ s.to_dense())
    found, expected = (danlu.autograd.grad(layer(x).sin().sum(), list(layer.parameters())) for x in (s, s.to_dense()))
    assert_same(found, expected)


@pytest.mark.parametrize(
    "use",
    [
        lambda s: s.exp(),
        lambda s: s + 1,
        lambda s: 1 / s,
        lambda s: s.view(12),
        lambda s: s[0],
        lambda s: s.max(),
        lambda s: s.softmax(1),
        lambda s: s.numpy(),
        lambda s: s.tolist(),
        lambda s: s.data_ptr(),
        lambda s: s.__dlpack__(),
        lambda s: s.untyped_storage().nbytes(),
        lambda s: s.fill_(1),
        lambda s: s.normal_(),
        lambda s: s.resize_(5, 5),
        lambda s: s.add_(danlu.ones(3, 4)),
        lambda s: s.copy_(danlu.ones(3, 4)),
        lambda s: danlu.ones(3, 4).mul_(s),
        lambda s: danlu.add(danlu.ones(3, 4), 1, out=s),
        lambda s: danlu.cat([s, danlu.ones(3, 4)]),
        lambda s: s.values(),
    ],
)
def test_what_has_no_sparse_form_raises_and_changes_nothing(use):
    s = sparse(danlu)
    with pytest.raises(RuntimeError, match="sparse"):
        use(s)
    assert s._values().tolist() == VALUES


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[0, 3]], [1.0, 2.0], (3,)), "index 3 lies outside"),
        (([[0, -1]], [1.0, 2.0], (3,)), "index -1 lies outside"),
        (([[0, 1]], [1.0], (3,)), "do not fit"),
        (([[0], [1]], [1.0], (3,)), "do not fit"),
        (([0, 1], [1.0, 2.0]), "must be a matrix"),
    ],
)
def test_inconsistent_entries_are_refused(arguments, message):
    with pytest.raises(RuntimeError, match=message):
        danlu.sparse_coo_tensor(*arguments)


def test_a_write_is_seen_by_aliases_and_by_autograd():
    s, d = sparse(danlu), dense(danlu, 4, 2).requires_grad_()
    y = s @ d
    s.detach().mul_(2)
    assert s._values().tolist() == [2 * value for value in VALUES]
    with pytest.raises(RuntimeError, match="inplace"):
        y.sum().backward()


def through_file(writer, reader):
    def convey(x):
        file = io.BytesIO()
        writer.save(sparse(writer), file)
        return reader.load(io.BytesIO(file.getvalue()))

    return convey


@pytest.mark.parametrize(
    "convey",
    [copy.deepcopy, lambda s: pickle.loads(pickle.dumps(s)), through_file(danlu, torch), through_file(torch, danlu)],
)
def test_copies_and_files_keep_the_entries(convey):
    s = sparse(danlu)
    copied = convey(s)
    s._values().zero_()
    assert_same(seen(copied), seen(sparse(danlu)))


def test_addmm_treats_its_addend_as_the_dense_one_does():
    s, x = sparse(danlu), dense(danlu, 4, 2)
    assert danlu.equal(danlu.sparse.addmm(danlu.full((3, 2), np.nan), s, x, beta=0), s @ x)
    with pytest.raises(RuntimeError, match="does not broadcast"):
        danlu.sparse.addmm(danlu.ones(5, 3, 2), s, x)
