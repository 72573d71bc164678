"""Elementwise operations that feed each other, and a sum of one of their results, become one pass over memory."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from danlu._core import dtypes
from danlu._core.geometry import Shape
from danlu._core.primitive import Call
from danlu._core.primitives import SumToShape
from danlu._devices.cpu.chains import MOST_SLOTS, slots_for
from danlu._graph.passes.groups import Gathering, Group, Inputs, actual, plain
from danlu._graph.program import Op, Program, Window, new_op
from danlu._ops.fused import Chain, Link, SummedChain, Total
from danlu._ops.reductions import Mean, Sum

_FEWEST_TERMS = 16  # of a sum. Each has an accumulator, and with fewer terms those would be the larger traffic.


@dataclass(eq=False)
class _Chain(Group):
    shape: Shape = ()
    written: dict[int, Window] = field(default_factory=dict)  # by buffer
    touched: dict[int, set[Window]] = field(default_factory=dict)
    has_total: bool = False

    def admits(self, reads: list[Window], write: Window) -> bool:
        """Whether each element that is both written and used is so at one position of the walk."""
        same_reads = all(
            x == self.written[x.buffer] and x.spec.shape == self.shape for x in reads if x.buffer in self.written
        )
        return same_reads and self.touched.get(write.buffer, {write}) == {write}

    def note(self, reads: list[Window], write: Window) -> None:
        self.written[write.buffer] = write
        for x in (*reads, write):
            self.touched.setdefault(x.buffer, set()).add(x)


def fuse_chains(program: Program, slots_for: Callable[[Call], int] = slots_for, sums: bool = True) -> None:
    """The defaults are the CPU's."""
    gathering = Gathering[_Chain](program)
    for place, op in enumerate(program.ops):
        slots = 0 if op.pinned else slots_for(op.call)
        chain = _extended(gathering, op, slots) if slots else _summed(gathering, op) if sums else None
        gathering.pass_by(op, chain)
        if chain is not None:
            gathering.add(chain, [place])
        elif op.call.primitive.flops(op.call):
            gathering.close_all()  # A chain that waited would keep its inputs alive, and find them cold.
    gathering.rewrite(lambda chain: _fused(gathering, chain))


def _extended(gathering: Gathering[_Chain], op: Op, slots: int) -> _Chain | None:
    """The chain that a link belongs to: those that it reads from, merged, or else a new one."""
    reads, write = [actual(x) for x in op.reads()], actual(op.outputs[0])
    repeats = any(size > 1 and not stride for size, stride in zip(write.spec.shape, write.spec.strides, strict=True))
    if repeats or any(x.buffer == write.buffer and x != write for x in reads):
        return None
    chain = None
    for source in gathering.sources(op):
        fits = source.shape == write.spec.shape and slots + source.slots <= MOST_SLOTS and source.admits(reads, write)
        if not fits or (chain is not None and chain.has_total and source.has_total):
            continue
        slots += source.slots
        if chain is None:
            chain = source
        else:
            _merge(gathering, chain, source)
    chain = chain or _Chain(shape=write.spec.shape)
    chain.slots = slots
    chain.note(reads, write)
    return chain


def _merge(gathering: Gathering[_Chain], chain: _Chain, other: _Chain) -> None:
    """Two open chains are independent of each other."""
    gathering.add(chain, other.members)
    chain.members.sort()
    chain.written.update(other.written)
    for buffer, windows in other.touched.items():
        chain.touched.setdefault(buffer, set()).update(windows)
    chain.has_total |= other.has_total
    other.members, other.is_open = [], False


def _summed_dims(op: Op) -> Shape:
    if op.primitive is not SumToShape:
        return tuple(op.call.params["dims"])
    shape, ndim = op.call.params["shape"], op.call.inputs[0].ndim
    return tuple(dim for dim, size in enumerate((1,) * (ndim - len(shape)) + shape) if size == 1)


def _summed(gathering: Gathering[_Chain], op: Op) -> _Chain | None:
    """The chain that can also do this operation, if it is a sum or a mean."""
    if op.primitive not in (Sum, Mean, SumToShape) or op.pinned or not (sources := gathering.sources(op)):
        return None
    (chain,), (terms,), total = sources, map(actual, op.reads()), actual(op.outputs[0])
    dtype = dtypes.widened(terms.spec.dtype)
    if not dtype.is_floating_point or dtypes.widened(total.spec.dtype) is not dtype:
        return None
    if chain.has_total or chain.written[terms.buffer] != terms or total.buffer in chain.touched:
        return None
    if terms.spec.numel < _FEWEST_TERMS * total.spec.numel or not gathering.program.is_whole(op.outputs[0]):
        return None
    chain.has_total = True
    chain.note([], total)
    return chain


def _fused(gathering: Gathering[_Chain], chain: _Chain) -> list[Op]:
    inputs, links = Inputs(), list[Link]()
    results: dict[Window, int] = {}  # the link that last wrote each
    windows: list[Window] = []  # of the links
    total, closing = None, list[Window]()
    for op in (gathering.program.ops[place] for place in chain.members):
        if op.primitive in (Sum, Mean, SumToShape):
            dims = _summed_dims(op)
            divisor = math.prod(chain.shape[dim] for dim in dims) if op.primitive is Mean else 1
            total, closing = Total(results[actual(next(op.reads()))], dims, divisor), [plain(op.outputs[0])]
            continue
        operands: list[int | None] = []
        for x, spec in zip(op.inputs, op.call.inputs, strict=True):
            link = results.get(actual(x)) if isinstance(x, Window) else None
            operands.append(None if x is None else inputs.place_of(x, spec) if link is None else ~link)
        results[actual(op.outputs[0])] = len(links)
        links.append(Link(op.call, tuple(operands)))
        windows.append(plain(op.outputs[0]))
    kept = sorted(link for window, link in results.items() if gathering.escapes(window, chain.members))
    outputs = [windows[link] for link in kept] + closing
    if not outputs:
        return []
    leader = windows[kept[-1] if total is None else total.link].spec
    params = {
        "links": tuple(links),
        "kept": tuple(kept),
        "total": total,
        "frame": leader.ordered(leader.order),
        "outputs": tuple(window.spec for window in outputs),
    }
    return [new_op(Chain if total is None else SummedChain, inputs.pairs, params, outputs, op.position)]
