import pytest
import torch
from support.compare import assert_same

import danlu


def cell(x, w):
    y = (x @ w).tanh()
    z = y.new_zeros(3)
    z[1:] = y
    return (z * x).softmax(0)[:2] + w[0]


def loss(w, x):
    return cell(x, w).square().sum()


def backward_through(mapped, *inputs):
    inputs = [x.clone().requires_grad_() for x in inputs]
    mapped(*inputs).square().sum().backward()
    return [x.grad for x in inputs]


PROGRAMS = {
    "vmap": lambda f, xs, w: f.vmap(cell, (1, None), 1)(xs.T, w),
    "chunks": lambda f, xs, w: f.vmap(cell, (0, None), chunk_size=3)(xs, w),
    "nested vmap": lambda f, xs, w: f.vmap(lambda a: f.vmap(lambda b: cell(a * b, w))(xs[:2]))(xs),
    "backward through vmap": lambda f, xs, w: backward_through(f.vmap(cell, (0, None)), xs, w),
    "backward through nested vmap": lambda f, xs, w: backward_through(
        f.vmap(f.vmap(lambda a, b: a * b.sin(), (0, None)), (None, 0)), xs, w[:, :1]
    ),
    "per-sample gradients": lambda f, xs, w: f.vmap(f.grad(loss), (None, 0))(w, xs),
    "grad of vmap of grad": lambda f, xs, w: f.grad(lambda w: f.vmap(f.grad(loss), (None, 0))(w, xs).square().sum())(w),
    "grad_and_value": lambda f, xs, w: f.grad_and_value(lambda *a: (loss(*a), a[1] * 2), (0, 1), has_aux=True)(
        w, xs[0]
    ),
    "trees": lambda f, xs, w: f.vmap(f.grad(lambda d: loss(d["w"], d["x"])), ({"w": None, "x": 0},))({"w": w, "x": xs})[
        "w"
    ],
    "vjp": lambda f, xs, w: f.vjp(cell, xs[0], w)[1](w[1]),
    "jvp": lambda f, xs, w: f.jvp(cell, (xs[0], w), (xs[1], w * 2)),
    "jacrev": lambda f, xs, w: f.jacrev(cell, (0, 1))(xs[0], w),
    "jacfwd": lambda f, xs, w: f.jacfwd(cell, (0, 1))(xs[0], w),
    "jacrev of vmap": lambda f, xs, w: f.jacrev(f.vmap(cell, (0, None)), 1)(xs, w),
    "vmap of hessian": lambda f, xs, w: f.vmap(f.hessian(loss), (None, 0))(w, xs),
}


@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
def test_transforms_nest_as_pytorchs_do(program):
    ours, theirs = (
        program(lib.func, lib.arange(12.0).sin().view(4, 3), lib.arange(6.0).cos().view(3, 2)) for lib in (danlu, torch)
    )
    assert_same(ours, theirs, 5)


def test_results_have_a_history_only_if_something_outside_needs_it():
    x = danlu.tensor(1.0)
    assert not danlu.func.grad(danlu.sin)(x).requires_grad
    assert danlu.func.grad(danlu.sin)(x.requires_grad_()).requires_grad


@pytest.mark.parametrize("draw", [lambda x: danlu.rand(64), danlu.rand_like, danlu.nn.functional.dropout])
def test_randomness_is_refused_shared_or_separate(draw):
    x = danlu.ones(2, 64)
    with pytest.raises(RuntimeError, match="randomness"):
        danlu.vmap(draw)(x)
    assert danlu.equal(*danlu.vmap(draw, randomness="same")(x))
    assert not danlu.equal(*danlu.vmap(draw, randomness="different")(x))


def test_dropout_under_vmap_is_differentiated_with_its_own_mask():
    x = danlu.ones(3, 64, requires_grad=True)
    y = danlu.vmap(danlu.nn.functional.dropout, randomness="different")(x)
    y.sum().backward()
    assert danlu.equal(x.grad, y)


@pytest.mark.parametrize("function", [lambda x: x.item(), lambda x: x[x > 0], lambda x: danlu.zeros(()).add_(x)])
def test_what_vmap_cannot_do_is_named(function):
    with pytest.raises(RuntimeError, match="vmap"):
        danlu.vmap(function)(danlu.ones(2))


def test_an_ensemble_runs_as_one_call():
    models, x = [danlu.nn.Linear(3, 2) for _ in range(4)], danlu.randn(5, 3)
    stacked = danlu.vmap(lambda *state: danlu.func.functional_call(models[0], state, x))(
        *danlu.func.stack_module_state(models)
    )
    assert_same(stacked, danlu.stack([model(x) for model in models]))


def _written_later(t, views, nested, written):
    """Gradients after a write to one of the tensors round a `vmap` whose outputs share memory with something."""
    start, factor = t.arange(24.0).reshape(2, 3, 4).requires_grad_(), t.tensor(3.0, requires_grad=True)

    def run(x):
        x, unmapped = x * 1, x[0] * 1
        tensors = [x, unmapped, *t.vmap(views, in_dims=(0, None))(x, unmapped)]
        tensors[written].mul_(factor)
        return sum(y.square().sum() for y in tensors)

    (t.vmap(run)(start).sum() if nested else run(start)).backward()
    return start.grad.tolist(), factor.grad.item()


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize(
    ("views", "written"),
    [
        (lambda x, _: (x,), 0),
        (lambda x, _: (x,), 2),
        (lambda x, _: (x[1:], x[:2]), 0),
        (lambda x, _: (x[1:], x[:2]), 3),
        (lambda _, unmapped: (unmapped[1:],), 1),
        (lambda x, _: ((y := x * 2), y[1:]), 2),
        (lambda x, _: ((y := x * 2)[1:], y[:2]), 3),
    ],
)
def test_an_output_of_vmap_that_is_a_view_follows_later_writes(views, written, nested):
    assert _written_later(danlu, views, nested, written) == _written_later(torch, views, nested, written)
