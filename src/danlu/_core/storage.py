"""The bytes under a tensor and its views."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from danlu._core.devices import CPU, device

if TYPE_CHECKING:
    from danlu._core.private_layout import PrivateLayout


class Clock:
    """Counts the writes that autograd must notice. A storage is its tensors' first clock; `.data` gets its own."""

    __slots__ = ("version",)

    def __init__(self) -> None:
        self.version = 0


class Storage(Clock):
    """Untyped memory. `writes` counts every write that danlu knows of, whichever clock it was made under.

    The slots that are not set here serve while a recording has yet to run on it: see `_graph/pending.py`.
    """

    __slots__ = ("__dict__", "__weakref__", "claims", "held", "memory", "private", "size", "writer", "writes")

    # Rare, so these live on the class until a storage needs its own.
    device: device = CPU
    foreign = False  # the memory is another library's, a mapped file, or shared between processes
    pinned = False  # a GPU can copy to and from it while the program goes on
    claimed = False  # by a recording, which runs when the memory is asked for
    exports = 0  # arrays that are out and can write it

    def __init__(self, memory: Any) -> None:
        self.memory = memory  # a `_native.Memory` on the CPU; always has `nbytes`
        self.version = self.writes = 0
        self.private: PrivateLayout | None = None

    @property
    def nbytes(self) -> int:
        return self.memory.nbytes  # type: ignore[no-any-return]

    @property
    def exposed(self) -> bool:
        """Whether something outside danlu can write this memory unseen."""
        return self.foreign or self.exports > 0


class NoMemory:
    """The memory of the `meta` device: a size alone."""

    address = 0

    def __init__(self, nbytes: int) -> None:
        self.nbytes = nbytes
