"""Everything that reads or writes through index tensors, on the transfer kernel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from danlu._core import dtypes
from danlu._core.geometry import broadcast, expanded_strides, may_overlap, replaced
from danlu._core.primitive import Call, Primitive
from danlu._core.primitives import Cast, StridedScatter
from danlu._core.spec import Spec
from danlu._devices.cpu.backend import Step, rule
from danlu._devices.cpu.transfers import Chooser, Port, in_private_order, transfer
from danlu._native import Kernel, transfers
from danlu._native.transfers import IndexRule, Kind
from danlu._ops.embedding import Embedding
from danlu._ops.entries import IndexAdd, IndexCopy, IndexSelect
from danlu._ops.gathering import Gather, Scatter, ScatterAdd, ScatterMaximum, ScatterMinimum
from danlu._ops.indexing import Index, IndexPut


class _Walk(NamedTuple):
    """The shape of what is moved, the table's strides over that shape, and the indices."""

    shape: Sequence[int]
    strides: Sequence[int]
    choosers: Sequence[Chooser]
    rule: IndexRule


def _elements(table: Spec, index: Spec, dim: int) -> _Walk:
    chooser = Chooser(Port(1, index.strides), dim, table.shape[dim], table.strides[dim])
    return _Walk(index.shape, replaced(table.strides, dim, 0), [chooser], IndexRule.ELEMENTS)


def _entries(table: Spec, indices: dict[int, tuple[int, Spec]], rule: IndexRule) -> _Walk:
    """`indices` holds the position and the spec of each index tensor, by the dimension that it indexes."""
    dims, common = list(indices), broadcast(*[index.shape for _, index in indices.values()])
    rest = [dim for dim in range(table.ndim) if dim not in indices]
    at = dims[0] if dims[-1] - dims[0] + 1 == len(dims) else 0

    def laid_out(own: Sequence[int], chosen: Sequence[int]) -> list[int]:
        return [*[own[dim] for dim in rest[:at]], *chosen, *[own[dim] for dim in rest[at:]]]

    choosers = []
    for dim, (position, index) in indices.items():
        strides = laid_out([0] * table.ndim, expanded_strides(index.shape, index.strides, common))
        choosers.append(Chooser(Port(position, strides), dim, table.shape[dim], table.strides[dim]))
    return _Walk(laid_out(table.shape, common), laid_out(table.strides, [0] * len(common)), choosers, rule)


def _walk(call: Call, table: Spec) -> tuple[_Walk, list[Spec | None]]:
    """The walk of a call, and the specs in which the kernel reads its inputs."""
    advanced = isinstance(call.primitive, (Index, IndexPut))
    first = 2 if isinstance(call.primitive, IndexPut) else 1
    wanted: list[Spec | None] = [None] * len(call.inputs)
    indices = {}
    for position in range(first, len(call.inputs)) if advanced else [1]:
        if (index := call.inputs[position]) is not None:
            index = wanted[position] = index if index.dtype is dtypes.int64 else index.like(dtype=dtypes.int64)
            indices[position - first if advanced else call.params.get("dim", 0)] = position, index
    if isinstance(call.primitive, (Gather, Scatter)):
        return _elements(table, indices[call.params["dim"]][1], call.params["dim"]), wanted
    return _entries(table, indices, IndexRule.WRAPPING if advanced else IndexRule.ENTRIES), wanted


def _kernel(kind: Kind, walk: _Walk, table_position: int, plain_position: int, plain: Spec) -> Kernel | None:
    if 0 in walk.shape:
        return None
    ports = (
        Port(table_position, walk.strides),
        Port(plain_position, expanded_strides(plain.shape, plain.strides, walk.shape)),
    )
    loops = transfer(walk.shape, *ports, walk.choosers, writes_table=kind is not Kind.READ)
    return transfers.kernel(kind, plain.dtype._code, walk.rule, [loops])


def _has_nothing(call: Call) -> bool:
    return any(spec is not None and not spec.numel for spec in call.inputs)


@rule(Index, IndexSelect, Embedding, Gather)
def _read(call: Call) -> Step | None:
    if _has_nothing(call):
        return None
    x, output = call.inputs[0], call.outputs[0]
    if type(call.primitive) is IndexSelect:
        output = in_private_order(output, [x])
    walk, wanted = _walk(call, x)
    kernel = _kernel(Kind.READ, walk, 0, len(call.inputs), output)
    return kernel and Step(kernel, wanted, [output])


_UPDATES: dict[type[Primitive], Kind] = {
    **dict.fromkeys([IndexPut, IndexCopy, Scatter], Kind.WRITE),
    **dict.fromkeys([IndexAdd, ScatterAdd], Kind.ADD),
    ScatterMaximum: Kind.MAXIMUM,
    ScatterMinimum: Kind.MINIMUM,
}


@rule(*_UPDATES)
def _update(call: Call) -> Step | None:
    if _has_nothing(call):
        return None
    x, output = call.inputs[0], call.outputs[0]
    position = 1 if isinstance(call.primitive, IndexPut) else 2
    given = call.inputs[position]
    values = x.like(()) if given.is_number else given
    kind, rounding = Kind.ADD if call.params.get("accumulate") else _UPDATES[type(call.primitive)], None
    if kind is not Kind.WRITE and x.dtype._narrow:  # combined in float32, and rounded once
        values, wide = (_widened(spec) for spec in (values, output))
        rounding = Call(Cast(), (wide,), {"like": output}, (output,), single=True, into=call.into)
        output = wide
    walk, wanted = _walk(call, output)
    kernel = _kernel(kind, walk, len(call.inputs), position, values)
    stored, wanted[position] = (position, values) if given.is_number else None, values
    return kernel and Step(kernel, wanted, stored=stored, updates_copy=True, then=rounding)


def _widened(spec: Spec) -> Spec:
    return spec.like(dtype=dtypes.widened(spec.dtype)).ordered(spec.order)


@rule(StridedScatter)
def _scatter_through_window(call: Call) -> Step | None:
    (x,), output, strides = call.inputs, _widened(call.outputs[0]), call.params["strides"]
    if not x.numel:
        return None
    x = _widened(x) if x.dtype._narrow else x
    ports = Port(1, strides, call.params["offset"]), Port(0, x.strides)
    loops = transfer(x.shape, *ports, writes_table=True, shared_out=not may_overlap(x.shape, strides))
    kernel = transfers.kernel(Kind.ADD, x.dtype._code, IndexRule.ENTRIES, [loops], cleared=output.numel)
    return kernel and Step(kernel, [x], [output])
