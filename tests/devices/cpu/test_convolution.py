import functools
import itertools

import numpy as np
import pytest
from support.calls import random
from support.compare import values
from support.paths import channels_last

import danlu
from danlu._core.dispatch import plans
from danlu._devices.cpu import convolution as rules
from danlu._devices.cpu.packed_weights import held_bytes
from danlu._native.convolution import Method, Role, vector_bytes
from danlu._ops.convolution import Convolution, ConvolutionTranspose, ConvolutionWeight, Sliding, fitted

F = danlu.nn.functional
LANES = vector_bytes // 4
DTYPES = ["float32", "bfloat16"]
WINOGRAD_ERROR = {"float32": 1e-5, "bfloat16": 2**-7}  # A tie may round either way.


@pytest.fixture
def force(monkeypatch):
    """Sets the method of all convolutions and the number of threads."""
    before = danlu._native.thread_count()

    def choose(method, threads=1):
        def chosen(problem):
            able = {
                Method.PLANAR: problem.role is Role.INPUT or not problem.strided,
                Method.SCATTER: problem.role is Role.INPUT and problem.sliding.dilation[-1] == 1,
                Method.MIRRORED: problem.role is Role.WEIGHT,
                Method.PLANES: problem.dtype is not danlu.float64,
            }
            return method if able.get(method, True) else Method.DIRECT

        monkeypatch.setattr(rules, "choose_method", chosen)
        danlu._native.set_thread_count(threads)
        plans.clear()

    yield choose
    danlu._native.set_thread_count(before)
    plans.clear()


