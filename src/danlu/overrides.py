"""Taking over public functions through `__torch_function__`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from danlu._core import overrides as _overrides
from danlu._core.modes import Block as _Block
from danlu._core.modes import Mode as _Mode
from danlu._core.modes import local as _local
from danlu._core.tensor import Tensor

__all__ = [
    "TorchFunctionMode",
    "handle_torch_function",
    "has_torch_function",
    "has_torch_function_unary",
    "has_torch_function_variadic",
    "is_tensor_like",
]


def has_torch_function(relevant_args: Iterable[Any]) -> bool:
    """Whether a mode is on, or one of the arguments overrides."""
    mode = _local.mode
    return bool(mode.function_modes or (mode.overrides and _overrides.overriders(relevant_args)))


def has_torch_function_unary(argument: Any) -> bool:
    return has_torch_function((argument,))


def has_torch_function_variadic(*arguments: Any) -> bool:
    return has_torch_function(arguments)


def handle_torch_function(
    public_api: Callable[..., Any], relevant_args: Iterable[Any], *args: Any, **kwargs: Any
) -> Any:
    """Offer a call of `public_api` to the innermost mode, or to the arguments that override."""
    result = _overrides.dispatch(public_api, relevant_args, args, kwargs)
    if result is NotImplemented:
        raise TypeError(f"{public_api.__name__}: no argument has a __torch_function__ that implements it.")
    return result


def is_tensor_like(inp: Any) -> bool:
    """Whether `inp` is a tensor, or stands in for one through `__torch_function__`."""
    return isinstance(inp, Tensor) or hasattr(type(inp), "__torch_function__")


class TorchFunctionMode(_Block):
    """Inside its `with` block, this thread's calls of public functions go to its `__torch_function__`."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __torch_function__.")

    def _mode_changes(self, mode: _Mode) -> dict[str, Any]:
        _overrides.watching.add((id(mode), len(mode.function_modes) + 1))
        return {"function_modes": (*mode.function_modes, self)}

    def _leaving(self, mode: _Mode, error: BaseException | None) -> None:
        _overrides.watching.discard((id(mode), len(mode.function_modes)))
