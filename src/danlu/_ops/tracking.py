"""A tensor's side of autograd: `requires_grad`, `grad`, `backward`, hooks, and the ways to leave the graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar
from weakref import ref

from danlu._core import devices, primitives
from danlu._core.engine import Pass
from danlu._core.hooks import RemovableHandle, add_hook
from danlu._core.nodes import AccumulateGrad, Edge, Node, is_leaf_edge
from danlu._core.private_layout import publish as publish_layout
from danlu._core.storage import Clock
from danlu._core.tensor import Tensor, alias
from danlu._core.watching import watcher, watchers
from danlu._ops.memory import retarget
from danlu._ops.registry import DANLU, METHOD, attach, attribute, method, operator

Tensors = Tensor | Sequence[Tensor]
T = TypeVar("T", bound=Tensor)


def _requires_grad(self: Tensor) -> bool:
    """Whether operations on this tensor are recorded for differentiation."""
    return (self._edge if self._origin is None else self._history()) is not None


def _set_requires_grad(self: Tensor, wanted: bool) -> None:
    if not isinstance(wanted, bool):
        raise TypeError(f"requires_grad must be True or False, not {wanted!r}.")
    edge = self._history()
    if wanted and edge is None:
        if not self._spec.dtype._differentiable:
            raise RuntimeError(f"only floating-point and complex tensors can require gradients, not {self.dtype}.")
        publish_layout(self)
        self._origin = None
        self._edge = getattr(self, "_resting", None) or (AccumulateGrad(self), 0)
        self._edge[0]._outputs = (self._spec,)
    elif not wanted and edge is not None:
        if not is_leaf_edge(edge):
            raise RuntimeError("requires_grad can be switched off on leaves only. Use .detach() for this tensor.")
        self._edge = None
        self._resting = edge  # thawed again, it has its hooks, and the replays that knew it still fit


attach("requires_grad", property(_requires_grad, _set_requires_grad))


@method
def requires_grad_(self: T, requires_grad: bool = True) -> T:
    """Sets `requires_grad`, and returns the tensor."""
    _set_requires_grad(self, requires_grad)
    return self


def _grad(self: Tensor) -> Any:
    """The gradient that backward passes have added up; None before the first."""
    if watchers and (own := watcher()) is not None:
        own.touch_grad(self, reads=True)
    return self._grad


def _set_grad(self: Tensor, grad: Tensor | None) -> None:
    if grad is not None:
        if not isinstance(grad, Tensor):
            raise TypeError(f"grad must be a tensor or None, not a {type(grad).__name__}.")
        if grad is self or (grad.shape, grad.dtype, grad.device) != (self.shape, self.dtype, self.device):
            raise RuntimeError(
                f"grad must be another {self.dtype} tensor of shape {tuple(self.shape)} on '{self.device}', "
                f"but is {grad.dtype} of shape {tuple(grad.shape)} on '{grad.device}'."
            )
        publish_layout(grad)
    if watchers and (own := watcher()) is not None:
        own.touch_grad(self, reads=False)
    self._grad = grad


def _grad_fn(self: Tensor) -> Node | None:
    """The graph node that made this tensor; None for a leaf."""
    edge = self._history()
    return None if edge is None or is_leaf_edge(edge) else edge[0]


def _is_leaf(self: Tensor) -> bool:
    """Whether the tensor has no recorded history."""
    return _grad_fn(self) is None


def _output_nr(self: Tensor) -> int:
    """Which output of its `grad_fn` this tensor is."""
    edge = self._history()
    return 0 if edge is None else edge[1]


def _retains_grad(self: Tensor) -> bool:
    """Whether `retain_grad` was called on this non-leaf."""
    edge = self._history()
    return edge is not None and edge[0]._hooks is not None and edge[1] in edge[0]._hooks.retained


attach("grad", property(_grad, _set_grad, lambda self: _set_grad(self, None)))
for _getter in (_grad_fn, _is_leaf, _output_nr, _retains_grad):
    attach(_getter.__name__[1:], property(_getter))


def _set_data(self: Tensor, value: Tensor) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"data must be a tensor, not a {type(value).__name__}.")
    if self.requires_grad and not value.dtype._differentiable:
        raise RuntimeError(f"a tensor that requires grad cannot take data of {value.dtype}.")
    retarget(self, value)


@attribute("data", _set_data)
def _data(self: Tensor) -> Tensor:
    """The same memory, unseen by autograd: writes through it are not checked."""
    result = alias(self)
    result._clock = Clock()
    return result


@operator()
def detach(input: Tensor) -> Tensor:
    """The same memory, without history."""
    return alias(input)


@operator(DANLU | METHOD)
def detach_(input: Tensor) -> Tensor:
    """Cuts the tensor off from its history."""
    if input._origin is not None:
        raise RuntimeError("a view cannot be detached in place. Use detach().")
    input._edge = None
    return input


@operator()
def is_inference(input: Tensor) -> bool:
    """Always false: what `inference_mode` makes is an ordinary tensor."""
    return False


@method
def as_subclass(self: Tensor, cls: type[T]) -> T:
    """The same memory and history, as an instance of `cls`."""
    result = cls._blank(self)
    if is_leaf_edge(self._history()):
        source = primitives.strided_view(self, self._spec, 0)
        result._edge, result._origin = source._edge, source._origin
    else:
        result._edge, result._origin = self._edge, self._origin or (self, self._edge)
    return result


def _edge_of(x: Tensor, action: str) -> Edge:
    edge = x._history()
    if edge is None:
        raise RuntimeError(f"cannot {action} a tensor that does not require grad.")
    return edge


@method
def register_hook(self: Tensor, hook: Callable[[Tensor], Tensor | None]) -> RemovableHandle:
    """Call `hook(grad)` whenever this tensor's gradient has been computed; it may return another."""
    node, number = _edge_of(self, "register a hook on")
    handle = add_hook(table := node._own_hooks().tensors, hook)
    table[handle.id] = number, hook  # all of a node's outputs share the table
    return handle


