"""The module that `quantize` returns, and its stored form."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import danlu
from danlu import Tensor, nn
from danlu.compress._folding import PARTS, Folding, Layer
from danlu.compress._stages import intercepting

if TYPE_CHECKING:
    from typing_extensions import Self

    from danlu.compress._report import Report

VERSION, VERSION_KEY = 1, "int8_format"


def check_version(stored: Any) -> None:
    if not isinstance(stored, Tensor) or stored.numel() != 1 or stored.item() != VERSION:
        raise RuntimeError(f"this int8 model has the format {stored}, but this danlu reads only {VERSION}. Upgrade it.")


class QuantizedModel(nn.Module):
    """Runs `model`, whose convolutions and linear layers hold int8 weights, on integer kernels. It does not train.

    Make one with `quantize` or `load`. Call this module and not its parts, whose float weights are NaN.
    """

    compression_report: Report

    def __init__(self, model: nn.Module, weights: Mapping[str, Mapping[str, Tensor]]) -> None:
        super().__init__()
        self.model = model.requires_grad_(False)
        self.register_buffer(VERSION_KEY, danlu.tensor(VERSION))
        self._layers: list[Layer] = []
        self._folds: dict[int, dict[Any, Any]] = {}
        parts_of = {id(model.get_parameter(name)): parts for name, parts in weights.items()}
        placeholders: dict[int, Tensor] = {}
        for module, name, weight in [(m, *own) for m in model.modules() for own in m._parameters.items()]:
            if weight is None or id(weight) not in parts_of:
                continue
            if id(weight) not in placeholders:  # a shared weight lies with the first module that has it
                placeholders[id(weight)] = danlu.full((), math.nan, dtype=danlu.float32).expand(weight.shape)
                self._layers.append(Layer(module, name))
                for part in filter(parts_of[id(weight)].__contains__, PARTS):
                    module.register_buffer(f"{name}_{part}", parts_of[id(weight)][part])
            delattr(module, name)
            module.register_buffer(name, placeholders[id(weight)], persistent=False)
        self.eval()

    @property
    def quantized_weights(self) -> list[str]:
        """The names, within `model`, of the weights that are int8."""
        paths = {module: path for path, module in self.model.named_modules()}
        return [f"{paths[layer.module]}.{layer.name}".lstrip(".") for layer in self._layers]

    @property
    def _signature_holder(self) -> nn.Module:
        return self.model

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        layers = {
            getattr(*layer)._storage: (layer, self._folds.setdefault(number, {}))
            for number, layer in enumerate(self._layers)
        }
        with intercepting(folding := Folding(layers)):
            output = self.model(*args, **kwargs)
            folding.finish(output)
        return output

    def train(self, mode: bool = True) -> Self:
        """It stays in evaluation mode, in which it was calibrated."""
        return super().train(False)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any, **kwargs: Any) -> None:
        if prefix + VERSION_KEY in state_dict:
            check_version(state_dict[prefix + VERSION_KEY])
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_folds": {}}
