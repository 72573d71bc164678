"""The operations that have been deferred since the last time that something had to run."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any
from weakref import ref

from danlu._core.concurrency import Locks, forks
from danlu._core.devices import device
from danlu._core.lines import Line
from danlu._core.modes import local
from danlu._core.nodes import AccumulateGrad
from danlu._core.private_layout import PrivateLayout
from danlu._core.storage import Storage
from danlu._core.tensor import Tensor, wrap
from danlu._core.watching import obstruct
from danlu._devices.cuda.memory import on_stream
from danlu._graph.forms import Form
from danlu._graph.pending import Failed, Pending
from danlu._graph.program import Buffer, Number, Op, Operand, Program, Role, Window
from danlu._native import Memory, claims

if TYPE_CHECKING:
    from danlu._graph.runnable import Runnable

_WEIGHT = -2  # in place of a buffer's size, as -1 is for an input

# All that decides a program: the log, the buffers' sizes, and which buffers are still referenced.
Key = tuple[tuple[tuple[Any, ...], ...], tuple[int, ...], bytes]


class Tape:
    """Only its own thread appends to a tape, with `_native.claims.append`, but any thread may finish it."""

    __slots__ = (
        "__dict__", "arguments", "closed", "log", "made", "mode", "numbers", "sizes", "sources", "taken", "urgent",
    )  # fmt: skip

    def __init__(self, compiler: Callable[[Key], Runnable], arguments: set[Storage], watched: bool) -> None:
        self.mode, self.arguments = local.mode, arguments
        self.closed = False
        self.urgent = False  # it may use memory that can change unseen, so it must run before Python goes on
        # An entry: the form, its first new buffer, its first number, then a buffer and an offset for each tensor.
        self.log: list[tuple[Any, ...]] = []
        self.lines: dict[int, Line] = {}  # by the place in the log
        self.numbers: list[Any] = []
        self.sizes: list[int] = []  # by buffer
        self.made: dict[int, ref[Pending]] = {}  # weakly, to learn which results outlive the tape
        self.taken: dict[int, tuple[Storage, Memory, int]] = {}  # the buffers that exist, with their first offsets
        self.sources: dict[int, ref[Tensor]] | None = {} if watched else None  # the tensors that brought them
        self.copies: dict[Storage, tuple[Storage, int]] = {}  # of exposed memory: the original, and from which byte
        self.generators: set[Any] = set()
        self.streams: dict[device, Any] = {}  # of the GPUs that it uses: those of its own thread
        self.key: Key | None = None
        self.executable: Runnable | None = None
        self.error: BaseException | None = None  # that another thread met in running it
        self._compiler, self._locks = compiler, Locks()
        self._results: dict[int, Memory] = {}
        self._failure = "It was interrupted."

    def copy_of(self, x: Tensor) -> Tensor:
        """A tensor with the values that `x` has now."""
        low, high = x._spec.byte_reach
        storage = Storage(Memory(high - low))
        memoryview(storage.memory)[:] = memoryview(x._storage.memory)[x._offset + low :][: high - low]
        self.copies[storage] = x._storage, x._offset + low
        self.arguments.add(storage)  # so that it is not taken for a weight
        copy = wrap(storage, x._spec, -low, storage)
        copy._origin = x._origin or (x, None)
        return copy

    def origins(self) -> Iterator[tuple[int, Storage, int, Tensor | None]]:
        """For each buffer that existed: the storage and offset that the function used, and the tensor if alive."""
        assert self.sources is not None
        for buffer, (storage, _, offset) in self.taken.items():
            original, start = self.copies.get(storage, (storage, 0))
            yield buffer, original, start + offset, self.sources[buffer]()

    def convert(self, whole: Tensor, copy: Form, relabel: Iterator[None]) -> bool:
        """Let a storage that this tape makes stand for a copy of itself from now on."""
        storage = whole._storage
        with self._locks[forks[0]]:
            if self.closed or type(storage) is not Pending or storage.held is not None or storage.writer is not self:
                return False
            claims.append(self, copy, (whole,), claims.promise(self, whole._spec.public))
            old, new = storage.claims[self][0], len(self.sizes) - 1
            self.made[new], storage.claims[self] = self.made[old], (new, 0)
            del self.made[old]
            any(relabel)
            return True

    def finish(self) -> None:
        """Run what has been recorded, unless that has happened."""
        with self._locks[forks[0]]:
            if self.closed:
                return
            mode, kept = local.mode, {}
            obstruct("needs the memory of a tensor before the call has ended")
            before = mode.recorder, mode.watcher
            try:
                self.closed, mode.recorder, mode.watcher = True, None, None
                kept = {number: storage for number, weak in self.made.items() if (storage := weak()) is not None}
                for generator in tuple(self.generators):
                    if generator._pending == self.finish:
                        generator._pending = None
                self._run(kept)
            except BaseException as error:
                self._failure = f"The cause: {type(error).__name__}: {error}"
                if mode is not self.mode:
                    self.error = error
                raise
            finally:
                mode.recorder, mode.watcher = before
                self.release(*kept.values(), *[source[0] for source in self.taken.values()])
                self._results = {}

    def release(self, *storages: Storage) -> None:
        claims.release(self, list(storages), self._results, self._failure)

    def _run(self, kept: dict[int, Pending]) -> None:
        if not self.log and not kept:
            return
        self.key = tuple(self.log), tuple(self.sizes), bytes(map(kept.__contains__, range(len(self.sizes))))
        self.executable = self._compiler(self.key)
        if not self.streams:
            return self.executable.run(self.taken, self.numbers, self._results, self.lines)
        with ExitStack() as stack:
            for place, stream in self.streams.items():
                stack.enter_context(on_stream(place, stream))
            self.executable.run(self.taken, self.numbers, self._results, self.lines)


claims.register_types(Tensor, Storage, Pending, Failed, AccumulateGrad, PrivateLayout, Tape, Form)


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