@functools.lru_cache(maxsize=256)  # for the other dtypes and numbers of threads
def on_numpy(shape, outputs, kernel, sliding):
    """An input, a weight, a bias and the output's gradient, of whole numbers; then the output and both gradients."""
    rng, size = np.random.default_rng(0), sliding.output_size(shape[2:], kernel)
    shapes = shape, (outputs, shape[1] // sliding.groups, *kernel), outputs, (shape[0], outputs, *size)
    x, w, b, g = (rng.integers(-2, 3, own, np.int8).astype(np.float32) for own in shapes)  # exact up to 2^24
    return (x, w, b, g), [
        Convolution().compute(np, x, w, b, sliding=sliding),
        ConvolutionTranspose().compute(np, g, w, None, sliding=fitted(sliding, shape[2:], kernel)),
        ConvolutionWeight().compute(np, g, x, kernel=kernel, sliding=sliding),
    ]


def check(shape, outputs, kernel, stride=1, padding=0, dilation=1, groups=1, dtype="float32", last=False, error=0):
    """The output and both gradients equal those of the NumPy path. Whole numbers make that exact."""
    dims = len(kernel)
    stride, padding, dilation = (tuple(np.broadcast_to(value, dims).tolist()) for value in (stride, padding, dilation))
    sliding = Sliding(stride, padding, padding, dilation, groups)
    operands, expected = on_numpy(shape, outputs, kernel, sliding)
    input, weight, bias, gradient = (danlu.tensor(x).to(getattr(danlu, dtype)) for x in operands)
    if last:
        input, gradient = channels_last(input), channels_last(gradient)
    y = getattr(F, f"conv{dims}d")(
        input.requires_grad_(), weight.requires_grad_(), bias, stride, padding, dilation, groups
    )
    for role, found, wanted in zip(
        Role, (y, *danlu.autograd.grad(y, (input, weight), gradient)), expected, strict=True
    ):
        assert (found.shape, found.dtype) == (wanted.shape, input.dtype)
        rounded = danlu.tensor(wanted).to(found.dtype)  # once, at the end
        difference = np.abs(values(found) - values(rounded)).max()
        assert difference <= error * np.abs(wanted).max(), (role, shape, kernel, sliding)


@pytest.mark.parametrize(
    ("method", "dims"),
    [
        *itertools.product([Method.DIRECT, Method.PLANAR, Method.DEPTHWISE, Method.MIRRORED], [1, 2, 3]),
        *itertools.product([Method.PLANES], [1, 2, 3]),
        *itertools.product([Method.SCATTER], [1, 2]),
    ],
)
def test_any_stride_padding_dilation_and_groups_are_right(force, method, dims):
    force(method)
    rng = np.random.default_rng(dims)
    for case in range(27):
        kernel, dilation, stride = (rng.integers(1, most + 1, dims) for most in (4, 3, 1 + case % 3))
        padding = rng.integers(0, 4, dims)
        size = np.maximum((kernel - 1) * dilation + 1 - 2 * padding, 1) + rng.integers(0, 7, dims)
        groups, inputs, outputs = (int(rng.integers(1, most + 1)) for most in (3, 10, 10))
        if method is Method.DEPTHWISE:
            groups, inputs, outputs = groups * inputs, 1 + case % 2, 1 + case % 2
        if method is Method.PLANES:
            inputs, outputs, size[-1] = 1, 1, size[-1] + 3 * case
        shape, dtype = (
            (1 + case % 3, groups * inputs, *size.tolist()),
            ["float32", "float64", "bfloat16"][case // 3 % 3],
        )
        check(
            shape, groups * outputs, tuple(kernel.tolist()), stride, padding, dilation, groups, dtype, last=case % 4 > 1
        )


@pytest.mark.parametrize("method", [Method.DIRECT, Method.DEPTHWISE])
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_partial_tile_of_channels_and_pixels_is_right(force, method, dtype):
    force(method)
    for channels in range(1, 5 * LANES + 1):
        groups = channels if method is Method.DEPTHWISE else 1
        check((1, channels, 2 + channels % 11), channels, (2,), groups=groups, dtype=dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_partial_tile_of_a_plane_is_right(force, dtype):
    force(Method.PLANAR)
    for width in range(1, 5 * LANES + 1):
        check((1, 1 + width % 5, width), 1 + width % 9, (3,), padding=1, dtype=dtype)
        check((2, 1 + width % 11, 1, width), 1 + width % 14, (1, 1), dtype=dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_depthwise_kernel_width_is_right_at_every_end_of_a_row(force, dtype):
    force(Method.DEPTHWISE)
    for across, width in itertools.product(range(2, 10), range(14, 22)):
        check((1, LANES + 3, 3, width), LANES + 3, (2, across), padding=1, groups=LANES + 3, dtype=dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_partial_vector_of_small_groups_is_right(force, dtype):
    force(Method.DEPTHWISE)
    for size in (size for size in (2, 4, 8) if size <= LANES):
        for channels in range(size, 2 * LANES + size, size):
            check((2, channels, 5, 4), channels, (3, 4), padding=1, groups=channels // size, dtype=dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_width_of_a_scattered_kernel_is_right(force, dtype):
    force(Method.SCATTER)
    for width in range(1, 18):
        for stride in (2, width):
            check((2, 3, 7, 40), 9 + width, (2, width), (2, stride), width % 3, dtype=dtype, last=width % 2)


@pytest.mark.parametrize("padding", [0, 1, 3])
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_partial_tile_of_winograds_method_is_right(force, padding, dtype):
    force(Method.WINOGRAD)
    for height, width in itertools.product((3, 6, 9), range(3, 8)):
        shape = (2, LANES * (height // 3), height, width)
        check(shape, LANES * (width - 2), (3, 3), padding=padding, dtype=dtype, error=WINOGRAD_ERROR[dtype])


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    ("method", "shape", "outputs", "kernel", "options"),
    [
        (Method.DIRECT, (3, 20, 40, 41), 70, (3, 3), {"stride": 2, "padding": 1}),
        (Method.DIRECT, (1, 330, 4, 5), 192, (3, 3), {"padding": 1}),
        (Method.DIRECT, (2, 96, 25, 21), 300, (2, 3), {"padding": 1, "groups": 2, "dilation": 2}),
        (Method.DIRECT, (1, 9, 771), 40, (5,), {}),
        (Method.DIRECT, (2, 2, 2, 1571), 40, (2, 5), {"stride": 3, "padding": 2}),
        (Method.DIRECT, (4, 72, 30, 30), 40, (1, 1), {"last": True}),
        (Method.PLANAR, (3, 6, 150, 60), 8, (5, 3), {"padding": 2, "groups": 2}),
        (Method.DIRECT, (2, 24, 31, 33), 144, (1, 1), {"last": True}),
        (Method.SCATTER, (1, 3, 150, 101), 32, (7, 7), {"stride": 2, "padding": 3}),
        (Method.MIRRORED, (2, 80, 41, 50), 3, (3, 3), {"stride": 2, "padding": 1, "last": True}),
        (Method.PLANAR, (2, 70, 50, 51), 2, (1, 1), {}),
        (Method.DEPTHWISE, (1, 40, 9, 37), 40, (3, 7), {"padding": 2, "stride": 2, "dilation": 2, "groups": 20}),
        (Method.DEPTHWISE, (2, 32, 35, 33), 32, (3, 3), {"padding": 1, "groups": 16}),
        (Method.DEPTHWISE, (1, 48, 2100), 48, (4,), {"stride": 2, "groups": 48}),
        (Method.DEPTHWISE, (2, 32, 37, 35), 32, (5, 7), {"padding": 3, "groups": 32}),
        (Method.DEPTHWISE, (1, 16, 9, 12, 21), 16, (1, 2, 5), {"padding": (0, 1, 2), "stride": 2, "groups": 16}),
        (Method.PLANES, (3, 20, 90, 101), 20, (3, 5), {"padding": 2, "groups": 20}),
        (Method.PLANES, (3, 20, 90, 101), 20, (3, 3), {"padding": 1, "stride": 2, "groups": 20}),
        (Method.PLANES, (2, 3, 23, 19), 3, (7, 7), {"padding": 3, "groups": 3}),
        (
            Method.PLANES,
            (2, 3, 14, 37),
            3,
            (5, 3),
            {"padding": (2, 0), "stride": (1, 2), "dilation": (1, 2), "groups": 3},
        ),
        (Method.PLANES, (1, 2, 4, 17, 5), 2, (2, 5, 2), {"padding": 1, "stride": (1, 2, 1), "groups": 2}),
        (Method.DIRECT, (3, 40, 20, 21), 70, (1, 1), {}),
        (Method.PLANAR, (2, 2, 2500), 3, (9,), {"padding": 4}),
        (Method.DEPTHWISE, (4, 70, 30, 30), 70, (5, 5), {"padding": 2, "groups": 70}),
        (Method.WINOGRAD, (4, 32, 37, 38), 80, (3, 3), {"padding": 1}),
        (Method.WINOGRAD, (2, 144, 9, 9), 144, (3, 3), {"padding": 1}),
    ],
)
@pytest.mark.parametrize("dtype", DTYPES)
def test_work_beyond_one_block_is_right(force, threads, method, shape, outputs, kernel, options, dtype):
    force(method, threads)
    check(shape, outputs, kernel, dtype=dtype, error=WINOGRAD_ERROR[dtype] * (method is Method.WINOGRAD), **options)


def test_an_infinite_input_makes_infinite_weight_gradients_and_no_nan(force):
    force(Method.PLANAR)
    x, weight = danlu.ones(2, 2, 9, 9), danlu.ones(3, 2, 3, 3, requires_grad=True)
    x[1, 0, 4, 0] = float("inf")
    F.conv2d(x, weight).sum().backward()
    assert weight.grad.tolist() == [[[[float("inf"), 98, 98]] * 3, [[98] * 3] * 3]] * 3


@pytest.mark.parametrize(
    ("shape", "weight", "options", "method"),
    [
        ((4, 3, 32, 32), (6, 3, 5, 5), {}, Method.PLANAR),
        ((4, 6, 14, 14), (16, 6, 5, 5), {}, Method.PLANAR),
        ((4, 3, 32, 32), (64, 3, 3, 3), {}, Method.DIRECT),
        ((4, 64, 16, 16), (64, 64, 3, 3), {}, Method.WINOGRAD),
        ((4, 64, 16, 16), (64, 64, 3, 3), {"stride": 2}, Method.DIRECT),
        ((1, 64, 4, 4), (64, 64, 3, 3), {}, Method.DIRECT),
        ((4, 64, 16, 16), (64, 1, 3, 3), {"groups": 64}, Method.PLANES),
        ((4, 64, 4, 4), (64, 1, 3, 3), {"groups": 64}, Method.DEPTHWISE),
        ((4, 64, 16, 16), (64, 2, 3, 3), {"groups": 32}, Method.DEPTHWISE),
    ],
)
def test_the_method_follows_from_the_shapes(monkeypatch, shape, weight, options, method):
    choose, chosen = rules.choose_method, []
    monkeypatch.setattr(rules, "choose_method", lambda problem: chosen.append(choose(problem)) or chosen[-1])
    plans.clear()
    F.conv2d(danlu.zeros(shape), danlu.zeros(weight), **options)
    assert chosen == [method]


@pytest.mark.parametrize(("channels", "side"), [(32, 30), (144, 12)])
def test_winograds_filters_are_kept_and_give_the_same_bits(force, channels, side):
    force(Method.WINOGRAD)
    weight, before = random(channels, channels, 3, 3), held_bytes()
    for x in (random(1, channels, side, side), random(1, channels, side + 8, side)):
        first, _, kept = (F.conv2d(x, weight, padding=1) for _ in range(3))
        assert first.equal(kept)
    assert held_bytes() - before >= 4 * weight.nbytes


def test_a_wide_output_lies_channels_last_but_reports_its_inputs_layout():
    x, weight = danlu.ones(2, 3, 5, 5), danlu.ones(32, 3, 3, 3)
    y = F.conv2d(x, weight)
    assert y._spec.is_channels_last
    assert y.stride() == (288, 9, 3, 1)
    assert F.conv2d(x.contiguous(memory_format=danlu.channels_last), weight).stride() == (288, 1, 96, 32)


def test_an_output_beyond_all_memory_is_an_error():
    x = danlu.ones(1, 1, 2, 2)
    with pytest.raises(MemoryError):
        F.conv2d(x, x, padding=10**8)
    with pytest.raises(MemoryError):
        F.conv_transpose2d(x, x, stride=10**8)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("dtype", [*DTYPES, "float64"])
def test_groups_of_one_vector_are_right(force, threads, dtype):
    force(Method.DIRECT, threads)
    lanes = LANES // 2 if dtype == "float64" else LANES
    check((3, 2 * lanes, 13, 14), 2 * lanes, (3, 3), 1, 1, groups=2, dtype=dtype, last=True)
    check((2, 3 * lanes, 9, 8), 3 * lanes, (2, 3), 2, (0, 3), 2, groups=3, dtype=dtype, last=True)
