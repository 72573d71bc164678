"""Norms, softmax, pooling, resizing and optimizer steps."""

import danlu
from danlu._core.dispatch import bind
from danlu._ops import updates
from support.kernel_cases.draws import FLOATS
from support.kernel_cases.families import family

F = danlu.nn.functional


@family(70, "normalization", "normalization")
def norms(draw):
    kind, dtype = draw.in_turn(("layer", "rms", "batch", "frozen", "group", "instance", "gated")), draw.choice(FLOATS)
    shape = draw.shape(draw.randint(3 if kind == "instance" else 2, 5))
    x, eps = draw.tensor(shape, dtype), 0.01  # so that equal values do not magnify rounding
    if kind in ("layer", "rms"):
        last = shape[draw.randrange(len(shape)) :]
        if kind == "rms":
            return F.rms_norm(x, last, draw.maybe(last, dtype), eps)
        return F.layer_norm(x, last, draw.maybe(last, dtype), draw.maybe(last, dtype), eps)
    channels = shape[1]
    weight, bias = draw.maybe((channels,), dtype), draw.maybe((channels,), dtype)
    if kind == "group":
        groups = draw.choice([n for n in (1, 2, 3, 4, 8, channels) if n and channels % n == 0])
        return F.group_norm(x, groups, weight, bias, eps)
    if kind == "instance":
        return F.instance_norm(x, weight=weight, bias=bias, eps=eps)
    if kind == "gated":
        return draw.compiled(lambda: F.batch_norm(x, None, None, weight, bias, True, eps=eps).relu().square())
    mean, variance = (draw.tensor((channels,), dtype, 1, 2, written=True) for _ in range(2))
    return F.batch_norm(x, mean, variance, weight, bias, kind == "batch", eps=eps)


@family(70, "softmax", "softmax")
def softmax(draw):
    function, dtype = draw.in_turn((F.softmax, F.log_softmax, F.cross_entropy, F.nll_loss)), draw.choice(FLOATS)
    if function in (F.softmax, F.log_softmax):
        shape = draw.shape(draw.randint(1, 4))
        return function(draw.tensor(shape, dtype, -9, 9), draw.randrange(len(shape)))
    rows, classes, *more = shape = draw.shape(draw.choice((2, 2, 3)))
    options = {"label_smoothing": draw.choice((0, 0.1))} if function is F.cross_entropy else {}
    return function(
        draw.tensor(shape, dtype, -9, 9),
        draw.indices((rows, *more), classes).long(),
        draw.maybe((classes,), dtype, 0.5, 2, leaf=False),
        ignore_index=draw.choice((-100, 0, classes, -(2**63))),
        reduction=draw.choice(("none", "sum", "mean")),
        **options,
    )


@family(100, "pooling", "pooling")
def pooling(draw):
    kind = draw.in_turn(("max", "indices", "avg", "adaptive_max", "adaptive_avg", "halving"))
    dims = 2 if kind == "halving" else draw.randint(1, 3)
    shape = draw.shape(dims + draw.choice((1, 2, 2, 2)), elements=2000)
    shape = (*shape[:-dims], *[max(n, 2) for n in shape[-dims:]]) if kind == "halving" else shape
    x = draw.tensor(shape, draw.choice(FLOATS))
    if kind == "halving":
        return F.max_pool2d(x, 2)
    if kind.startswith("adaptive"):
        return getattr(F, f"{kind}_pool{dims}d")(x, [draw.randint(1, min(n + 2, 9)) for n in shape[-dims:]])
    kernel = [draw.randint(1, min(n + 1, 5)) for n in shape[-dims:]]
    stride = [draw.setting(1, 3) for _ in kernel]
    padding = [draw.randint(k > n, k // 2) if k > 1 else 0 for k, n in zip(kernel, shape[-dims:], strict=True)]
    if kind == "avg":
        return getattr(F, f"avg_pool{dims}d")(x, kernel, stride, padding, draw.chance(), draw.chance())
    dilation = [draw.setting(1, 2) if k == 1 or n >= 2 * k else 1 for k, n in zip(kernel, shape[-dims:], strict=True)]
    return getattr(F, f"max_pool{dims}d")(x, kernel, stride, padding, dilation, draw.chance(), kind == "indices")


@family(50, "resampling", "resampling point_sampling")
def resampling(draw):
    mode, dtype = draw.in_turn(("nearest", "nearest-exact", "linear", "bicubic", "grid")), draw.choice(FLOATS)
    dims = 2 if mode in ("bicubic", "grid") else draw.randint(1, 3)
    x = draw.tensor(draw.shape(dims + 2, elements=1500), dtype, leaf=mode != "grid")
    if mode == "grid":
        grid = draw.tensor((len(x), draw.size(9), draw.size(17), 2), dtype, -1.5, 1.5, leaf=False)
        return F.grid_sample(
            x, grid, draw.choice(("bilinear", "nearest")), draw.choice(("zeros", "border", "reflection")), draw.chance()
        )
    size = [draw.size(2 * n + 2, 1) for n in x.shape[2:]]
    if mode.startswith("nearest"):
        return F.interpolate(x, size, mode=mode)
    mode = ("linear", "bilinear", "trilinear")[dims - 1] if mode == "linear" else mode
    return F.interpolate(x, size, mode=mode, align_corners=draw.chance(), antialias=dims == 2 and draw.chance())


# The arrays of each optimizer's state, from its options after `maximize`, if there are not two.
STATES = {
    updates.SgdUpdate: lambda momentum, _: momentum,
    updates.AdamUpdate: lambda amsgrad, _: 2 + amsgrad,
    updates.RmspropUpdate: lambda centered, momentum: 1 + centered + momentum,
    updates.AdagradUpdate: lambda: 1,
    updates.AsgdUpdate: lambda: 1,
}


@family(40, "updates", "updates")
def optimizer_steps(draw):
    primitive, dtype = draw.in_turn(updates.Update.__subclasses__()), draw.choice(FLOATS)
    shapes = [draw.shape(draw.randint(0, 3), elements=1000) for _ in range(draw.randint(1, 3))]
    options = [draw.chance() for _ in primitive.param_names[1:]]
    tensors = [draw.tensor(shape, dtype, written=written, leaf=False) for written in (True, False) for shape in shapes]
    tensors += [danlu.tensor(float(draw.randint(0, 9))) for _ in shapes * primitive.scalar_lists]
    for number in range(STATES.get(primitive, lambda *_: 2)(*options[1:])):
        bounds = (3, 4) if number == 0 else (0.5, 1)  # A mean square must exceed the square of its mean.
        tensors += [draw.tensor(shape, dtype, *bounds, written=True) for shape in shapes]
    numbers = [draw.uniform(0.6, 0.9) for _ in range(primitive.numbers())]
    bind(primitive, (*numbers, *tensors), (len(shapes), *options))


@family(40, "ctc", "ctc")
def ctc(draw):
    times, samples, classes, labels = draw.size(40, 1), draw.size(5, 1), draw.size(20, 2), draw.size(12)
    x = draw.tensor((times, samples, classes), draw.choice(FLOATS[2:4]), -3, 0, extremes=False)
    targets = danlu.randint(1, classes, (samples, labels))
    frames, counts = ([draw.randint(0, most) for _ in range(samples)] for most in (times, labels))
    return F.ctc_loss(x, targets, frames, counts, reduction="none", zero_infinity=True)
