"""The rules of the GPU against the CPU. NVRTC compiles each kernel, and the same source then runs as host C++."""

import functools
import sys

import pytest
from support.compare import assert_same, flatten
from support.paths import channels_last, normal
from support.simulated_gpu import REAL, forget_plans, gpus, kernels, only_simulated, vendor
from support.simulated_gpu.runtime import counts

import danlu
import danlu.nn.functional as F
from danlu._core.dispatch import bind
from danlu._core.primitive import Elementwise
from danlu._core.primitives import Copy, Fill
from danlu._devices.cuda.rules import RULES
from danlu.vision import ops

pytestmark = pytest.mark.skipif(sys.platform != "linux" or not (REAL or kernels.nvrtc_path()), reason="needs NVRTC")


@pytest.fixture(scope="module", autouse=True)
def _gpus():
    with gpus():
        yield


@pytest.fixture
def no_formulas(monkeypatch):
    """Copies and sums round the kernel under test run on arrays, which saves compiling them."""
    forget_plans()
    for kind in () if REAL else (Elementwise, Copy, Fill):
        monkeypatch.delitem(RULES, kind)
    yield
    forget_plans()


def assert_like_cpu(kernel, launches, function, *inputs, tolerance=2.0):
    """Results and gradients agree, and `kernel` has run that many times."""

    def results(device):
        leaves = [x.detach().to(device).requires_grad_(x.requires_grad) for x in inputs]
        found = flatten(function(*leaves))
        if found[0].requires_grad:
            found[0].backward(normal(*found[0].shape, seed=1).to(found[0].dtype).to(device))
        return found, [x.grad for x in leaves if x.requires_grad], leaves

    before = counts[kernel]
    found = results(f"cuda:{danlu.cuda.device_count() - 1}")
    assert REAL or counts[kernel] - before == launches
    assert_same(found, results("cpu"), tolerance)


def leaf(*shape, dtype="float32", seed=0):
    return normal(*shape, dtype=dtype, seed=seed).requires_grad_()


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float64"])
def test_a_formula_of_many_steps_is_one_kernel(dtype):
    assert_like_cpu("formula", 1, F.gelu, normal(30, 50, dtype=dtype))


def test_formulas_broadcast_follow_strides_and_take_numbers():
    x, special = normal(4, 5, 6), danlu.tensor([float("nan"), float("inf"), -0.5, 2.0, 0.0])
    assert_like_cpu("formula", 1, lambda a, b: a[::-1, 1:].permute(2, 0, 1).lerp(b, 0.7), x, normal(4, 1))
    assert_like_cpu("formula", 1, lambda a: a.clamp(danlu.tensor(0.0), danlu.tensor(1.0)), special)
    assert_like_cpu("formula", 2, lambda a: danlu.where(a > 0, a, -1.0), special)
    assert_like_cpu("formula", 1, lambda a: a[:, 0].mul_(3), x.clone())


@pytest.mark.parametrize(
    ("name", "options"),
    [("SGD", {"momentum": 0.9, "nesterov": True}), ("AdamW", {"amsgrad": True}), ("NAdam", {}), ("Rprop", {})],
)
def test_an_optimizer_takes_one_kernel_for_each_parameter(no_formulas, name, options):
    def trained(*parameters):
        parameters = [p.clone() for p in parameters]
        optimizer = getattr(danlu.optim, name)(parameters, lr=0.1, **options)
        for step in range(3):
            for p in parameters:
                p.grad = normal(*p.shape, seed=step).to(p.device)
            optimizer.step()
        return parameters

    assert_like_cpu("formula", 6, trained, normal(300), normal(3, 4))


@pytest.mark.parametrize(("function", "shape", "dim"), [(F.softmax, (4, 200), 1), (F.log_softmax, (2, 5, 3), 1)])
def test_softmax_by_a_block_and_by_a_thread(no_formulas, function, shape, dim):
    assert_like_cpu("softmax", 2, lambda x: function(x * 30, dim), leaf(*shape))


