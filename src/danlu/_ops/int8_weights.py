"""Rounds weights to int8, with a scale for each output channel."""

from __future__ import annotations

import math

import numpy as np

from danlu._core import arrays
from danlu._core.tensor import Tensor
from danlu._ops.convolution import Sliding

_STEP = 8  # kStep in native/kernels/int8/tiles.h
_FEW_CHANNELS = 16  # Neighbouring weights of such a filter are much alike, so only two of them are made to fit.


def rounded(weight: Tensor, name: str, sliding: Sliding | None = None) -> tuple[Tensor, Tensor]:
    """(codes, scale) of a weight (outputs, inputs, *kernel). Their product, by broadcasting, is near the weight.

    The scale is just so coarse that x86 without VNNI can add several products in 16 bits: the codes of one sign that
    meet in such a sum come to 128 at most. The kernels check that, and are slower but as exact where it does not hold.
    """
    values = arrays.window(weight)
    if not np.isfinite(values).all():
        raise ValueError(f"{name} holds NaN or infinity, so it cannot be quantized.")
    column = (len(values), *[1] * (values.ndim - 1))
    scale = np.abs(values).reshape(len(values), -1).max(1, initial=0) / 127
    if sliding is None or sliding.groups == 1 or values.shape[:2] != (sliding.groups, 1):
        scale = np.maximum(scale, _scale_that_fits(values, sliding))
    scale = np.where(scale < 2.0**-126, 1, scale).astype(np.float32).reshape(column)
    return arrays.copy_of(np.rint(values / scale).astype(np.int8, order="C")), arrays.copy_of(scale)


def _scale_that_fits(values: np.ndarray, sliding: Sliding | None) -> np.ndarray:
    outputs, inputs = values.shape[:2]
    joined = values.shape[-1] if sliding and sliding.groups == 1 and sliding.dilation[-1] == 1 else 1
    runs = np.moveaxis(values, 1, -1).reshape(outputs, math.prod(values.shape[2:]) // joined, joined * inputs)
    steps = np.pad(runs, [(0, 0), (0, 0), (0, -runs.shape[2] % _STEP)]).reshape(outputs, -1, 2, 2, 2)
    largest, terms = np.zeros(outputs, np.float32), 2 if inputs < _FEW_CHANNELS else 4
    for part in (np.maximum(steps, 0), np.maximum(-steps, 0)):
        sums = part[..., 0] + part[..., 1]
        sums = sums if terms == 2 else sums[:, :, 0] + sums[:, :, 1]
        largest = np.maximum(largest, sums.reshape(outputs, -1).max(1, initial=0))
    return largest / (128 - terms / 2)  # rounding adds up to a half to each term
