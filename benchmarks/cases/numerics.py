"""Fourier transforms, factorisations and distances, as speech models, neural operators and Gaussian models use them."""

from functools import partial

import torch
from torch import Tensor, fft, linalg

from cases.case import Maker, backward, both, fixed, forward, normal, sizes


def covariances(*shape: int) -> Maker:
    def make(rng) -> Tensor:
        x = normal(rng, (*shape, shape[-1]))
        return x @ x.mT / shape[-1] + torch.eye(shape[-1])

    return make


def spectrogram(x: Tensor, window: Tensor, hop: int) -> Tensor:
    return torch.view_as_real(torch.stft(x, len(window), hop, window=window, return_complex=True))


def long_convolution(x: Tensor, taps: Tensor) -> Tensor:
    length = x.shape[-1]
    return fft.irfft(fft.rfft(x, 2 * length) * fft.rfft(taps, 2 * length))[..., :length]


def gaussian_process(covariance: Tensor, targets: Tensor) -> Tensor:
    factor = linalg.cholesky(covariance)
    return linalg.solve_triangular(factor, targets, upper=False).square().sum() / 2 + factor.diagonal().log().sum()


forward("fourier spectrogram 4x160000 by 400", partial(spectrogram, hop=160), (4, 160_000), fixed(400))
both("fourier spectrogram 8x22050 by 1024", partial(spectrogram, hop=256), (8, 22050), fixed(1024))
both("fourier long convolution 4x64x1000", long_convolution, (4, 64, 1000), (64, 1000))
both("fourier token mixing 4x128x384", lambda x: fft.fft2(x).real, (4, 128, 384))
for shape in [(8, 32, 64, 64), (8, 32, 85, 85)]:
    both(f"fourier there and back {sizes(shape)}", lambda x: fft.irfft2(fft.rfft2(x), x.shape[2:]), shape)

for shape in [(4096, 3), (256, 4), (32, 64), (500,)]:
    name = sizes((*shape, shape[-1]))
    both(f"linalg inverse {name}", linalg.inv, covariances(*shape))
    forward(f"linalg cholesky {name}", linalg.cholesky, covariances(*shape))
backward("linalg log determinant 48x48", lambda x: linalg.slogdet(x)[1], covariances(48))
both("linalg solve 64x8x8", linalg.solve, covariances(64, 8), (64, 8, 1))
backward("linalg gaussian process 700", gaussian_process, covariances(700), (700, 1))

both("distances of boxes 600x40x4", partial(torch.cdist, p=1), (600, 4), (40, 4))
both("distances of embeddings 256x256x128", torch.cdist, (256, 128), (256, 128))
