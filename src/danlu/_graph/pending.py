"""Storages on which a recording has yet to run.

A tape *claims* each storage that it will read or write. That takes the memory out of its slot and changes the storage's
class, so whoever asks for the memory, in any thread, first runs the tapes. Other storages pay nothing for this.
"""

from __future__ import annotations

import os
import threading
from typing import TYPE_CHECKING, Any, NoReturn

from danlu._core.storage import Storage

if TYPE_CHECKING:
    from danlu._graph.tape import Tape

Claim = tuple[int, int]  # the tape's number for the buffer, and the offset from which it counts windows

_SLOT: Any = Storage.memory  # type: ignore[misc]  # the descriptor, which the subclasses hide
_lock = threading.RLock()  # for changes of claims; nothing else is taken under it
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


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
        return self.held if type(self) is Pending else self.memory

    @memory.setter
    def memory(self, memory: Any) -> None:
        self.memory  # noqa: B018
        with _lock:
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


def promise(tape: Tape, number: int, nbytes: int) -> Pending:
    """The storage of a result that `tape` will make."""
    storage = object.__new__(Pending)
    storage.claims, storage.writer, storage.size = {tape: (number, 0)}, tape, nbytes
    storage.version = storage.writes = 0
    storage.held = storage.private = None
    return storage


def rivals(storage: Storage, tape: Tape, writes: bool) -> list[Tape]:
    """The other tapes that must run before `tape` may use a storage."""
    if type(storage) is not Pending or not (writes or storage.writer is not None):
        return []
    return [other for other in list(storage.claims) if other is not tape]


def claim(storage: Any, tape: Tape, place: Claim, writes: bool) -> Any:
    """Claim a storage that exists, and return its memory; None if rivals are in the way."""
    with _lock:
        if type(storage) is not Pending:
            memory = storage.memory
            storage.claims, storage.writer, storage.held, storage.size = {}, None, memory, memory.nbytes
            storage.__class__ = Pending
            _SLOT.__delete__(storage)
        elif rivals(storage, tape, writes):
            return None
        storage.claims[tape] = place
        if writes:
            storage.writer = tape
        return storage.held


def release(storage: Any, tape: Tape, made: Any) -> None:
    """Drop the claim of a tape that has run. If it made the storage, `made` is the memory, or why there is none."""
    with _lock:
        if tape not in getattr(storage, "claims", ()):
            return
        if storage.held is None:
            storage.held = made
        if len(storage.claims) > 1:
            del storage.claims[tape]
        elif type(storage.held) is str:
            storage.__class__ = Failed
            storage.claims, storage.writer = {}, None
        else:
            _SLOT.__set__(storage, storage.held)
            storage.__class__ = Storage
            storage.claims, storage.held, storage.writer = {}, None, None
