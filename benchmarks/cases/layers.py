"""Recurrent layers, norms, softmax, losses, pooling and resizing."""

from functools import partial

import torch.nn.functional as F
from torch import nn

from cases.case import apply, backward, both, channels_last, fixed, forward, integers, layer, sizes

for source, kind, x, hidden, options in [
    ("language", nn.LSTM, (35, 20, 200), 200, {"num_layers": 2}),
    ("tagger", nn.LSTM, (16, 40, 100), 128, {"bidirectional": True, "batch_first": True}),
    ("streaming", nn.LSTM, (100, 1, 80), 256, {}),
    ("forecast", nn.LSTM, (96, 32, 7), 32, {}),
    ("translation", nn.GRU, (25, 32, 256), 256, {}),
    ("odd", nn.GRU, (31, 3, 13), 51, {}),
    ("names", nn.RNN, (20, 16, 57), 128, {}),
]:
    name = f"recurrent {kind.__name__} {source} {sizes(x)}->{hidden}"
    both(name, lambda module, x: module(x)[0], layer(kind, x[-1], hidden, **options), x)
both("recurrent LSTMCell 32x256->256", apply, layer(nn.LSTMCell, 256, 256), (32, 256))
forward("recurrent GRUCell 1x64->128", apply, layer(nn.GRUCell, 64, 128), (1, 64))

for add, source, kind, arguments, x in [
    (both, "resnet", nn.BatchNorm2d, (64,), (8, 64, 56, 56)),
    (both, "resnet", nn.BatchNorm2d, (512,), (16, 512, 7, 7)),
    (both, "tabular", nn.BatchNorm1d, (200,), (256, 200)),
    (backward, "video", nn.BatchNorm3d, (45,), (2, 45, 8, 28, 28)),
    (both, "bert", nn.LayerNorm, (768,), (4, 128, 768)),
    (both, "convnext", nn.LayerNorm, (96,), (2, 56, 56, 96)),
    (forward, "decode", nn.LayerNorm, (768,), (1, 1, 768)),
    (both, "llama", nn.RMSNorm, (2048,), (1, 128, 2048)),
    (both, "diffusion", nn.GroupNorm, (32, 320), (2, 320, 32, 32)),
    (both, "style", nn.InstanceNorm2d, (64,), (1, 64, 127, 127)),
]:
    add(f"norm {kind.__name__} {source} {sizes(x)}", apply, layer(kind, *arguments), x)
both("norm BatchNorm2d channels-last 8x96x28x28", apply, layer(nn.BatchNorm2d, 96), channels_last(8, 96, 28, 28))
both("norm normalize 1024x128", F.normalize, (1024, 128))

for add, function, x, dim in [
    (both, F.softmax, (2, 12, 128, 128), -1),
    (both, F.softmax, (192, 49, 49), -1),
    (both, F.softmax, (4096, 8), -1),
    (both, F.softmax, (2, 21, 128, 128), 1),
    (forward, F.softmax, (1, 50257), -1),
    (both, F.log_softmax, (700, 2000), -1),
    (both, F.log_softmax, (64, 10), 1),
]:
    add(f"{function.__name__} {sizes(x)} dim {dim}", partial(function, dim=dim), x)

both("loss cross_entropy gpt 64x50257", F.cross_entropy, (64, 50257), integers(50257, 64))
backward("loss cross_entropy 128x10", F.cross_entropy, (128, 10), integers(10, 128))
smoothed = partial(F.cross_entropy, label_smoothing=0.1)
backward("loss cross_entropy smoothed 256x1000", smoothed, (256, 1000), integers(1000, 256))
backward("loss cross_entropy soft 256x1000", F.cross_entropy, (256, 1000), fixed(256, 1000))
backward("loss cross_entropy pixels 2x21x128x128", F.cross_entropy, (2, 21, 128, 128), integers(21, 2, 128, 128))
backward(
    "loss ctc 100x16x32",
    lambda x, labels: F.ctc_loss(x.log_softmax(2), labels + 1, [100] * 16, [20] * 16),
    (100, 16, 32),
    integers(31, 16, 20),
)
backward("loss mse 16x3x64x64", F.mse_loss, (16, 3, 64, 64), fixed(16, 3, 64, 64))
backward("loss l1 8x80x400", F.l1_loss, (8, 80, 400), fixed(8, 80, 400))
backward("loss smooth_l1 8732x4", F.smooth_l1_loss, (8732, 4), fixed(8732, 4))
backward("loss bce_with_logits 4x128x128", F.binary_cross_entropy_with_logits, (4, 128, 128), fixed(4, 128, 128))
backward("loss bce 128x784", lambda x, y: F.binary_cross_entropy(x.sigmoid(), y), (128, 784), fixed(128, 784))
backward("loss kl_div 128x1000", partial(F.kl_div, reduction="batchmean"), (128, 1000), fixed(128, 1000))
backward("loss cosine_similarity 512x256", F.cosine_similarity, (512, 256), (512, 256))

for add, source, function, x, options in [
    (both, "resnet", F.max_pool2d, (2, 64, 112, 112), {"kernel_size": 3, "stride": 2, "padding": 1}),
    (both, "vgg", F.max_pool2d, (32, 64, 32, 32), {"kernel_size": 2}),
    (forward, "yolo", F.max_pool2d, (1, 256, 20, 20), {"kernel_size": 5, "stride": 1, "padding": 2}),
    (both, "audio", F.max_pool1d, (8, 128, 1001), {"kernel_size": 4}),
    (both, "video", F.max_pool3d, (1, 64, 8, 28, 28), {"kernel_size": 2}),
    (both, "densenet", F.avg_pool2d, (4, 128, 56, 56), {"kernel_size": 2}),
    (both, "inception", F.avg_pool2d, (2, 192, 35, 35), {"kernel_size": 3, "stride": 1, "padding": 1}),
    (both, "resnet", F.adaptive_avg_pool2d, (8, 2048, 7, 7), {"output_size": 1}),
    (both, "pspnet", F.adaptive_avg_pool2d, (1, 512, 33, 33), {"output_size": 6}),
]:
    add(f"pool {function.__name__} {source} {sizes(x)}", partial(function, **options), x)

for add, x, options in [
    (both, (2, 128, 32, 32), {"mode": "nearest", "scale_factor": 2}),
    (both, (2, 64, 64, 64), {"mode": "bilinear", "scale_factor": 2}),
    (both, (1, 21, 33, 33), {"mode": "bilinear", "size": 257, "align_corners": True}),
    (forward, (1, 3, 375, 500), {"mode": "bilinear", "size": 224, "antialias": True}),
    (forward, (1, 384, 14, 14), {"mode": "bicubic", "size": 37}),
    (forward, (4, 80, 500), {"mode": "linear", "scale_factor": 4}),
    (forward, (1, 16, 16, 32, 32), {"mode": "trilinear", "scale_factor": 2}),
]:
    add(f"resize {options['mode']} {sizes(x)}", partial(F.interpolate, **options), x)
warp = partial(F.grid_sample, align_corners=False)
both("resize grid_sample 2x32x64x64", warp, (2, 32, 64, 64), fixed(2, 64, 64, 2))
forward(
    "resize grid_sample nearest 8x3x128x128", partial(warp, mode="nearest"), (8, 3, 128, 128), fixed(8, 128, 128, 2)
)
both("resize pixel_shuffle 1x256x48x48", partial(F.pixel_shuffle, upscale_factor=2), (1, 256, 48, 48))
