"""`compile` and `hybridize` on a GPU, against the same GPU's eager results."""

import copy
import gc
import re
import sys
import threading
from itertools import groupby

import pytest
from support.compare import assert_same
from support.fusion import kernels_of
from support.paths import normal
from support.simulated_gpu import REAL, forget_plans, gpus, kernels, only_simulated, runtime
from support.simulated_gpu.runtime import counts

import danlu
import danlu.nn.functional as F
from danlu import cuda, nn
from danlu._core.primitive import Elementwise
from danlu._core.primitives import Copy, Fill
from danlu._devices.cuda import memory
from danlu._devices.cuda.capturing import capture
from danlu._devices.cuda.driver import cupy
from danlu._devices.cuda.rules import RULES

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux" or not (REAL or kernels.nvrtc_path()), reason="needs NVRTC"),
    pytest.mark.filterwarnings("error"),
]
CALLS = 6  # two that are recorded, the rehearsal, the capture, and two plain launches


@pytest.fixture
def formulas():
    with gpus():
        yield


@pytest.fixture
def gpu(formulas):
    """Elementwise operations run on arrays, which saves the simulation from compiling them."""
    for kind in () if REAL else (Elementwise, Copy, Fill):
        del RULES[kind]
    forget_plans()


def on_gpu(*shape, seed=0, dtype="float32"):
    return normal(*shape, seed=seed, dtype=dtype).cuda()


def outside(function):
    """The operations that the replay runs between its graphs. There must be a graph."""
    text = function.explain()
    assert "CUDA graphs: " in text
    return re.findall(r"^(\w+) \(not captured", text, re.MULTILINE)


@only_simulated
def test_the_simulation_captures_without_running_and_freezes_what_it_has_captured(gpu):
    x, factor = on_gpu(3), [2.0]
    expected = (x * 4).tolist()
    with memory.working_on(x.device):
        graph = capture(lambda: cupy.multiply(memory.window(x), factor[0], out=memory.window(x)))
        assert x.tolist() == [value / 4 for value in expected]
        factor[0] = 5.0
        graph.launch(), graph.launch()
        assert x.tolist() == expected
        illegal = [
            x.tolist,
            cuda.synchronize,
            lambda: cuda.current_stream().synchronize(),
            lambda: danlu.ones(3).cuda(),
        ]
        values = memory.window(x)
        for action in (*illegal, values[0].item, lambda: values[values > 0], lambda: values @ values):
            with pytest.raises(RuntimeError, match=r"(?i)captur"):
                capture(action)
        with cuda.stream(side := cuda.Stream()):
            side._stream.begin_capture(mode=1)
            with pytest.raises(runtime.CUDARuntimeError, match="cudaMalloc"):
                memory.malloc(1 << 28)
            with pytest.raises(runtime.CUDARuntimeError):
                side._stream.end_capture()
        stray = capture(lambda: values + 1)
        with pytest.raises(runtime.MixedMemory):
            stray.launch()  # its result has been freed


def test_a_chain_is_one_kernel_that_rounds_as_its_links_would(formulas):
    def chain(x, bias, scale):
        y = (x + bias).bfloat16() * scale
        return danlu.where(y > 0, y.double().exp(), 0.25), y.relu_()

    x, bias, compiled = normal(7, 5).T, normal(7), danlu.compile(chain)
    for scale in (0.3, -2.0):
        given, before = (x.cuda(), bias.cuda(), scale), counts["formula"]
        found = compiled(*given)
        assert REAL or counts["formula"] - before == 1
        assert_same(found, chain(x, bias, scale))
    assert len(kernels_of(compiled)) == compiled._programs.built == 1


def network():
    danlu.manual_seed(0)
    layers = nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Dropout(0.3)
    return nn.Sequential(*layers, nn.Linear(8, 3)).cuda()


