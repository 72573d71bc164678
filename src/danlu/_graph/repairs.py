"""Python runs ahead of the values, so a call that fails has already stored results that will never exist."""

from __future__ import annotations

from typing import Any
from weakref import ref

from danlu._core.tensor import Tensor
from danlu._graph.pending import Failed, Pending


class Repairs:
    """Takes back the gradients and optimizer state that a failed call began, which would fail every later call."""

    def __init__(self) -> None:
        self.leaves: list[ref[Tensor]] = []  # whose `.grad` was None
        self._states: list[tuple[dict[Any, Any], int]] = []  # of optimizers, with how many entries each had

    def watch_state(self, state: Any) -> None:
        if isinstance(state, dict):
            self._states.append((state, len(state)))

    def make(self) -> None:
        for weak in self.leaves:
            if (leaf := weak()) is not None and _has_failed(leaf._grad):
                leaf._grad = None
        for state, count in self._states:
            for key, entry in list(state.items())[count:]:
                if isinstance(entry, dict) and any(map(_has_failed, entry.values())):
                    del state[key]


def _has_failed(value: Any) -> bool:
    storage = value._storage if isinstance(value, Tensor) else None
    if type(storage) is Pending:  # Ctrl-C may have kept its tape from releasing it
        for tape in [tape for tape in list(storage.claims) if tape.closed]:
            tape.finish()
            tape.release(storage)
    return type(storage) is Failed
