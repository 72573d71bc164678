"""Reaching into the graph: its nodes and edges, and how they store tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from danlu._core.modes import Block, Mode
from danlu._core.nodes import Node, Packer
from danlu._core.plans import count_write
from danlu._core.tensor import Tensor

__all__ = ["GradientEdge", "Node", "get_gradient_edge", "increment_version", "save_on_cpu", "saved_tensors_hooks"]


class GradientEdge(NamedTuple):
    """A place in the graph, which `grad` and `backward` take instead of a tensor."""

    node: Node
    output_nr: int


def get_gradient_edge(tensor: Tensor) -> GradientEdge:
    """Where the gradient of `tensor` arrives."""
    edge = tensor._history()
    if edge is None:
        raise RuntimeError("get_gradient_edge: the tensor does not require grad.")
    return GradientEdge(*edge)


def increment_version(tensor: Tensor | Iterable[Tensor]) -> None:
    """Declare a write that danlu could not see."""
    for x in [tensor] if isinstance(tensor, Tensor) else tensor:
        count_write(x)


class saved_tensors_hooks(Block):
    """Inside this context, nodes keep `pack_hook(tensor)`, and call `unpack_hook` on that when they need the tensor."""

    def __init__(self, pack_hook: Callable[[Tensor], Any], unpack_hook: Callable[[Any], Tensor]) -> None:
        self.pack_hook, self.unpack_hook = pack_hook, unpack_hook

    def _mode_changes(self, mode: Mode) -> dict[str, Any]:
        return {"packers": (*mode.packers, Packer(self.pack_hook, self.unpack_hook))}


class save_on_cpu(saved_tensors_hooks):
    """Keeps saved tensors on the CPU. The arguments are hints for the copy."""

    def __init__(self, pin_memory: bool = False, device_type: str = "cuda") -> None:
        super().__init__(lambda x: (x.detach().cpu(), x.device), lambda packed: packed[0].to(packed[1]))
