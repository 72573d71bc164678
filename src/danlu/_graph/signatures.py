"""What a replay asks of its arguments and of the thread's modes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any
from weakref import ref

import numpy as np

from danlu._core import dtypes
from danlu._core.devices import device
from danlu._core.geometry import Size
from danlu._core.modes import Mode
from danlu._core.nodes import AccumulateGrad
from danlu._core.tensor import Tensor
from danlu._core.watching import surroundings

_PLAIN = (int, str, bytes, type(None), Size, Enum, range, frozenset, dtypes.dtype, device)


class Identity:
    """Equal only for the very same object. That is held weakly where it can be: it may be a batch, or a large cache."""

    def __init__(self, value: Any) -> None:
        self._id = id(value)
        try:
            self._get: Callable[[], Any] = ref(value)
        except TypeError:
            self._get = lambda: value

    def __eq__(self, other: object) -> bool:
        return type(other) is Identity and other._get() is self._get() is not None

    def __hash__(self) -> int:
        return self._id


def constant(value: Any) -> Any:
    """Tells apart what `==` confuses: 1, 1.0 and True; 0.0 and -0.0."""
    if isinstance(value, (float, complex, np.generic, slice)):
        return type(value), repr(value)
    return (type(value), value) if isinstance(value, _PLAIN) else Identity(value)


def describe(tensors: Sequence[Tensor]) -> tuple[Any, ...]:
    """All about some tensors but their values and addresses: layout, kind of history, and what they share."""
    firsts: dict[int, int] = {}
    parts = []
    for place, x in enumerate(tensors):
        edge, origin = x._history(), x._origin
        history = edge and (type(edge[0]) is AccumulateGrad, edge[0]._hooks is None)
        base = origin and (type(origin), origin[1] is None)
        same = firsts.setdefault(id(x), place), firsts.setdefault(~id(x._clock), place)
        sharer = firsts.setdefault(id(x._storage), place)
        parts.append((type(x), x._spec, history, base, same, sharer, x._offset - tensors[sharer]._offset))
    return tuple(parts)


def modes(mode: Mode) -> tuple[Any, ...]:
    own = mode.grad, mode.inference, mode.interceptors, mode.devices, mode.overrides, mode.inspector
    return own, dtypes.get_default_dtype(), *[read() for read in surroundings]
