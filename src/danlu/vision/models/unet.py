"""U-Net (Ronneberger et al., 2015), with padded convolutions and batch norm."""

import itertools

import danlu
from danlu import Tensor, nn
from danlu.nn import functional
from danlu.vision.models._blocks import initialize, unit
from danlu.vision.models._builders import builder


def _level(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(*(unit(width, outputs, 3, nn.BatchNorm2d, nn.ReLU) for width in (inputs, outputs)))


class UNet(nn.Module):
    """Scores each pixel: (N, in_chans, H, W) to (N, num_classes, H, W), for any H and W.

    The image is halved `depth` times, and the channels double from `width` each time.
    """

    def __init__(self, num_classes: int = 2, in_chans: int = 3, width: int = 64, depth: int = 4) -> None:
        super().__init__()
        if depth < 0 or width < 1:
            raise ValueError(f"UNet: depth must be at least 0 and width at least 1, but they are {depth} and {width}.")
        widths = [width << level for level in range(depth + 1)]
        self.encoder = nn.ModuleList(itertools.starmap(_level, itertools.pairwise([in_chans, *widths])))
        self.upsample = nn.ModuleList(nn.ConvTranspose2d(2 * size, size, 2, stride=2) for size in reversed(widths[:-1]))
        self.decoder = nn.ModuleList(_level(2 * size, size) for size in reversed(widths[:-1]))
        initialize(self)
        self.classifier = nn.Conv2d(width, num_classes, 1)

    def forward(self, x: Tensor) -> Tensor:
        levels: list[Tensor] = []
        for encode in self.encoder:
            levels.append(encode(functional.max_pool2d(levels[-1], 2, ceil_mode=True) if levels else x))
        x = levels.pop()
        for upsample, decode in zip(self.upsample, self.decoder, strict=True):
            detail = levels.pop()
            coarse = upsample(x)[..., : detail.shape[-2], : detail.shape[-1]]  # An odd side was rounded up.
            x = decode(danlu.cat([detail, coarse], 1))
        scores: Tensor = self.classifier(x)
        return scores


unet = builder("unet", UNet)
