"""What a replay asks of its arguments and of the thread's modes."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum
from typing import Any

import numpy as np

from danlu._core import dtypes
from danlu._core.devices import device
from danlu._core.engine import running
from danlu._core.geometry import Size
from danlu._core.modes import Mode
from danlu._core.nodes import AccumulateGrad
from danlu._core.tensor import Tensor
from danlu._core.watching import surroundings

_PLAIN = (int, str, bytes, type(None), Size, Enum, range, frozenset, dtypes.dtype, device)


class Identity:
    """Equal only for the very same object, which it keeps alive."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return type(other) is Identity and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)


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
    own = mode.grad, mode.inference, mode.interceptors, mode.devices, mode.overrides, running.inspector
    return own, dtypes.get_default_dtype(), *[read() for read in surroundings]
