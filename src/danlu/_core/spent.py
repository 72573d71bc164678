"""What remains of a graph after its backward pass.

A node that has released what it saved is spent. It drops its edges, so the graph below it is freed, and remembers only
the leaves that it led to. A node whose inputs are all spent is spent too, which keeps `total += loss` from growing a
chain; it stays intact until its thread's next pass ends, so that `grad(f(h), h)` works after a pass through `h`.
Backward through a spent node is an error, unless `inputs=` names none of its leaves.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from weakref import WeakSet

from danlu._core.nodes import AccumulateGrad, Edge, Node


class _Own(threading.local):
    def __init__(self) -> None:
        self.intact: WeakSet[Node] = WeakSet()


_own = _Own()
# A thread that only sums the losses of others never ends a pass. Beyond this count, any pass cuts its nodes.
_MOST_INTACT = 10_000
_anyones: WeakSet[Node] = WeakSet()


def second_time(node: Node) -> RuntimeError:
    return RuntimeError(
        f"Trying to backward through the graph a second time: the graph has been freed from {node._label()} down. "
        "Pass retain_graph=True to the first backward, or detach() the tensors that are kept between steps."
    )


def leaves_of(node: Node) -> list[AccumulateGrad]:
    """The living leaves below a node that a finished pass has reached."""
    leaves, mask = node._reach or ((), 0)
    return [leaf for bit, leaf in enumerate(leaves) if mask >> bit & 1 and leaf.variable is not None]


def may_lead_to(spent: Node, targets: Iterable[Node]) -> bool:
    if spent._reach is None:  # its pass was cut short
        return True
    leaves = set(leaves_of(spent))
    for target in targets:
        if isinstance(target, AccumulateGrad):
            if target in leaves:
                return True
        elif target._reach is not None and target._order < spent._order and leaves.issuperset(leaves_of(target)):
            return True
    return False


def settle(nodes: Sequence[Node]) -> None:
    """After a pass over `nodes`, given in its order: note each one's leaves, and cut the edges of the spent.

    Sets of leaves are bit masks over one list, which the nodes of a pass share.
    """
    leaves: list[AccumulateGrad] = []
    bits: dict[Node, int] = {}

    def bit(leaf: AccumulateGrad) -> int:
        if leaf not in bits:
            bits[leaf] = 1 << len(leaves)
            leaves.append(leaf)
        return bits[leaf]

    for node in reversed(nodes):
        if type(node) is AccumulateGrad:
            continue
        mask, alive = 0, False
        if node._spent and not node._edges:
            for leaf in leaves_of(node):
                mask |= bit(leaf)
        for edge in node._edges:
            if edge is not None:
                below = edge[0]
                mask |= bit(below) if type(below) is AccumulateGrad else below._reach[1]  # type: ignore[index]
                alive = alive or not below._spent
        node._reach = (leaves, mask)
        if node._spent or not alive:
            _cut(node)
    cut_intact()


def cut_intact() -> None:
    """Leave only markers of the nodes that have been spent from birth."""
    for intact in (_own.intact, _anyones):
        while intact:
            with suppress(KeyError):  # the rest have died, or another thread has taken them
                _cut(intact.pop())


def _cut(node: Node) -> None:
    node._release()
    node._edges = ()


def mark_if_spent(node: Node, sources: Sequence[Edge | None]) -> None:
    """A new node is spent if all of its inputs are. The next `settle` leaves only a marker of it."""
    below = [edge[0] for edge in sources if edge is not None]
    if all(source._spent and source._reach is not None for source in below):
        leaves = list(dict.fromkeys(leaf for source in below for leaf in leaves_of(source)))
        node._spent = node._intact = True
        node._reach = (leaves, (1 << len(leaves)) - 1)
        (_own.intact if len(_own.intact) < _MOST_INTACT else _anyones).add(node)
