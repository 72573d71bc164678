"""What is public in danlu, found at run time. The record of the interface and the API reference both read this.

A module is public if no part of its path starts with an underscore. Its public names are its `__all__`, or else those
that it defines, exports again or loads on first use. What Python itself adds to a class is left out, since that differs
between its versions.
"""

import ast
import enum
import functools
import importlib
import inspect
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import danlu

SOURCE = Path(danlu.__file__).parent
_MACHINERY = """init new init_subclass class_getitem post_init del repr str dir getattr getattribute setattr delattr
    reduce reduce_ex getstate setstate getnewargs"""
_NOT_CALLED_BY_USERS = {f"__{name}__" for name in _MACHINERY.split()}


@dataclass(frozen=True)
class Name:
    module: str
    name: str
    value: Any
    home: str  # the path under which a function or class with several names is described

    @property
    def path(self) -> str:
        return f"{self.module}.{self.name}"


def module_names() -> list[str]:
    paths = (("danlu", *file.relative_to(SOURCE).with_suffix("").parts) for file in SOURCE.rglob("*.py"))
    dotted = (".".join(path).removesuffix(".__init__") for path in paths)
    return sorted(name for name in dotted if "._" not in name)


def names_in(module: Any) -> list[str]:
    if (names := getattr(module, "__all__", None)) is None:
        tree = ast.parse(Path(module.__file__).read_bytes())
        imports = [node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
        borrowed = {
            alias.asname or alias.name for node in imports for alias in node.names if alias.asname != alias.name
        }
        names = {*vars(module), *vars(module).get("_ELSEWHERE", ())} - borrowed
    return sorted({name for name in names if name[0] != "_" and not inspect.ismodule(getattr(module, name))})


@functools.cache
def public_names() -> list[Name]:
    """Every public name of every public module."""
    modules = [importlib.import_module(name) for name in module_names()]
    found = [(module.__name__, name, getattr(module, name)) for module in modules for name in names_in(module)]
    homes: dict[int, str] = {}
    for module, name, value in sorted(found, key=_preference):
        if inspect.isclass(value) or inspect.isfunction(value):
            homes.setdefault(id(value), f"{module}.{name}")
    return [Name(module, name, value, homes.get(id(value), f"{module}.{name}")) for module, name, value in found]


def _preference(entry: tuple[str, str, Any]) -> tuple[bool, int, str, str]:
    module, name, value = entry
    return name != getattr(value, "__name__", name), module.count("."), module, name


@functools.cache
def class_homes() -> dict[type, str]:
    return {name.value: name.home for name in public_names() if inspect.isclass(name.value)}


def is_ours(value: Any) -> bool:
    return str(getattr(value, "__module__", "")).partition(".")[0] == "danlu"


def public_bases(cls: type) -> list[type]:
    """The nearest ancestors that a user can name: danlu's public classes, and Python's built-in ones."""
    known = [base for base in cls.__mro__[1:-1] if base in class_homes() or base.__module__ == "builtins"]
    return [base for base in known if not any(base in other.__mro__[1:] for other in known)]


def members(cls: type) -> dict[str, Any]:
    """What a class has from itself and from its private ancestors, as it is stored there."""
    if issubclass(cls, enum.Enum) and cls.__members__:
        return dict(sorted(cls.__members__.items()))
    described = {ancestor for base in public_bases(cls) for ancestor in base.__mro__}
    found = {}
    for owner in reversed(cls.__mro__):
        if owner not in described and (is_ours(owner) or "_fields" in vars(owner)):
            found |= {name: value for name, value in vars(owner).items() if _is_public_member(name, value)}
            if "__dataclass_fields__" in vars(owner):
                found |= {name: None for name in vars(owner)["__dataclass_fields__"] if name[0] != "_"}
    return dict(sorted(found.items()))


def _is_public_member(name: str, value: Any) -> bool:
    if not name.startswith("__"):
        return not name.startswith("_")
    written_here = inspect.isfunction(value) and Path(inspect.unwrap(value).__code__.co_filename).is_relative_to(SOURCE)
    return (written_here or _is_native_method(value)) and name not in _NOT_CALLED_BY_USERS


def _is_native_method(value: Any) -> bool:
    """Such as the `__exit__` of `no_grad`. Its docstring states its signature."""
    return type(value).__name__ == "instancemethod"


def parameters(value: Any, owner: type | None = None) -> list[inspect.Parameter] | None:
    """What a caller passes, so without `self`; None for what cannot be called, or was not written for danlu."""
    if inspect.isclass(value):
        ours = [] if issubclass(value, enum.Enum) else [vars(cls) for cls in value.__mro__ if is_ours(cls)]
        maker = next((cls[name] for name in ("__init__", "__new__") for cls in ours if name in cls), None)
        return parameters(getattr(maker, "__func__", maker), value)
    if _is_native_method(value):
        return list(inspect.signature(value.__func__).parameters.values())[1:]
    takes_self = owner is not None and not isinstance(value, staticmethod)
    function = value.__func__ if isinstance(value, staticmethod | classmethod) else value
    if not callable(function) or not (inspect.isfunction(inspect.unwrap(function)) or inspect.ismethod(function)):
        return None
    if owner is None and not is_ours(function):  # such as `multiprocessing.Queue`, which is Python's
        return None
    found = list(inspect.signature(function).parameters.values())
    if takes_self and found and found[0].kind is not found[0].VAR_POSITIONAL:
        del found[0]
    return [parameter for parameter in found if parameter.name != "into"]  # `@operator` hides that one


def spelled(signature: list[inspect.Parameter], default: Any = lambda value: "") -> str:
    """Parameters as in a `def`, without annotations. `default` spells a default value."""
    words = []
    for before, p, after in zip([None, *signature], signature, [*signature[1:], None], strict=False):
        if p.kind is p.KEYWORD_ONLY and (before is None or before.kind < p.VAR_POSITIONAL):
            words.append("*")
        stars = {p.VAR_POSITIONAL: "*", p.VAR_KEYWORD: "**"}.get(p.kind, "")
        words.append(stars + p.name + ("" if p.default is p.empty else f"={default(p.default)}"))
        if p.kind is p.POSITIONAL_ONLY and (after is None or after.kind is not p.POSITIONAL_ONLY):
            words.append("/")
    return f"({', '.join(words)})"
