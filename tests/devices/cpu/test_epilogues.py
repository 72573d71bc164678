import pytest
from support.fusion import assert_identical, fused, gradients_of
from support.paths import channels_last, normal, threads

import danlu
from danlu._graph.passes import epilogues

F = danlu.nn.functional
DTYPES = ["float32", "float64", "bfloat16"]

# Each takes the result, a vector along its channels and a tensor like it.
ENDINGS = [
    lambda y, v, z: (y * v + v + z).relu(),
    lambda y, v, z: F.relu6(y + v),
    lambda y, v, z: F.hardswish(y + z) * v,
    lambda y, v, z: (y, F.gelu(y) * z > 0, y.double()),
]


@pytest.fixture(autouse=True)
def any_size_fuses(monkeypatch):
    monkeypatch.setattr(epilogues, "_CACHED_BYTES", 1 << 40)


def whole(*shape, dtype, seed=0):
    """Small whole numbers, whose sums are exact in any order."""
    return (normal(*shape, seed=seed) * 1.5).round().to(getattr(danlu, dtype))


def check(produce, x, weight, channel, **how):
    y = produce(x, weight)
    v = whole(y.shape[channel], *[1] * (y.ndim - 1 - channel % y.ndim), dtype="float32").to(y.dtype)
    z = whole(*y.shape, dtype="float32", seed=1).to(y.dtype)
    z = channels_last(z) if channel == 1 else z
    for ending in ENDINGS[: 4 if how.get("exact") else 3]:
        with threads(3):
            kernels = fused(lambda x, w, v, z, f=ending: f(produce(x, w), v, z), x, weight, v, z, **how)
        assert len(kernels) == 1, kernels


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "shape", [(1, 64, 30), (2, 37, 100), (13, 16, 5), (31, 90, 1100), (200, 300, 40), (20, 30, 9000)], ids=str
)
def test_a_matrix_product_finishes_each_element_once(shape, dtype):
    m, n, k = shape
    bias = whole(n, dtype=dtype)
    check(lambda x, w: F.linear(x, w, bias), whole(m, k, dtype=dtype), whole(n, k, dtype=dtype), -1, exact=True)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(3, 2, 17, 2), (12, 30, 20, 25)], ids=str)
def test_a_batch_of_products_finishes_each_element_once(shape, dtype):
    batch, m, n, k = shape
    check(danlu.matmul, whole(batch, m, k, dtype=dtype), whole(batch, k, n, dtype=dtype), -1, exact=True)


CONVOLUTIONS = {
    "pointwise": ((2, 40, 5, 7), (35, 40, 1, 1), {}),
    "direct": ((2, 6, 15, 13), (42, 3, 3, 3), {"stride": 2, "padding": 1, "groups": 2}),
    "deep": ((1, 700, 4, 4), (20, 700, 3, 3), {"padding": 1}),
    "depthwise": ((2, 43, 9, 21), (43, 1, 3, 3), {"padding": 1, "groups": 43}),
    "winograd by tiles": ((3, 32, 18, 23), (48, 32, 3, 3), {"padding": 1}),
    "winograd by panels": ((1, 64, 15, 16), (96, 64, 3, 3), {"padding": 1}),
}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_a_convolution_finishes_each_element_once(name, dtype):
    images, filters, settings = CONVOLUTIONS[name]
    bias = whole(filters[0], dtype=dtype)
    x, weight = channels_last(whole(*images, dtype=dtype)), whole(*filters, dtype=dtype)
    check(lambda x, w: F.conv2d(x, w, bias, **settings), x, weight, 1, exact="winograd" not in name)


def test_a_transposed_convolution_finishes_the_pixels_that_no_tap_reaches():
    x, weight = channels_last(whole(2, 20, 5, 4, dtype="float32")), whole(20, 40, 2, 2, dtype="float32")
    check(lambda x, w: F.conv_transpose2d(x, w, stride=3), x, weight, 1, exact=True)


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("stride", [1, 2])
def test_the_bits_do_not_depend_on_whether_the_weight_is_packed(size, stride):
    layers = danlu.nn.Sequential(danlu.nn.Conv2d(144, 144, size, stride), danlu.nn.BatchNorm2d(144), danlu.nn.SiLU())
    layers[1].running_mean.normal_()
    compiled, x = danlu.compile(layers.eval()), channels_last(normal(1, 144, 14, 14))
    with danlu.no_grad():
        first, _, third = (compiled(x) for _ in range(3))
    assert_identical(third, first)


NORMS = {
    "batch": lambda x, w, b: F.batch_norm(x, None, None, w, b, True),
    "group": lambda x, w, b: F.group_norm(x, 3, w, b),
}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("layout", [danlu.clone, channels_last])
@pytest.mark.parametrize("name", NORMS)
@pytest.mark.parametrize("activation", [F.relu, F.relu6, F.silu])
def test_a_norm_and_its_activation_give_the_bits_of_eager_in_both_directions(activation, name, layout, dtype):
    g, x = (layout(normal(3, 21, 9, 11, dtype=dtype, seed=seed)) for seed in (0, 1))
    w, b = normal(21, dtype=dtype) * 4, normal(21, dtype=dtype, seed=1)
    kernels = fused(gradients_of(lambda *a: activation(NORMS[name](*a))), g, x, w, b, exact=True)
    assert kernels[0].startswith(f"{name}_norm + ")
    assert len(fused(lambda z, *a: activation(NORMS[name](*a) + z), g, x, w, b, exact=True)) == 1


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_layer_norm_and_its_gradient_take_an_epilogue(dtype):
    function = gradients_of(lambda x: x + F.layer_norm(x, (37,)))
    assert fused(function, normal(9, 37, dtype=dtype, seed=1), normal(9, 37, dtype=dtype), exact=True) == [
        "layer_norm + add",
        "norm_gradient + add",
    ]


@pytest.mark.parametrize("high", [6.0, float("inf"), float("nan")])
def test_infinities_and_nan_pass_an_epilogue_as_in_eager(high):
    x, w = whole(12, 3, dtype="float32"), whole(32, 3, dtype="float32")
    x[0, 0], x[7, 1], x[11, 2] = float("nan"), float("inf"), -float("inf")
    fused(lambda x, w: (F.linear(x, w).relu(), F.hardtanh(F.linear(x, -w), 0.0, high)), x, w, exact=True)
