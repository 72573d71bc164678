"""Adds to danlu's modules the names of `hints.py` and `moved.py`, and those of `absent.py` as placeholders."""

import functools
import importlib
import pkgutil
import sys
from abc import ABCMeta
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from danlu._compat.absent import ANYTHING, NAMES
from danlu._compat.hints import HINTS
from danlu._compat.moved import MOVED

TABLE = {f"danlu.{path}".rstrip("."): NAMES.get(path, "").split() for path in {*NAMES, *HINTS, *MOVED}}
OPEN_PACKAGES = tuple(f"{name}." for name, names in TABLE.items() if ANYTHING in names)


def public_name(name: str) -> str:
    return name.replace("danlu.vision", "torchvision", 1).replace("danlu", "torch", 1)


def refusal(name: str) -> NotImplementedError:
    return NotImplementedError(f"{name} is not implemented in danlu: the name exists only so that libraries import.")


class PlaceholderType(ABCMeta):
    """The type of a placeholder, which can be subclassed, given to `isinstance`, subscripted and used to decorate."""

    _absent: str

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and not kwargs and is_definition(args[0]):
            return placeholder(f"{cls._absent} (which decorates {args[0].__qualname__})", args[0].__module__)
        raise refusal(cls._absent)

    def __getattr__(cls, name: str) -> "PlaceholderType":
        if name.startswith("_") or "_absent" not in vars(cls):  # a library's subclass has only its own attributes
            raise AttributeError(f"type object {cls.__name__!r} has no attribute {name!r}")
        return placeholder(f"{cls._absent}.{name}", cls.__module__)

    def __getitem__(cls, parameters: object) -> "PlaceholderType":
        return cls

    def __repr__(cls) -> str:
        return f"<placeholder for {cls._absent}>"


def is_definition(value: object) -> bool:
    """Whether `value` is a function or a class that is being defined, and so has no name in its module yet."""
    name = getattr(value, "__qualname__", None)
    module = sys.modules.get(getattr(value, "__module__", ""))
    return callable(value) and isinstance(name, str) and getattr(module, name, None) is not value


@functools.cache
def placeholder(name: str, module: str) -> PlaceholderType:
    return PlaceholderType(name.partition(" ")[0].rpartition(".")[2], (), {"_absent": name, "__module__": module})


def is_open(module: str) -> bool:
    return f"{module}.".startswith(OPEN_PACKAGES)


def is_listed(module: str) -> bool:
    return module in TABLE or any(name.startswith(f"{module}.") for name in TABLE)


def complete(module: ModuleType) -> None:
    """Let `module` fall back on the table for the attributes that it does not have."""
    namespace, name = vars(module), module.__name__
    own, below = namespace.get("__getattr__"), name.partition(".")[2]
    hints, moved = HINTS.get(below, {}), MOVED.get(below, {})

    def __getattr__(attribute: str) -> Any:
        path = f"{name}.{attribute}"
        if own is not None:
            try:
                return own(attribute)
            except AttributeError as error:
                if error.name not in (None, attribute):
                    raise  # not a plain "no such name", but a fault in a module that was being loaded
        if attribute in hints:
            return hints[attribute]
        if attribute in moved:
            return pkgutil.resolve_name(moved[attribute])
        if ANYTHING in moved and not attribute.startswith("__"):
            return getattr(importlib.import_module(moved[ANYTHING]), attribute)
        if is_listed(path) or PathFinder.find_spec(path, namespace["__path__"]):  # danlu's own, not loaded yet
            return importlib.import_module(path)
        if attribute in TABLE.get(name, ()) or (is_open(name) and not attribute.startswith("__")):
            return placeholder(public_name(path), name)
        raise AttributeError(f"module {name!r} has no attribute {attribute!r}", name=attribute, obj=module)

    namespace["__getattr__"] = __getattr__
    namespace.setdefault("__path__", [])  # only a package can have submodules


class CompletingLoader(Loader):
    """Runs a module's own loader, if it has one, and then adds its placeholders."""

    def __init__(self, own: Loader | None) -> None:
        self.own = own

    def exec_module(self, module: ModuleType) -> None:
        if self.own is not None and module.__spec__ is not None:
            module.__loader__ = module.__spec__.loader = self.own
            self.own.exec_module(module)
        complete(module)


class PlaceholderFinder(MetaPathFinder):
    """Finds the modules that the table speaks of. A module that danlu has always wins over a placeholder."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not name.startswith("danlu.") or not (is_listed(name) or is_open(name)):
            return None
        specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, specs), None) or ModuleSpec(name, None, is_package=True)
        spec.loader = CompletingLoader(spec.loader)
        return spec


@functools.cache
def install() -> None:
    """Complete the modules that are loaded, and those that will be."""
    sys.meta_path.insert(0, PlaceholderFinder())
    for name, module in list(sys.modules.items()):
        if is_listed(name) or is_open(name):
            complete(module)
