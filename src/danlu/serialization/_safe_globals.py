"""What `load` may rebuild without running code from the file."""

import collections
import functools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from danlu import _utils
from danlu._core import devices, dtypes
from danlu._core.geometry import Size
from danlu._core.tensor import Tensor
from danlu._ops.legacy import TENSOR_TYPES
from danlu._ops.storages import TypedStorage, UntypedStorage
from danlu.nn.parameter import Parameter
from danlu.serialization._names import _get_layout, name_in_file

_admitted: list[Any] = []


def add_safe_globals(safe_globals: Iterable[Any]) -> None:
    """Let `load` use these classes and functions. An entry (thing, "module.name") gives its name in the file."""
    entries = list(safe_globals)
    for entry in entries:
        _named(entry)
    _admitted.extend(entry for entry in entries if entry not in _admitted)


def get_safe_globals() -> list[Any]:
    """What `add_safe_globals` has admitted."""
    return list(_admitted)


def clear_safe_globals() -> None:
    """Withdraw everything that `add_safe_globals` has admitted."""
    _admitted.clear()


@contextmanager
def safe_globals(safe_globals: Iterable[Any]) -> Iterator[None]:
    """`add_safe_globals` for the length of a `with` block."""
    fresh = [entry for entry in safe_globals if entry not in _admitted]
    add_safe_globals(fresh)
    try:
        yield
    finally:
        _admitted[:] = [entry for entry in _admitted if entry not in fresh]


def _named(entry: Any) -> tuple[str, Any]:
    if isinstance(entry, tuple) and len(entry) == 2 and isinstance(entry[1], str):
        return entry[1], entry[0]
    if not hasattr(entry, "__qualname__"):
        raise TypeError(f"add_safe_globals takes classes, functions and (thing, name) pairs, but got {entry!r}")
    return ".".join(name_in_file(entry) or (entry.__module__, entry.__qualname__)), entry


def admitted_by_user() -> dict[str, Any]:
    return dict(map(_named, _admitted))


def latin1_bytes(text: str, encoding: str) -> bytes:
    """How protocol 2 writes bytes. The real `_codecs.encode` would import any codec that the file names."""
    if encoding != "latin1":
        raise ValueError(f"bytes are stored as latin1, not as {encoding!r}")
    return text.encode("latin1")


@functools.cache
def always_admitted() -> dict[str, Any]:
    rebuilders = [value for name, value in vars(_utils).items() if name.startswith("_rebuild")]
    kinds = [
        Tensor,
        Parameter,
        Size,
        devices.device,
        UntypedStorage,
        TypedStorage,
        *TypedStorage._KINDS.values(),
        *TENSOR_TYPES.values(),
    ]
    plain = [collections.OrderedDict, collections.Counter, set, frozenset, complex, bytes, bytearray]
    formats = [value for value in vars(devices).values() if isinstance(value, devices.memory_format)]
    constants = {repr(value): value for value in (*dtypes.BY_NAME.values(), *formats)}
    return dict(map(_named, (*rebuilders, *kinds, *plain, _get_layout))) | constants | {"_codecs.encode": latin1_bytes}
