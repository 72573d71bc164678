"""The backward pass of batches.

A batch is one node to the engine, with an output for each row. Between batches gradients travel whole, in an `Inbox`,
with a flag for each row that has one. Rows without a gradient take no part: they pass on neither zeros nor the NaN of
0 * inf, and a later pass may still go through them. Only a row that someone can observe goes through the engine alone.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from danlu._core.engine import Pass, running
from danlu._core.modes import local, switched
from danlu._core.nodes import Edge, Gradients, Node, next_order
from danlu._core.spec import Spec, contiguous
from danlu._core.spent import second_time
from danlu._core.tensor import Tensor, alias
from danlu._graph.autobatch import rows
from danlu._graph.autobatch.rows import Rows


class Inbox(list[Tensor | None]):
    """What a pass has for a batch: as for any node, the gradients of single outputs; and those of whole outputs."""

    __slots__ = ("borrowed", "reached", "totals")

    def __init__(self, node: BatchNode, singles: Gradients | None) -> None:
        super().__init__(singles or [None] * len(node._outputs))
        self.totals: list[Any] = list(node.batch_specs)  # a spec stands for zeros
        self.borrowed: set[int] = set()  # the outputs whose totals must not be written
        self.reached = bytearray(node.size)

    def writable(self, node: BatchNode, output: int) -> Any:
        if output in self.borrowed:
            self.borrowed.remove(output)
            total = [node.batch_specs[output]]
            rows.spread(self.totals[output], rows.in_order(node.size), self.reached, total, [self.reached])
            self.totals[output] = total[0]
        return self.totals[output]


def _inbox(walk: Pass, node: BatchNode) -> Inbox:
    found = walk._pending.get(node)
    if type(found) is not Inbox:
        found = walk._pending[node] = Inbox(node, found)
    return found


class _Route(NamedTuple):
    """Where a gathered operand came from."""

    picks: bytes
    whole: bool  # it is one earlier batch, as that is
    ends: list[tuple[int, int | None] | None]  # by source: its place in `_edges`, and for a batch which output it is


class Operands(Node):
    """The start of a batch's own small graph. Its outputs are those operands that require grad."""

    _batches = True

    def __init__(self, size: int) -> None:
        self._order = next_order()
        self.size = size
        self.sources: list[Edge] = []
        self.specs: list[Spec] = []
        self.routes: list[_Route | int] = []  # for a shared operand, its place in `_edges`
        self.shares = False
        self.live = bytearray(b"\1" * size)
        self._edges, self._outputs = self.sources, self.specs  # type: ignore[assignment]

    def shared(self, x: Tensor) -> Tensor:
        if x._edge is None:
            return x
        self.shares = True
        self.sources.append(x._edge)
        return self._entered(x, len(self.sources) - 1)

    def gathered(self, x: Tensor, sources: Sequence[Rows | Tensor], picks: bytes, whole: bool) -> Tensor:
        edges, count, ends = self.sources, len(self.sources), list[tuple[int, int | None] | None]()
        for source in sources:
            if isinstance(source, Rows):
                edge: Edge | None = None if source.node is None else (source.node, 0)
                output: int | None = source.output
            else:
                edge, output = source._edge, None
            ends.append(None if edge is None else (len(edges), output))
            if edge is not None:
                edges.append(edge)
        return x if len(edges) == count else self._entered(x, _Route(picks, whole, ends))

    def _entered(self, x: Tensor, route: _Route | int) -> Tensor:
        x = alias(x)
        x._edge = (self, len(self.routes))
        self.routes.append(route)
        self.specs.append(x._spec.public)
        return x

    def _backward(self, grads: Gradients, needs: Sequence[bool] | None) -> Sequence[Tensor | None]:
        """The engine comes here for a `stack` of examples, and for a higher derivative."""
        return self.distribute(grads, self.live, needs)

    def _release(self) -> None:
        super()._release()
        self.sources, self.routes = [], []

    def distribute(self, grads: Gradients, live: bytearray, needs: Sequence[bool] | None) -> Gradients:
        results: Gradients = [None] * len(self.sources)
        for g, route in zip(grads, self.routes, strict=True):
            if isinstance(route, int):
                results[route] = g
            elif g is not None:
                self._send(g, route, live, needs, results)
        return results

    def _send(
        self, g: Tensor, route: _Route, live: bytearray, needs: Sequence[bool] | None, results: Gradients
    ) -> None:
        walk, count = _current_pass(self), len(route.ends)
        totals: list[Any] = [None] * count
        reached: list[bytearray | None] = [None] * count
        inboxes, singles, watched = [], [], []
        for source in rows.by_source(route.picks, live) if 0 in live else range(count):
            if (end := route.ends[source]) is None or (needs is not None and not needs[end[0]]):
                continue
            place, output = end
            node: Any = self.sources[place][0]
            if output is None:
                totals[source] = contiguous(g._spec.shape[1:], g._spec.dtype, g._spec.device)
                singles.append((source, place))
            elif node._hooks is not None or (walk.targets and any(edge[0] is node for edge in walk.targets)):
                watched.append((source, node, output * node.size))
            else:
                inbox = _inbox(walk, node)
                if route.whole and type(inbox.totals[output]) is Spec and 0 not in live:
                    inbox.totals[output], inbox.reached[:] = g, live
                    inbox.borrowed.add(output)
                    return
                totals[source], reached[source] = inbox.writable(node, output), inbox.reached
                inboxes.append((source, inbox, output))
        rows.spread(g, route.picks, live, totals, reached)
        for source, inbox, output in inboxes:
            inbox.totals[output] = totals[source]
        for source, place in singles:
            results[place] = totals[source]
        found = rows.by_source(route.picks, live) if watched else {}
        for source, node, first in watched:
            places, numbers = found[source]
            walk._deliver(self, [(node, first + row) for row in numbers], [g[place] for place in places], None)


