"""The dynamic axes of the inputs, from `dynamic_axes` or `dynamic_shapes`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from danlu._core.tensor import Tensor
from danlu._graph import nests
from danlu.export import Dim


class Axis(NamedTuple):
    name: str
    least: int = 0
    most: int | None = None
    optional: bool = False  # it stays as it is in the example if the model fixes it


Axes = dict[int, Axis]


def tensors_among(value: Any) -> list[Tensor]:
    leaves: list[Any] = []
    nests.flatten(value, leaves)
    return [leaf for leaf in leaves if isinstance(leaf, Tensor)]


def axes_of(entry: Any, name: str, ndim: int) -> Axes:
    """`entry` maps the axes of the tensor `name` to names or to `Dim`s, or lists them."""
    axes: Axes = {}
    for count, axis in enumerate(entry, 1):
        label = entry[axis] if isinstance(entry, Mapping) else Dim.DYNAMIC
        if type(axis) is not int or not -ndim <= axis < ndim:
            raise ValueError(f"export: '{name}' has {ndim} dimensions, so {axis!r} cannot be a dynamic axis of it.")
        if label is Dim.DYNAMIC or label is Dim.AUTO:
            found = Axis(f"{name}_dynamic_axes_{count}", optional=label is Dim.AUTO)
        elif isinstance(label, (Dim, str)):
            found = Axis(label) if isinstance(label, str) else Axis(label.__name__, label.min, label.max)
        else:
            raise TypeError(
                f"export: a dynamic axis is named by a string or a Dim, but axis {axis} of '{name}' has {label!r}."
            )
        axes[axis % ndim] = found
    return axes


def declared_axes(arguments: dict[str, Any], names: list[str], by_name: Any, by_argument: Any) -> list[Axes]:
    """For each tensor among `arguments`, whose names are `names`."""

    def entries(value: Any, entry: Any) -> Iterator[Any]:
        is_nested = isinstance(value, (Mapping, list, tuple))
        if entry is None:
            yield from [{}] * len(tensors_among(value))
        elif isinstance(value, Tensor) and isinstance(entry, (Mapping, list, tuple)):
            pairs = entry.items() if isinstance(entry, Mapping) else enumerate(entry)
            yield {axis: label for axis, label in pairs if label not in (None, Dim.STATIC) and type(label) is not int}
        elif isinstance(value, Mapping) and isinstance(entry, Mapping) and entry.keys() <= value.keys():
            for key, item in value.items():
                yield from entries(item, entry.get(key))
        elif is_nested and isinstance(entry, (list, tuple)) and len(entry) == len(value):
            for item, own in zip(value.values() if isinstance(value, Mapping) else value, entry, strict=True):
                yield from entries(item, own)
        else:
            raise ValueError(
                f"export: dynamic_shapes has {entry!r}, which does not match the arguments {list(arguments)}."
            )

    if by_name and by_argument is not None:
        raise ValueError("export: give dynamic_axes or dynamic_shapes, not both.")
    given = [by_name.get(name, {}) for name in names] if by_name else entries(arguments, by_argument)
    return [axes_of(entry, name, x.ndim) for entry, name, x in zip(given, names, tensors_among(arguments), strict=True)]
