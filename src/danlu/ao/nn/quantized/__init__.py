"""Quantized layers."""

from danlu.ao.nn.quantized import dynamic

__all__ = ["dynamic"]
