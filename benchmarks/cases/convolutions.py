"""Convolutions of every kind. Inputs are contiguous unless a name says otherwise, so conversions are paid for."""

from functools import partial

import torch.nn.functional as F
from torch import nn

from cases.case import apply, both, channels_last, forward, layer, sizes, weight

CONVOLUTIONS = {3: F.conv1d, 4: F.conv2d, 5: F.conv3d}
TRANSPOSED = {3: F.conv_transpose1d, 4: F.conv_transpose2d, 5: F.conv_transpose3d}

for add, source, x, outputs, kernel, options in [
    (both, "resnet stem", (2, 3, 224, 224), 64, (7, 7), {"stride": 2, "padding": 3}),
    (both, "resnet 3x3", (2, 64, 56, 56), 64, (3, 3), {"padding": 1}),
    (both, "resnet 3x3", (4, 256, 14, 14), 256, (3, 3), {"padding": 1}),
    (both, "resnet 3x3", (1, 512, 7, 7), 512, (3, 3), {"padding": 1}),
    (both, "resnet strided", (4, 128, 28, 28), 256, (3, 3), {"stride": 2, "padding": 1}),
    (both, "resnet 1x1", (2, 64, 56, 56), 256, (1, 1), {}),
    (both, "resnet 1x1", (4, 1024, 14, 14), 256, (1, 1), {}),
    (both, "resnet shortcut", (4, 256, 28, 28), 512, (1, 1), {"stride": 2}),
    (both, "cifar", (32, 16, 32, 32), 16, (3, 3), {"padding": 1}),
    (both, "lenet", (4, 3, 32, 32), 6, (5, 5), {}),
    (both, "mnist", (64, 1, 28, 28), 32, (3, 3), {}),
    (both, "resnext grouped", (2, 128, 56, 56), 128, (3, 3), {"padding": 1, "groups": 32}),
    (both, "resnext grouped", (4, 512, 14, 14), 512, (3, 3), {"padding": 1, "groups": 32}),
    (both, "mobilenet depthwise", (4, 144, 56, 56), 144, (3, 3), {"padding": 1, "groups": 144}),
    (both, "mobilenet depthwise strided", (2, 96, 112, 112), 96, (3, 3), {"stride": 2, "padding": 1, "groups": 96}),
    (both, "mobilenet expansion", (4, 24, 56, 56), 144, (1, 1), {}),
    (both, "efficientnet depthwise", (4, 672, 14, 14), 672, (5, 5), {"padding": 2, "groups": 672}),
    (both, "efficientnet squeeze", (16, 672, 1, 1), 28, (1, 1), {}),
    (both, "convnext depthwise", (2, 96, 56, 56), 96, (7, 7), {"padding": 3, "groups": 96}),
    (both, "convnext stem", (2, 3, 224, 224), 96, (4, 4), {"stride": 4}),
    (both, "vit patches", (2, 3, 224, 224), 384, (16, 16), {"stride": 16}),
    (both, "unet", (1, 32, 128, 128), 32, (3, 3), {"padding": 1}),
    (both, "grey shortcut", (8, 1, 128, 128), 8, (1, 1), {}),
    (both, "unet head", (2, 32, 128, 128), 2, (1, 1), {}),
    (both, "decoder to rgb", (1, 64, 96, 96), 3, (3, 3), {"padding": 1}),
    (both, "deeplab dilated", (1, 256, 33, 33), 128, (3, 3), {"padding": 6, "dilation": 6}),
    (both, "inception", (4, 128, 17, 17), 128, (1, 7), {"padding": (0, 3)}),
    (both, "atari", (32, 4, 84, 84), 32, (8, 8), {"stride": 4}),
    (both, "odd", (3, 19, 37, 41), 23, (3, 3), {}),
    (forward, "gaussian blur", (1, 3, 256, 256), 3, (11, 11), {"groups": 3}),
    (both, "whisper", (1, 80, 1000), 384, (3,), {"padding": 1}),
    (both, "wav2vec stem", (1, 1, 16000), 512, (10,), {"stride": 5}),
    (both, "wavenet dilated", (2, 64, 4000), 128, (2,), {"dilation": 64}),
    (both, "conformer depthwise", (4, 256, 250), 256, (31,), {"padding": 15, "groups": 256}),
    (both, "text", (32, 128, 50), 100, (5,), {}),
    (both, "video", (1, 32, 8, 28, 28), 32, (3, 3, 3), {"padding": 1}),
    (both, "video stem", (1, 3, 8, 56, 56), 64, (3, 7, 7), {"stride": (1, 2, 2), "padding": (1, 3, 3)}),
    (both, "video temporal", (1, 144, 8, 28, 28), 64, (3, 1, 1), {"padding": (1, 0, 0)}),
    (both, "video depthwise", (1, 54, 8, 28, 28), 54, (3, 3, 3), {"padding": 1, "groups": 54}),
]:
    name = f"conv{len(kernel)}d {source} {sizes(x)}->{outputs} k{sizes(kernel)}"
    filters = weight(outputs, x[1] // options.get("groups", 1), *kernel)
    add(name, partial(CONVOLUTIONS[len(x)], **options), x, filters, weight(outputs))

for source, x, outputs, kernel, options in [
    ("unet", (2, 128, 32, 32), 64, (2, 2), {"stride": 2}),
    ("dcgan", (16, 256, 8, 8), 128, (4, 4), {"stride": 2, "padding": 1}),
    ("dcgan to rgb", (16, 64, 32, 32), 3, (4, 4), {"stride": 2, "padding": 1}),
    ("vocoder", (1, 256, 200), 128, (16,), {"stride": 8, "padding": 4}),
    ("volume", (1, 64, 8, 16, 16), 32, (2, 2, 2), {"stride": 2}),
]:
    name = f"conv_transpose{len(kernel)}d {source} {sizes(x)}->{outputs} k{sizes(kernel)}"
    both(name, partial(TRANSPOSED[len(x)], **options), x, weight(x[1], outputs, *kernel), weight(outputs))

both(
    "conv2d channels-last 4x128x28x28->128 k3x3",
    partial(F.conv2d, padding=1),
    channels_last(4, 128, 28, 28),
    channels_last(128, 128, 3, 3),
)


def separable(channels: int) -> nn.Module:
    depthwise = nn.Conv2d(channels, channels, 3, padding=1, groups=channels, bias=False)
    return nn.Sequential(depthwise, nn.BatchNorm2d(channels), nn.SiLU(), nn.Conv2d(channels, 40, 1))


both("conv2d separable block 4x240x28x28", apply, layer(separable, 240), (4, 240, 28, 28))