def _current_pass(node: Node) -> Pass:
    if not running.passes:
        raise RuntimeError(f"{node._label()} stands for a batch, and runs only in a backward pass.")
    return running.passes[-1]


# Runs a batch's rule on its operands and its size. Gives the outputs, shaped (size, *example).
Compute = Callable[[Sequence[Any], int], Sequence[Tensor] | None]


def traced(compute: Compute, operands: Sequence[Any], size: int, nodes: list[Node]) -> Sequence[Tensor] | None:
    """`compute` with gradients on. The nodes that it makes are added to `nodes`."""
    mode = local.mode
    before = mode.grad, mode.observers
    try:
        mode.grad, mode.observers = True, (nodes.append,)
        return compute(operands, size)
    finally:
        mode.grad, mode.observers = before


class BatchNode(Node):
    """Output `number * size + row` is the output `number` of the call in that row."""

    _batches = True
    has_single_edges = False  # whether a tensor has stood for one of its rows
    # How to run some rows alone: the gradient of a shared operand is a sum over the rows, which cannot leave any out.
    again: tuple[Compute, Sequence[Any], Sequence[bool]] | None = None

    def __init__(
        self, name: str, start: Operands, nodes: list[Node], outputs: Sequence[Tensor], examples: Sequence[Spec]
    ) -> None:
        self._order, self._edges, self._name = next_order(), start._edges, name
        self.size = size = start.size
        self._outputs = outputs_by_row = list[Spec]()
        for spec in examples:
            outputs_by_row += [spec] * size
        self.batch_specs = [contiguous(y._spec.shape, y._spec.dtype, y._spec.device) for y in outputs]
        self.start, self.nodes, self.roots = start, nodes, [y._edge for y in outputs]
        self.passed = 0  # the flags of the rows whose saved tensors count as released, as one number
        start.live = bytearray(size)

    def _label(self) -> str:
        return self._name

    def _release(self) -> None:
        super()._release()
        self.nodes, self.roots, self.again = [], [], None
        vars(self).pop("start", None)

    def _backward(self, grads: Gradients, needs: Sequence[bool] | None) -> Sequence[Tensor | None]:
        walk, inbox = _current_pass(self), grads if type(grads) is Inbox else Inbox(self, grads)
        if self.has_single_edges or self._hooks is not None or walk.targets:
            self._add_singles(inbox)
        live = inbox.reached
        if 1 not in live:
            return [None] * len(self._edges)
        self._spend(live, walk.keep_graph)
        if local.mode.grad:
            self.start.live = bytearray(a | b for a, b in zip(live, self.start.live, strict=True))
        seeds = [None if type(total) is Spec else total for total in inbox.totals]
        nodes, roots = self.nodes, self.roots
        if 0 in live and self.again is not None:
            places = [place for place, flag in enumerate(live) if flag]
            nodes, roots = self._traced_again(places)
            seeds = [None if g is None else rows.selected(g, places) for g in seeds]
        inner = Pass(keep_graph=True)
        inner._deliver(self, roots, seeds, None)
        for node in reversed(nodes):
            if node in inner._pending:
                inner._step(node, None)
        start = self.start
        return start.distribute(inner._pending.get(start) or [None] * len(start.routes), live, needs)

    def _add_singles(self, inbox: Inbox) -> None:
        size = self.size
        for output in range(len(self.batch_specs)):
            part = inbox[output * size : (output + 1) * size]
            if found := {row: g.to_dense() if g._spec.is_sparse else g for row, g in enumerate(part) if g is not None}:
                singles = list(found.values())
                g = rows.gathered(singles, rows.picks_of((i, 0) for i in range(len(found))), singles[0]._spec)
                total, picks = [inbox.writable(self, output)], rows.picks_of((0, row) for row in found)
                rows.spread(g, picks, bytearray(b"\1" * len(found)), total, [inbox.reached])
                inbox.totals[output] = total[0]

    def _spend(self, live: bytearray, keep_graph: bool) -> None:
        """Each row allows one pass, as its own node would. The engine releases the batch after the last."""
        if not any(node._spends for node in self.nodes):
            return
        flags = int.from_bytes(live, "little")
        if flags & self.passed:
            raise second_time(self)
        if not keep_graph:
            self.passed |= flags
            self._spends = self.passed.bit_count() == self.size

    def _traced_again(self, places: list[int]) -> tuple[list[Node], list[Edge | None]]:
        assert self.again is not None
        compute, operands, mapped = self.again
        for node in self.nodes:
            node._unpack()  # raises if a weight has been written since

        def of_some(operands: Sequence[Any], size: int) -> Sequence[Tensor] | None:
            return compute([rows.selected(x, places) if m else x for x, m in zip(operands, mapped, strict=True)], size)

        nodes: list[Node] = []
        with switched(packers=()):
            outputs = traced(of_some, operands, len(places), nodes)
        assert outputs is not None
        return nodes, [y._edge for y in outputs]
