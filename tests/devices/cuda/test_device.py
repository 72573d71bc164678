import copy
import io
import pickle
import sys
import warnings

import pytest
from support.compare import assert_same
from support.simulated_gpu import REAL, arrays, gpus, only_simulated, plugged_in, runtime

import danlu
from danlu import cuda, nn
from danlu._devices.cuda import memory
from danlu.utils.checkpoint import checkpoint


@pytest.fixture
def gpu():
    with gpus(kernels=False):
        yield


@pytest.fixture
def two_gpus(gpu):
    if cuda.device_count() < 2:
        pytest.skip("needs two GPUs")


@only_simulated
def test_what_is_missing_is_named(monkeypatch):
    def no_driver():
        raise runtime.CUDARuntimeError("cudaErrorInsufficientDriver")

    with plugged_in():
        monkeypatch.setattr(sys.modules["cupy"].cuda.runtime, "getDeviceCount", no_driver)
        with pytest.raises(RuntimeError, match="Install NVIDIA's driver"):
            danlu.ones(1).cuda()
    with plugged_in():
        sys.modules["cupy"] = None
        with pytest.raises(RuntimeError, match=r"pip install 'danlu\[cuda\]'"):
            danlu.ones(1, device="cuda")
        assert not cuda.is_available() and cuda.memory_allocated() == 0 and not danlu.ones(1).pin_memory().is_pinned()


def test_the_first_use_warns_once_and_nothing_starts_before_it():
    with plugged_in():
        cuda.manual_seed(1)
        assert cuda.is_available() and not cuda.is_initialized()
        with pytest.warns(UserWarning, match="never run on a real GPU"):
            danlu.empty(1, device="cuda")
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            assert danlu.empty(1, device=0).device == danlu.device("cuda:0") and cuda.initial_seed() == 1
        with pytest.raises(RuntimeError, match="the last GPU"):
            danlu.empty(1, device="cuda:99")


@only_simulated
def test_the_simulation_refuses_hidden_mixing(gpu):
    x = danlu.ones(2, device="cuda")
    with memory.working_on(x.device), pytest.raises(runtime.MixedMemory):
        memory.window(x) + danlu.ones(2).numpy()
    with memory.working_on(danlu.device("cuda:1")), pytest.raises(runtime.MixedMemory):
        arrays.NAMES["exp"](memory.window(x))


def test_mixed_devices_are_both_named(two_gpus):
    x = danlu.ones(2, 2, device="cuda")
    for other in (danlu.ones(2), danlu.arange(2), danlu.ones(2, device="cuda:1")):
        with pytest.raises(RuntimeError, match=f"on 'cuda:0' and on '{other.device}'"):
            x + other
    with pytest.raises(RuntimeError, match="on 'cuda:0' and on 'cpu'"):
        nn.functional.cross_entropy(x, danlu.arange(2))
    with pytest.raises(TypeError, match=r"\.cpu\(\)"):
        x.numpy()
    assert (x[danlu.tensor([1])] * danlu.tensor(3.0)).tolist() == [[3, 3]]


def test_transfers_convert_layouts_and_carry_gradients_back(two_gpus):
    x = danlu.arange(12.0).view(3, 4).requires_grad_()
    y = x[::-1, ::2].to("cuda:1", danlu.float64).T.to(0)
    y.cpu().float().sum().backward()
    assert y.tolist() == [[8, 4, 0], [10, 6, 2]] and x.grad.is_cpu and x.grad[0].tolist() == [1, 0, 1, 0]
    assert danlu.zeros(2, 6)[:, ::2].copy_(y[0]).tolist() == [[8, 4, 0]] * 2
    assert repr(danlu.tensor([1, 2], device="cuda:1")) == "tensor([1, 2], device='cuda:1')"
    with cuda.device(1):
        assert danlu.ones(1).cuda().get_device() == 1 and y.cuda() is y
    assert cuda.current_device() == 0


