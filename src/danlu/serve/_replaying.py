"""Which calls are worth a compiled program. Text comes in hundreds of lengths, and compiling costs many calls."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any

import danlu
from danlu import Tensor

_FREQUENT = 8  # calls with the same shapes, since the counts were last halved
_HALVED_AFTER = 512  # calls
_MOST_FREQUENT = 48  # fewer than `hybridize` keeps, so that it never has to record one again


class Replaying:
    """Runs frequent shapes under `hybridize`, and the others eagerly."""

    def __init__(self, model: Callable[..., Any]) -> None:
        self._eager, self._hybridized = model, danlu.hybridize(model)
        self._counts, self._calls = Counter[Any](), 0
        self._frequent: set[Any] = set()

    def __call__(self, *inputs: Tensor) -> Any:
        shapes = tuple(x.shape for x in inputs)
        self._counts[shapes] += 1
        if self._counts[shapes] >= _FREQUENT and len(self._frequent) < _MOST_FREQUENT:
            self._frequent.add(shapes)
        self._calls += 1
        if self._calls % _HALVED_AFTER == 0:
            self._counts = Counter({key: count // 2 for key, count in self._counts.items() if count > 1})
            self._frequent.intersection_update(self._counts)
        return (self._hybridized if shapes in self._frequent else self._eager)(*inputs)
