"""What `autobatch` batches, and what it must leave as eager code does."""

import contextlib
import copy
import pickle
import threading
import weakref
from collections import Counter

import numpy as np
import pytest
from support.compare import assert_same

import danlu
import danlu.nn.functional as F
from danlu import nn
from danlu._core import plans
from danlu._graph.autobatch import running


@pytest.fixture
def calls():
    """The calls that reach a back end."""
    seen = []

    def counting(call, run):
        return lambda *args: (seen.append(call), run(*args))[1]

    plans.instrument(counting)
    yield seen
    plans.instrument(None)


def counts(calls):
    return Counter(call.primitive.name for call in calls)


def assert_as_eager(scenario, tolerance=1.0):
    results = []
    for block in (danlu.autobatch, contextlib.nullcontext):
        danlu.manual_seed(0)
        results.append(scenario(block))
    assert_same(*results, tolerance)


def leaves(count, *shape):
    return [danlu.randn(*shape, requires_grad=True) for _ in range(count)]


class Trees(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.join, self.score = nn.Embedding(9, 4), nn.Linear(8, 8), nn.Linear(4, 3)

    def encode(self, tree, losses):
        if isinstance(tree, int):
            h = self.embed(danlu.tensor([tree]))
        else:
            gate, value = self.join(danlu.cat([self.encode(child, losses) for child in tree], 1)).chunk(2, 1)
            h = gate.sigmoid() * value.tanh()
        losses.append(F.cross_entropy(self.score(h), danlu.tensor([len(losses) % 3])))
        return h

    def forward(self, forest):
        losses = []
        for tree in forest:
            self.encode(tree, losses)
        return danlu.stack(losses).mean()


FOREST = [((1, 2), (3, (4, 5))), (0, 1), (((6, 7), 8), 2), 3, ((1, 1), (2, 2))]


def test_a_forest_takes_one_product_for_each_level(calls):
    model = Trees()
    calls.clear()
    with danlu.autobatch():
        loss = model(FOREST)
        assert not calls
    assert [counts(calls)[name] for name in ("embedding", "linear", "cross_entropy")] == [1, 3 + 1, 1]
    loss.backward()
    assert counts(calls)["outer_sum"] == 3 + 1


@pytest.mark.parametrize("dtype", [danlu.float32, danlu.float64, danlu.bfloat16])
def test_a_forest_has_eager_gradients(dtype):
    def scenario(block):
        model = Trees().to(dtype)
        with block():
            loss = model(FOREST)
        return [loss, *danlu.autograd.grad(loss, list(model.parameters()))]

    assert_as_eager(scenario)


def test_second_derivatives_are_eagers():
    def scenario(block):
        model = Trees().double()
        with block():
            loss = model(FOREST)
        first = danlu.autograd.grad(loss, list(model.parameters()), create_graph=True)
        (loss + sum((g * g).sum() for g in first)).backward()
        return [p.grad for p in model.parameters()]

    assert_as_eager(scenario)


@pytest.mark.parametrize(
    "product",
    [lambda x, w: x @ w, lambda x, w: x @ w.T, lambda x, w: w @ x.T, lambda x, w: w[:, :4] @ x[0], F.linear],
)
def test_each_shared_weight_gives_one_plain_product(product, calls):
    weights, xs = leaves(2, 4, 4), leaves(6, 1, 4)
    with danlu.autobatch():
        found = [product(x, w) for x in xs for w in weights]
    products = [call for call in calls if call.primitive.name in ("matmul", "linear")]
    assert [call.inputs[1].ndim for call in products] == [2, 2]
    assert_same(found, [product(x, w) for x in xs for w in weights])


def test_an_unused_example_passes_on_nothing():
    def scenario(block):
        (w,), xs = leaves(1, 3, 3), [*leaves(3, 3), danlu.full((3,), danlu.inf, requires_grad=True)]
        with block():
            ys = [F.linear(x, w).exp().sum() for x in xs]
        (ys[0] + ys[2]).backward()
        return [w.grad, *[x.grad for x in xs]]

    assert_as_eager(scenario)


@pytest.mark.parametrize("capture", [False, True])
def test_each_example_allows_one_backward_pass(capture):
    def scenario(block):
        model, found = Trees(), []
        with block():
            losses = [model([tree]) for tree in FOREST]
        for loss in losses:
            if capture:
                found += danlu.autograd.grad(loss, list(model.parameters()), allow_unused=True)
            else:
                loss.backward()
            with pytest.raises(RuntimeError, match="second time"):
                loss.backward()
        return found if capture else [p.grad for p in model.parameters()]

    assert_as_eager(scenario)


def test_the_gradient_of_an_inner_result_can_be_seen_and_changed_afterwards():
    def scenario(block):
        xs = leaves(4, 3)
        with block():
            hs = [x.tanh() for x in xs]
            loss = sum((h * h).sum() for h in hs)
        inner = danlu.autograd.grad(loss, hs[2], retain_graph=True)
        hs[0].register_hook(lambda g: 10 * g)
        hs[1].retain_grad()
        loss.backward()
        return [*inner, hs[1].grad, *[x.grad for x in xs]]

    assert_as_eager(scenario)


def test_hooks_and_functions_work_inside():
    class Double(danlu.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(y := x * 2)
            return y

        @staticmethod
        def backward(ctx, g):
            return g * ctx.saved_tensors[0]

    def scenario(block):
        xs = leaves(3, 2)
        with block():
            hs = [x.sin() for x in xs]
            hs[1].register_hook(lambda g: -g)
            sum(Double.apply(h).cos().sum() for h in hs).backward()
        return [x.grad for x in xs]

    assert_as_eager(scenario)


def test_results_are_ordinary_tensors_with_memory_of_their_own():
    with danlu.autobatch():
        ys = [danlu.full((2, 3), float(i)) + 1 for i in range(3)]
        rows = [(y * 2)[1] for y in ys]
        columns = [y.T for y in ys]
    assert all(type(y) is danlu.Tensor and y.untyped_storage().nbytes() == 24 for y in (*ys, *rows))
    columns[0].zero_()
    assert columns[0]._base is ys[0] and rows[1]._base.shape == (2, 3)
    assert [(y.sum().item(), y._version) for y in ys] == [(0, 1), (12, 0), (18, 0)]


def test_a_call_sees_its_inputs_as_they_were():
    def scenario(block):
        array, x, y, z = np.zeros(2, np.float32), danlu.zeros(2), danlu.zeros(2), danlu.zeros(2)
        results = []
        with block():
            for i in range(3):
                results += [danlu.from_numpy(array) + 1, x + 1, y + 1, z + 1]
                array += 1
                z.data = danlu.full((2,), float(i))
                y.numpy()[0] += 1
                x += 1
        return results

    assert_as_eager(scenario)


def test_what_touches_nothing_pending_leaves_the_batch_whole(calls):
    with danlu.autobatch():
        ys = []
        for i in range(4):
            x = danlu.randn(4)
            x[i] = x.numpy().sum()
            h = F.dropout(x.tanh(), 0.5).detach()
            assert (h.shape, h.requires_grad, h.is_leaf) == ((4,), False, True)
            ys.append(h.exp())
    assert (counts(calls)["tanh"], counts(calls)["exp"]) == (1, 1)


def test_values_can_be_read_in_every_way(capsys):
    with danlu.autobatch():

        def pending():
            return danlu.ones(2) + 1

        print(pending(), f"{pending().sum()}")
        copies = [copy.deepcopy(pending()), pickle.loads(pickle.dumps(pending())), nn.Parameter(pending())]
        assert [type(x) for x in copies] == [danlu.Tensor, danlu.Tensor, nn.Parameter]
        assert [x.tolist() for x in (*copies, pending(), pending().numpy())] == [[2, 2]] * 5
        x, seen = pending(), []
        (thread := threading.Thread(target=lambda: seen.append((x * 2).tolist()))).start()
        thread.join()
        assert seen == [[4, 4]]
    assert capsys.readouterr().out == "tensor([2., 2.]) 4.0\n"


@pytest.mark.parametrize("outside", [False, True])
def test_autocast_is_followed_and_batched(outside, calls):
    layer, xs, blocks = nn.Linear(4, 4), leaves(3, 4), [danlu.autobatch(), danlu.autocast("cpu")]
    with blocks[outside], blocks[not outside]:
        found = [layer(x.sin()) for x in xs]
    assert counts(calls)["linear"] == 1
    with danlu.autocast("cpu"):
        assert_same(found, [layer(x.sin()) for x in xs])


def test_checkpoints_vmap_and_no_grad_work_inside():
    def scenario(block):
        xs = leaves(3, 2, 2)
        with block():
            hs = [danlu.utils.checkpoint.checkpoint(danlu.sin, x * 2, use_reentrant=False) for x in xs]
            hs = [danlu.vmap(danlu.cos)(h * 3) for h in hs]
            with danlu.no_grad():
                scales = [h * 2 for h in hs]
            loss = sum((h * scale).sum() for h, scale in zip(hs, scales, strict=True))
        return danlu.autograd.grad(loss, xs)

    assert_as_eager(scenario)


def test_functions_and_modules_can_be_wrapped_and_nested(calls):
    model = Trees()
    wrapped, expected = danlu.autobatch(model), model(FOREST)
    assert list(wrapped.state_dict()) == list(model.state_dict()) and isinstance(wrapped, Trees)
    wrapped.eval()
    assert not model.training

    @danlu.autobatch()
    def twice():
        return (wrapped(FOREST) + danlu.autobatch(model.forward)(FOREST)) / 2

    for call in (lambda: wrapped(FOREST), lambda: copy.deepcopy(wrapped)(FOREST), twice):
        calls.clear()
        assert_same(call(), expected)
        assert counts(calls)["embedding"] == 1
    with pytest.raises(TypeError, match="function or a module"):
        danlu.autobatch(3)


def test_a_wrong_shape_raises_at_its_line_and_earlier_results_stay_valid():
    with pytest.raises(RuntimeError, match=r"^add: "), danlu.autobatch():
        y = danlu.ones(2) * 3
        y + danlu.ones(3)
        pytest.fail("the error came late")
    assert y.tolist() == [3, 3]


def test_a_wrong_index_names_the_line_that_recorded_it():
    table, ys = danlu.ones(3, 2), []
    with pytest.raises(IndexError, match=r'test_autobatch.py", line \d+: ys.append.*\[7\]'), danlu.autobatch():
        ys.append(F.embedding(danlu.tensor([1]), table) + 1)
        ys.append(F.embedding(danlu.tensor([7]), table) + 1)
        ys.append(F.embedding(danlu.tensor([2]), table) + 1)
    for read in (ys[1].tolist, lambda: ys[1] + 1, lambda: ys[1].requires_grad):
        with pytest.raises(RuntimeError, match="no values: autobatch was stopped by IndexError"):
            read()
    assert danlu.autobatch(lambda: table * 2)().sum() == 12


@pytest.mark.parametrize("while_running", [False, True])
def test_after_ctrl_c_a_tensor_is_valid_or_raises(while_running, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(running, "_run_apart", interrupt)
    with pytest.raises(KeyboardInterrupt), danlu.autobatch():
        ys = [danlu.ones(2) * 2 for _ in range(2)]
        total = ys[0] + ys[1]
        if not while_running:
            interrupt()
    monkeypatch.undo()
    with pytest.raises(RuntimeError, match="KeyboardInterrupt"):
        total.tolist()
    assert not while_running or ys[0].tolist() == [2, 2]
    assert danlu.is_grad_enabled() and type(danlu.ones(1) + 1) is danlu.Tensor


def test_a_weight_that_was_written_before_backward_is_an_error():
    (w,), xs = leaves(1, 2, 2), leaves(3, 2)
    with danlu.autobatch():
        ys = [F.linear(x, w).sum() for x in xs]
    w.detach().zero_()
    for loss in (ys[0], ys[1] + ys[2]):
        with pytest.raises(RuntimeError, match="inplace"):
            loss.backward()


def test_backward_frees_the_batches():
    model = Trees()

    def step():
        loss = danlu.autobatch(model)(FOREST)
        below = weakref.ref(loss.grad_fn.next_functions[0][0])
        loss.backward()
        assert below() is None
        return loss

    total = step()
    before = danlu._native.memory_stats()["current"]
    total = total + step() + step()
    assert danlu._native.memory_stats()["current"] <= before


def test_a_new_default_dtype_applies_from_the_next_call():
    def scenario(block):
        try:
            with block():
                before = [danlu.arange(n).sin() for n in (3, 3, 4)]
                danlu.set_default_dtype(danlu.float64)
                return [*before, danlu.arange(3).sin()]
        finally:
            danlu.set_default_dtype(danlu.float32)

    assert_as_eager(scenario)


@pytest.mark.filterwarnings("ignore:.*hybridize")
@pytest.mark.parametrize("mode", ["compile", "hybridize"])
@pytest.mark.parametrize("inside", [False, True])
def test_it_combines_with_the_other_graph_modes(mode, inside):
    def scenario(block):
        model, found = Trees(), []
        wrap = getattr(danlu, mode) if block is danlu.autobatch else lambda f: f
        per_tree = wrap(lambda tree: model([tree]))

        def step(forest):
            with block():
                loss = model(forest) if inside else sum(map(per_tree, forest))
            loss.backward()
            return loss.detach()

        step = wrap(step) if inside else step
        for forest in (FOREST, FOREST, FOREST, FOREST[1:]):
            found += [step(forest), *[p.grad.clone() for p in model.parameters()]]
        return found

    assert_as_eager(scenario)


def test_a_pending_tensor_is_saved_and_made_a_parameter_like_any_other(tmp_path):
    x = danlu.ones(2)
    with danlu.autobatch():
        danlu.save(x * 2, tmp_path / "x.pt")
        assert type(danlu.nn.Parameter(x * 3)) is danlu.nn.Parameter
    assert danlu.load(tmp_path / "x.pt").tolist() == [2, 2]
