"""A module as a node of a tree: its members, how they are assigned, and the walks over them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, cast

from danlu._core.tensor import Tensor
from danlu._core.watching import watcher, watchers
from danlu.nn.modules import _global_hooks as everywhere
from danlu.nn.modules._members import KINDS, attach, members, rebuild
from danlu.nn.parameter import Buffer, Parameter

if TYPE_CHECKING:
    from danlu.nn.modules.module import Module

_T = TypeVar("_T")
_REGISTRATION_HOOKS = {
    "_parameters": everywhere._global_parameter_registration_hooks,
    "_buffers": everywhere._global_buffer_registration_hooks,
    "_modules": everywhere._global_module_registration_hooks,
}


def _joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


class Tree:
    """The part of `Module` that holds parameters, buffers and children."""

    _parameters: dict[str, Parameter | None]
    _buffers: dict[str, Tensor | None]
    _non_persistent_buffers_set: set[str]
    _mirrors_members: ClassVar[bool] = True
    if TYPE_CHECKING:  # libraries evaluate a module's annotations, and `Module` is not defined in this file
        _modules: dict[str, Module | None]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._mirrors_members = cls.__getattr__ is Tree.__getattr__

    def _get_name(self) -> str:
        return type(self).__name__

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Add a parameter. None keeps the name's place, and is left out of `parameters()` and the state dict."""
        self._check_new_member("_parameters", name, param, Parameter)
        if param is not None and param.grad_fn is not None:
            raise ValueError(
                f"The parameter {name!r} was computed from other tensors, so it cannot be trained. "
                "Compute it in forward(), or wrap its values in nn.Parameter."
            )
        self._store_member("_parameters", name, param)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add a tensor that moves with the module but is not trained. `persistent` puts it in the state dict."""
        self._check_new_member("_buffers", name, tensor, Tensor)
        self._store_member("_buffers", name, tensor)
        (self._non_persistent_buffers_set.discard if persistent else self._non_persistent_buffers_set.add)(name)

    def add_module(self, name: str, module: Module | None) -> None:
        """Add a child under `name`."""
        self._check_new_member("_modules", name, module, Tree)
        self._store_member("_modules", name, module)

    def register_module(self, name: str, module: Module | None) -> None:
        """Another name for `add_module`."""
        self.add_module(name, module)

    def _check_new_member(self, kind: str, name: str, value: object, expected: type) -> None:
        present, noun = members(self, kind), kind[1:-1]
        if not isinstance(name, str):
            raise TypeError(f"The name of a {noun} must be a string, but is {name!r}.")
        if not name or "." in name:
            raise KeyError(f"The name of a {noun} cannot be empty or hold a dot, but is {name!r}.")
        if name not in present and hasattr(self, name):
            raise KeyError(f"{self._get_name()} already has an attribute {name!r}. Give the {noun} another name.")
        if value is not None and not isinstance(value, expected):
            raise self._member_type_error(kind, name, value)

    def _member_type_error(self, kind: str, name: str, value: object) -> TypeError:
        wanted = {"_parameters": "an nn.Parameter", "_buffers": "a tensor", "_modules": "an nn.Module"}[kind]
        found = f"the class {value.__name__}" if isinstance(value, type) else f"a {type(value).__name__}"
        return TypeError(f"The {kind[1:-1]} {name!r} of {self._get_name()} must be {wanted} or None, not {found}.")

    def _store_member(self, kind: str, name: str, value: object) -> None:
        if value is not None or kind != "_parameters":
            for hook in _REGISTRATION_HOOKS[kind].values():
                replacement = hook(self, name, value)
                value = value if replacement is None else replacement
        members(self, kind)[name] = value

    def _kind_of_member(self, name: str) -> str | None:
        attributes = self.__dict__
        for kind in KINDS:
            if name in attributes.get(kind, ()):
                return kind
        return None

    def __getattr__(self, name: str) -> Any:
        if kind := self._kind_of_member(name):
            return self.__dict__[kind][name]
        if isinstance(found := getattr(type(self), name, None), property):
            return found.__get__(self)  # it has failed once: its own error says more than ours would
        advice = "" if "_modules" in self.__dict__ else ". Its __init__ must call super().__init__()"
        raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'{advice}")

    def __setattr__(self, name: str, value: Any) -> None:
        if watchers and (own := watcher()) is not None:
            own.assign(self)
        held = self._kind_of_member(name)
        kind = _kind_for(value, held)
        if kind is None:
            if name in KINDS:
                attach(self, name, value)
            elif name in ("__dict__", "__class__"):
                rebuild(self, name, value)
            else:
                object.__setattr__(self, name, value)
            return
        if kind != held:
            members(self, kind)  # fails before anything is removed, if __init__ has not run
            self._forget_member(name, held)
        if kind == "_parameters":
            self.register_parameter(name, value)
        elif kind == "_buffers":
            marked = isinstance(value, Buffer)
            persistent = value.persistent if marked else name not in self._non_persistent_buffers_set
            # A subclass may override register_buffer with the older signature, which lacks the last argument.
            self.register_buffer(name, value, *(() if persistent else (False,)))
        elif value is None or isinstance(value, Tree):
            self._store_member(kind, name, value)
        else:
            raise self._member_type_error(kind, name, value)

    def __delattr__(self, name: str) -> None:
        if held := self._kind_of_member(name):
            self._forget_member(name, held)
        else:
            object.__delattr__(self, name)

    def _forget_member(self, name: str, kind: str | None) -> None:
        if kind:
            del members(self, kind)[name]
        self._non_persistent_buffers_set.discard(name)
        self.__dict__.pop(name, None)

    def __dir__(self) -> list[str]:
        names = {*super().__dir__(), *self._parameters, *self._buffers, *self._modules}
        return sorted(name for name in names if not name[:1].isdigit())

    def get_submodule(self, target: str) -> Module:
        """The descendant at a dotted path such as "encoder.layers.0". The empty path is the module itself."""
        module = cast("Module", self)
        for name in target.split(".") if target else ():
            module = module._typed_member(name, Tree, "module")
        return module

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        """Put `module` at a dotted path whose parent exists. With `strict`, it must replace another module."""
        if not target or not isinstance(module, Tree):
            raise ValueError(f"set_submodule: needs a path and a module, found {target!r} and {type(module).__name__}.")
        path, _, name = target.rpartition(".")
        parent = self.get_submodule(path)
        if strict or hasattr(parent, name):
            parent._typed_member(name, Tree, "module")
        setattr(parent, name, module)

    def get_parameter(self, target: str) -> Parameter:
        """The parameter at a dotted path."""
        path, _, name = target.rpartition(".")
        return cast(Parameter, self.get_submodule(path)._typed_member(name, Parameter, "parameter"))

    def get_buffer(self, target: str) -> Tensor:
        """The buffer at a dotted path."""
        path, _, name = target.rpartition(".")
        owner = self.get_submodule(path)
        if name not in owner._buffers:
            raise AttributeError(f"{owner._get_name()} has no buffer {name!r}. It has {list(owner._buffers)}.")
        return cast(Tensor, getattr(owner, name))

    def _typed_member(self, name: str, expected: type, noun: str) -> Any:
        found = getattr(self, name, None)
        if not isinstance(found, expected):
            raise AttributeError(f"{self._get_name()} has no {noun} {name!r}. It has {list(vars(self)[f'_{noun}s'])}.")
        return found

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """The direct children with their names, each once."""
        return _distinct(self._modules.items())

    def children(self) -> Iterator[Module]:
        """The direct children, each once."""
        return (child for _, child in self.named_children())

    def named_modules(
        self, memo: set[Module] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """The module and its descendants with their paths, parents first, leaving out those in `memo`."""
        module, seen = cast("Module", self), set() if memo is None else memo
        if module in seen:
            return
        if remove_duplicate:
            seen.add(module)
        yield prefix, module
        for name, child in self._modules.items():
            if child is not None:
                yield from child.named_modules(seen, _joined(prefix, name), remove_duplicate)

    def modules(self, remove_duplicate: bool = True) -> Iterator[Module]:
        """The module and its descendants, parents first."""
        named = self.named_modules() if remove_duplicate else self.named_modules(remove_duplicate=False)
        return (module for _, module in named)

    def _named_members(
        self,
        get_members_fn: Callable[[Module], Iterable[tuple[str, _T | None]]],
        prefix: str = "",
        recurse: bool = True,
        remove_duplicate: bool = True,
    ) -> Iterator[tuple[str, _T]]:
        owners: Iterable[tuple[str, Any]] = [(prefix, self)]
        if recurse:
            owners = self.named_modules(prefix=prefix, remove_duplicate=remove_duplicate)
        named = ((_joined(path, name), value) for path, owner in owners for name, value in get_members_fn(owner))
        return _distinct(named) if remove_duplicate else ((name, value) for name, value in named if value is not None)

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """The parameters with their paths. A shared one comes once, unless `remove_duplicate` is false."""
        return self._named_members(lambda owner: owner._parameters.items(), prefix, recurse, remove_duplicate)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """The parameters, each once: what an optimizer takes."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """The buffers with their paths. A shared one comes once, unless `remove_duplicate` is false."""
        return self._named_members(lambda owner: owner._buffers.items(), prefix, recurse, remove_duplicate)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """The buffers, each once."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))


def _kind_for(value: object, held: str | None) -> str | None:
    """Where an assigned value goes, given where its name is now. None is a plain attribute."""
    if held == "_parameters":
        return held
    if isinstance(value, Tensor):
        if isinstance(value, Parameter):
            return "_parameters"
        return held or ("_buffers" if isinstance(value, Buffer) else None)
    return "_modules" if isinstance(value, Tree) else held


def _distinct(named: Iterable[tuple[str, _T | None]]) -> Iterator[tuple[str, _T]]:
    seen: dict[int, _T] = {}  # holds the values, so that no id is used again while the caller replaces members
    for name, value in named:
        if value is not None and id(value) not in seen:
            seen[id(value)] = value
            yield name, value
