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


def run_claims(storage: Storage, but: Tape | None = None) -> None:
    """Run the tapes that have claimed a storage."""
    for tape in list(getattr(storage, "claims", ())):
        if tape is not but:
            tape.finish()
            tape.release(storage)  # Ctrl-C or a fork may have kept it from that


class Pending(Storage):
    """Several tapes may read it, or one may write it."""

    __slots__ = ()

    claimed = True
    claims: dict[Tape, Claim]
    writer: Tape | None
    held: Any  # its memory; None if the writer has yet to make it
    size: int

    @property
    def nbytes(self) -> int:
        return self.size

    @property
    def memory(self) -> Any:
        run_claims(self)
        held = self.held
        return held if self.claimed else self.memory

    @memory.setter
    def memory(self, memory: Any) -> None:
        self.memory  # noqa: B018
        if self.claimed:  # another thread has claimed it since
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
