import gc
import threading
import weakref

import pytest

import danlu
from danlu.autograd import grad


def leaf(*values):
    return danlu.tensor(values, dtype=danlu.float32, requires_grad=True)


def test_gradients_add_up_over_paths_and_passes():
    x = leaf(1, 2)
    for _ in range(2):
        (x * x + x + x).backward(danlu.tensor([1.0, 10.0]))
    assert x.grad.tolist() == [8, 120]


def test_a_second_pass_needs_retain_graph_only_if_something_was_saved():
    x = leaf(1)
    plain, kept, spent = x.add(x[0], alpha=2)[:1], x.exp(), x * 2
    plain.backward(), plain.backward()
    kept.backward(retain_graph=True), kept.backward()
    spent.backward()
    before = x.grad.clone()
    with pytest.raises(RuntimeError, match="second time"):
        (spent + x).backward()
    assert danlu.equal(x.grad, before)


def test_a_spent_graph_is_no_obstacle_to_other_inputs():
    a, b = leaf(2), leaf(3)
    old_a, old_b = a * a, b * b
    (old_a + old_b).backward()
    assert grad(old_a + b * 5, b)[0].item() == 5
    with pytest.raises(RuntimeError, match="second time"):
        grad(old_a + a, a)


def test_a_spent_node_does_not_hide_a_path_to_an_intermediate():
    hidden = leaf(2) + 1
    used = hidden * hidden
    used.backward()
    with pytest.raises(RuntimeError, match="second time"):
        grad(used + hidden, hidden)


def test_a_sum_of_spent_losses_holds_no_graph():
    w, total = leaf(1, 2), 0
    for _ in range(5):
        loss = (w * w).mean()
        loss.backward()
        total += loss * 2
    (w * w).mean().backward()
    assert total.item() == 25 and total.grad_fn.next_functions == ()


def test_a_new_function_of_a_spent_intermediate_can_be_differentiated_down_to_it():
    w = leaf(1, 2)
    hidden = w * w
    hidden.sum().backward()
    assert grad((hidden**2).sum(), hidden)[0].tolist() == [2, 8]
    with pytest.raises(RuntimeError, match="second time"):
        grad((hidden**2).sum(), w)


def test_a_chain_far_deeper_than_any_stack_runs_and_is_freed():
    x = y = leaf(0)
    gc.disable()
    try:
        for _ in range(200_000):
            y = y + 1
        y.backward(retain_graph=True)
        node = weakref.ref(y.grad_fn)
        del y
    finally:
        gc.enable()
    assert x.grad.item() == 1 and node() is None


def test_a_graph_is_freed_without_the_cycle_collector():
    gc.disable()
    try:
        y = leaf(1).exp().relu_()
        y[0] *= 2
        memory = weakref.ref(y._storage)
        del y
        assert memory() is None
    finally:
        gc.enable()


def test_grad_never_shares_memory_with_a_gradient_that_others_hold():
    a, b, seed, seen = leaf(1), leaf(1), danlu.ones(1), []
    c = leaf(1)
    c.register_hook(seen.append)
    (a + b + c * 2).backward(seed)
    assert len({t.data_ptr() for t in (a.grad, b.grad, c.grad, seed, *seen)}) == 5


def test_grad_takes_over_a_gradient_that_nobody_holds():
    x, addresses = leaf(1), []
    x.register_hook(lambda g: addresses.append(g.data_ptr()))
    (x * 2).backward()
    assert addresses == [x.grad.data_ptr()]


def test_grad_has_the_layout_of_its_leaf():
    x = danlu.ones(2, 3, 4, 5).contiguous(memory_format=danlu.channels_last).requires_grad_()
    (x.contiguous() * 2).sum().backward()
    assert x.grad.stride() == x.stride()


def test_create_graph_gives_higher_derivatives():
    x = leaf(2)
    y = x**4
    for expected in (32, 48, 48, 24):
        (y,) = grad(y, x, create_graph=True)
        assert y.item() == expected


