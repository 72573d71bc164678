"""Integer inference."""

import danlu
from danlu._core.dispatch import bind
from danlu._ops.convolution import Sliding
from danlu._ops.int8 import UNBOUNDED, Dequantize, FitGrid, Int8Product, MaxPoolCodes, Quantize
from danlu._ops.pooling_windows import Sliding as Windows
from support.kernel_cases.families import family


def _grid(draw):
    return danlu.tensor([draw.choice((0.5, 0.125)), draw.choice((0.0, 77.0, 255.0))])


def _codes(draw, shape):
    return draw.tensor(shape, danlu.uint8, 0, 256)


def _product(draw, dims):
    groups, outputs, inputs = draw.choice((1, 1, 2, 19)) if dims else 1, draw.size(97), draw.size(70 if dims else 300)
    outputs, inputs = (draw.choice((1, 1, 2)), 1) if groups > 2 else (outputs, inputs)
    kernel = tuple(draw.randint(1, 3) for _ in range(dims))
    stride, dilation = (tuple(draw.choice((1, 1, 2)) for _ in kernel) for _ in range(2))
    before, after = (tuple(draw.randint(0, 2) for _ in kernel) for _ in range(2))
    batch, *size = draw.shape(dims + 1, elements=40 if dims else 100)
    size = [max(n, (k - 1) * d + 1) for n, k, d in zip(size, kernel, dilation, strict=True)]
    sliding = Sliding(stride, before, after, dilation, groups) if dims else None
    largest = draw.choice((32, 64, 128))
    x = _codes(draw, (batch, groups * inputs, *size))
    weight = draw.tensor((groups * outputs, inputs, *kernel), danlu.int8, -largest, largest)
    scale = draw.tensor(weight.shape[:1], danlu.float32, -0.002, 0.002, leaf=False)
    layer = x, weight, scale, draw.maybe(scale.shape, danlu.float32, leaf=False), _grid(draw)
    shape = bind(Int8Product, (*layer, None, None, None, None), (sliding, UNBOUNDED)).shape
    floats = draw.tensor(shape, danlu.float32, leaf=False)
    residual = draw.choice(((None, None), (_codes(draw, shape), _grid(draw)), (floats, None)))
    bounds = draw.choice((UNBOUNDED, (0.0, 6.0)))
    bind(Int8Product, (*layer, *residual, None, _grid(draw) if draw.chance(0.7) else None), (sliding, bounds))


@family(60, "int8", "int8")
def int8(draw):
    kind = draw.in_turn(("codes", "pool", 0, 1, 2, 2, 3))
    if kind == "codes":
        x = draw.tensor(draw.shape(draw.randint(3, 4)), danlu.float32, -40, 40, leaf=False)
        bind(FitGrid, (x,)), bind(Quantize, (x, _grid(draw)), (draw.chance(),))
        bind(Dequantize, (_codes(draw, x.shape), _grid(draw)))
    elif kind == "pool":
        shape = draw.shape(draw.randint(3, 4))
        kernel = tuple(draw.randint(1, max(min(n, 3), 1)) for n in shape[2:])
        stride, padding = tuple(draw.setting(1, 3) for _ in kernel), tuple(draw.randint(0, k // 2) for k in kernel)
        windows = Windows(len(kernel), kernel, stride, padding, (1,) * len(kernel), draw.chance())
        bind(MaxPoolCodes, (_codes(draw, shape), _grid(draw)), (windows,))
    else:
        _product(draw, kind)
