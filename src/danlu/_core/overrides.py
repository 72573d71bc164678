"""`__torch_function__`: subclasses, look-alikes and modes that take over public functions."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from danlu._core.modes import local, switched

# Public functions look at their arguments only once this is not empty: a subclass has had an instance, or a mode is on.
watching: set[object] = set()


def disabled_torch_function(func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
    """Assign this to `__torch_function__` in a subclass whose results are plain tensors."""
    with switched(overrides=False):
        return func(*args, **(kwargs or {}))


def notice(cls: type) -> None:
    if _overrides(cls):
        watching.add(True)


def _overrides(cls: type) -> bool:
    handler = getattr(cls, "__torch_function__", disabled_torch_function)
    # Of the classes that have a handler, Tensor alone declares the slot `_spec` itself.
    return handler is not disabled_torch_function and "_spec" not in cls.__dict__


def overriders(values: Iterable[Any]) -> list[Any]:
    """One argument of each type that overrides, subclasses before their parents."""
    found: list[Any] = []
    for value in values:
        for item in value if type(value) in (tuple, list) else (value,):
            cls = type(item)
            if cls not in _PLAIN and _overrides(cls) and all(type(other) is not cls for other in found):
                parents = (index for index, other in enumerate(found) if isinstance(item, type(other)))
                found.insert(next(parents, len(found)), item)
    return found


_PLAIN = frozenset({int, float, bool, str, slice, type(None)})


def _is_pytorchs(value: object) -> bool:
    """Of the real one, loaded beside danlu. Each library would hand a mixed call back to the other without end."""
    home = getattr(value, "__module__", None) or ""
    return home.partition(".")[0] == "torch" and not hasattr(value, "_spec")  # `danlu run` calls our Tensor `torch`'s


def dispatch(func: Callable[..., Any], relevant: Iterable[Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """The answer of the innermost mode or the first willing argument; NotImplemented when nothing overrides."""
    mode = local.mode
    takers = overriders(relevant) if mode.overrides else []
    types = tuple(map(type, takers))
    if mode.function_modes:
        innermost = mode.function_modes[-1]
        with switched(function_modes=mode.function_modes[:-1]):
            return innermost.__torch_function__(func, types, args, kwargs)
    for taker in takers:
        if not hasattr(type(taker), "_spec") and any(map(_is_pytorchs, type(taker).__mro__)):
            raise TypeError(f"{func.__name__}: got a tensor of PyTorch. Convert it with danlu.from_dlpack.")
        result = taker.__torch_function__(func, types, args, kwargs)
        if result is not NotImplemented:
            return result
    if takers:
        names = ", ".join(cls.__name__ for cls in types)
        raise TypeError(f"{func.__name__}: the __torch_function__ of {names} does not implement it.")
    return NotImplemented


def call_as(cls: type, base: type, func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Call `func` without overrides, and turn the instances of `base` that it returns into `cls`."""
    if _is_pytorchs(getattr(func, "__objclass__", func)):
        raise TypeError(f"PyTorch's {func.__name__} got a tensor of danlu. Convert it with torch.from_dlpack.")

    def convert(value: Any) -> Any:
        if isinstance(value, base):
            return value if isinstance(value, cls) else value.as_subclass(cls)  # type: ignore[attr-defined]
        return type(value)(map(convert, value)) if isinstance(value, (tuple, list)) else value

    with switched(overrides=False):
        return convert(func(*args, **kwargs))
