"""The cases of the operator sweep. This runs in a worker, where `torch` is either library."""

from __future__ import annotations

import numpy as np
import torch
from harness import hold

from cases import convolutions, layers, movement, numerics, pointwise, products, training  # noqa: F401 (fill CASES)
from cases.case import CASES

SAMPLE = 4096  # values of each result that are compared


def names() -> list[str]:
    return list(CASES)


def prepare(name: str) -> list[tuple[tuple[int, ...], np.ndarray, float]]:
    """Hold the case's step for timing. Returns each result's shape, a sample of it, and the sample's tolerance."""
    hold(None)
    torch.manual_seed(0)
    case = CASES[name]
    step = case.build(np.random.default_rng(0))
    samples = []
    for result in step():
        values = result.detach().flatten()
        if case.random:  # the libraries draw other numbers, so only the mean square can agree
            values, tolerance = values.square().mean()[None], 0.05
        else:
            values, tolerance = values[:: len(values) // SAMPLE | 1], 2e-2 if result.dtype.itemsize == 2 else 2e-3
        samples.append((tuple(result.shape), values.double().numpy().copy(), tolerance))
    hold(step)
    return samples
