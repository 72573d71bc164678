"""The Python state that a function can reach by the names in its code."""

from __future__ import annotations

import dis
import functools
from collections.abc import Callable, Iterator, Sequence
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

from danlu._core.tensor import Tensor

CONTENTS, ATTRIBUTE, ITEM = range(3)  # as in native/bindings/executor.cpp
Fact = tuple[int, Any, Any, Any]  # kind, owner, key, value

LONGEST_LIST = 256  # whose entries are still watched
_MOST_VARIABLES = 20_000
_ATOMS = (int, float, str, bytes, type(None))


def contents_of(container: dict[Any, Any] | list[Any]) -> Fact:
    entries = [x for pair in dict.items(container) for x in pair] if isinstance(container, dict) else container
    return CONTENTS, container, None, tuple(entries)


class _Reader(NamedTuple):
    """Some code: the attributes and strings that it mentions, and the globals of its file."""

    names: frozenset[str]
    home: dict[str, Any] | None
    called: frozenset[str] = frozenset()  # only as methods: `optimizer.step()` does not read a counter named `step`


class Variables:
    """From a function, follows its closure, defaults and globals, those of their attributes and entries that it names,
    and in the same way the functions and methods from its file. `meet` is given each tensor, module and optimizer."""

    def __init__(self, arguments: Sequence[Any], meet: Callable[[Any], None]) -> None:
        self.found: dict[tuple[int, Any], tuple[Fact, str]] = {}  # by owner and key
        self._arguments = [x for x in arguments if not isinstance(x, (Tensor, *_ATOMS))]
        self._meet = meet
        self._seen: dict[tuple[int, Any], Any] = {}
        self._waiting: list[tuple[Any, _Reader, str]] = []

    def follow(self, function: Any) -> None:
        self._waiting.append((function, _Reader(frozenset(), None), "function"))
        while self._waiting and len(self.found) < _MOST_VARIABLES:
            value, reader, name = self._waiting.pop()
            if (
                not isinstance(value, _ATOMS)
                and (key := (id(value), (reader.names, reader.called, id(reader.home)))) not in self._seen
            ):
                self._seen[key] = value
                self._visit(value, reader, name)

    def _visit(self, value: Any, reader: _Reader, name: str) -> None:
        if isinstance(value, Tensor):
            self._meet(value)
        elif isinstance(value, (FunctionType, MethodType, functools.partial)):
            self._visit_function(value, reader.home, [])
        elif isinstance(value, dict):
            if reader.names & value.keys() or len(value) > LONGEST_LIST:
                self._visit_entries(value, reader.names, reader)
            else:  # its keys come from variables
                self._note(contents_of(value), name, reader, *dict.values(value))
        elif isinstance(value, (list, tuple)):
            if len(value) <= LONGEST_LIST:
                self._waiting += [(item, reader, name) for item in value]
                if isinstance(value, list):
                    self._note(contents_of(value), name, reader)
        elif isinstance(value, ModuleType):
            if not _is_ours(vars(value)):
                self._visit_entries(vars(value), reader.names, reader)
        else:
            self._visit_object(value, reader)

    def _visit_object(self, value: Any, reader: _Reader) -> None:
        kind = value if isinstance(value, type) else type(value)
        own = {} if kind is value or not kind.__dictoffset__ else vars(value)
        if hasattr(type(value), "_add_facts"):
            self._meet(value)
            members = own.get("_modules", {})
            self._waiting += [(members[name], reader, name) for name in reader.names & members.keys()]
        elif hasattr(kind, "__getattr__") or hasattr(kind, "__getitem__"):  # it may serve any name from a store
            self._visit_entries(own, frozenset(name for name, x in own.items() if not isinstance(x, _ATOMS)), reader)
        self._visit_entries(own, reader.names, reader)
        wanted = (reader.names | {"__call__"}) - own.keys()
        for base in kind.__mro__[:-1]:
            for name in wanted & vars(base).keys():
                member = vars(base)[name]
                if isinstance(member, (FunctionType, staticmethod, classmethod)):
                    self._visit_function(getattr(member, "__func__", member), reader.home, [value])
                elif isinstance(member, property):
                    self._visit_function(member.fget, reader.home, [value])
                elif not hasattr(member, "__get__") or (type(member) is MemberDescriptorType and hasattr(value, name)):
                    found = getattr(value, name)
                    self._note((ATTRIBUTE, value, name, found), name, reader, found)

    def _visit_function(self, function: Any, home: dict[str, Any] | None, bound: list[Any]) -> None:
        if isinstance(function, MethodType):
            if hasattr(type(function.__self__), "_add_facts"):
                self._meet(function.__self__)
            return self._visit_function(function.__func__, home, [function.__self__, *bound])
        if isinstance(function, functools.partial):
            return self._visit_function(function.func, home, [*function.args, *function.keywords.values(), *bound])
        if not isinstance(function, FunctionType):
            return self._waiting.append((function, _Reader(frozenset(), home), "function"))
        if (inner := getattr(function, "__wrapped__", None)) is not None:
            self._visit_function(inner, home, bound)
        file = function.__globals__
        if _is_ours(file) or (home is not None and file is not home):
            return None
        reader = _Reader(_names_in(function.__code__), file, _only_called_in(function.__code__))
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            try:
                self._note((ATTRIBUTE, cell, "cell_contents", cell.cell_contents), name, reader, cell.cell_contents)
            except ValueError:  # it has no value yet
                continue
        self._visit_entries(file, _globals_in(function.__code__), reader)
        defaults = *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()
        self._waiting += [(x, reader, "argument") for x in (*bound, *defaults, *self._arguments)]
        return None

    def _visit_entries(self, entries: dict[str, Any], keys: frozenset[str], reader: _Reader) -> None:
        for key in keys & entries.keys():
            value = dict.__getitem__(entries, key)
            if key not in reader.called or callable(value):
                self._note((ITEM, entries, key, value), key, reader, value)

    def _note(self, fact: Fact, name: str, reader: _Reader, *values: Any) -> None:
        self.found.setdefault((id(fact[1]), fact[2]), (fact, f"the variable {name!r}"))
        self._waiting += [(value, reader, name) for value in values]


def _is_ours(file: dict[str, Any]) -> bool:
    return str(file.get("__name__")).partition(".")[0] == "danlu"


@functools.lru_cache(maxsize=1024)
def _names_in(code: CodeType) -> frozenset[str]:
    """The attributes, globals and strings that some code mentions."""
    names = frozenset([*code.co_names, *[constant for constant in code.co_consts if type(constant) is str]])
    return names.union(*[_names_in(inner) for inner in code.co_consts if isinstance(inner, CodeType)])


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _instructions(inner)


@functools.lru_cache(maxsize=1024)
def _globals_in(code: CodeType) -> frozenset[str]:
    return frozenset(x.argval for x in _instructions(code) if x.opname in ("LOAD_GLOBAL", "LOAD_NAME"))


@functools.lru_cache(maxsize=1024)
def _only_called_in(code: CodeType) -> frozenset[str]:
    called, others = set[str](), set[str]()
    for x in _instructions(code):
        if type(x.argval) is str:  # from Python 3.12 on, LOAD_ATTR marks a method with "self" beside its name
            (called if x.opname == "LOAD_METHOD" or "NULL|self" in x.argrepr else others).add(x.argval)
    return frozenset(called - others)
