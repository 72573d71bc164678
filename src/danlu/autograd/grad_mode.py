"""Switching the recording of gradients on and off, for one thread."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any, TypeVar

from danlu._core.modes import Block, Mode, local
from danlu.autograd._immediate import Immediate

__all__ = [
    "enable_grad",
    "inference_mode",
    "is_grad_enabled",
    "is_inference_mode_enabled",
    "no_grad",
    "set_grad_enabled",
]

F = TypeVar("F", bound=Callable[..., Any])


def is_grad_enabled() -> bool:
    """Whether this thread records operations for differentiation."""
    return local.mode.grad


def is_inference_mode_enabled() -> bool:
    """Whether this thread is inside `inference_mode`."""
    return local.mode.inference


class _GradMode(Block):
    """A context, and a decorator with or without parentheses. A generator runs in it only while it is awake."""

    _grad: bool
    _inference: bool | None = None  # None leaves it as it is

    if not TYPE_CHECKING:  # type checkers see the form with parentheses

        def __new__(cls, *args, **kwargs):
            return cls()(args[0]) if len(args) == 1 and callable(args[0]) else super().__new__(cls)

    def _mode_changes(self, mode: Mode) -> dict[str, Any]:
        inference = mode.inference if self._inference is None else self._inference
        return {"grad": self._grad and not inference, "inference": inference}

    def _run(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with self:
            return function(*args, **kwargs)

    def __call__(self, function: F) -> F:
        def call(*args: Any, **kwargs: Any) -> Any:
            return self._run(function, *args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            inner = function(*args, **kwargs)
            resume, value = inner.send, None
            while True:
                try:
                    item = self._run(resume, value)
                except StopIteration as end:
                    return end.value
                try:
                    resume, value = inner.send, (yield item)
                except BaseException as error:
                    resume, value = inner.throw, error

        return functools.wraps(function)(generate if inspect.isgeneratorfunction(function) else call)  # type: ignore[return-value]


class no_grad(_GradMode):
    """Nothing is recorded, and results do not require grad."""

    _grad = False


class enable_grad(_GradMode):
    """Operations are recorded, even inside `no_grad`."""

    _grad = True


class inference_mode(_GradMode):
    """Like `no_grad`, but `enable_grad` inside it has no effect. Its tensors stay ordinary tensors."""

    def __init__(self, mode: bool = True) -> None:
        self._inference, self._grad = mode, not mode


class set_grad_enabled(Immediate, _GradMode):
    """Switches recording at once. As a context it switches back at the end; as a decorator, it holds for each call."""

    def __init__(self, mode: bool) -> None:
        if not isinstance(mode, bool):
            raise TypeError(f"set_grad_enabled: expected True or False, not {mode!r}.")
        self._grad = mode
        self._switch_now()

    def __call__(self, function: F) -> F:
        self._switch_back()
        return super().__call__(function)
