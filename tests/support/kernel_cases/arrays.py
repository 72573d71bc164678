"""Reducing, sorting, indexing and joining."""

import danlu
from support.kernel_cases.draws import FLOATS, REALS, STORED
from support.kernel_cases.families import family

F = danlu.nn.functional


def _along(draw, dtypes, **options):
    shape = draw.shape(draw.randint(1, 4))
    return draw.tensor(shape, draw.choice(dtypes), **options), draw.randrange(len(shape))


@family(140, "reductions", "reductions")
def reductions(draw):
    name = draw.in_turn(("sum", "mean", "amax", "amin", "any", "all", "norm", "prod", "argmax", "argmin", "max", "min"))
    bounds = {"low": 0.99, "high": 1.01} if name == "prod" and draw.chance(0.7) else {}
    x, dim = _along(draw, FLOATS if name in ("mean", "norm") or bounds else REALS, **bounds)
    if name in ("prod", "argmax", "argmin", "max", "min"):
        result = getattr(x, name)(dim, draw.chance())
        return result[0] if name in ("max", "min") else None
    dims = draw.sample(range(x.ndim), draw.randint(1, x.ndim))
    return x.norm(draw.randint(1, 2), dims) if name == "norm" else getattr(x, name)(dims, True) + x


@family(72, "scans", "scans")
def scans(draw):
    kind = draw.in_turn(("cumsum", "cumprod", "arange", "cummax", "cummin", "discounted"))
    if kind == "discounted":
        x, dim = _along(draw, FLOATS, low=-1, high=1, extremes=False)
        return x.cumprod(dim)
    if kind == "arange":
        start = draw.choice((2**63 - 400, -(2**63), 1e30, -1e300)) if draw.mood == "huge" else draw.randint(-9, 9)
        step = draw.choice((1, 3, 0.25)) * (abs(start) if isinstance(start, float) else 1)
        return danlu.arange(start, start + draw.size(130) * step, step, dtype=draw.choice(REALS[:-1]))
    near_one = kind == "cumprod" and draw.chance(0.7)
    x, dim = _along(
        draw, FLOATS if near_one else REALS, leaf=False, **({"low": 0.99, "high": 1.01} if near_one else {})
    )
    result = getattr(x, kind)(dim)
    return result[0] if kind in ("cummax", "cummin") else result


@family(90, "sorting", "sorting")
def sorting(draw):
    (x, dim), kind = _along(draw, REALS), draw.in_turn(("stable", "unstable", "topk", "search", "median", "kthvalue"))
    if kind in ("median", "kthvalue"):
        return (x.nanmedian(dim) if kind == "median" else x.kthvalue(draw.size(x.size(dim) or 1, 1), dim))[0]
    if kind == "search":
        values = draw.tensor((*x.shape[:-1], draw.size(40)), x.dtype if draw.chance(0.8) else danlu.int16)
        return danlu.searchsorted(x.detach().nan_to_num().sort()[0], values, right=draw.chance())
    if kind == "topk":
        return x.topk(draw.size(x.size(dim)), dim, draw.chance())[0]
    return x.sort(dim=dim, descending=draw.chance(), stable=kind == "stable")[0]


@family(200, "indexing", "transfers")
def indexing(draw):
    kinds = ("index_select", "gather", "embedding", "index", "index_copy", "index_add", "scatter", "scatter_add", "put")
    kind = draw.in_turn((*kinds, "amax", "amin", "unfold"))
    x, dim = _along(draw, FLOATS if kind == "unfold" else STORED if kind in kinds and draw.chance(0.3) else REALS)
    if kind == "unfold":
        return x.unfold(dim, draw.size(min(x.size(dim), 20)), draw.randint(1, 4))
    size, count = x.size(dim), draw.size(min(2 * x.size(dim) + 2, 300))
    shape = (*x.shape[:dim], count, *x.shape[dim + 1 :])
    if kind == "embedding":
        table = draw.tensor(draw.shape(2), draw.choice(FLOATS))
        return F.embedding(draw.indices((draw.size(5), draw.size(9)), len(table)), table)
    if kind in ("index", "put"):
        dims = draw.sample(range(x.ndim), draw.randint(1, x.ndim))
        common = (1 if draw.large else draw.size(3), draw.size(min(9, min(x.shape) + 2) if draw.large else 9))
        key = tuple(
            draw.indices(draw.broadcastable(common), n, negative=True) if d in dims else slice(None)
            for d, n in enumerate(x.shape)
        )
        read = x[key]
        if kind == "put":
            target = draw.tensor(x.shape, x.dtype, written=True)
            target[key] = draw.tensor(draw.broadcastable(read.shape), x.dtype, leaf=False) if draw.chance(0.7) else 1
        return read
    index = draw.indices((count,), size) if kind.startswith("index") else draw.indices(shape, size).long()
    if kind in ("index_select", "gather"):
        return getattr(x, kind)(dim, index)
    if kind in ("amax", "amin"):
        return x.scatter_reduce(dim, index, draw.tensor(shape, x.dtype), kind, include_self=draw.chance())
    return getattr(x, kind)(dim, index.long(), draw.tensor(shape, x.dtype))


@family(70, "joining")
def joining(draw):
    kind = draw.in_turn(("cat", "stack", "constant", "reflect", "replicate", "circular"))
    if kind in ("cat", "stack"):
        x, dim = _along(draw, STORED)
        sizes = [x.size(dim) if kind == "stack" else draw.size(x.size(dim) + 1) for _ in range(draw.randint(0, 3))]
        shapes = [(*x.shape[:dim], size, *x.shape[dim + 1 :]) for size in sizes]
        others = [draw.tensor(shape, x.dtype if draw.chance(0.8) else danlu.int8) for shape in shapes]
        return getattr(danlu, kind)([x, *others], dim)
    dims = draw.randint(1, 3)
    x = draw.tensor(draw.shape(dims + 2, elements=1000), draw.choice(REALS))
    borders = [draw.randint(-min(n // 2, 2), min(n, 3) - (n > 0)) for n in reversed(x.shape[2:]) for _ in range(2)]
    return F.pad(x, borders, kind, 1 if kind == "constant" else None)


@family(20, sources="weaving")
def weaving(draw):
    size, dtype = draw.size(300), draw.choice((danlu.float32, danlu.int64))
    return danlu.stack([draw.tensor((size,), dtype).contiguous() for _ in range(draw.randint(2, 4))], 1)


@family(30, "sparse", "sparse")
def sparse(draw):
    rows, columns, width = draw.shape(3, elements=3000)
    entries, dtype = draw.size(5000 if draw.large else 130), draw.choice(FLOATS)
    index = danlu.stack([draw.indices((entries,), size).long() for size in (rows, columns)])
    matrix = danlu.sparse_coo_tensor(index, draw.tensor((entries,), dtype), (rows, columns), check_invariants=False)
    return danlu.sparse.mm(matrix, draw.tensor((columns, width), dtype))