def test_non_blocking_copies_of_pinned_memory_do_not_wait(gpu):
    pinned, before = danlu.arange(4.0).pin_memory(), runtime.counts["waits"]
    back = (pinned.to("cuda", non_blocking=True) + 1).to("cpu", non_blocking=True)
    assert pinned.is_pinned() and back.is_pinned()
    assert REAL or (runtime.counts["waits"] == before and back.tolist() == [0] * 4)
    cuda.synchronize()
    assert back.tolist() == [1, 2, 3, 4]
    batch = next(iter(danlu.utils.data.DataLoader([{"x": danlu.ones(2), "name": "a"}], pin_memory=True)))
    assert batch["x"].is_pinned() and batch["name"] == ["a"]


def test_memory_figures_follow_tensors(gpu):
    cuda.synchronize()
    cuda.empty_cache()
    cuda.reset_peak_memory_stats()
    before, x = cuda.memory_allocated(), danlu.empty(1 << 20, dtype=danlu.uint8, device="cuda")
    assert cuda.memory_allocated() == before + (1 << 20)
    x.record_stream(side := cuda.Stream())
    del x
    assert REAL or cuda.memory_allocated() > before
    side.synchronize()
    assert cuda.memory_allocated() == before and cuda.memory_reserved() >= cuda.max_memory_allocated() >= 1 << 20
    cuda.empty_cache()
    assert cuda.memory_reserved() < cuda.max_memory_reserved()
    with pytest.raises(danlu.OutOfMemoryError, match="CUDA out of memory"):
        danlu.empty(1 << 42, device="cuda")


def test_streams_and_events(two_gpus):
    side, start, end = cuda.Stream(1), cuda.Event(enable_timing=True), cuda.Event(enable_timing=True)
    side.wait_stream(cuda.current_stream())
    with cuda.stream(side):
        assert (cuda.current_device(), cuda.current_stream()) == (1, side)
        start.record()
    side.record_event(end).synchronize()
    assert start.elapsed_time(end) >= 0 and cuda.current_stream(1) == cuda.default_stream(1) != cuda.current_stream()
    with pytest.raises(RuntimeError, match="'cuda:1', and the stream on 'cuda:0'"):
        start.record()
    with pytest.raises(ValueError, match="enable_timing"):
        start.elapsed_time(side.record_event())


def test_a_gpu_draws_from_a_generator_of_its_own(gpu):
    def draws():
        return nn.functional.dropout(danlu.randn(50, device="cuda")).tolist()

    danlu.manual_seed(3)
    on_cpu, state, first = danlu.get_rng_state(), cuda.get_rng_state(), draws()
    with danlu.random.fork_rng():
        second = draws()
    assert draws() == second != first and danlu.equal(danlu.get_rng_state(), on_cpu)
    cuda.set_rng_state(state)
    assert draws() == first
    x = danlu.ones(50, device="cuda", requires_grad=True)
    y = checkpoint(lambda x: nn.functional.dropout(x).square(), x, use_reentrant=False)
    assert_same(danlu.autograd.grad(y.sum(), x), [2 * y])


def test_checkpoints_and_copies_keep_their_devices(two_gpus):
    x, file = danlu.arange(6.0, device="cuda:1"), io.BytesIO()
    danlu.save([x, x[2:]], file)
    choices = [(None, "cuda:1"), ("cpu", "cpu"), ({"cuda:1": "cuda:0"}, "cuda:0"), (lambda s, _: s.cuda(0), "cuda:0")]
    for choice, device in choices:
        whole, part = danlu.load(io.BytesIO(file.getvalue()), map_location=choice)
        part.zero_()
        assert str(whole.device) == device and whole.tolist() == [0, 1, 0, 0, 0, 0]
    for twin in (copy.deepcopy(x), pickle.loads(pickle.dumps(x))):
        assert twin.device == x.device and danlu.equal(twin, x) and twin.data_ptr() != x.data_ptr()


