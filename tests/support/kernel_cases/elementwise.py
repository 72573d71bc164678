"""Loops over elements, alone and fused by the graph modes."""

import danlu
from danlu._core.dispatch import bind
from danlu._core.writes import bind_into
from danlu._devices.cpu.backend import RULES
from danlu._ops.activation_primitives import Activation, ActivationBackward
from danlu._ops.probability_losses import BinaryCrossEntropy
from danlu._ops.selection import Clamp, Where
from danlu._ops.special.gamma import Polygamma
from support.kernel_cases.draws import FLOATS, INTEGERS, REALS, STORED
from support.kernel_cases.families import family, rule_module

F = danlu.nn.functional
LOOPS = [p for p in RULES if rule_module(p) in ("elementwise", "special") and p is not ActivationBackward]
SETTINGS = {"threshold": 2, "leaky_relu": 1, "leaky_relu_in_place": 1, "hardtanh": 2, "elu": 3, "softplus": 2}


@family(4 * len(LOOPS), "elementwise special", "elementwise")
def loops(draw):
    primitive, shape = draw.in_turn(LOOPS), draw.shape(draw.randint(0, 4), elements=600)
    turn = draw.number // len(LOOPS)
    whole = primitive.name.startswith("bitwise") or (turn == 0 and primitive.name.endswith("divide"))
    dtypes = INTEGERS[:3] if whole and turn == 0 else INTEGERS if whole else REALS if turn % 2 else FLOATS
    dtype = draw.choice(dtypes)
    low, high = (0, 1) if primitive is BinaryCrossEntropy else (1, 9) if whole and turn == 0 else (-3, 3)

    def operand(first):
        if not first and draw.chance(0.15):
            return draw.real() if dtype.is_floating_point else draw.randint(-3, 3)
        own = dtype if first or draw.chance(0.85) else draw.choice(dtypes)
        return draw.tensor(shape if first else draw.broadcastable(shape), own, low, high)

    if issubclass(primitive, Activation):
        inputs = [operand(True), *[draw.uniform(0.5, 2) for _ in range(SETTINGS.get(primitive.name, 0))]]
    else:
        inputs = [operand(number == 0) for number in range(len(primitive.input_names))]
    if primitive is Where:
        inputs = [draw.tensor(draw.broadcastable(shape), danlu.bool), *inputs[:2]]
    if primitive is Clamp and draw.chance():
        inputs[draw.randint(1, 2)] = None
    params = (1,) if primitive is Polygamma else ()
    result = bind(primitive, tuple(inputs), params)
    if draw.chance(0.3):
        with danlu.no_grad():
            bind_into(draw.tensor(result.shape, result.dtype, written=True), primitive, tuple(inputs), params)
    return result


@family(120, "walks", "transposing")
def copies(draw):
    shape, (source, target) = draw.shape(draw.randint(0, 5)), draw.choices(STORED[:-2], k=2)
    x = draw.tensor(draw.broadcastable(shape), source, leaf=False)
    draw.tensor(shape, source if draw.chance() else target, written=True).copy_(x)
    draw.tensor(shape, target, written=True).fill_(draw.randint(0, 100))
    x.to(target), x.clone()


@family(40, "complex_pairs")
def complex_arithmetic(draw):
    shape, dtype = draw.shape(draw.randint(0, 4), elements=5000), draw.choice((danlu.float32, danlu.float64))
    a, b = (
        danlu.complex(*[draw.tensor(own, dtype, extremes=False, leaf=False) for _ in range(2)])
        for own in (shape, draw.broadcastable(shape))
    )
    if draw.chance():
        a, b = (
            x.permute(*reversed(range(x.ndim))).contiguous().permute(*reversed(range(x.ndim))) if x.ndim else x
            for x in (b, a)
        )
    return draw.in_turn((danlu.mul, danlu.add, danlu.sub, lambda a, b: a.conj()))(a, b)


@family(20, "regression_losses")
def regression_losses(draw):
    shape, dtype = draw.shape(draw.randint(0, 3)), draw.choice(FLOATS)
    loss, reduction = draw.in_turn((F.mse_loss, F.huber_loss, F.smooth_l1_loss)), draw.choice(("none", "sum", "mean"))
    return loss(draw.tensor(shape, dtype), draw.tensor(shape, dtype), reduction=reduction)


@family(30, "dropout", "dropout")
def dropout(draw):
    return F.dropout(draw.tensor(draw.shape(draw.randint(0, 3)), draw.choice(FLOATS)), draw.choice((1e-9, 0.3, 0.999)))


def _fusable(draw, dtype):
    """A function of no arguments, whose end the graph modes fuse."""
    kind = draw.in_turn(("chain", "total", "linear", "convolution", "folded", "gated", "layer norm"))
    channels, size = draw.size(70, 16), draw.shape(2, 1, elements=30)
    if kind in ("chain", "total"):
        shape = draw.shape(draw.randint(1, 4), 1)
        a, b, c = (draw.tensor(own, dtype) for own in (shape, draw.broadcastable(shape), draw.broadcastable(shape)))
        dims, number = draw.sample(range(len(shape)), draw.randint(1, len(shape))), draw.real()
        return lambda: (a * b - c).tanh() * number if kind == "chain" else (a * b + c).sigmoid().sum(dims)
    if kind in ("linear", "layer norm"):
        x, weight = draw.tensor((*size, channels), dtype), draw.tensor((channels, channels), dtype, -0.2, 0.2)
        row, whole = draw.tensor((channels,), dtype), draw.tensor((*size, channels), dtype)
        if kind == "linear":
            return lambda: F.gelu((F.linear(x, weight) * row + row + whole).relu())
        return lambda: F.silu(F.layer_norm(x, (channels,), row, row) + whole)
    x, weight = draw.tensor((2, 5, *size), dtype), draw.tensor((channels, 5, 3, 3), dtype, -0.3, 0.3)
    scale, shift = (draw.tensor((channels,), dtype) for _ in range(2))
    mean, variance = (draw.tensor((channels,), dtype, 1, 2, leaf=False) for _ in range(2))
    if kind == "convolution":
        return lambda: F.hardswish(F.conv2d(x, weight, shift, padding=1).clamp(-1, 2))
    if kind == "folded":
        return danlu.no_grad()(
            lambda: F.batch_norm(F.conv2d(x, weight, padding=1), mean, variance, scale, shift).relu()
        )
    x, activation = draw.tensor((3, channels, *size), dtype), draw.choice((F.relu, F.relu6))
    return lambda: activation(F.batch_norm(x, None, None, scale, shift, training=True)).square()


@family(42, "chains epilogues", "chain")
def fused(draw):
    draw.compiled(_fusable(draw, danlu.float32 if draw.number < 21 else draw.choice(FLOATS)))