def test_backward_with_inputs_fills_those_alone():
    a, b = leaf(2), leaf(3)
    product = a * b
    (product * 2).backward(inputs=[a, product])
    assert (a.grad.item(), b.grad, product.grad.item()) == (6, None, 2)


def test_unused_inputs_are_an_error_none_or_zeros():
    a, b = leaf(2), leaf(3)
    with pytest.raises(RuntimeError, match="not have been used"):
        grad(a + 1, [a, b])
    assert grad(a + 1, [a, b], allow_unused=True)[1] is None
    assert grad(a + 1, [a, b], materialize_grads=True)[1].item() == 0


def test_hooks_run_in_order_can_replace_and_can_be_removed():
    x, calls = leaf(1), []
    y = x * 3
    y.retain_grad()
    y.register_hook(lambda g: g * 2)
    y.register_hook(lambda g: g * 100).remove()
    y.grad_fn.register_prehook(lambda grads: calls.append(("before", grads[0].item())))
    y.grad_fn.register_hook(lambda inputs, outputs: (inputs[0] + 1, None))
    x.register_post_accumulate_grad_hook(lambda p: calls.append(("accumulated", p.grad.item())))
    y.backward()
    assert calls == [("before", 2), ("accumulated", 7)] and y.grad.item() == 2


def test_a_leaf_is_updated_as_soon_as_its_last_use_has_run():
    early, late, order = leaf(1), leaf(1), []
    hidden = early * 2
    hidden.register_hook(lambda g: order.append("hidden"))
    late.register_post_accumulate_grad_hook(lambda p: order.append("late"))
    (hidden * late).backward()
    assert order == ["late", "hidden"]


def test_a_frozen_leaf_gets_no_gradient_and_keeps_its_hooks():
    x = leaf(1)
    x.register_hook(lambda g: g * 5)
    y = x + 1
    x.requires_grad_(False)
    y.backward()
    assert x.grad is None
    (x.requires_grad_() + 1).backward()
    assert x.grad.item() == 5


def test_next_functions_lead_to_the_leaf():
    x = leaf(1)
    y = (x + 2) * 3
    add = y.grad_fn.next_functions[0][0]
    assert [y.grad_fn.name(), add.name()] == ["MulBackward0", "AddBackward0"]
    assert add.next_functions[0][0].variable is x and add.next_functions[1] == (None, 0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: danlu.ones(1).backward(), "does not require grad"),
        (lambda: (leaf(1, 2) * 2).backward(), "scalar outputs"),
        (lambda: (leaf(1, 2) * 2).backward(danlu.ones(3)), r"\(3,\)"),
        (lambda: danlu.ones(1, dtype=danlu.int64, requires_grad=True), "floating-point"),
        (lambda: (leaf(1) * 2).requires_grad_(False), "leaves only"),
        (lambda: setattr(leaf(1), "grad", danlu.ones(2)), "shape"),
    ],
)
def test_misuse_is_named(call, message):
    with pytest.raises(RuntimeError, match=message):
        call()


def test_grad_mode_belongs_to_one_thread():
    x, results = leaf(1), []
    with danlu.no_grad():
        thread = threading.Thread(target=lambda: results.append((x * 2).requires_grad))
        thread.start(), thread.join()
        results.append((x * 2).requires_grad)
    assert results == [True, False]


def test_grad_modes_decorate_functions_and_generators():
    @danlu.no_grad
    def modes():
        yield danlu.is_grad_enabled()
        yield danlu.enable_grad()(danlu.is_grad_enabled)()

    assert [(inside, danlu.is_grad_enabled()) for inside in modes()] == [(False, True), (True, True)]
    with danlu.set_grad_enabled(False):
        assert not danlu.is_grad_enabled()
    with danlu.inference_mode():
        assert danlu.is_inference_mode_enabled() and not (leaf(1) * 2).requires_grad
    assert danlu.is_grad_enabled()
