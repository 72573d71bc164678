"""A list that costs a loader's workers no memory.

Reading a Python object writes its reference count, so a forked worker comes to own a copy of every page of an ordinary
list of paths. Here the items lie pickled in one buffer, which nobody writes.
"""

import pickle
from array import array
from collections.abc import Iterable, MutableSequence, Sequence
from typing import Any, TypeVar

T = TypeVar("T")


class PackedList(MutableSequence[T]):
    """Behaves as a list of its items, each read as a new copy. The first change to it turns it into a real list."""

    def __init__(self, items: Iterable[T] = ()) -> None:
        self._buffer, self._ends = bytearray(), array("q", [0])
        self._unpacked: list[T] | None = None
        for item in items:
            self._buffer += pickle.dumps(item, 3)  # later protocols add a frame to each
            self._ends.append(len(self._buffer))

    def __len__(self) -> int:
        return len(self._ends) - 1 if self._unpacked is None else len(self._unpacked)

    def __getitem__(self, index: Any) -> Any:
        if self._unpacked is not None:
            return self._unpacked[index]
        try:
            place = range(len(self._ends) - 1)[index]
        except IndexError:
            raise IndexError(f"the index {index} is out of range for {len(self)} items.") from None
        if isinstance(place, range):
            return [self[each] for each in place]
        return pickle.loads(self._buffer[self._ends[place] : self._ends[place + 1]])

    def _list(self) -> list[T]:
        if self._unpacked is None:
            self._unpacked = self[:]
            self._buffer, self._ends = bytearray(), array("q", [0])
        return self._unpacked

    def __setitem__(self, index: Any, value: Any) -> None:
        self._list()[index] = value

    def __delitem__(self, index: Any) -> None:
        del self._list()[index]

    def insert(self, index: int, value: T) -> None:
        self._list().insert(index, value)

    def sort(self, **order: Any) -> None:
        self._list().sort(**order)

    def copy(self) -> list[T]:
        return list(self)

    __copy__ = copy

    def __add__(self, other: Iterable[T]) -> list[T]:
        return [*self, *other]

    def __radd__(self, other: Iterable[T]) -> list[T]:
        return [*other, *self]

    def __mul__(self, times: int) -> list[T]:
        return list(self) * times

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return repr(list(self))
