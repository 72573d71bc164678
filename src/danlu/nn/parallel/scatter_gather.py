"""Cutting a batch into a part for each device, and putting the results together again."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import danlu
from danlu._core.tensor import Tensor

__all__ = ["gather", "scatter", "scatter_kwargs"]


def _device(name: Any) -> danlu.device:
    """A number stands for a GPU, and -1 for the CPU."""
    return danlu.device("cpu" if name == -1 else f"cuda:{name}" if isinstance(name, int) else name)


def _like(model: Any, items: Any) -> Any:
    return type(model)(*items) if hasattr(model, "_fields") else type(model)(items)


def scatter(inputs: Any, target_gpus: Sequence[Any], dim: int = 0) -> list[Any]:
    """`inputs` for each device, with the tensors in it cut along `dim`. A small batch may not reach every device."""
    if isinstance(inputs, Tensor):
        if not inputs.ndim:
            raise RuntimeError("scatter: a tensor without dimensions cannot be cut up. Pass a number instead.")
        parts = inputs.chunk(len(target_gpus), dim)
        return [part.to(_device(target)) for part, target in zip(parts, target_gpus, strict=False)]
    if isinstance(inputs, dict | list | tuple) and inputs:
        items = inputs.items() if isinstance(inputs, dict) else inputs
        return [_like(inputs, row) for row in zip(*[scatter(item, target_gpus, dim) for item in items], strict=False)]
    return [inputs] * len(target_gpus)


def scatter_kwargs(
    inputs: Sequence[Any], kwargs: dict[str, Any] | None, target_gpus: Sequence[Any], dim: int = 0
) -> tuple[tuple[Any, ...], tuple[dict[str, Any], ...]]:
    """The positional and the named arguments for each device."""
    positional, named = zip(*scatter((tuple(inputs), kwargs or {}), target_gpus, dim), strict=True)
    return positional, named


def gather(outputs: Sequence[Any], target_device: Any, dim: int = 0) -> Any:
    """One result from those of each device. Tensors are joined along `dim`; single numbers become a vector."""
    first = outputs[0]
    if isinstance(first, Tensor):
        return danlu.cat([danlu.atleast_1d(part).to(_device(target_device)) for part in outputs], dim)
    if first is None:
        return None
    if not isinstance(first, dict | list | tuple):
        raise TypeError(
            f"gather: only tensors, and containers of them, can be joined, but got a {type(first).__name__}."
        )
    if any(len(output) != len(first) for output in outputs):
        raise ValueError(f"gather: the devices have returned {[len(output) for output in outputs]} values.")
    if isinstance(first, dict):
        return _like(first, [(key, gather([output[key] for output in outputs], target_device, dim)) for key in first])
    return _like(first, [gather(column, target_device, dim) for column in zip(*outputs, strict=True)])
