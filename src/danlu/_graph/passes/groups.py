"""What the fusing passes share: gathering operations into groups, each of which then runs where its last member did.

A group is open until an operation outside it reads or writes what it writes, or writes what it reads. Until then its
members may wait, so they can be moved down to any operation that joins them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Generic, TypeVar

from danlu._core.spec import Spec
from danlu._graph.program import Op, Operand, Program, Role, Uses, Window


@lru_cache(maxsize=1024)
def _actual(spec: Spec) -> Spec:
    strides = [0 if size == 1 else stride for size, stride in zip(spec.shape, spec.strides, strict=True)]
    return spec.viewed(spec.shape, strides)


def actual(window: Window) -> Window:
    """The window by where its elements lie alone, so that two which show the same ones in one order are equal."""
    return Window(window.buffer, _actual(window.spec), window.offset)


def plain(window: Window) -> Window:
    """The window without the strides that a private layout reports, which mean nothing to a fused operation."""
    spec = window.spec
    return window if spec.reported is None else window._replace(spec=spec.viewed(spec.shape, spec.strides))


@dataclass(eq=False)
class Group:
    members: list[int] = field(default_factory=list)  # their places, in order
    slots: int = 0  # of the interpreter's
    is_open: bool = True


G = TypeVar("G", bound=Group)


class Gathering(Generic[G]):
    def __init__(self, program: Program) -> None:
        self.program, self.uses = program, Uses(program)
        self._groups: list[G] = []
        self._writers: dict[int, G] = {}
        self._readers: dict[int, list[G]] = {}
        self._settled = 0  # The groups before this one are closed.

    def sources(self, op: Op) -> list[G]:
        """The open groups that write something which `op` reads."""
        found = [self._writers.get(x.buffer) for x in op.reads()]
        return list(dict.fromkeys(group for group in found if group is not None and group.is_open))

    def pass_by(self, op: Op, joined: G | None = None) -> None:
        """Close the groups that cannot wait until after `op`, other than one that it joins."""
        if op.pinned:  # If it fails, what came before it must have happened.
            self.close_all()
        met = self.sources(op)
        for x in op.writes():
            met += self._readers.pop(x.buffer, ())
            if x.buffer in self._writers:
                met.append(self._writers[x.buffer])
        for group in met:
            group.is_open &= group is joined

    def add(self, group: G, places: Iterable[int]) -> None:
        if not group.members:
            self._groups.append(group)
        for place in places:
            op = self.program.ops[place]
            group.members.append(place)
            for x in op.reads():
                self._readers.setdefault(x.buffer, []).append(group)
            for x in op.writes():
                self._writers[x.buffer] = group

    def close_all(self) -> None:
        for group in self._groups[self._settled :]:
            group.is_open = False
        self._settled = len(self._groups)

    def escapes(self, window: Window, members: Sequence[int]) -> bool:
        """Whether anything but these operations needs what is written through the window."""
        if self.program.buffers[window.buffer].role is not Role.TEMPORARY:
            return True
        readers = self.uses.readers[window.buffer]
        return len(readers) > 6 * len(members) or any(place not in members for place in readers)

    def rewrite(self, fuse: Callable[[G], Sequence[Op]]) -> None:
        """Put what `fuse` makes in the place of each group of several operations."""
        replaced: dict[int, Sequence[Op]] = {}
        for group in self._groups:
            if len(group.members) > 1:
                replaced.update(dict.fromkeys(group.members, ()))
                replaced[group.members[-1]] = fuse(group)
        self.program.ops = [new for place, op in enumerate(self.program.ops) for new in replaced.get(place, (op,))]


class Inputs:
    """The inputs of a fused operation, each once."""

    def __init__(self, first: Iterable[tuple[Operand, Spec | None]] = ()) -> None:
        self.pairs = list(first)
        self._places: dict[Operand, int] = {}

    def place_of(self, operand: Operand, spec: Spec) -> int:
        if isinstance(operand, Window):
            operand = plain(operand)
            spec = operand.spec
        if operand not in self._places:
            self._places[operand] = len(self.pairs)
            self.pairs.append((operand, spec))
        return self._places[operand]
