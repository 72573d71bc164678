"""Reading the pickle of a checkpoint: freely, with only what is admitted, or without running anything."""

import math
import pickle
from collections import Counter, OrderedDict
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import IO, Any

import danlu
from danlu import _utils
from danlu._core.tensor import Tensor
from danlu.serialization._bounded_pickle import BoundedUnpickler
from danlu.serialization._names import FUNCTIONS_CLASS, modern, name_in_memory
from danlu.serialization._safe_globals import admitted_by_user, always_admitted
from danlu.serialization._signatures import accepts, has_signature

Resolver = Callable[[Any], Any]  # from a persistent id to its object


class Refused(pickle.UnpicklingError):
    """The file asks for something that `weights_only` does not admit."""


def unpickle_freely(stream: IO[bytes], resolve: Resolver, pickle_module: Any, options: dict[str, Any]) -> Any:
    class Unpickler(pickle_module.Unpickler):  # type: ignore[misc]
        def find_class(self, module: str, name: str) -> Any:
            return danlu if name == FUNCTIONS_CLASS else super().find_class(*name_in_memory(module, name))

        def persistent_load(self, identity: Any) -> Any:
            return resolve(identity)

    return Unpickler(stream, **options).load()


class RestrictedUnpickler(BoundedUnpickler):
    """Finds only admitted names, calls them only as writers do, and sets the state only of admitted classes' instances.

    Without the last rule a file could rewrite the attributes of a class, a dtype or a tensor that it had been handed.
    `room` is the most bytes of tensors that may be computed from the stored ones.
    """

    def __init__(self, stream: IO[bytes], resolve: Resolver, room: int, options: dict[str, Any]) -> None:
        super().__init__(stream, **options)
        added = admitted_by_user()
        self._known, self._room = always_admitted() | added, room
        self._trusted = {id(thing) for thing in added.values() if not has_signature(thing)}
        self.stateful = {kind for kind in added.values() if isinstance(kind, type) and id(kind) in self._trusted}
        self.persistent_load = resolve  # type: ignore[method-assign, assignment]

    def named(self, module: str, name: str) -> Any:
        full = full_name(module, name)
        if full not in self._known:
            raise Refused(full)
        return self._known[full]

    def call(self, function: Any, arguments: tuple[Any, ...]) -> Any:
        if id(function) in self._trusted:
            return function(*arguments)
        if not accepts(function, arguments):
            name = function.__name__ if isinstance(function, type | FunctionType) else f"a {type(function).__name__}"
            kinds = ", ".join(type(value).__name__ for value in arguments[:9])
            raise pickle.UnpicklingError(f"it calls {name}({kinds}) with arguments that no writer gives")
        if function is _utils._rebuild_tensor_v2 or function is _utils._rebuild_tensor_v3:
            if len(arguments) > 6 and isinstance(flags := arguments[-1], dict) and flags:  # conjugated or negated
                self._compute(arguments[2], 16)
            return function(*arguments)
        self.copies(*arguments)
        match arguments:
            case (items,) if function in (set, frozenset, Counter):
                self.hashes(items)
            case (pairs,) if function is OrderedDict:
                self.hashes(key for key, _ in pairs)
            case (_, (Tensor() as indices, Tensor() as values, *_)) if function is _utils._rebuild_sparse_tensor:
                for part in () if values.is_meta and indices.is_meta else (indices, values):
                    self._compute(part.shape, part.itemsize)
            case (_, _, _, state) if function is _utils._rebuild_parameter_with_state:
                self.copies_state(state)
            case (inner, kind, given, state) if function is _utils._rebuild_from_type_v2:
                self.copies_state(state)
                return function(self.call, kind, (inner, given), state)
        return function(*arguments)

    def create(self, kind: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if id(kind) in self._trusted:
            return kind.__new__(kind, *arguments, **keywords)
        return super().create(kind, arguments, keywords)

    def build(self, target: Any, state: Any) -> None:
        kind = type(target)
        if kind in (OrderedDict, Counter):  # A state dict has `_metadata`. Nothing may take the place of a method.
            if type(state) is not dict or any(name.startswith("__") or hasattr(kind, name) for name in state):
                raise pickle.UnpicklingError(f"it rewrites the methods of a {kind.__name__}")
        elif kind not in self.stateful:
            raise Refused(f"{kind.__module__}.{kind.__qualname__}")
        super().build(target, state)

    def _compute(self, shape: Sequence[int], itemsize: int) -> None:
        """A window with strides of 0 can have any shape on one element."""
        self._room -= math.prod(max(size, 1) for size in shape) * itemsize
        if self._room < 0:
            raise pickle.UnpicklingError(f"it asks for a tensor of shape {tuple(shape)}, far beyond its own size")


def full_name(module: str, name: str) -> str:
    """The name under which a global of a pickle is admitted."""
    if module.partition(".")[0] == "danlu" or (module == "torch.cuda" and name.endswith("Storage")):
        module = "torch" + module.removeprefix("danlu").removeprefix("torch.cuda")
    return ".".join(modern(module, name))


class Inert:
    """Takes the place of every object of a pickle, and absorbs whatever is put into it."""

    def __init__(self, name: str = "") -> None:
        self.name = name  # if it stands for a class or a function

    def append(self, *items: Any) -> None:
        pass

    __setitem__ = add = append


class Survey(BoundedUnpickler):
    """Notes the names and the persistent ids in a pickle, without importing or calling anything."""

    stateful = (Inert,)

    def __init__(self, stream: IO[bytes]) -> None:
        super().__init__(stream, encoding="latin1")
        self.names: set[str] = set()
        self.identities: list[Any] = []

    def named(self, module: str, name: str) -> Inert:
        self.names.add(full := full_name(module, name))
        return Inert(full)

    def call(self, function: Any, arguments: tuple[Any, ...]) -> Inert:
        return Inert()

    def create(self, kind: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Inert:
        return Inert()

    def build(self, target: Any, state: Any) -> None:
        pass

    def persistent_load(self, identity: Any) -> Inert:
        self.identities.append(identity)
        return Inert()
