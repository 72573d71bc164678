"""What a model takes and what it gives, for the tools that call models of any kind."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any


def positional_inputs(model: Callable[..., Any]) -> dict[str, bool]:
    """The names of the inputs in their order, and whether each is required.

    A wrapper names its model as `_signature_holder`, and a network that was read from a file lists `_file_inputs`.
    """
    model = getattr(model, "_orig_mod", model)
    model = getattr(model, "_signature_holder", model)
    if (listed := getattr(model, "_file_inputs", None)) is not None:
        return dict(listed)
    try:
        parameters = inspect.signature(getattr(model, "forward", model)).parameters.values()
    except (TypeError, ValueError):  # a built-in function
        return {}
    return {p.name: p.default is p.empty for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)}


def count_required(model: Callable[..., Any]) -> int:
    return sum(positional_inputs(model).values())


def outputs_in(result: Any) -> list[Any]:
    """The leaves of a result. Entries of a dictionary that are also its attributes, as in transformers, count once."""
    if isinstance(result, (Mapping, list, tuple)):
        parts = result.values() if isinstance(result, Mapping) else result
    elif isinstance(result, SimpleNamespace):
        parts = vars(result).values()
    elif dataclasses.is_dataclass(result):
        parts = [getattr(result, field.name) for field in dataclasses.fields(result)]
    else:
        return [result]
    return [leaf for part in parts for leaf in outputs_in(part)]
