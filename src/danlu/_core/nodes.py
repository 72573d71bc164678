"""The nodes of the autograd graph. A node knows its inputs' nodes and what its gradient needs, never its outputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any, NamedTuple
from weakref import ref

from danlu._core.concurrency import Locks, computed_once
from danlu._core.hooks import RemovableHandle, add_hook
from danlu._core.modes import Mode, local, switched
from danlu._core.spec import Spec
from danlu._core.storage import Clock
from danlu._core.tensor import Tensor, alias

Edge = tuple["Node", int]  # a node, and which of its outputs
Gradients = list[Tensor | None]

# Edges lead to older nodes only, so falling `_order` is a valid order for the backward pass.
next_order = count().__next__


class Untracked(tuple[Tensor, Any]):
    """The `_origin` of a view that was taken with gradients off: it does not follow its base's history."""

    __slots__ = ()


class Packer(NamedTuple):
    pack: Callable[[Tensor], Any]
    unpack: Callable[[Any], Tensor]


class _Packed(NamedTuple):
    value: Any
    unpack: Callable[[Any], Tensor]
    edge: Edge | None


class Hooks:
    """What users have hung on one node, in the order in which it runs."""

    def __init__(self) -> None:
        self.tensors: dict[int, tuple[int, Callable[[Tensor], Tensor | None]]] = {}  # with the output's number
        self.retained: dict[int, ref[Tensor]] = {}  # by the output's number
        self.before: dict[int, Callable[..., Any]] = {}
        self.accumulated: dict[int, Callable[[Tensor], None]] = {}
        self.after: dict[int, Callable[..., Any]] = {}


class Node:
    """One step of the backward pass: turns the gradients of an operation's outputs into those of its inputs."""

    _edges: tuple[Edge | None, ...] = ()  # one for each input
    _outputs: Sequence[Spec]
    _order: int

    _saved: Sequence[Any] = ()  # tensors first, then other values
    _clocks: Sequence[tuple[Clock, int]] = ()  # for each saved tensor: its clock, and what that showed
    _own: Sequence[tuple[int, int]] = ()  # (place in `_saved`, number) of the saved tensors that are its outputs
    _packed = False
    _hooks: Hooks | None = None
    _spends = False  # a pass that does not keep the graph releases what it saved
    _spent = False  # it, or all below it, has released what it saved: see `spent.py`
    _intact = False  # it is spent only because all below it are, and can still run
    # Its edges are those of many examples. A spent node below it is an error only once a gradient arrives there.
    _batches = False
    _reach: tuple[Sequence[AccumulateGrad], int] | None = None  # the leaves below it: a list, and a bit for each entry

    def _backward(self, grads: Gradients, needs: Sequence[bool] | None) -> Sequence[Tensor | None]:
        """`needs` flags the inputs whose gradient is wanted; None stands for all that have an edge."""
        raise NotImplementedError

    def _announce(self, mode: Mode) -> None:
        if mode.packers and self._clocks:
            self._pack(mode.packers[-1])
        for observer in mode.observers:
            observer(self)

    def _pack(self, packer: Packer) -> None:
        count = len(self._clocks)
        with switched(grad=False, packers=()):
            packed = [_Packed(packer.pack(x), packer.unpack, x._history()) for x in self._saved[:count]]
        self._saved, self._clocks, self._packed = (*packed, *self._saved[count:]), (), True

    def _unpack(self) -> Sequence[Any]:
        """The saved values, as they were in the forward pass."""
        saved = self._saved
        for index, (clock, version) in enumerate(self._clocks):
            if clock.version != version:
                raise RuntimeError(
                    f"{self._label()} needs a {saved[index].dtype} tensor of shape {tuple(saved[index].shape)}, which "
                    f"was modified by an inplace operation after it was saved (version {clock.version}, expected "
                    f"{version}). Change a clone of it instead, or call backward first."
                )
        if self._packed:
            saved = [_restored(item.unpack(item.value), item.edge) if type(item) is _Packed else item for item in saved]
        if self._own and local.mode.grad:
            saved = list(saved)
            for index, number in self._own:
                saved[index] = _restored(saved[index], (self, number))
        return saved

    def _release(self) -> None:
        self._saved = self._clocks = ()
        self._spent, self._intact = True, False

    def _own_hooks(self) -> Hooks:
        if self._hooks is None:
            self._hooks = Hooks()
        return self._hooks

    def _label(self) -> str:
        return type(self).__name__

    def name(self) -> str:
        return self._label()

    def __call__(self, *grads: Tensor | None) -> Any:
        """The gradients of the inputs, given those of the outputs."""
        if self._spent and not self._intact:
            raise RuntimeError(f"{self._label()} has released what it saved. Pass retain_graph=True to backward.")
        results = self._backward(list(grads), None)
        return results[0] if len(results) == 1 else tuple(results)

    @property
    def next_functions(self) -> tuple[tuple[Node | None, int], ...]:
        """The node and output number from which each input came."""
        return tuple(edge or (None, 0) for edge in self._edges)

    @computed_once
    def metadata(self) -> dict[Any, Any]:
        """Free for the user's notes."""
        return {}

    def register_prehook(self, fn: Callable[..., Any]) -> RemovableHandle:
        """Call `fn(grad_outputs)` before this node runs; it may return others."""
        return add_hook(self._own_hooks().before, fn)

    def register_hook(self, fn: Callable[..., Any]) -> RemovableHandle:
        """Call `fn(grad_inputs, grad_outputs)` after this node has run; it may return other `grad_inputs`."""
        return add_hook(self._own_hooks().after, fn)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} object at {id(self):#x}>"


def _restored(x: Tensor, edge: Edge | None) -> Tensor:
    if not isinstance(x, Tensor):
        raise TypeError(f"an unpack hook must return a tensor, not a {type(x).__name__}.")
    result = alias(x)
    result._edge = edge
    return result


class AccumulateGrad(Node):
    """The node of a leaf. The leaf owns it, so it refers back weakly: a leaf that is gone needs no gradient."""

    def __init__(self, leaf: Tensor) -> None:
        self._leaf = ref(leaf)
        self._locks = Locks()  # held while `.grad` is read and replaced
        self._outputs = (leaf._spec.public,)

    @property
    def variable(self) -> Tensor | None:
        return self._leaf()

    def name(self) -> str:
        return "torch::autograd::AccumulateGrad"


def is_leaf_edge(edge: Edge | None) -> bool:
    return edge is not None and type(edge[0]) is AccumulateGrad


def move_retention(old: Edge | None, new: Edge | None) -> None:
    """A tensor has a new history. If it retains its gradient, that is the one of its new values."""
    if old is not None and new is not None and (hooks := old[0]._hooks) is not None and old[1] in hooks.retained:
        new[0]._own_hooks().retained[new[1]] = hooks.retained.pop(old[1])
