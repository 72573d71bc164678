"""ONNX's backend interface, for `onnx.backend.test` and other code that takes a backend as a module."""

from __future__ import annotations

import os as _os
from collections.abc import Mapping as _Mapping
from typing import Any as _Any

import numpy as _np

from danlu._core.extras import import_extra as _import_extra

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]


def supports_device(device: str) -> bool:
    """Only "CPU" is."""
    return device.partition(":")[0] == "CPU"


def prepare(model: _Any, device: str = "CPU", **kwargs: _Any) -> _Any:
    """A `BackendRep` for a ModelProto or a path. Its `run` takes arrays, in a list or by name, and returns arrays."""
    from danlu.onnx._importing.module import ImportedModel, load
    from danlu.onnx._importing.prepared import prepared_type

    if not supports_device(device):
        raise ValueError(f"the backend runs on 'CPU', not on {device!r}.")
    if strange := kwargs.keys() - {"rtol", "atol"}:  # ONNX's test runner hands its own tolerances on
        raise TypeError(f"prepare() takes no {', '.join(sorted(strange))}.")
    return prepared_type()(load(model) if isinstance(model, (str, _os.PathLike)) else ImportedModel(model))


def is_compatible(model: _Any, device: str = "CPU", **kwargs: _Any) -> bool:
    """Whether the device and all the model's operators are supported."""
    try:
        return supports_device(device) and prepare(model, device, **kwargs) is not None
    except NotImplementedError:
        return False


def run_model(model: _Any, inputs: _Any, device: str = "CPU", **kwargs: _Any) -> _Any:
    """Prepare a model and run it once."""
    return prepare(model, device, **kwargs).run(inputs)


def run_node(
    node: _Any, inputs: _Any, device: str = "CPU", outputs_info: _Any = None, *, opset_version: int | None = None
) -> _Any:
    """Run one NodeProto, by default in the newest opset. `outputs_info`, (dtype, shape) for each output, is checked."""
    onnx = _import_extra("onnx", "onnx")
    names = [name for name in node.input if name]
    named = inputs if isinstance(inputs, _Mapping) else dict(zip(names, inputs, strict=True))
    ends = [[onnx.ValueInfoProto(name=name) for name in side if name] for side in (dict.fromkeys(names), node.output)]
    version = opset_version or (1 if node.domain else onnx.defs.onnx_opset_version())
    opsets = [onnx.helper.make_opsetid(node.domain, version)]
    model = onnx.helper.make_model(onnx.helper.make_graph([node], "node", *ends), opset_imports=opsets)
    results = run_model(model, named, device)
    for result, (dtype, shape) in zip(results, outputs_info or (), strict=False):
        if (result.dtype, result.shape) != (_np.dtype(dtype), tuple(shape)):
            raise ValueError(f"an output is {result.dtype} {result.shape}, but outputs_info says {dtype} {shape}.")
    return results
