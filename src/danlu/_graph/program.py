"""A recording as data: operations, in order, on windows of numbered buffers. Views have become windows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple

from danlu._core.primitive import Call, Primitive
from danlu._core.spec import Spec


class Role(Enum):
    INPUT = "input"  # exists before the run and after it; the program may write it
    WEIGHT = "weight"  # an input that is not being trained, and so is likely to be the same in the next run
    CONSTANT = "constant"  # computed from weights and numbers alone, and kept between runs
    TEMPORARY = "temporary"  # dies within the run, and so lies in the arena
    OUTPUT = "output"  # made by the run, and still referenced after it


class Buffer(NamedTuple):
    role: Role
    nbytes: int  # zero for inputs and weights, of which a program knows only its windows


class Window(NamedTuple):
    """A tensor. Its spec holds the actual strides."""

    buffer: int
    spec: Spec
    offset: int = 0  # in bytes


class Number(NamedTuple):
    """A Python number. Its value comes with each run, so no pass may depend on it."""

    slot: int


Operand = Window | Number | None


@dataclass(slots=True, eq=False)
class Op:
    """One call. Where the kernel that is chosen for it writes other strides than `outputs` have, a copy follows."""

    call: Call
    inputs: tuple[Operand, ...]
    outputs: tuple[Window, ...]
    position: int  # in the recording, by which an error finds its line
    changed: tuple[Window, ...] = ()  # the inputs that it writes
    pinned: bool = False  # it can fail on a value or has an effect outside the buffers: it runs once, in its turn

    @property
    def primitive(self) -> type[Primitive]:
        return type(self.call.primitive)

    def reads(self) -> Iterator[Window]:
        return (operand for operand in self.inputs if type(operand) is Window)

    def writes(self) -> tuple[Window, ...]:
        return self.outputs + self.changed


def new_op(
    primitive: type[Primitive],
    inputs: Sequence[tuple[Operand, Spec | None]],
    params: dict[str, Any],
    outputs: Sequence[Window],
    position: int,
) -> Op:
    """An operation that a pass has made up. Each input comes with its spec, as in `zip(op.inputs, op.call.inputs)`."""
    operands, specs = zip(*inputs, strict=True)
    call = Call(primitive(), specs, params, tuple(window.spec.public for window in outputs), len(outputs) == 1)
    return Op(call, operands, tuple(outputs), position, tuple(operands[place] for place in call.written))


@dataclass
class Program:
    buffers: list[Buffer]
    ops: list[Op]
    prologue: list[Op]  # makes the constants
    renamed: dict[int, int] = field(default_factory=dict)  # where the last values of a recorded buffer now lie

    def add_temporary(self, spec: Spec, nbytes: int = 0) -> Window:
        """A new buffer that holds one tensor. A spec with gaps needs `nbytes`."""
        self.buffers.append(Buffer(Role.TEMPORARY, nbytes or spec.nbytes))
        return Window(len(self.buffers) - 1, spec)

    def is_whole(self, window: Window) -> bool:
        """Whether a window shows every byte of a buffer that the program makes, and each once."""
        spec = window.spec
        return not window.offset and 0 < spec.nbytes == self.buffers[window.buffer].nbytes and spec.is_dense


class Uses:
    """For each buffer, the places in `program.ops` of the operations that read it and of those that write it."""

    def __init__(self, program: Program) -> None:
        self.readers: list[list[int]] = [[] for _ in program.buffers]  # once for each operand
        self.writers: list[list[int]] = [[] for _ in program.buffers]
        for place, op in enumerate(program.ops):
            for operand in op.inputs:
                if type(operand) is Window:
                    self.readers[operand.buffer].append(place)
            for window in op.writes():
                self.writers[window.buffer].append(place)

    def is_written(self, buffer: int, after: int, before: int) -> bool:
        """Whether an operation strictly between two places writes the buffer."""
        return any(after < place < before for place in self.writers[buffer])