def network():
    danlu.manual_seed(0)
    return nn.Sequential(nn.Conv2d(1, 2, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(8, 3))


@pytest.mark.parametrize(
    "mode", [lambda step: step, danlu.compile, danlu.hybridize], ids=["eager", "compile", "hybrid"]
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_training_gives_the_weights_of_the_cpu(gpu, mode):
    def trained(device, mode):
        net, x, labels = network().to(device), danlu.randn(4, 1, 6, 6).to(device), danlu.arange(4, device=device) % 3
        optimizer = danlu.optim.Adam(net.parameters())

        @mode
        def step(x):
            optimizer.zero_grad()
            nn.functional.cross_entropy(net(x), labels).backward()
            optimizer.step()

        for number in range(4):
            step(x * number)
        return list(net.parameters())

    assert_same(trained("cuda", mode), trained("cpu", lambda step: step))


def test_autocast_and_loss_scaling_apply_to_the_gpu_alone(gpu):
    net, scaler = network().cuda(), cuda.amp.GradScaler(init_scale=2.0**30, backoff_factor=2.0**-25)
    optimizer, moved = danlu.optim.SGD([*net.parameters(), danlu.ones(2, requires_grad=True)], 0.1), []
    for _ in range(2):
        optimizer.zero_grad()
        with danlu.autocast("cuda"):
            y, before = net(danlu.ones(1, 1, 6, 6).cuda()), net[-1].bias.clone()
            assert y.dtype is danlu.float16 and network()(danlu.ones(1, 1, 6, 6)).dtype is danlu.float32
        optimizer.param_groups[0]["params"][-1].grad = danlu.ones(2)
        scaler.scale(y.float().sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        moved.append(not danlu.equal(net[-1].bias, before))
    assert moved == [False, True]


def test_data_parallel_runs_30_as_15_and_15_with_the_gradients_of_one_device(two_gpus):
    alone, x, seen = network().cuda(), danlu.randn(30, 1, 6, 6), []
    model = nn.DataParallel(copy.deepcopy(alone), [0, 1])
    model.module.register_forward_pre_hook(
        lambda _, x: seen.append((len(x[0]), x[0].device.index, cuda.current_device()))
    )
    model(x).square().sum().backward()
    alone(x.cuda()).square().sum().backward()
    assert seen == [(15, 0, 0), (15, 1, 1)]
    assert_same([p.grad for p in model.parameters()], [p.grad for p in alone.parameters()])
    with pytest.raises(RuntimeError, match=r"must be on 'cuda:0'.*is on 'cpu'"):
        model.cpu()(x)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: danlu.vmap(lambda row: (row * row).sum())(x),
        lambda x: x.to_sparse().mm(x.T),
        lambda x: nn.LSTM(4, 3).to(x.device)(x)[0],
        lambda x: nn.TransformerEncoderLayer(4, 2, 8, dropout=0.0).to(x.device)(x),
        lambda x: x.clone().index_put_((danlu.tensor([0, 0]),), x[1], accumulate=True),
        lambda x: danlu.vision.ops.batched_nms(x.abs().cumsum(1), x[:, 0], (x[:, 1] > 0).long(), 0.1),
    ],
)
def test_what_lies_above_the_primitives_also_follows_the_device(gpu, function):
    def result(device):
        danlu.manual_seed(0)
        return function(danlu.randn(3, 4).to(device))

    assert result("cuda").is_cuda
    assert_same(result("cuda"), result("cpu"))


def test_fit_resumes_with_the_masks_that_the_gpu_would_have_drawn(gpu, tmp_path):
    def trained(name, epochs):
        danlu.manual_seed(0)
        model, data = nn.Sequential(nn.Dropout(), nn.Linear(8, 1)).cuda(), (danlu.randn(4, 8), danlu.randn(4, 1))
        danlu.fit(model, data, epochs=epochs, run=tmp_path / name, resume=True, progress=False)
        return model[1].weight

    trained("cut", 1)
    assert danlu.equal(trained("cut", 3), trained("whole", 3))


def test_a_default_device_without_a_number_means_the_current_gpu(gpu):
    with danlu.device("cuda"):
        assert (danlu.randn(2) + danlu.zeros(2, 1) + danlu.ones(2).cuda()).device == danlu.get_default_device()
