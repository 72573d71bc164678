"""Reading a model's inner layers, and rounding widths."""

from collections import OrderedDict
from collections.abc import Mapping

from danlu import Tensor, nn


class IntermediateLayerGetter(nn.ModuleDict):
    """Runs a model's children in the order of their assignment, and returns the outputs of some.

    `return_layers` maps the name of a direct child to the key of its output. Children after the last one are left out.
    """

    _version = 2

    def __init__(self, model: nn.Module, return_layers: Mapping[str, str]) -> None:
        children = list(model.named_children())
        names = [name for name, _ in children]
        if unknown := [name for name in return_layers if name not in names]:
            raise ValueError(f"IntermediateLayerGetter: return_layers names {unknown}, but the model has only {names}.")
        super().__init__(OrderedDict(children[: max(map(names.index, return_layers), default=0) + 1]))
        self.return_layers = return_layers

    def forward(self, x: Tensor) -> OrderedDict[str, Tensor]:
        outputs: OrderedDict[str, Tensor] = OrderedDict()
        for name, layer in self.items():
            x = layer(x)
            if name in self.return_layers:
                outputs[self.return_layers[name]] = x
        return outputs


def _make_divisible(v: float, divisor: int, min_value: int | None = None) -> int:
    """The nearest multiple of `divisor` that is at least `min_value`, or the next if that would lose over a tenth."""
    nearest = max(int(v / divisor + 0.5) * divisor, divisor if min_value is None else min_value)
    return nearest if nearest >= 0.9 * v else nearest + divisor
