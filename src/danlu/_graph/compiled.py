"""`compile`: Python runs on every call, and its operations run afterwards as one optimized program."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import MethodType
from typing import Any

from danlu._core.modes import local
from danlu._core.plans import is_instrumented
from danlu._core.tensor import Tensor
from danlu._graph import nests
from danlu._graph.explanation import Explanation
from danlu._graph.programs import Programs
from danlu._graph.recorder import Recorder

_MODES = ("default", "lite", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")


class Compiled:
    """A function whose operations are deferred and run as programs."""

    def __init__(self, function: Callable[..., Any], memory_budget: int | None = None) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._programs = function, Programs(memory_budget)
        self._name = getattr(function, "__qualname__", type(function).__name__)
        if hasattr(owner := getattr(function, "__self__", None), "_add_facts"):
            self._name = type(owner).__name__

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        mode = local.mode
        # Within another graph mode it is a part of that one's recording, and a profile shows the eager operations.
        if mode.recorder is not None or mode.deferred is not None or is_instrumented():
            return self._function(*args, **kwargs)
        leaves: list[Any] = []
        structure = nests.flatten((args, kwargs) if kwargs else args, leaves)
        return self._call(args, kwargs, leaves, (bool(kwargs), structure))

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any], leaves: list[Any], structure: Any) -> Any:
        return self._recorder(leaves).call(self._function, args, kwargs)

    def _recorder(self, leaves: list[Any], watcher: Any = None) -> Recorder:
        self._programs.latest = []
        return Recorder(self._programs.find, {x._storage for x in leaves if isinstance(x, Tensor)}, watcher)

    def explain(self) -> Explanation:
        """Print the kernels of the latest call, with shapes, bytes and times, and why the function was recorded again.

        Returns that text. Its `graphviz()` gives the program as a drawing.
        """
        explanation = Explanation.of(f"{self._name}: {self._status()}", self._programs)
        print(explanation)
        return explanation

    def _status(self) -> str:
        return "compiled, so its Python runs on every call"

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        found = getattr(self._function, "__globals__", {}).get(self._name)
        return self._name if found is self else (type(self), (self._function, self._programs.budget))

    def __repr__(self) -> str:
        return f"<{type(self).__name__.lower()} {self._name}>"


def wrapped(kind: type[Compiled], name: str, model: Any, memory_budget: Any) -> Any:
    """A module stays a module."""
    if not callable(model):
        raise TypeError(f"{name}: expected a function or a module, but got a {type(model).__name__}.")
    if memory_budget is not None:
        if isinstance(memory_budget, bool) or not isinstance(memory_budget, (int, float)):
            raise TypeError(
                f"{name}: memory_budget is a number of bytes, not the {type(memory_budget).__name__} {memory_budget!r}."
            )
        if not 0 < memory_budget < float("inf"):
            raise ValueError(f"{name}: memory_budget must be a positive number of bytes, not {memory_budget}.")
        memory_budget = int(memory_budget)
    if hasattr(type(model), "_run_through"):
        return model._run_through(lambda module: kind(module, memory_budget))
    return kind(model._function if isinstance(model, Compiled) else model, memory_budget)


def compile(
    model: Any = None,
    *,
    fullgraph: bool = False,
    dynamic: bool | None = None,
    backend: Any = "inductor",
    mode: str | None = None,
    options: dict[str, Any] | None = None,
    name: str | None = None,
    disable: bool = False,
    recompile_limit: int | None = None,
    memory_budget: int | None = None,
) -> Any:
    """Run a function or a module as fused programs with planned memory. It gives the eager result for any Python code.

    `memory_budget` bounds the bytes that a call makes, by computing cheap activations twice. `name` labels the function
    in `explain()`. PyTorch's other arguments advise its compiler; they are checked, and choose nothing here.
    """
    if not isinstance(backend, (str, type(None))):
        raise NotImplementedError("compile: a backend of your own needs torch.fx graphs, which danlu does not make.")
    if mode not in (None, *_MODES):
        raise RuntimeError(f"compile: the mode must be one of {', '.join(_MODES)}, not {mode!r}.")
    if mode is not None and options is not None:
        raise RuntimeError("compile: give either mode or options, not both.")
    if model is None:
        return functools.partial(compile, name=name, disable=disable, memory_budget=memory_budget)
    if disable:
        return model
    result = wrapped(Compiled, "compile", model, memory_budget)
    if name is not None:
        getattr(result, "_graph", result)._name = name
    return result
