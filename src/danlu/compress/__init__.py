"""Smaller and faster models: int8, pruning and distillation. Each result carries its `compression_report`."""

from danlu.compress._distill import distill
from danlu.compress._load import load
from danlu.compress._prune import prune
from danlu.compress._quantize import quantize
from danlu.compress._quantized_model import QuantizedModel
from danlu.compress._report import Report, report

__all__ = ["QuantizedModel", "Report", "distill", "load", "prune", "quantize", "report"]
