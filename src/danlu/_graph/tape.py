"""The operations that have been deferred since the last time that something had to run."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any
from weakref import ref

from danlu._core.modes import local
from danlu._core.nodes import is_leaf_edge
from danlu._core.private_layout import PrivateLayout
from danlu._core.spec import Spec
from danlu._core.storage import Storage
from danlu._core.tensor import Tensor, wrap
from danlu._core.watching import obstruct
from danlu._graph import pending
from danlu._graph.forms import Form
from danlu._graph.lines import Line, current_line
from danlu._graph.pending import Claim, Pending
from danlu._graph.program import Buffer, Number, Op, Operand, Program, Role, Window
from danlu._native import Memory

if TYPE_CHECKING:
    from danlu._graph.executable import Executable

_INPUT, _WEIGHT = -1, -2  # in place of a buffer's size

# All that decides a program: the log, the buffers' sizes, and which buffers are still referenced.
Key = tuple[tuple[tuple[Any, ...], ...], tuple[int, ...], bytes]


class Busy(Exception):
    """Tapes of other threads must run first."""


class Tape:
    """Only its own thread appends to a tape, but any thread may finish it. Both hold its lock."""

    def __init__(self, compiler: Callable[[Key], Executable], arguments: set[Storage], largest_copy: int) -> None:
        self.lock = threading.RLock()
        self.closed = False
        self.urgent = False  # it uses memory that can change unseen, so it must run before Python goes on
        self.error: BaseException | None = None  # that another thread met in running it
        # An entry: the form, its first new buffer, its first number, then a buffer and an offset for each tensor.
        self.log: list[tuple[Any, ...]] = []
        self.lines: dict[int, Line] = {}  # by the place in the log
        self.numbers: list[Any] = []
        self.sizes: list[int] = []  # by buffer
        self.made: dict[int, ref[Pending]] = {}  # weakly, to learn which results outlive the tape
        self.taken: dict[int, tuple[Storage, Memory, int]] = {}  # the buffers that exist, with their first offsets
        self.sources: dict[int, tuple[Storage, int, ref[Tensor]]] = {}  # where each came from, even if it is a copy
        self.generators: set[Any] = set()
        self.key: Key | None = None
        self.executable: Executable | None = None
        self._compiler, self._arguments, self._largest_copy = compiler, arguments, largest_copy
        self._thread = threading.get_ident()
        self._results: dict[int, Memory] = {}
        self._failure = "It was interrupted."

    # Recording

    def append(self, form: Form, operands: tuple[Any, ...]) -> list[Tensor]:
        """Note one call, and return its results."""
        entry: list[Any] = [form, 0, len(self.numbers)]
        for place, writes in form.tensors:
            x = operands[place]
            storage = x._storage
            claim = storage.claims.get(self) if type(storage) is Pending else None
            if claim is None or (writes and storage.writer is not self):
                claim = self._take(x, writes, claim)
            entry += claim[0], x._offset - claim[1]
        for place in form.numbers:
            self.numbers.append(operands[place])
        entry[1] = len(self.sizes)
        results = [self.empty(spec) for spec in form.outputs]
        if form.generator is not None:
            self.generators.add(form.generator)
            form.generator._pending = self.finish
        self.log.append(tuple(entry))
        return results

    def empty(self, spec: Spec) -> Tensor:
        number = len(self.sizes)
        self.sizes.append(spec.nbytes)
        storage = pending.promise(self, number, spec.nbytes)
        self.made[number] = ref(storage)
        result = wrap(storage, spec, 0, storage)
        if spec.reported is not None:
            storage.private = PrivateLayout(result)
        return result

    def note_line(self) -> None:
        self.lines[len(self.log)] = current_line()

    def move(self, storage: Pending, source: Any) -> None:
        """Let a storage that this tape makes stand for the buffer of `source`."""
        old, new = storage.claims[self][0], source.claims[self][0]
        self.made[new] = self.made[old]
        storage.claims[self] = new, 0
        del self.made[old]

    def _take(self, x: Tensor, writes: bool, known: Claim | None) -> Claim:
        storage, number = x._storage, len(self.sizes)
        claim, exposed = known or (number, x._offset), storage.exposed
        low, high = x._spec.byte_reach
        if exposed and not writes and high - low <= self._largest_copy and type(storage) is not Pending:
            copy = Memory(high - low)
            memoryview(copy)[:] = memoryview(storage.memory)[x._offset + low :][: high - low]
            self.sizes.append(_INPUT)
            self.taken[number] = Storage(copy), copy, -low
        else:
            if (memory := pending.claim(storage, self, claim, writes)) is None:
                raise Busy(*pending.rivals(storage, self, writes))
            self.urgent |= exposed
            if known is not None:
                return known
            self.sizes.append(_WEIGHT if not exposed and self._is_weight(x) else _INPUT)
            self.taken[number] = storage, memory, x._offset
        self.sources[number] = storage, x._offset, ref(x if x._origin is None else x._origin[0])
        return claim

    def _is_weight(self, x: Tensor) -> bool:
        """A parameter that is not being trained, or a vector such as a norm's statistics."""
        base = x if x._origin is None else x._origin[0]
        if x._storage in self._arguments or (base._edge is not None and local.mode.grad):
            return False
        return type(base) is not Tensor or is_leaf_edge(base._edge) or base._spec.ndim <= 1

    # Running

    def finish(self) -> None:
        """Run what has been recorded, unless that has happened."""
        with self.lock:
            if self.closed:
                return
            mode = local.mode
            obstruct("needs the memory of a tensor before the call has ended")
            before = mode.recorder, mode.watcher
            kept = {number: storage for number, weak in self.made.items() if (storage := weak()) is not None}
            try:
                self.closed, mode.recorder, mode.watcher = True, None, None
                for generator in self.generators:
                    if generator._pending == self.finish:
                        generator._pending = None
                self._run(kept)
            except BaseException as error:
                self._failure = f"The cause: {type(error).__name__}: {error}"
                if threading.get_ident() != self._thread:
                    self.error = error
                raise
            finally:
                mode.recorder, mode.watcher = before
                for number, storage in kept.items():
                    pending.release(storage, self, self._results.get(number, self._failure))
                for source, _, _ in self.taken.values():
                    pending.release(source, self, None)
                self._results = {}

    def release(self, storage: Pending) -> None:
        """Give up a claim that is still there after `finish`."""
        if (claim := storage.claims.get(self)) is not None:
            pending.release(storage, self, self._results.get(claim[0], self._failure))

    def _run(self, kept: dict[int, Pending]) -> None:
        if not self.log:
            self._results = {number: Memory(self.sizes[number]) for number in kept}
            return
        self.key = tuple(self.log), tuple(self.sizes), bytes(map(kept.__contains__, range(len(self.sizes))))
        self.executable = self._compiler(self.key)
        self.executable.run(self.taken, self.numbers, self._results, self.lines)


def program_of(key: Key) -> Program:
    log, sizes, kept = key
    buffers = [
        Buffer(Role.WEIGHT if size == _WEIGHT else Role.INPUT, 0)
        if size < 0
        else Buffer(Role.OUTPUT if alive else Role.TEMPORARY, size)
        for size, alive in zip(sizes, kept, strict=True)
    ]
    return Program(buffers, [_op_of(entry, position) for position, entry in enumerate(log)], [])


def _op_of(entry: tuple[Any, ...], position: int) -> Op:
    form: Form = entry[0]
    call, count = form.call, len(form.call.inputs)
    operands: list[Operand] = [None] * count
    outputs = [Window(number, spec) for number, spec in enumerate(form.outputs, entry[1])]
    for (place, _), buffer, offset in zip(form.tensors, entry[3::2], entry[4::2], strict=True):
        if place < count:
            operands[place] = Window(buffer, call.inputs[place], offset)
        else:
            outputs.append(Window(buffer, call.outputs[0], offset))
    for slot, place in enumerate(form.numbers, entry[2]):
        operands[place] = Number(slot)
    changed: Any = tuple(operands[place] for place in form.written)
    return Op(call, tuple(operands), tuple(outputs), position, changed, form.pinned)
