"""Storages on which a recording has yet to run.

A tape *claims* each storage that it will read or write. That takes the memory out of its slot and changes the storage's
class, so whoever asks for the memory, in any thread, first runs the tapes. Other storages pay nothing for this.
Claims are made and dropped in `native/bindings/claims.cpp`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NoReturn

from danlu._core.storage import Storage

if TYPE_CHECKING:
    from danlu._graph.tape import Tape

Claim = tuple[int, int]  # the tape's number for the buffer, and the offset from which it counts windows

_SLOT: Any = Storage.memory  # type: ignore[misc]  # the descriptor, which the subclasses hide


class Pending(Storage):
    """Several tapes may read it, or one may write it."""

    __slots__ = ()

    claims: dict[Tape, Claim]
    writer: Tape | None
    held: Any  # its memory; None if the writer has yet to make it
    size: int

    @property
    def nbytes(self) -> int:
        return self.size

    @property
    def memory(self) -> Any:
        for tape in list(self.claims):
            tape.finish()
            tape.release(self)  # Ctrl-C may have kept it from that
        held = self.held
        return held if type(self) is Pending else self.memory

    @memory.setter
    def memory(self, memory: Any) -> None:
        self.memory  # noqa: B018
        if type(self) is Pending:  # another thread has claimed it since
            self.held, self.size = memory, memory.nbytes
        else:
            _SLOT.__set__(self, memory)

    def __reduce_ex__(self, protocol: Any) -> Any:
        self.memory  # noqa: B018
        return Storage.__reduce_ex__(self, protocol)


class Failed(Storage):
    """The result of an operation that never ran."""

    __slots__ = ()

    held: str  # why not
    size: int

    @property
    def nbytes(self) -> int:
        return self.size

    @property
    def memory(self) -> NoReturn:
        raise RuntimeError(
            f"this tensor has no values, because the compiled call that made it was cut short. {self.held}"
        )
