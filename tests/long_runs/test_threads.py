"""Threads that train or infer at once get what they would get one after the other."""

import contextlib
import gc
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
from support.layouts import private
from support.moments import THOROUGH, at, describe, moments
from support.small_training import MODES, assert_plain_thread, in_mode, loss_of, network, pictures

import danlu
from danlu._core import plans
from danlu._graph import programs
from danlu._graph.autobatch import signatures

ROUNDS = 6 * min(THOROUGH, 10)
pytestmark = pytest.mark.filterwarnings("ignore:hybridize")  # A call that shares tensors with a thread is not replayed.


@pytest.fixture
def restless(monkeypatch):
    """Python changes threads as often as it can, and the caches keep overflowing."""
    monkeypatch.setattr(plans.Cache, "LIMIT", 256)
    monkeypatch.setattr(signatures, "_LIMIT", 16)
    monkeypatch.setattr(programs, "_MOST_OPERATIONS", 1200)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(interval)
    assert gc.isenabled()


def together(work, count=4):
    start = threading.Barrier(count)

    def run(number):
        start.wait()
        result = work(number)
        assert_plain_thread()
        return result

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(run, range(count)))


def precision(number):
    return danlu.autocast("cpu") if number % 2 else contextlib.nullcontext()


@pytest.mark.parametrize("mode", MODES)
def test_each_thread_trains_its_own_model_to_the_same_bits(mode, restless):
    def train(number):
        model = network(number)
        optimizer = danlu.optim.Adam(model.parameters(), 0.01)

        def step(x):
            with precision(number):
                loss = loss_of(model, x)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            return loss.detach()

        step = in_mode(mode, step)
        return [step(pictures(2 + 2 * (turn // 5), turn)).item() for turn in range(ROUNDS)]

    assert together(train) == [train(number) for number in range(4)]


@pytest.mark.parametrize("mode", MODES)
def test_threads_in_different_modes_share_one_model(mode, restless):
    model = network()
    shared = in_mode(mode, model)

    def infer(number):
        with (danlu.no_grad, danlu.inference_mode, danlu.enable_grad)[number % 3](), precision(number):
            ys = [shared(pictures(2 + turn // 5, turn)) for turn in range(ROUNDS)]
        return [(y.dtype, y.requires_grad, y.tolist()) for y in ys]

    assert together(infer, 6) == [infer(number) for number in range(6)]


def test_threads_of_all_modes_add_to_the_same_gradients(restless):
    model, x = network(), pictures(4)

    def add(number):
        backward = in_mode(MODES[number % 4], lambda x: loss_of(model, x).backward())
        for _ in range(ROUNDS):
            backward(x)

    loss_of(model, x).backward()
    expected = [parameter.grad * 8 * ROUNDS for parameter in model.parameters()]
    model.zero_grad()
    together(add, 8)
    danlu.testing.assert_close([parameter.grad for parameter in model.parameters()], expected, rtol=1e-4, atol=1e-4)


def test_threads_never_get_the_same_random_numbers(restless):
    def draw(number):
        both = in_mode(MODES[number], lambda x: (danlu.rand_like(x), danlu.dropout(x, 0.5, True)))
        return [tuple(y.tolist()) for _ in range(ROUNDS) for y in both(danlu.ones(128))]

    assert len({row for rows in together(draw) for row in rows}) == 8 * ROUNDS


def test_threads_map_at_once(restless):
    def slopes(number):
        xs = [danlu.arange(6.0).reshape(2, 3) + number + turn for turn in range(ROUNDS)]
        return [danlu.vmap(danlu.func.jacrev(danlu.sin))(x).tolist() for x in xs]

    assert together(slopes) == [slopes(number) for number in range(4)]


def test_threads_may_be_the_first_to_use_a_module():
    script = """
import sys, danlu
from concurrent.futures import ThreadPoolExecutor
sys.setswitchinterval(1e-6)
names = "nn.Linear optim.Adam compile hybridize autobatch autocast vmap save utils.data.DataLoader distributions.Normal"
with ThreadPoolExecutor(10) as pool:
    assert all(map(callable, pool.map(lambda name: eval(f"danlu.{name}"), names.split())))
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)


def interleaved(start, **choice):
    """`start()` gives two functions and a check. Another thread runs the second at each moment of the first."""
    start()[0]()
    with ThreadPoolExecutor(1) as pool:
        for moment in moments(start()[0], **choice):
            (first, second, check), begun = start(), []
            try:
                at(moment, lambda: (begun.append(pool.submit(second)), wait(begun, 0.01)), first)  # noqa: B023
                for future in begun or [pool.submit(second)]:
                    future.result(60)
                check()
            except Exception as error:
                raise AssertionError(f"with another thread at {describe(moment)}") from error


@pytest.mark.parametrize("mode", ["eager", "compile"])
@pytest.mark.parametrize("converts_first", [False, True])
def test_one_thread_changes_a_layout_that_another_reads(mode, converts_first):
    values = danlu.arange(48.0).reshape(2, 3, 2, 4)
    reading = in_mode(mode, lambda x: (x + 0, x.detach(), x[:][1], x.clone()))

    def start():
        x, found = private(values), []

        def check():
            assert [y.tolist() for y in found] == [y.tolist() for y in (values, values, values[1], values)]

        pair = (lambda: found.extend(reading(x))), (lambda: x.view(-1))
        return *(pair[::-1] if converts_first else pair), check

    interleaved(start, within=("_core/", "_graph/recorder"), most=40)


@pytest.mark.parametrize("mode", ["eager", "compile", "hybridize"])
def test_weights_that_were_read_during_an_update_are_not_kept(mode):
    layer, x = danlu.nn.Linear(128, 64), danlu.ones(8, 128)
    optimizer, layer.weight.grad = danlu.optim.SGD([layer.weight], 1.0), danlu.ones(64, 128)
    update = in_mode(mode, optimizer.step)
    update(), update()

    @danlu.no_grad()
    def infer(weight=layer.weight):
        with danlu.autocast("cpu"):
            narrow = [danlu.nn.functional.linear(x, weight) for _ in range(3)]
        return narrow[-1].tolist(), [danlu.nn.functional.linear(x, weight) for _ in range(3)][-1].tolist()

    def check():
        assert infer() == infer(layer.weight.detach().clone())

    interleaved(lambda: (update, infer, check), within=("_core/plans", "_graph/replay", "_graph/tape"))


def test_a_replay_loses_no_gradient_that_another_thread_adds():
    weight = danlu.zeros(3, requires_grad=True)
    replayed = danlu.hybridize(lambda: (weight * 2).sum().backward())

    def start():
        weight.grad = None

        def check():
            assert weight.grad.tolist() == [3, 3, 3]

        return replayed, lambda: weight.sum().backward(), check

    start()[0](), start()[0]()
    interleaved(start, within=("_graph/replay",))


def test_the_pass_of_one_thread_does_not_cut_the_graph_of_another():
    hidden = danlu.ones(2, requires_grad=True).exp()
    hidden.sum().backward()
    y = (hidden * 3).sum()
    together(lambda _: danlu.ones(2, requires_grad=True).exp().sum().backward(), 1)
    assert danlu.autograd.grad(y, hidden)[0].tolist() == [3, 3]


def test_one_block_may_be_open_in_two_threads():
    block, seen = danlu.set_grad_enabled(True), []

    def other(_):
        with danlu.no_grad():
            block.__enter__()
            seen.append(danlu.is_grad_enabled())

    with block:
        together(other, 1)
    assert seen == [True] and danlu.is_grad_enabled()
