"""What must still be true of Python's objects for a replay to be right. Checking thousands takes microseconds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from danlu._core.tensor import Tensor
from danlu._graph.variables import ATTRIBUTE, ITEM, LONGEST_LIST, Fact, Variables, contents_of
from danlu._native.executor import first_false


class Facts:
    """An object with a method `_add_facts(facts)`, as modules and optimizers have, says itself what matters in it."""

    def __init__(self, arguments: Sequence[Any]) -> None:
        self.all: list[Fact] = []
        self.names: dict[int, str] = {}  # of owners, by id
        self.groups: list[tuple[dict[str, Any], dict[str, Any]]] = []  # of optimizers, each with a copy
        self._seen: dict[int, Any] = {}
        self._functions: list[Any] = []
        self._variables: Variables | None = Variables(arguments, self.add)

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
                    (ATTRIBUTE, value, n, getattr(value, n)) for n in ("_storage", "_spec", "_offset", "_edge")
                ]
        elif hasattr(type(value), "_add_facts") and self._is_new(value):
            value._add_facts(self)

    def add_contents(self, container: dict[Any, Any] | list[Any], name: str) -> None:
        """The entries of a dict or a list, and what `add` knows of each."""
        if self._is_new(container):
            self.all.append(fact := contents_of(container))
            self.names[id(container)] = name
            for entry in fact[3]:
                self.add(entry)

    def add_object(self, owner: Any) -> None:
        """The attributes of an object, and the entries of the short lists and dicts among them."""
        own, kind = vars(owner), type(owner).__name__
        self.add_contents(own, f"an attribute of {kind}")
        for name, value in own.items():
            if isinstance(value, (dict, list)) and len(value) <= LONGEST_LIST:
                self.add_contents(value, f"{kind}.{name}")

    def add_attribute(self, owner: Any, name: str) -> None:
        self.all.append((ATTRIBUTE, owner, name, getattr(owner, name)))

    def add_item(self, owner: dict[Any, Any], key: Any) -> None:
        self.all.append((ITEM, owner, key, owner[key]))

    def add_groups(self, groups: Sequence[dict[str, Any]]) -> None:
        """An optimizer's settings, which may change between calls but not within one."""
        self.groups += [(group, dict(group)) for group in groups]

    def add_functions(self, *functions: Any) -> None:
        """The variables that some functions name, which must not have started yet."""
        busy = bool(self._functions)  # a module that one of them names adds its own in turn
        self._functions += functions
        if not busy and self._variables is not None:
            for function in self._functions:
                self._variables.follow(function)
            self._functions = []

    def close(self) -> None:
        """Keep the variables that the call has left alone. What it changes itself, as a counter, is a side effect."""
        assert self._variables is not None
        for fact, name in self._variables.found.values():
            if first_false((fact,)) is None:
                self.all.append(fact)
                self.names[id(fact)] = name
        self._variables = None

    def describe(self, fact: Fact) -> str:
        known = self.names.get(id(fact)) or self.names.get(id(fact[1]))
        return known or (f"the setting {fact[2]!r}" if fact[0] == ITEM else "a hook")
