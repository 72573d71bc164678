"""Embedding, joining, copies, padding and indexing."""

from functools import partial

import torch
import torch.nn.functional as F

from cases.case import both, brain_floats, flags, forward, integers, weight

both("embedding bert 8x128 of 8000x256", F.embedding, integers(8000, 8, 128), weight(8000, 256))
both("embedding characters 64x256 of 65x128", F.embedding, integers(65, 64, 256), weight(65, 128))
both("embedding recommender 4096 of 100000x16", F.embedding, integers(100_000, 4096), weight(100_000, 16))
both("embedding bags 512x20 of 20000x64", F.embedding_bag, integers(20_000, 512, 20), weight(20_000, 64))
both("embedding bfloat16 256x20 of 5000x64", F.embedding, integers(5000, 256, 20), brain_floats(5000, 64))
both(
    "embedding largest of bags 256x20 of 5000x32",
    partial(F.embedding_bag, mode="max"),
    integers(5000, 256, 20),
    weight(5000, 32),
)
forward("embedding decode 1x1 of 8000x512", F.embedding, integers(8000, 1, 1), weight(8000, 512))

both("join unet skip 2x64x64x64", lambda *parts: torch.cat(parts, 1), *[(2, 64, 64, 64)] * 2)
both("join densenet 12 of 4x32x14x14", lambda *parts: torch.cat(parts, 1), *[(4, 32, 14, 14)] * 12)
both("join features 26 of 512x16", lambda *parts: torch.cat(parts, 1), *[(512, 16)] * 26)
both("join time steps 35 of 20x200", lambda *parts: torch.stack(parts), *[(20, 200)] * 35)
forward("join key cache 1x8x511x64", lambda *parts: torch.cat(parts, 2), (1, 8, 511, 64), (1, 8, 1, 64))
forward("join batch 32 of 3x32x32", lambda *parts: torch.stack(parts), *[(3, 32, 32)] * 32)
forward("join coordinates 3 of 50000", lambda *parts: torch.stack(parts, -1), *[(50_000,)] * 3)
both("join split qkv 8x128x768", lambda x: sum(x.split(256, dim=2)), (8, 128, 768))

forward("copy clone 4x256x28x28", torch.clone, (4, 256, 28, 28))
forward("copy zeros 1024x1024", torch.zeros_like, (1024, 1024))
forward("copy transpose 1024x1024", lambda x: x.T.contiguous(), (1024, 1024))
forward("copy transpose 1001x333", lambda x: x.T.contiguous(), (1001, 333))
both("copy heads 8x128x12x64", lambda x: x.transpose(1, 2).contiguous(), (8, 128, 12, 64))
both("copy to channels-last 4x96x56x56", lambda x: x.permute(0, 2, 3, 1).contiguous(), (4, 96, 56, 56))
forward("copy image to planes 224x224x3", lambda x: x.permute(2, 0, 1).contiguous(), (224, 224, 3))
forward("copy swin windows 2x8x7x8x7x96", lambda x: x.transpose(2, 3).contiguous(), (2, 8, 7, 8, 7, 96))
forward("copy every other pixel 1x3x320x320", lambda x: x[..., ::2, ::2].contiguous(), (1, 3, 320, 320))
forward("copy repeat 1x197x384", lambda x: x.repeat(8, 1, 1), (1, 197, 384))
forward("copy repeat_interleave 1x4x512x64", lambda x: x.repeat_interleave(4, dim=1), (1, 4, 512, 64))
forward("copy flip 32x3x64x64", lambda x: x.flip(-1), (32, 3, 64, 64))
both("copy roll 2x56x56x96", lambda x: x.roll((-3, -3), (1, 2)), (2, 56, 56, 96))
forward("copy tril 512x512", torch.tril, (512, 512))
both("copy pad 4x96x57x57", partial(F.pad, pad=(0, 1, 0, 1)), (4, 96, 57, 57))
both("copy pad reflect 1x64x128x128", partial(F.pad, pad=(1, 1, 1, 1), mode="reflect"), (1, 64, 128, 128))
forward("copy pad replicate 8x80x400", partial(F.pad, pad=(2, 2), mode="replicate"), (8, 80, 400))
both("copy unfold 2x32x32x32", partial(F.unfold, kernel_size=3, padding=1), (2, 32, 32, 32))
both("copy patches 32x7x336", lambda x: x.unfold(-1, 16, 8).contiguous(), (32, 7, 336))

both("index rows 20000 of 2708x64", lambda x, i: x[i], (2708, 64), integers(2708, 20_000))
both("index pairs 512 of 512x1000", lambda x, i, j: x[i, j], (512, 1000), integers(512, 512), integers(1000, 512))
both("index mask 8732x21", lambda x, mask: x[mask], (8732, 21), flags(8732))
both("index last step 32x50x256", lambda x: x[:, -1] * 2, (32, 50, 256))
both("index select columns 256x1000", lambda x, i: x.index_select(1, i), (256, 1000), integers(1000, 300))
both("index gather actions 256x18", lambda x, i: x.gather(1, i), (256, 18), integers(18, 256, 1))
both(
    "index gather patches 8x196x384",
    lambda x, i: x.gather(1, i.expand(-1, -1, 384)),
    (8, 196, 384),
    integers(196, 8, 49, 1),
)
both(
    "index add messages 20000x64",
    lambda x, i: x.new_zeros(2708, 64).index_add_(0, i, x),
    (20_000, 64),
    integers(2708, 20_000),
)
both(
    "index largest message 20000x64",
    lambda x, i: x.new_zeros(2708, 64).scatter_reduce(0, i.expand(-1, 64), x, "amax", include_self=False),
    (20_000, 64),
    integers(2708, 20_000, 1),
)
forward(
    "index scatter_add 256x1000",
    lambda x, i, y: x.scatter_add(1, i, y),
    (256, 1000),
    integers(1000, 256, 100),
    (256, 100),
)
forward(
    "index assign by mask 512x512", lambda x, mask: x.index_put_((mask,), x.new_zeros(())), (512, 512), flags(512, 512)
)
forward("index one_hot 1024 of 100", partial(F.one_hot, num_classes=100), integers(100, 1024))
forward("index nonzero 256x256", torch.nonzero, flags(256, 256))
