"""An imported model behind ONNX's `BackendRep`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from onnx.backend.base import BackendRep, namedtupledict

import danlu
from danlu.onnx._importing.module import ImportedModel
from danlu.onnx._importing.values import to_array


class Prepared(BackendRep):
    def __init__(self, module: ImportedModel) -> None:
        self._module, self._outputs = module, namedtupledict("Outputs", module.output_names)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The outputs as arrays, which can be indexed by name too."""
        if kwargs:
            raise TypeError(f"run() takes no {', '.join(kwargs)}.")
        with danlu.no_grad():
            if isinstance(inputs, Mapping):
                results = self._module(**inputs)
            else:
                results = self._module(*inputs) if isinstance(inputs, (list, tuple)) else self._module(inputs)
        return self._outputs(*map(_arrays, results if isinstance(results, tuple) else [results]))


def _arrays(value: Any) -> Any:
    if isinstance(value, list):
        return [_arrays(item) for item in value]
    return None if value is None else to_array(value)
