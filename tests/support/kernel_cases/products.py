"""Matrix products, and the layers that are loops round them."""

import contextlib
from unittest import mock

import danlu
from danlu._core.dispatch import bind, plans
from danlu._devices.cpu import convolution as convolution_rules
from danlu._native.convolution import Method, Role, vector_bytes
from danlu._ops.linalg.matrices import ExactMatmul
from danlu._ops.recurrent_formulas import CELLS, LayerWeights
from danlu._ops.recurrent_layer import Course, run_layer
from support.kernel_cases.draws import FLOATS
from support.kernel_cases.families import family

F = danlu.nn.functional
LANES = vector_bytes // 4


@family(100, "products", "products packed_weight")
def products(draw):
    (m, n, k), dtype = draw.shape(3, elements=20000), draw.choice(FLOATS)
    kind = draw.in_turn(("linear", "matmul", "batched", "exact", "packed"))
    if kind == "packed":
        x, weight = (draw.tensor((draw.size(129, 64), 257 + k % 50), dtype) for _ in range(2))
        return F.linear(x, weight)
    if kind == "linear":
        x = draw.tensor((*draw.choice(((), (1,), (2,))), m, k), dtype)
        return F.linear(x, draw.tensor((n, k), dtype), draw.maybe((n,), dtype))
    batch = (draw.size(3), draw.size(3)) if kind == "batched" else ()
    a, b = (draw.tensor((*draw.broadcastable(batch), *shape), dtype) for shape in ((m, k), (k, n)))
    return bind(ExactMatmul, (a, b)) if kind == "exact" else a @ b


@contextlib.contextmanager
def preferring(method):
    """Small cases would never get the methods that pay only for large ones."""
    choose = convolution_rules.choose_method

    def chosen(problem):
        able = {
            Method.PLANAR: problem.role is Role.INPUT or not problem.strided,
            Method.SCATTER: problem.role is Role.INPUT,
            Method.MIRRORED: problem.role is Role.WEIGHT,
        }
        usual = problem.input.numel and problem.output.numel and problem.dtype is not danlu.float64
        return method if method and usual and able.get(method, True) else choose(problem)

    plans.clear()
    with mock.patch.object(convolution_rules, "choose_method", chosen):
        yield


@family(150, "convolution", "convolution")
def convolution(draw):
    method = draw.in_turn([*Method, "pointwise", None, None])
    if method is Method.DIRECT and draw.number % 7 == 0:  # Only a large, dense weight is kept packed.
        x = draw.tensor((1, draw.size(70, 47), draw.size(9, 1), draw.size(9, 1)), danlu.float32)
        weight = danlu.tensor(draw.values((draw.size(70, 47), x.size(1), 3, 3), danlu.float32, -1, 1))
        with preferring(method):
            return draw.differentiate(F.conv2d(x, weight, padding=1))
    dims = 2 if method is Method.WINOGRAD else draw.randint(1, 2 if method is Method.SCATTER else 3)
    setting = draw.randint if method else draw.setting
    kernel = [draw.randint(1, 4) for _ in range(dims)]
    stride, dilation = ([setting(1, 3) if draw.chance(0.4) else 1 for _ in range(dims)] for _ in range(2))
    padding, groups = [draw.randint(0, 3) for _ in range(dims)], draw.choice((1, 1, 2, 3))
    inputs, outputs = draw.size(33), draw.size(65, 1)
    if method in (Method.DEPTHWISE, Method.PLANES):
        groups, inputs = draw.size(35, 1), 1 if method is Method.PLANES else draw.choice((1, 1, 2, 4))
        outputs = inputs
    elif method is Method.WINOGRAD:
        kernel, stride, dilation, groups = [3, 3], [1, 1], [1, 1], 1
        inputs, outputs = LANES * draw.randint(1, 3), LANES * draw.randint(1, 3)
    elif method == "pointwise":
        kernel, stride, padding, groups = [1] * dims, [1] * dims, [0] * dims, 1
        method, outputs = draw.choice((None, Method.PLANAR, Method.PLANAR)), draw.choice((1, 2, 3, outputs))
    elif method in (Method.PLANAR, Method.SCATTER, Method.MIRRORED):
        inputs, outputs = draw.size(9, 1), draw.size(17, 1)
        dilation[-1] = 1 if method is Method.SCATTER else dilation[-1]
    kernel = [1 if apart > 3 else n for n, apart in zip(kernel, dilation, strict=True)]
    batch, *size = draw.shape(dims + 1, elements=12 if dims == 3 else 50)
    size = [max(n, (k - 1) * d + 1 - 2 * p) for n, k, d, p in zip(size, kernel, dilation, padding, strict=True)]
    dtype, transposed = draw.choice(FLOATS), draw.chance(0.25) and max(stride) <= 3
    padding = [min(p, (k - 1) // 2) for p, k in zip(padding, kernel, strict=True)] if transposed else padding
    x = draw.tensor((batch, groups * (outputs if transposed else inputs), *size), dtype)
    weight = draw.tensor((groups * outputs, inputs, *kernel), dtype, -1, 1)
    bias = draw.maybe((groups * (inputs if transposed else outputs),), dtype)
    convolve = getattr(F, f"conv_transpose{dims}d" if transposed else f"conv{dims}d")
    with preferring(method):
        draw.differentiate(convolve(x, weight, bias, stride, padding, dilation=dilation, groups=groups))


@family(40, "attention", "attention")
def attention(draw):
    (queries, keys), dtype = draw.shape(2, elements=1500), draw.choice(FLOATS)
    queries = draw.in_turn((min(queries, 300), min(queries, 300), draw.randint(1, 3)))
    keys, batch, key_heads, width = min(keys, 520), draw.size(2), draw.randint(1, 2), draw.size(33)
    heads = key_heads * draw.randint(1, 3)
    sizes = (heads, queries, width), (key_heads, keys, width), (key_heads, keys, draw.size(33))
    q, k, v = (draw.tensor((batch, *size), dtype, -1, 1) for size in sizes)
    shape = (*draw.broadcastable((batch, heads)), *[draw.choice((n, n, 1)) for n in (queries, keys)])
    mask = draw.tensor(shape, draw.choice((dtype, danlu.bool)), leaf=False) if draw.chance() else None
    return F.scaled_dot_product_attention(q, k, v, mask, draw.choice((0, 0, 0.3)), draw.chance(0.3), enable_gqa=True)


@family(24, "recurrent", "recurrent")
def recurrent(draw):
    mode, dtype, packed = draw.in_turn(list(CELLS)), draw.choice(FLOATS), draw.chance()
    hidden, features = draw.size(257 if draw.large else 33), draw.size(33)
    sizes = sorted([draw.size(33, 1) for _ in range(draw.randint(1, 4))], reverse=True)
    x = draw.tensor((sum(sizes), features) if packed else (len(sizes), sizes[0], features), dtype)
    state = [draw.tensor((sizes[0], hidden), dtype) for _ in range(CELLS[mode].parts)]
    rows = CELLS[mode].gates * hidden
    shapes = [(rows, features), (rows, hidden), *[(rows,)] * draw.choice((0, 2))]
    weights = LayerWeights(*[draw.tensor(shape, dtype, -0.2, 0.2) for shape in shapes])
    return run_layer(Course(mode, draw.chance(), tuple(sizes) if packed else None), x, state, weights)