@pytest.mark.parametrize(("name", "captures"), [("AdamW", 0), ("RAdam", 1)])
def test_a_step_replays_as_graphs_with_new_batches_rates_and_masks(gpu, name, captures):
    """RAdam changes its formula at the sixth step."""

    def trained(mode):
        net = network()
        optimizer = getattr(danlu.optim, name)(net.parameters(), 0.05)
        schedule, losses = danlu.optim.lr_scheduler.ExponentialLR(optimizer, 0.7), []

        @mode
        def step(x, labels):
            optimizer.zero_grad()
            loss = F.cross_entropy(net(x.to("cuda", non_blocking=True)), labels)
            loss.backward()
            optimizer.step()
            return loss.detach()

        for number in range(8):
            if number == 5:
                before = counts.copy()
            losses.append(step(normal(4, 1, 6, 6, seed=number).pin_memory(), (danlu.arange(4).cuda() + number) % 3))
            schedule.step()
        grads = [p.grad for p in net.parameters()]
        return step, counts - before, [losses, list(net.state_dict().values())[2:], grads, cuda.get_rng_state()]

    step, work, found = trained(danlu.hybridize)
    assert_same(found, trained(lambda step: step)[2])
    assert not {"convolution", "linear", "dropout", "adam_update", "radam_update"} & {*outside(step)}
    assert REAL or (work["captures"] == captures and work["graphs"] >= 3)


def test_a_function_without_checks_is_one_launch_and_waits_for_nothing(formulas):
    weight, function = on_gpu(4, 4), danlu.hybridize(lambda x: (x @ weight * 0.5).tanh().sum(0))
    inputs = [on_gpu(3, 4, seed=seed) for seed in range(CALLS)]
    found, before = [function(x) for x in inputs[:-1]], counts.copy()
    found.append(function(inputs[-1]))
    work = counts - before
    assert REAL or (work["graphs"], work["captures"], work["waits"], work["downloads"]) == (1, 0, 0, 0)
    assert_same(found, [(x.cpu() @ weight.cpu() * 0.5).tanh().sum(0) for x in inputs])
    assert outside(function) == []


def test_arguments_are_read_and_written_where_they_lie(gpu):
    def function(rows, total):
        total[1:].add_(rows.flip(0).sum(0))
        return rows[::-1].mul_(2)

    hybrid, data, totals = danlu.hybridize(function), on_gpu(16, 3), [on_gpu(4, seed=seed) for seed in range(8)]
    twins = data.clone(), [total.clone() for total in totals]
    for number in range(8):
        rows = slice(2 * number, 2 * number + 2)
        assert_same(hybrid(data[rows], totals[number]), function(twins[0][rows], twins[1][number]))
    assert_same((data, totals), twins)
    assert outside(hybrid) == []


def test_a_replayed_forward_pass_keeps_what_its_backward_pass_needs(gpu):
    def gradients(net):
        danlu.manual_seed(1)
        losses = [net(on_gpu(4, 1, 6, 6, seed=seed)).square().sum() for seed in range(CALLS)]
        return [danlu.autograd.grad(loss, net[0].weight) for loss in losses]

    net = network()
    assert_same(gradients(hybrid := copy.deepcopy(net).hybridize()), gradients(net))
    assert "dropout" not in outside(hybrid)


def test_what_cannot_be_captured_runs_between_graphs(gpu):
    def function(x, index, scale):
        y = (x + danlu.randn_like(x)).sort(0).values * scale
        return danlu.linalg.cholesky(y.T @ y + danlu.eye(3, device="cuda"))[index].exp().cpu() + 1, x.new_empty(
            2
        ).zero_()

    def results(function):
        danlu.manual_seed(0)
        return [function(on_gpu(5, 3, seed=n), danlu.tensor([n % 3]).cuda(), danlu.tensor(n / 9)) for n in range(CALLS)]

    hybrid = danlu.hybridize(function)
    assert_same(results(hybrid), results(function))
    assert {"draw", "sort", "cholesky", "index", "cast"} <= {*outside(hybrid)} and "matmul" not in outside(hybrid)
    with pytest.raises(IndexError, match=r"recorded at .*test_graphs\.py"):
        hybrid(on_gpu(5, 3), danlu.tensor([7]).cuda(), danlu.tensor(1.0))
    assert_same(results(hybrid), results(function))


