"""Tables of hooks, and the handles that take a hook out again."""

from __future__ import annotations

from itertools import count
from typing import Any


class RemovableHandle:
    """Takes a hook out of its tables again."""

    _ids = count()

    def __init__(self, hooks_dict: dict[int, Any], *, extra_dict: Any = None) -> None:
        self.id = next(self._ids)
        extra = extra_dict if isinstance(extra_dict, list) else [] if extra_dict is None else [extra_dict]
        self._tables = [hooks_dict, *extra]

    def remove(self) -> None:
        for table in self._tables:
            table.pop(self.id, None)

    def __enter__(self) -> RemovableHandle:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Ids handed out after a model is unpickled must not collide with those that it brought."""
        self.__dict__.update(state)
        RemovableHandle._ids = count(max(next(self._ids), self.id + 1))


def add_hook(table: Any, hook: Any, *marks: tuple[dict[int, bool], bool], prepend: bool = False) -> RemovableHandle:
    """Enter `hook` in `table`, and its number in each table of `marks` whose flag is set.

    With `prepend` it goes first, for which `table` must be an OrderedDict.
    """
    if not callable(hook):
        raise TypeError(f"A hook must be callable, but a {type(hook).__name__} was given.")
    marked = [other for other, wanted in marks if wanted]
    handle = RemovableHandle(table, extra_dict=marked)
    table[handle.id] = hook
    if prepend:
        table.move_to_end(handle.id, last=False)
    for other in marked:
        other[handle.id] = True
    return handle
