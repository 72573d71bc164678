"""Quantized layers."""

from danlu.ao.nn import quantized

__all__ = ["quantized"]
