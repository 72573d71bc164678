"""What `compile` and `hybridize` make of a module."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from danlu.nn.modules.module import Module

if TYPE_CHECKING:
    from danlu._graph.compiled import Compiled
    from danlu._graph.explanation import Explanation


def _forwarded(name: str) -> Any:
    return property(lambda self: getattr(self._orig_mod, name))


class CompiledModule(Module):
    """A second face of a module, whose calls run as graphs. The two share every attribute, so they have the same
    parameters under the same names, and what is done to one is done to the other."""

    __slots__ = ("_forward", "_graph", "_orig_mod")

    _graph: Compiled
    _orig_mod: Any

    def __init__(self, module: Module, graph: Compiled) -> None:
        for name, value in {"__dict__": vars(module), "_orig_mod": module, "_graph": graph, "_forward": graph}.items():
            object.__setattr__(self, name, value)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._forward(*args, **kwargs)

    @property
    def forward(self) -> Any:  # type: ignore[override]
        return self._forward

    def explain(self) -> Explanation:
        return self._graph.explain()  # type: ignore[no-any-return]

    def _run_through(self, make: Callable[[Module], Compiled]) -> Module:
        return self._orig_mod._run_through(make)  # type: ignore[no-any-return]

    def train(self, mode: bool = True) -> Any:
        self._orig_mod.train(mode)
        return self

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        self._orig_mod._apply(*args, **kwargs)
        return self

    def apply(self, fn: Callable[[Module], object]) -> Any:
        self._orig_mod.apply(fn)
        return self

    named_modules, add_module = _forwarded("named_modules"), _forwarded("add_module")
    register_parameter, register_buffer = _forwarded("register_parameter"), _forwarded("register_buffer")
    # The module's class may have its own forms of these.
    state_dict, load_state_dict = _forwarded("state_dict"), _forwarded("load_state_dict")
    _save_to_state_dict, _load_from_state_dict = _forwarded("_save_to_state_dict"), _forwarded("_load_from_state_dict")
    _version, _get_name, extra_repr = _forwarded("_version"), _forwarded("_get_name"), _forwarded("extra_repr")

    def __getattr__(self, name: str) -> Any:
        if name in CompiledModule.__slots__:
            raise AttributeError(name)
        return getattr(self._orig_mod, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "forward":  # a library wraps the call; the module's own forward stays within it
            object.__setattr__(self, "_forward", value)
        else:
            setattr(self._orig_mod, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self._orig_mod, name)

    def __getitem__(self, key: Any) -> Any:
        return self._orig_mod[key]

    def __len__(self) -> int:
        return len(self._orig_mod)

    def __iter__(self) -> Any:
        return iter(self._orig_mod)

    def __bool__(self) -> bool:
        return bool(self._orig_mod)

    def __repr__(self) -> str:
        return repr(self._orig_mod)

    def __deepcopy__(self, memo: dict[int, Any]) -> CompiledModule:
        return CompiledModule(copy.deepcopy(self._orig_mod, memo), copy.deepcopy(self._graph, memo))

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A file holds the plain module, which any version and PyTorch can open."""
        return copy.copy, (self._orig_mod,)
