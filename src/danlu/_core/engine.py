"""The backward pass."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

from danlu._core import geometry, spent
from danlu._core.accumulation import accumulate, add_gradients, keep_gradient
from danlu._core.dispatch import bind
from danlu._core.modes import local
from danlu._core.nodes import AccumulateGrad, Edge, Gradients, Hooks, Node
from danlu._core.primitives import Cast, SumToShape
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor


class _Running(threading.local):
    def __init__(self) -> None:
        self.passes: list[Pass] = []


running = _Running()
_BATCHES = attrgetter("_batches")


class Pass:
    """One walk from roots to leaves.

    With `targets`, only what leads to them runs. Their gradients are returned if `capture`, else added to `.grad`.
    """

    def __init__(self, keep_graph: bool, targets: Sequence[Edge] | None = None, capture: bool = False) -> None:
        self.keep_graph, self.targets, self.capture = keep_graph, targets, capture
        self.callbacks: list[Callable[[], None]] = []  # run when the pass has ended
        self._inspector = local.mode.inspector
        self._pending: dict[Node, Gradients] = {}
        self._owned: set[tuple[Node, int]] = set()  # sums that the pass made, and may add to in place
        self._captured: dict[Edge, Tensor | None] = dict.fromkeys(targets) if targets else {}

    def run(self, roots: Sequence[Edge], seeds: Sequence[Tensor], create_graph: bool) -> Gradients:
        mode = local.mode
        if mode.deferred is not None:  # the pass writes, and no interceptor sees that
            mode.deferred(None)
        nodes = schedule(roots)
        wanted = self._select(nodes)
        if mode.watcher is not None:
            mode.watcher.differentiate(nodes)
        before = mode.grad, mode.interceptors, mode.overrides
        outer = running.passes
        try:  # first, so that Ctrl-C cannot leave the thread in this pass's mode
            mode.grad, mode.interceptors, mode.overrides = create_graph, (), False
            running.passes = [*outer, self]
            self._deliver(None, roots, seeds, None)
            for node in nodes:
                if node in self._pending:
                    self._step(node, wanted)
            for callback in self.callbacks:
                callback()
        finally:
            running.passes = outer
            mode.grad, mode.interceptors, mode.overrides = before
        # An inner pass may share nodes with the one that called it, which still needs their edges.
        if not self.keep_graph and not running.passes:
            spent.settle(nodes)
            if mode.watcher is not None:
                mode.watcher.settle()
        return [self._captured[edge] for edge in self.targets] if self.targets else []

    def _select(self, nodes: Sequence[Node]) -> dict[Node, bool] | None:
        """The nodes that need their gradients, each with whether it must run; None for all."""
        if self.targets is None:
            for node in nodes:
                if node._spent:
                    if any(map(_BATCHES, nodes)):
                        break
                    raise spent.second_time(node)
            return None
        exact = not any(map(_BATCHES, nodes))
        ends = {edge[0] for edge in self.targets}
        wanted = {node: not self.capture and type(node) is AccumulateGrad for node in ends}
        for node in reversed(nodes):
            for edge in node._edges:
                if edge is not None and edge[0] in wanted:
                    if exact and node._spent and not node._intact:
                        raise spent.second_time(node)
                    wanted[node] = True
                    break
            if node._spent and not node._edges and spent.may_lead_to(node, ends - {node}):
                if exact:
                    raise spent.second_time(node)
                wanted[node] = True
        return wanted

    def _step(self, node: Node, wanted: dict[Node, bool] | None) -> None:
        grads, hooks, needs = self._pending.pop(node), node._hooks, None
        if hooks is not None:
            self._run_tensor_hooks(node, hooks, grads)
        if wanted is not None:
            self._reach_target(node, grads)
            if not wanted.get(node):
                return
            needs = [edge is not None and edge[0] in wanted for edge in node._edges]
        if hooks is not None:
            for hook in list(hooks.before.values()):
                grads = _replaced(hook(tuple(grads)), grads)
        if type(node) is AccumulateGrad:
            seen = tuple(grads) if hooks is not None and hooks.after else ()
            accumulate(node, grads)
            if hooks is not None:
                for hook in list(hooks.after.values()):
                    hook((), seen)
            return
        if node._spent and not node._intact:
            raise spent.second_time(node)
        if hooks is not None and all(g is None for g in grads):
            return
        results = node._backward(grads, needs) if self._inspector is None else self._inspector(node, grads, needs)
        if hooks is not None:
            for hook in list(hooks.after.values()):
                results = _replaced(hook(tuple(results), tuple(grads)), results)
        if node._spends and not self.keep_graph:
            node._release()
        self._deliver(node, node._edges, results, needs)

    def _run_tensor_hooks(self, node: Node, hooks: Hooks, grads: Gradients) -> None:
        for number, hook in list(hooks.tensors.values()):
            if (g := grads[number]) is not None and (changed := hook(g)) is not None:
                if not isinstance(changed, Tensor):
                    raise TypeError(f"a hook must return a tensor or None, not a {type(changed).__name__}.")
                if changed.shape != g.shape or changed.dtype is not g.dtype:
                    raise RuntimeError(
                        f"a hook was given a {g.dtype} gradient of shape {tuple(g.shape)}, "
                        f"but returned {changed.dtype} of shape {tuple(changed.shape)}."
                    )
                grads[number] = changed
        for number, reference in hooks.retained.items():
            if (g := grads[number]) is not None and (tensor := reference()) is not None:
                keep_gradient(tensor, g)

    def _reach_target(self, node: Node, grads: Gradients) -> None:
        if self.capture:
            for number, g in enumerate(grads):
                if (node, number) in self._captured:
                    self._captured[node, number] = g

    def _deliver(
        self, source: Node | None, edges: Sequence[Edge | None], results: Sequence[Any], needs: Sequence[bool] | None
    ) -> None:
        pending = self._pending
        for position, edge in enumerate(edges):
            if edge is None or (g := results[position]) is None or (needs is not None and not needs[position]):
                continue
            node, number = edge
            spec = node._outputs[number]
            if g._spec is not spec:
                g = _conformed(g, spec, source, position)
            grads = pending.get(node)
            if grads is None:
                grads = pending[node] = [None] * len(node._outputs)
            earlier = grads[number]
            if earlier is None:
                grads[number] = g
            else:
                grads[number] = add_gradients(earlier, g, in_place=edge in self._owned)
                self._owned.add(edge)


def schedule(roots: Sequence[Edge]) -> list[Node]:
    """Every node below `roots`, each after all that use it. A leaf comes as early as that allows."""
    ranks: dict[Node, float] = {}
    for root, _ in roots:
        ranks[root] = math.inf if type(root) is AccumulateGrad else root._order
    found = list(ranks)
    for node in found:
        for edge in node._edges:
            if edge is not None:
                below = edge[0]
                if type(below) is AccumulateGrad:
                    if ranks.get(below, math.inf) > node._order:
                        ranks[below] = node._order - 0.5
                elif below not in ranks:
                    ranks[below] = below._order
                    found.append(below)
    return sorted(ranks, key=ranks.__getitem__, reverse=True)


def _replaced(answer: Any, values: Sequence[Tensor | None]) -> Gradients:
    if answer is None:
        return list(values)
    if not isinstance(answer, (tuple, list)) or len(answer) != len(values):
        raise RuntimeError(f"a hook must return None or a tuple of {len(values)} gradients, not {answer!r}.")
    return list(answer)


def _conformed(g: Tensor, spec: Spec, source: Node | None, position: int) -> Tensor:
    """A gradient with the shape and dtype of the tensor that it belongs to."""
    found = g._spec
    if found.shape != spec.shape:
        if not geometry.expands_to(spec.shape, found.shape):
            raise RuntimeError(
                f"{source._label() if source else 'backward'} gave a gradient of shape {found.shape} "
                f"for its input {position}, whose shape is {spec.shape}."
            )
        g = bind(SumToShape, (g,), (spec.shape,))
    if found.dtype is not spec.dtype:
        g = bind(Cast, (g,), (g._spec.like(dtype=spec.dtype),))
    if found.device is not spec.device:
        g = found.device._settle(g, spec.device)
    return g