def test_a_number_that_a_graph_would_freeze_takes_its_operation_outside(gpu):
    def attend(x):
        return F.scaled_dot_product_attention(x, x, x, dropout_p=0.5) + 1

    def results(function):
        danlu.manual_seed(0)
        return [function(on_gpu(1, 1, 4, 2)) for _ in range(CALLS)]

    assert_same(results(hybrid := danlu.hybridize(attend)), results(attend))
    assert outside(hybrid) == ["dropping_attention"]


def test_graphs_share_one_arena_which_goes_with_them(gpu):
    def function(x):
        return (x.exp() + x).sum()

    gc.collect()
    hybrid, before = danlu.hybridize(function), cuda.memory_allocated()
    for size in [1 << 14] * CALLS + [1 << 16] * CALLS + [1 << 14] * 2:
        assert_same(hybrid(x := on_gpu(size, seed=size)), function(x))
    assert cuda.memory_allocated() - before < 4 * (1 << 18)
    del hybrid, x
    gc.collect()
    assert cuda.memory_allocated() == before


@only_simulated
def test_a_replay_without_room_for_its_arena_runs_without_graphs(gpu):
    hybrid, x = danlu.hybridize(lambda x: x.sum()), danlu.ones(1 << 16, device="cuda")
    cuda.set_per_process_memory_fraction((cuda.memory_allocated() + 1.5 * x.nbytes) / runtime.CAPACITY)
    try:
        assert [hybrid(x.clone()).item() for _ in range(CALLS)] == [1 << 16] * CALLS
    finally:
        cuda.set_per_process_memory_fraction(1.0)
    assert "No CUDA graph" in hybrid.explain()


def test_deferred_work_keeps_its_stream_its_gpu_and_its_place_among_events(gpu, monkeypatch):
    side, streams, perform = cuda.Stream(), [], memory.from_pool

    def noting(nbytes):
        streams.append(cupy.cuda.get_current_stream().ptr)
        return perform(nbytes)

    def function(x):
        y = x + 1
        side.wait_stream(cuda.current_stream())
        with cuda.stream(side):
            z = y.exp()
            (reader := threading.Thread(target=z.data_ptr)).start()
            reader.join()
        cuda.current_stream().wait_stream(side)
        return z.log()

    hybrid, x = danlu.hybridize(function), on_gpu(3)
    with pytest.warns(UserWarning, match="uses a CUDA stream"):
        hybrid(x), hybrid(x)
    monkeypatch.setattr(memory, "from_pool", noting)
    y = hybrid(x)
    assert [stream for stream, _ in groupby(streams)] == [0, side.cuda_stream, 0]
    assert_same(y, x + 1)
    ones, last = danlu.hybridize(lambda: danlu.ones(2, device="cuda")), cuda.device_count() - 1
    for index in [0] * CALLS + [last] * CALLS:
        with cuda.device(index), cuda.stream(cuda.Stream()):
            assert ones().device.index == index


def test_a_memory_budget_is_met_by_computing_twice(gpu):
    def gradient(x):
        y = x = x.detach().requires_grad_()
        for _ in range(6):
            y = F.softmax(F.softmax(y, 1), 1)
        return danlu.autograd.grad(y[:, 0].sum(), x)

    x = on_gpu(64, 8)
    assert_same((small := danlu.compile(gradient, memory_budget=11 * x.nbytes))(x), gradient(x))
    assert kernels_of(small).count("softmax") > 12


def test_a_step_on_two_gpus_is_compiled_and_replayed_without_graphs(gpu):
    if cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    weight, model = on_gpu(3, 3).to(1), nn.DataParallel(nn.Linear(3, 2).cuda())
    hybrid, x = danlu.hybridize(lambda x: (x.to(1) @ weight).to(0) + x), on_gpu(4, 3)
    assert_same([hybrid(x * n) for n in range(CALLS)], [(x @ weight.to(0) + x) * n for n in range(CALLS)])
    assert "replayed" in (text := hybrid.explain()) and "CUDA graph" not in text
    gradient = danlu.compile(lambda: danlu.autograd.grad(model(x).square().sum(), model.module.weight))
    assert_same(gradient(), danlu.autograd.grad(model.module(x).square().sum(), model.module.weight))
