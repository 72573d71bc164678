"""Fourier transforms. The last axis holds the real part, or the real and the imaginary part."""

from __future__ import annotations

import danlu
from danlu import Tensor
from danlu.onnx._importing.table import Fixed, Number, from_front, operator


def _joined(x: Tensor) -> Tensor:
    return x[..., 0] if x.shape[-1] == 1 else danlu.complex(x[..., 0], x[..., 1])


def _spectrum(signal: Tensor, length: int | None, axis: int, onesided: int) -> Tensor:
    y = danlu.fft.fft(signal, length, axis)
    return danlu.view_as_real(y.narrow(axis, 0, y.shape[axis] // 2 + 1) if onesided else y)


@operator("DFT")
def dft(
    x: Tensor, length: Number = None, axis: Number = None, *, inverse: int = 0, onesided: int = 0, opset: int
) -> Tensor:
    axis = from_front((-2 if opset >= 20 else 1) if axis is None else axis, x.ndim)
    if not inverse:
        return _spectrum(_joined(x), length, axis, onesided)
    if onesided:
        return danlu.fft.irfft(_joined(x), length, axis)[..., None]
    return danlu.view_as_real(danlu.fft.ifft(_joined(x), length, axis))


@operator("STFT")
def stft(x: Tensor, step: Number, window: Fixed | None = None, length: Number = None, *, onesided: int = 1) -> Tensor:
    if window is None and length is None:
        raise ValueError("it needs a window or a frame length.")
    frames = (x if x.ndim == 2 else _joined(x)).unfold(1, length if window is None else len(window), step)
    return _spectrum(frames if window is None else frames * window, None, 2, onesided)
