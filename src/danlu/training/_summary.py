"""`summary`: shapes, parameters, arithmetic and memory for each layer."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from danlu import Tensor, nn
from danlu.nn.parameter import is_lazy
from danlu.training._arguments import check_counts
from danlu.training._batches import Feeder
from danlu.training._files import printable
from danlu.training._ranks import Ranks
from danlu.utils._module_calls import ModuleCall, Trace


@dataclass(frozen=True)
class Layer:
    """One call of a module. Its figures include the modules inside it."""

    name: str
    kind: str
    depth: int
    shapes: list[tuple[int, ...]]  # of its outputs
    parameters: int
    flops: int
    output_bytes: int


@dataclass(frozen=True, repr=False)
class Summary:
    """`layers` has the calls in their order, the model's own first. A shared parameter counts once in the totals."""

    layers: list[Layer]
    parameters: int
    trainable: int
    flops: int
    weight_bytes: int  # of parameters and buffers
    activation_bytes: int  # of the outputs of the innermost modules

    def __repr__(self) -> str:
        return f"Summary(parameters={self.parameters}, flops={self.flops})"

    def __str__(self) -> str:
        rows = [("layer", "output", "parameters", "FLOP", "output memory")]
        for layer in self.layers:
            title = "  " * layer.depth + printable(f"{layer.name} ({layer.kind})" if layer.name else layer.kind)
            shapes = " ".join([*map(str, layer.shapes[:3]), *["..."] * (len(layer.shapes) > 3)])
            counts = f"{layer.parameters:,}" if layer.parameters else "", _scaled(layer.flops) if layer.flops else ""
            rows.append((title, shapes, *counts, _scaled(layer.output_bytes, "B")))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        line = "  ".join(f"{{:{side}{width}}}" for side, width in zip("<<>>>", widths, strict=True))
        table, rule = [line.format(*row) for row in rows], "-" * (sum(widths) + 8)
        weights, outputs = _scaled(self.weight_bytes, "B"), _scaled(self.activation_bytes, "B")
        totals = [
            f"parameters  {self.parameters:,}, of which {self.trainable:,} are trainable",
            f"arithmetic  {_scaled(self.flops, 'FLOP')} in one forward pass",
            f"memory      {weights} of weights, {outputs} of outputs",
        ]
        return "\n".join([table[0], rule, *table[1:], rule, *totals])


def summary(model: nn.Module, input: Any, *, depth: int | None = 3, display: bool = True) -> Summary:
    """Run `model` once in evaluation mode, and print a table of its modules down to `depth`.

    `input` is a tensor or an array, a tuple of arguments or a dictionary of keywords. On the `meta` device nothing is
    computed. A multiply-add in a product, a convolution, attention or a recurrent layer counts as two operations.
    """
    check_counts("summary", depth=depth)
    model = Ranks(model).module
    if isinstance(input, (tuple, list)) and all(isinstance(size, int) for size in input):
        raise TypeError(f"summary: give an input, not its shape. For example: danlu.zeros{tuple(input)}.")
    calls = Trace(model, Feeder(model).placed(input)).calls
    layers = [_layer(call) for call in calls if depth is None or len(call.scope) <= depth + 1]
    following = [len(call.scope) for call in calls[1:]] + [0]
    result = Summary(
        layers,
        parameters=_count(model.parameters()),
        trainable=_count(x for x in model.parameters() if x.requires_grad),
        flops=calls[0].flops,
        weight_bytes=sum(_count([x]) * x.dtype.itemsize for x in (*model.parameters(), *model.buffers())),
        activation_bytes=sum(
            call.nbytes for call, after in zip(calls, following, strict=True) if after <= len(call.scope)
        ),
    )
    if display:
        print(result)
    return result


def _layer(call: ModuleCall) -> Layer:
    kind, parameters = type(call.module).__name__, _count(call.module.parameters())
    return Layer(call.path, kind, len(call.scope) - 1, call.shapes, parameters, call.flops, call.nbytes)


def _count(tensors: Iterable[Tensor]) -> int:
    return sum(x.numel() for x in tensors if not is_lazy(x))


def _scaled(count: int, unit: str = "") -> str:
    power = min((len(str(count)) - 1) // 3, 5)
    return f"{count / 1000**power:.2f} {'kMGTP'[power - 1]}{unit}" if power else f"{count} {unit}".rstrip()
