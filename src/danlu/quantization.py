"""The older path of `ao.quantization`."""

from danlu.ao.quantization import default_dynamic_qconfig, per_channel_dynamic_qconfig, quantize_dynamic

__all__ = ["default_dynamic_qconfig", "per_channel_dynamic_qconfig", "quantize_dynamic"]
