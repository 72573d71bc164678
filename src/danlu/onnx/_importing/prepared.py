"""An imported model behind ONNX's `BackendRep`."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import danlu
from danlu._core.extras import import_extra
from danlu.onnx._importing.module import ImportedModel
from danlu.onnx._importing.values import to_array


class _Runner:
    def __init__(self, module: ImportedModel) -> None:
        self._module = module
        self._outputs = import_extra("onnx.backend.base", "onnx").namedtupledict("Outputs", module.output_names)

    def run(self, inputs: Any, **kwargs: Any) -> Any:
        """The outputs as arrays, which can be indexed by name too."""
        if kwargs:
            raise TypeError(f"run() takes no {', '.join(kwargs)}.")
        with danlu.no_grad():
            if isinstance(inputs, Mapping):
                results = self._module(**inputs)
            else:
                results = self._module(*inputs) if isinstance(inputs, (list, tuple)) else self._module(inputs)
        return self._outputs(*map(_arrays, results if isinstance(results, tuple) else [results]))


@functools.cache
def prepared_type() -> type:
    """Made on first use, as its base class needs the onnx package."""
    return type("Prepared", (_Runner, import_extra("onnx.backend.base", "onnx").BackendRep), {})


def _arrays(value: Any) -> Any:
    if isinstance(value, list):
        return [_arrays(item) for item in value]
    return None if value is None else to_array(value)
