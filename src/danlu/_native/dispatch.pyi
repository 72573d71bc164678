from collections.abc import Callable
from typing import Any

def connect(
    *,
    mode: type,
    plan: type,
    recipe: type,
    untracked: type,
    local: object,
    cache: dict[Any, Any],
    plan_for: Callable[..., Any],
    intercept: Callable[..., Any],
    next_order: Callable[[], int],
    mark_if_spent: Callable[..., None],
) -> Callable[..., Any]:
    """Learn the slots of the classes, and keep the rest. Returns `bind`."""

def recipe_for(plan: Any, sources: tuple[Any, ...], /) -> Any:
    """The plan's recipe for the inputs whose edge in `sources` is not None."""

def record(recipe: Any, mode: Any, inputs: tuple[Any, ...], sources: tuple[Any, ...], result: Any, /) -> None:
    """Make the node of a call that has just run, and hang its outputs on it."""

def view_runner(spec: Any, offset: Any, scaled: bool, /) -> Callable[..., Any]:
    """Makes the view of the first input that starts `offset` bytes behind it; if `scaled`, times the second input."""