def test_dropout_draws_the_mask_of_the_cpu(no_formulas):
    dropout = sys.modules["danlu._ops.dropout"].Dropout
    assert_like_cpu("dropout", 2, lambda x: bind(dropout, (x.T, -5, 2**32 - 3), (2**30, 4 / 3)), leaf(70, 51))


def boxes(count):
    corners = normal(count, 2).abs() * 4 - 1
    return danlu.cat([corners, corners + normal(count, 2, seed=1).abs() * 6], 1)


def test_suppression_keeps_the_boxes_that_the_cpu_keeps(no_formulas):
    suppress = sys.modules["danlu._ops.suppression"].Suppress
    inputs = boxes(60), normal(60).round(), danlu.arange(60) % 2
    assert_like_cpu("suppression", 1, lambda *given: bind(suppress, (*given, 0.3)), *inputs)


@pytest.mark.parametrize(
    ("function", "options"), [(ops.roi_align, {"aligned": True}), (ops.ps_roi_align, {"sampling_ratio": 2})]
)
def test_regions_are_aligned_as_on_the_cpu(no_formulas, function, options):
    regions = danlu.cat([danlu.arange(7.0)[:, None] % 2, boxes(7)], 1)
    assert_like_cpu("regions", 2, lambda x, r: function(x, r, (2, 3), 0.9, **options), leaf(2, 12, 6, 7), regions)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float64"])
def test_products_go_to_cublas_in_their_own_dtype(no_formulas, dtype):
    made = functools.partial(leaf, dtype=dtype)
    assert_like_cpu("cublas", 3, F.linear, made(2, 3, 4), made(5, 4), made(5))
    assert_like_cpu("cublas", 3, lambda a, b: a.transpose(1, 2) @ b.mT, made(2, 3, 4, 5), made(2, 4, 6, 5))
    assert_like_cpu("cublas", 1, lambda a, b: a[:, ::2] @ b[::-1], normal(1, 6, dtype=dtype), normal(3, 1, dtype=dtype))


@pytest.mark.parametrize(
    ("function", "shapes", "options"),
    [
        (F.conv2d, [(2, 4, 8, 7), (6, 2, 3, 3), (6,)], {"stride": 2, "padding": (1, 0), "groups": 2}),
        (F.conv1d, [(2, 3, 9), (4, 3, 2), (4,)], {"dilation": 2, "stride": 3}),
        (F.conv_transpose3d, [(1, 2, 3, 3, 3), (2, 3, 2, 2, 2), (3,)], {"stride": 2, "output_padding": 1}),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_convolutions_go_to_cudnn(no_formulas, function, shapes, options, dtype):
    inputs = [leaf(*shape, dtype=dtype) for shape in shapes]
    assert_like_cpu("cudnn", 3, functools.partial(function, **options), *inputs)


def test_norms_go_to_cudnn(no_formulas):
    def batch_norm(x, weight, bias):
        mean, variance = weight.new_zeros(4), weight.new_ones(4)
        return F.batch_norm(x, mean, variance, weight, bias, training=True), mean, variance

    for x in (normal(3, 4, 2, 5), channels_last(normal(3, 4, 2, 5)), normal(6, 4)):
        assert_like_cpu("cudnn", 2, batch_norm, x.requires_grad_(), leaf(4), leaf(4, seed=1))
    assert_like_cpu("cudnn", 2, lambda x, w, b: F.layer_norm(x, (5,), w, b), leaf(2, 3, 5), leaf(5), leaf(5, seed=1))


def test_attention_goes_to_cudnn(no_formulas):
    def attend(*qkv):
        return F.scaled_dot_product_attention(*[x.transpose(1, 2) for x in qkv], is_causal=True, enable_gqa=True)

    inputs = [leaf(2, 5, heads, 8, dtype="bfloat16", seed=seed) for seed, heads in enumerate((4, 2, 2))]
    assert_like_cpu("cudnn", 2, attend, *inputs)


@only_simulated
def test_what_cudnn_refuses_runs_on_arrays(no_formulas, monkeypatch):
    monkeypatch.setattr(vendor.pygraph, "refuses", True)
    assert_like_cpu("cudnn", 0, F.conv2d, leaf(1, 2, 4, 4), leaf(3, 2, 3, 3))
