"""Keeps a program's constants up to date. Programs for other shapes share those that they have in common."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any
from weakref import WeakValueDictionary, ref

from danlu._core.primitive import BACKENDS
from danlu._core.storage import Storage
from danlu._core.tensor import Tensor, wrap
from danlu._devices.cpu.backend import copier, lies_as
from danlu._graph.program import Number, Op, Program, Role, Window
from danlu._native import Memory

Sources = Mapping[int, tuple[Storage, Any, int]]  # by buffer: the storage, its memory, and where windows count from

_known: WeakValueDictionary[Any, Storage] = WeakValueDictionary()  # by how they are made


def tensor_on(memory: Memory, window: Window, shift: int) -> Tensor:
    """A tensor for a runner, on a storage that no tape has claimed."""
    storage = Storage(memory)
    return wrap(storage, window.spec, shift + window.offset, storage)


class Prologue:
    def __init__(self, program: Program) -> None:
        roles = [buffer.role for buffer in program.buffers]
        self._ops = program.prologue
        self._makers = {x.buffer: op for op in self._ops for x in op.outputs}
        self._needed = sorted({x.buffer for op in program.ops for x in op.reads()} & self._makers.keys())
        self._weights = sorted({x.buffer for op in self._ops for x in op.reads() if roles[x.buffer] is Role.WEIGHT})
        self._numbers = [x.slot for op in self._ops for x in op.inputs if type(x) is Number]
        self._latest: tuple[Any, Sources] = None, {}

    def constants(self, sources: Sources, numbers: Sequence[Any]) -> Sources:
        stamps = {}
        for buffer in self._weights:
            storage, _, shift = sources[buffer]
            stamps[buffer] = object() if storage.exposed else (ref(storage), storage.writes, shift)
        stamp, latest = (stamps, [repr(numbers[slot]) for slot in self._numbers]), self._latest
        if stamp != latest[0]:
            self._latest = None, {}  # frees what no other program shares
            latest = self._latest = stamp, self._make(sources, numbers, dict(stamps), latest[1])
        return latest[1]

    def _make(self, sources: Sources, numbers: Sequence[Any], recipes: dict[int, Any], _old: Sources) -> Sources:
        """`_old` keeps alive the earlier constants, of which some may still hold."""
        for op in self._ops:
            operands = [
                (recipes[x.buffer], *x[1:]) if isinstance(x, Window) else x and repr(numbers[x.slot]) for x in op.inputs
            ]
            recipe = _Recipe((op.primitive, *op.call.params.values(), *operands))
            recipes.update({x.buffer: (recipe, number, x.spec) for number, x in enumerate(op.outputs)})
        found = {buffer: own for buffer in self._makers if (own := _known.get(recipes[buffer])) is not None}
        wanted = set(self._needed) - found.keys()
        for op in reversed(self._ops):
            if any(x.buffer in wanted for x in op.outputs):
                wanted.update(x.buffer for x in op.reads() if x.buffer in self._makers and x.buffer not in found)
        every = {**sources, **{buffer: (own, own.memory, 0) for buffer, own in found.items()}}
        for op in self._ops:
            if any(x.buffer in wanted for x in op.outputs):
                for x, own in zip(op.outputs, _evaluate(op, every, numbers), strict=True):
                    _known[recipes[x.buffer]], every[x.buffer] = own, (own, own.memory, 0)
        return {buffer: every[buffer] for buffer in self._needed}


class _Recipe(tuple[Any, ...]):
    """Remembers its hash, which otherwise takes time that doubles with each level of a deep expression."""

    def __init__(self, parts: tuple[Any, ...]) -> None:
        self._hash = hash(parts)

    def __hash__(self) -> int:
        return self._hash


def _evaluate(op: Op, sources: Sources, numbers: Sequence[Any]) -> list[Storage]:
    inputs = tuple(
        tensor_on(sources[x.buffer][1], x, sources[x.buffer][2]) if isinstance(x, Window) else x and numbers[x.slot]
        for x in op.inputs
    )
    results = BACKENDS["cpu"].plan(op.call)(
        inputs, *[BACKENDS["cpu"].empty(x.spec) for x in op.outputs if op.call.into]
    )
    return [
        Storage((y if lies_as(y._spec, x.spec) else copier(y._spec, x.spec)(y))._storage.memory)
        for x, y in zip(op.outputs, [results] if op.call.single else results, strict=True)
    ]