@method
def register_post_accumulate_grad_hook(self: Tensor, hook: Callable[[Tensor], None]) -> RemovableHandle:
    """Call `hook(tensor)` whenever a backward pass has updated this leaf's `grad`."""
    edge = _edge_of(self, "register a hook on")
    if not is_leaf_edge(edge):
        raise RuntimeError("a post-accumulate hook can be registered on a leaf only.")
    return add_hook(edge[0]._own_hooks().accumulated, hook)


@method
def retain_grad(self: Tensor) -> None:
    """Have backward passes fill `grad` although this tensor is no leaf."""
    edge = _edge_of(self, "retain the gradient of")
    if not is_leaf_edge(edge):
        edge[0]._own_hooks().retained[edge[1]] = ref(self)


def seeded(outputs: Sequence[Any], gradients: Sequence[Tensor | None] | None) -> tuple[list[Edge], list[Tensor]]:
    """Where a pass starts, and with what. An output is a tensor or a graph edge."""
    if gradients is None:
        gradients = [None] * len(outputs)
    if len(gradients) != len(outputs):
        raise RuntimeError(f"{len(gradients)} gradients were given for {len(outputs)} tensors.")
    roots, seeds = [], []
    for position, (output, g) in enumerate(zip(outputs, gradients, strict=True)):
        edge = edge_at(output)
        if edge is None:
            raise RuntimeError(f"element {position} of tensors does not require grad and does not have a grad_fn.")
        spec = edge[0]._outputs[edge[1]]
        if g is None:
            if spec.numel != 1 or spec.dtype.is_complex:
                raise RuntimeError(
                    f"grad can be implicitly created only for real scalar outputs, not for {spec.dtype} of shape "
                    f"{spec.shape}. Reduce it with .sum(), or pass a gradient."
                )
            g = primitives.full(spec.formatted(devices.preserve_format), 1)
        elif not isinstance(g, Tensor):
            raise TypeError(f"a gradient must be a tensor or None, not a {type(g).__name__}.")
        elif g.shape != spec.shape:
            raise RuntimeError(f"gradient {position} has the shape {tuple(g.shape)}, but its output has {spec.shape}.")
        roots.append(edge)
        seeds.append(g)
    return roots, seeds


def edge_at(place: Any) -> Edge | None:
    if isinstance(place, Tensor):
        return place._history()
    if isinstance(place, tuple) and isinstance(place[0], Node):
        return place[0], place[1]
    raise TypeError(f"expected a tensor, but got a {type(place).__name__}.")


def targets_of(inputs: Sequence[Any]) -> list[Edge]:
    if not inputs:
        raise RuntimeError("`inputs` cannot be empty.")
    targets = [edge_at(x) for x in inputs]
    if None in targets:
        raise RuntimeError(f"One of the differentiated tensors does not require grad: input {targets.index(None)}.")
    return [edge for edge in targets if edge is not None]


def as_tuple(values: Any) -> tuple[Any, ...]:
    if isinstance(values, Tensor) or (isinstance(values, tuple) and values and isinstance(values[0], Node)):
        return (values,)
    return tuple(values.values() if isinstance(values, dict) else values)


def run_backward(
    outputs: Sequence[Any], gradients: Any, retain_graph: bool | None, create_graph: bool, inputs: Any
) -> None:
    roots, seeds = seeded(outputs, gradients)
    targets = None
    if inputs is not None:
        targets = targets_of(inputs := as_tuple(inputs))
        for x in inputs:
            if isinstance(x, Tensor):
                x.retain_grad()
    Pass(create_graph if retain_graph is None else retain_graph, targets).run(roots, seeds, create_graph)


@method
def backward(
    self: Tensor,
    gradient: Tensor | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Tensors | None = None,
) -> None:
    """Add this tensor's gradient to the `grad` of the leaves that it came from, or of `inputs` alone."""
    gradients = gradient if isinstance(gradient, (tuple, list)) else (gradient,)
    run_backward((self,), gradients, retain_graph, create_graph, inputs)
