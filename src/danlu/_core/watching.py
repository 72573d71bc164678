"""What `hybridize` must hear of while it records a call: all that a replay has to check, repeat, or cannot do."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from danlu._core.modes import local

if TYPE_CHECKING:
    from danlu._core.nodes import Node
    from danlu._core.tensor import Tensor


class Watcher(Protocol):
    def obstruct(self, action: str) -> None:
        """The call does something that only Python can do again. `action` completes the sentence "it ..."."""

    def depend_on(self, subject: Any) -> None:
        """The call uses a module or an optimizer, whose `_add_facts` says what must stay as it is."""

    def depend_on_groups(self, groups: Sequence[dict[str, Any]]) -> None:
        """It uses the settings in an optimizer's parameter groups."""

    def assign(self, owner: Any) -> None:
        """It sets an attribute of a module."""

    def live_settings(self, group: dict[str, Any]) -> dict[str, Any]:
        """A copy of an optimizer's group whose numbers, where they become inputs of a primitive, are read afresh."""

    def touch_grad(self, leaf: Tensor, reads: bool) -> None:
        """`leaf.grad` is about to be read or replaced."""

    def differentiate(self, nodes: Sequence[Node]) -> None:
        """A backward pass is about to run these nodes."""

    def settle(self) -> None:
        """A pass that keeps no graph has ended."""


# Those of all threads. Hot paths test this list, which is cheaper than reaching the thread's mode.
watchers: list[Watcher] = []
# Each gives a setting of this thread that changes which operations a function performs, as autocast's dtype does.
surroundings: list[Callable[[], Hashable]] = []


def watcher() -> Watcher | None:
    return local.mode.watcher


def catch_up(action: str) -> None:
    """Run what `compile` has deferred, before an `action` that must come after it and cannot be replayed."""
    if (recorder := local.mode.recorder) is not None:
        recorder.cut(action)


def obstruct(action: str) -> None:
    if watchers and (own := local.mode.watcher) is not None:
        own.obstruct(action)
