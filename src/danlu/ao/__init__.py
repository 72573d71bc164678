"""PyTorch's paths for quantization without calibration. `danlu.compress` has the calibrated kind."""

from danlu.ao import nn, quantization

__all__ = ["nn", "quantization"]
