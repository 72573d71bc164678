"""Arguments and results as a flat list of leaves, and a hashable structure that puts them together again."""

from __future__ import annotations

from collections import OrderedDict, UserDict, defaultdict
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from danlu._core.geometry import Size
from danlu._core.tensor import Tensor

_DEEPEST = 16  # what lies deeper, as in a cycle, is a leaf
Structure = tuple[Any, ...] | None  # (type, keys or None, items, attribute names, attributes); None for a leaf


def flatten(value: Any, leaves: list[Any], depth: int = 0) -> Structure:
    """Opens tuples, lists, dicts, dataclasses and namespaces."""
    kind = type(value)
    own: dict[str, Any]
    if kind is tuple or kind is list:
        keys, items, own = None, value, {}
    elif isinstance(value, Tensor) or not _is_container(value):
        keys = items = None
    else:
        keys = tuple(value) if isinstance(value, dict) else None
        items = value.values() if isinstance(value, dict) else value if isinstance(value, tuple) else ()
        own = getattr(value, "__dict__", {})
    if items is None or depth > _DEEPEST:
        leaves.append(value)
        return None
    inner = tuple([flatten(item, leaves, depth + 1) for item in items])
    return kind, keys, inner, tuple(own), tuple([flatten(item, leaves, depth + 1) for item in own.values()])


def _is_container(value: Any) -> bool:
    if isinstance(value, (tuple, dict)):
        return not isinstance(value, (Size, defaultdict)) and not hasattr(value, "n_sequence_fields")
    record = isinstance(value, (SimpleNamespace, UserDict)) or hasattr(type(value), "__dataclass_fields__")
    return record and hasattr(value, "__dict__") and not hasattr(value, "_add_facts")


def rebuild(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, inner, names, attributes = structure
    items = [rebuild(part, leaves) for part in inner]
    if kind is list:
        return items
    result = tuple.__new__(kind, items) if issubclass(kind, tuple) else kind.__new__(kind)
    base: Any = OrderedDict if issubclass(kind, OrderedDict) else dict
    for key, item in zip(keys or (), items, strict=False):
        base.__setitem__(result, key, item)
    for name, part in zip(names, attributes, strict=True):
        vars(result)[name] = rebuild(part, leaves)
    return result
