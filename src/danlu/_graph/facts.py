"""What must still be true of Python's objects for a replay to be right. Checking thousands takes microseconds."""

from __future__ import annotations

import dis
import functools
from itertools import chain
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from danlu._core.tensor import Tensor
from danlu._native.executor import first_false

_CONTENTS, _ATTRIBUTE, _ITEM = range(3)  # as in native/bindings/executor.cpp
Fact = tuple[int, Any, Any, Any]  # kind, owner, key, value

_LONGEST_LIST = 256  # among an object's attributes, whose entries are still watched
_MOST_VARIABLES = 512


class Facts:
    """An object with a method `_add_facts(facts)`, as modules and optimizers have, says itself what matters in it."""

    def __init__(self) -> None:
        self.all: list[Fact] = []
        self.names: dict[int, str] = {}  # of owners, by id
        self._seen: dict[int, Any] = {}

    def _is_new(self, value: Any) -> bool:
        if id(value) in self._seen:
            return False
        self._seen[id(value)] = value
        return True

    def add(self, value: Any) -> None:
        """A tensor's memory, shape and history, or whatever an object says of itself."""
        if isinstance(value, Tensor):
            if self._is_new(value):
                self.names[id(value)] = f"a tensor of shape {value._spec.shape}"
                self.all += [
                    (_ATTRIBUTE, value, n, getattr(value, n)) for n in ("_storage", "_spec", "_offset", "_edge")
                ]
        elif hasattr(type(value), "_add_facts") and self._is_new(value):
            value._add_facts(self)

    def add_contents(self, container: dict[Any, Any] | list[Any], name: str) -> None:
        """The entries of a dict or a list, and what `add` knows of each."""
        if self._is_new(container):
            pairs = isinstance(container, dict)
            entries = tuple(chain.from_iterable(dict.items(container)) if pairs else container)  # type: ignore[arg-type]
            self.all.append((_CONTENTS, container, None, entries))
            self.names[id(container)] = name
            for entry in entries:
                self.add(entry)

    def add_object(self, owner: Any) -> None:
        """The attributes of an object, and the entries of the short lists and dicts among them."""
        own, kind = vars(owner), type(owner).__name__
        self.add_contents(own, f"an attribute of {kind}")
        for name, value in own.items():
            if isinstance(value, (dict, list)) and len(value) <= _LONGEST_LIST:
                self.add_contents(value, f"{kind}.{name}")

    def add_attribute(self, owner: Any, name: str) -> None:
        self.all.append((_ATTRIBUTE, owner, name, getattr(owner, name)))

    def add_item(self, owner: dict[Any, Any], key: Any) -> None:
        self.all.append((_ITEM, owner, key, owner[key]))

    def add_reachable(self, function: Any, arguments: list[Any]) -> Variables:
        """Before a call: add the tensors, modules and optimizers that the function names."""
        variables = Variables(function, arguments)
        for root in variables.roots:
            self.add(root)
        return variables

    def add_variables(self, variables: Variables) -> None:
        """After it: those that the call has left alone. What it changes itself, such as a counter, is a side effect."""
        for fact, name in variables.found:
            if first_false((fact,)) is None:
                self.all.append(fact)
                self.names.setdefault(id(fact), name)

    def describe(self, fact: Fact) -> str:
        known = self.names.get(id(fact)) or self.names.get(id(fact[1]))
        return known or (f"the setting {fact[2]!r}" if fact[0] == _ITEM else "a hook")


class Variables:
    """What a function can reach by the names in its code: its closure, its globals, their attributes and entries, and
    the same for the functions of its file that it names."""

    def __init__(self, function: Any, arguments: list[Any]) -> None:
        self.found: list[tuple[Fact, str]] = []
        self.roots: list[Any] = []
        self._seen: set[int] = set()
        self._globals: dict[str, Any] | None = None
        self._visit(function, set(), arguments)

    def _visit(self, value: Any, names: set[str], reachable: list[Any] | None = None) -> None:
        if id(value) in self._seen or len(self.found) > _MOST_VARIABLES:
            return
        self._seen.add(id(value))
        reachable = reachable or []
        if isinstance(value, Tensor) or hasattr(type(value), "_add_facts"):
            self.roots.append(value)
        elif isinstance(value, MethodType):
            self._visit(value.__func__, names, [value.__self__, *reachable])
        elif isinstance(value, functools.partial):
            self._visit(value.func, names, [*value.args, *value.keywords.values(), *reachable])
        elif isinstance(value, FunctionType):
            self._visit_function(value, reachable)
        elif type(value) is dict:
            self._visit_entries(value, names)
        elif not isinstance(value, (type, ModuleType)) and type(getattr(value, "__dict__", None)) is dict:
            self._visit_entries(vars(value), names)

    def _visit_function(self, function: FunctionType, reachable: list[Any]) -> None:
        if hasattr(function, "__wrapped__"):
            return self._visit(function.__wrapped__, set(), reachable)
        if self._globals is None:
            self._globals = function.__globals__
        elif function.__globals__ is not self._globals:
            return
        names = _names_in(function.__code__)
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            try:
                self._note((_ATTRIBUTE, cell, "cell_contents", cell.cell_contents), name, names)
            except ValueError:  # it has no value yet
                continue
        self._visit_entries(function.__globals__, names, _names_in(function.__code__, as_globals=True))
        for value in reachable:
            if not isinstance(value, Tensor):  # the signature covers those
                self._visit(value, names)

    def _visit_entries(self, entries: dict[str, Any], names: set[str], keys: set[str] | None = None) -> None:
        for key in sorted((names if keys is None else keys) & entries.keys()):
            self._note((_ITEM, entries, key, entries[key]), key, names)

    def _note(self, fact: Fact, name: str, names: set[str]) -> None:
        self.found.append((fact, f"the variable {name!r}"))
        self._visit(fact[3], names)


@functools.lru_cache(maxsize=256)
def _names_in(code: CodeType, as_globals: bool = False) -> set[str]:
    """The attributes, globals and strings that some code mentions; or the globals alone."""
    if as_globals:
        names = {step.argval for step in dis.get_instructions(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    else:
        names = {*code.co_names, *[constant for constant in code.co_consts if type(constant) is str]}
    return names.union(*[_names_in(inner, as_globals) for inner in code.co_consts if isinstance(inner, CodeType)])
