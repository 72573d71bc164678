"""Activations, dropout, elementwise arithmetic, reductions and scans."""

from functools import partial

import torch
import torch.nn.functional as F

from cases.case import backward, both, brain_floats, distinct, fixed, flags, forward, integers, positive, sizes, weight

for function, x in [
    (F.relu, (8, 64, 56, 56)),
    (F.relu6, (4, 144, 28, 28)),
    (F.leaky_relu, (16, 128, 16, 16)),
    (F.gelu, (128, 3072)),
    (F.silu, (4, 240, 28, 28)),
    (F.hardswish, (4, 240, 14, 14)),
    (F.elu, (256, 511)),
    (F.softplus, (256, 511)),
    (F.glu, (4, 250, 512)),
    (torch.sigmoid, (64, 1024)),
    (torch.tanh, (64, 1024)),
]:
    both(f"activation {function.__name__} {sizes(x)}", function, x)
both("activation gelu tanh 128x3072", partial(F.gelu, approximate="tanh"), (128, 3072))
both("activation prelu 8x64x28x28", F.prelu, (8, 64, 28, 28), weight(64))
both("activation swiglu 128x2816", lambda a, b: F.silu(a) * b, (128, 2816), (128, 2816))
both("dropout 4x128x768", partial(F.dropout, p=0.1), (4, 128, 768), random=True)
backward("dropout 128x512", F.dropout, (128, 512), random=True)
backward("dropout channels 64x256x8x8", partial(F.dropout2d, p=0.1), (64, 256, 8, 8), random=True)


def rotary(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    first, second = x.chunk(2, dim=-1)
    return x * cos + torch.cat([-second, first], dim=-1) * sin


def rotary_complex(x: torch.Tensor, turns: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(torch.view_as_complex(x) * torch.view_as_complex(turns))


def rotary_pairs(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    even, odd = x[..., ::2], x[..., 1::2]
    return torch.stack([even * cos - odd * sin, even * sin + odd * cos], dim=-1).flatten(-2)


def rms_norm(x: torch.Tensor, gain: torch.Tensor) -> torch.Tensor:
    return gain * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6))


both("elementwise residual 4x256x28x28", torch.add, (4, 256, 28, 28), (4, 256, 28, 28))
both("elementwise bias 512x768", torch.add, (512, 768), weight(768))
both("elementwise squeeze-excite 4x672x14x14", torch.mul, (4, 672, 14, 14), (4, 672, 1, 1))
both("elementwise divide rows 1000x333", torch.div, (1000, 333), positive(1000, 1))
both("elementwise cube 128x3072", lambda x: x**3, (128, 3072))
both("elementwise power 256x511", lambda x: x**0.3, positive(256, 511))
both("elementwise clamp 256x511", lambda x: x.clamp(-1, 1), (256, 511))
both("elementwise where 512x512", torch.where, flags(512, 512), (512, 512), (512, 512))
both("elementwise masked_fill 8x4x128x128", lambda x, m: x.masked_fill(m, -1e4), (8, 4, 128, 128), flags(128, 128))
both("elementwise rotary 1x16x256x64", rotary, (1, 16, 256, 64), fixed(256, 64), fixed(256, 64))
both("elementwise rms norm by hand 128x2048", rms_norm, (128, 2048), weight(2048))
forward("elementwise rotary pairs 1x16x256x64", rotary_pairs, (1, 16, 256, 64), fixed(256, 32), fixed(256, 32))
both("elementwise rotary complex 4x256x8x64", rotary_complex, (4, 256, 8, 32, 2), fixed(256, 1, 32, 2))
forward("elementwise pixels 224x224x3", lambda x, mean: x - mean, (224, 224, 3), (3,))
forward("elementwise box corners 300x300x2", lambda a, b: torch.max(a[:, None, :2], b[:, :2]), (300, 4), (300, 4))
forward("elementwise compare 512x512", lambda x: x > 0, (512, 512))
forward("elementwise remainder 256x511", lambda x: x % 1.5, (256, 511))
forward("elementwise integer division 65536", lambda i: i // 7, integers(10_000, 65536))
forward("elementwise to bfloat16 512x768", lambda x: x.bfloat16(), (512, 768))
forward("elementwise bfloat16 add 512x768", torch.add, brain_floats(512, 768), brain_floats(512, 768))
forward("elementwise atan2 256x511", torch.atan2, (256, 511), (256, 511))
forward("elementwise nan_to_num 256x511", torch.nan_to_num, (256, 511))
for function in (torch.exp, torch.exp2, torch.log, torch.log2, torch.log10, torch.sqrt, torch.sin, torch.atan):
    forward(f"elementwise {function.__name__} 256x511", function, positive(256, 511))

for add, function, x, dim in [
    (both, torch.sum, (1024, 1024), None),
    (forward, torch.sum, (1024, 1024), 0),
    (forward, torch.sum, (1024, 1024), 1),
    (forward, torch.sum, (100_000, 3), 1),
    (forward, torch.sum, (100_000, 3), 0),
    (forward, torch.sum, (16, 64, 28, 28), (0, 2, 3)),
    (both, torch.mean, (32, 197, 192), 1),
    (both, torch.mean, (8, 672, 14, 14), (2, 3)),
    (both, torch.var, (512, 768), 1),
    (forward, torch.std, (4096, 100), 0),
    (both, torch.logsumexp, (256, 1000), 1),
    (forward, torch.logsumexp, (32, 17, 17), 1),
    (both, torch.amax, (4, 256, 28, 28), 1),
    (both, torch.max, (8, 256, 1024), 2),
    (forward, torch.argmax, (10_000, 10), 1),
    (forward, torch.argmax, (1, 50257), 1),
    (forward, torch.argmax, (1, 21, 256, 256), 1),
    (both, torch.linalg.vector_norm, (1000, 512), 1),
    (both, torch.cumsum, (64, 2048), 1),
    (forward, torch.cumsum, (8, 256, 128), 1),
    (forward, torch.cumprod, (1024, 64), 1),
]:
    name = function.__name__.removeprefix("linalg_")
    add(f"reduce {name} {sizes(x)} dim {dim}", partial(function, dim=dim), x)
forward("reduce bfloat16 sum 512x768 dim 0", lambda x: x.sum(0), brain_floats(512, 768))
forward("reduce count of flags 512x512", torch.sum, flags(512, 512))
forward("reduce any nan 512x512", lambda x: x.isnan().any(), (512, 512))
backward("reduce transmittance 1024x64", lambda x: x.cumprod(1), lambda rng: fixed(1024, 64)(rng).value)
forward("reduce positions 32x512", lambda mask: mask.cumsum(1), flags(32, 512))

forward("sort vocabulary 1x32000", partial(torch.sort, descending=True), distinct(1, 32000))
forward("sort median 256x1001", lambda x: x.median(1), distinct(256, 1001))
forward("sort search 1024x128 in 64", torch.searchsorted, lambda rng: weight(1024, 64)(rng).sort().values, (1024, 128))
forward("sort rows 256x100", torch.sort, distinct(256, 100))
forward("sort topk 50 of 4x50257", partial(torch.topk, k=50), distinct(4, 50257))
forward("sort topk 5 of 256x1000", partial(torch.topk, k=5), distinct(256, 1000))
both("sort topk 2 of 2048x8", partial(torch.topk, k=2), distinct(2048, 8))
