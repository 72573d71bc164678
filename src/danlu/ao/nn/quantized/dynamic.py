"""Layers with int8 weights that take and give float32. Each call fits a grid to its own input. They do not train."""

from __future__ import annotations

from typing import Any, NamedTuple, TypeVar

import danlu
from danlu import Tensor, nn
from danlu._core.dispatch import bind
from danlu._ops.int8 import UNBOUNDED, FitGrid, Int8Product, Quantize
from danlu._ops.int8_weights import rounded
from danlu._ops.recurrent_formulas import CELLS, ON_TENSORS, LayerWeights
from danlu._ops.recurrent_layer import Course
from danlu.nn.modules.rnn import _initial_state

__all__ = ["GRU", "LSTM", "RNN", "GRUCell", "LSTMCell", "Linear", "RNNCell"]

_L = TypeVar("_L", bound="_Layer")
_VERSION, _VERSION_KEY = 1, "int8_format"


class _Weight(NamedTuple):
    codes: Tensor
    scale: Tensor


def _linear(x: Tensor, weight: _Weight, bias: Tensor | None) -> Tensor:
    grid = bind(FitGrid, (x,))
    codes = bind(Quantize, (x, grid), (False,))
    return bind(Int8Product, (codes, *weight, bias, grid, None, None, None, None), (None, UNBOUNDED))


_ON_CODES = ON_TENSORS._replace(linear=_linear)


class _Layer(nn.Module):
    """Made from its float layer, whose settings it keeps. A weight `w` becomes the buffers `w_codes` and `w_scale`."""

    _FLOAT: type[nn.Module]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._take(self._FLOAT(*args, **kwargs))

    @classmethod
    def from_float(cls: type[_L], mod: nn.Module) -> _L:
        """The int8 form of a float layer, which is left as it is."""
        if not isinstance(mod, cls._FLOAT):
            raise TypeError(f"from_float: expected a {cls._FLOAT.__name__}, but got a {type(mod).__name__}.")
        self = cls.__new__(cls)
        self._take(mod)
        return self

    def _take(self, layer: nn.Module) -> None:
        nn.Module.__init__(self)
        names = ["weight", "bias"] if isinstance(layer, nn.Linear) else vars(layer).get("_flat_weights_names")
        names = names or ["weight_ih", "weight_hh", "bias_ih", "bias_hh"]
        for name, value in vars(layer).items():
            if name not in vars(self) and name != "_compiled_call_impl" and not isinstance(value, (Tensor, nn.Module)):
                vars(self)[name] = value
        for name in names:
            vars(self).pop(name, None)
            if (x := getattr(layer, name)) is not None and (x.dtype is not danlu.float32 or not x.is_cpu):
                where = f"{layer._get_name()}.{name} is {x.dtype} on '{x.device}'"
                raise ValueError(f"quantize_dynamic: {where}. Pass model.float().cpu().")
            if name.startswith("bias"):
                self.register_buffer(name, None if x is None else x.detach().clone())
            else:
                codes, scale = rounded(x.detach(), f"quantize_dynamic: {layer._get_name()}.{name}")
                self.register_buffer(f"{name}_codes", codes)
                self.register_buffer(f"{name}_scale", scale.flatten().clone())
        self.register_buffer(_VERSION_KEY, danlu.tensor(_VERSION))
        self.training = False

    def _weight(self, name: str) -> Any:
        if name.startswith("bias"):
            return getattr(self, name)
        return _Weight(getattr(self, f"{name}_codes"), getattr(self, f"{name}_scale"))

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any, **kwargs: Any) -> None:
        if (found := int(state_dict.get(prefix + _VERSION_KEY, _VERSION))) != _VERSION:
            raise RuntimeError(
                f"this int8 layer has the format {found}, but this danlu reads only {_VERSION}. Upgrade it."
            )
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def _get_name(self) -> str:
        return f"DynamicQuantized{type(self).__name__}"


class Linear(_Layer):
    """`nn.Linear` in int8."""

    _FLOAT = nn.Linear

    def forward(self, x: Tensor) -> Tensor:
        return _linear(x, self._weight("weight"), self._weight("bias"))

    def weight(self) -> Tensor:
        """The values that the codes stand for, in float32."""
        codes, scale = self._weight("weight")
        return codes * scale[:, None]  # type: ignore[no-any-return]

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}"


class _Stack(_Layer, nn.RNNBase):
    def __getattr__(self, name: str) -> Any:
        """The float layer's checks ask the first weight for the dtype that the input must have."""
        return super().__getattr__("weight_ih_l0_scale" if name == "weight_ih_l0" else name)

    def __getstate__(self) -> dict[str, Any]:
        return nn.Module.__getstate__(self)

    def _run_stack(
        self, data: Tensor, state: list[Tensor], sizes: list[int] | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        if data.shape[0] == 0:
            raise RuntimeError(f"the input {tuple(data.shape)} has no steps.")
        directions, ends = 1 + self.bidirectional, []
        for first in range(0, len(self._all_weights), directions):
            outputs = []
            for index in range(first, first + directions):
                weights = LayerWeights.from_list([self._weight(name) for name in self._all_weights[index]], self.bias)
                course = Course(self.mode, index > first, None if sizes is None else tuple(sizes))
                output, end, _ = course.sweep(_ON_CODES, data, [part[index] for part in state], weights)
                outputs.append(output)
                ends.append(end)
            data = danlu.cat(outputs, -1) if self.bidirectional else outputs[0]
        return data, [danlu.stack(parts) for parts in zip(*ends, strict=True)]


class RNN(_Stack):
    """`nn.RNN` in int8."""

    _FLOAT = nn.RNN


class LSTM(_Stack):
    """`nn.LSTM` in int8."""

    _FLOAT = nn.LSTM


class GRU(_Stack):
    """`nn.GRU` in int8."""

    _FLOAT = nn.GRU


class _Cell(_Layer):
    hidden_size: int

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        if input.ndim not in (1, 2):
            raise ValueError(f"{self._get_name()}: the input must have 1 or 2 dimensions, but is {tuple(input.shape)}.")
        kind = self._FLOAT.__name__.removesuffix("Cell")
        cell = CELLS[f"RNN_{str(self.nonlinearity).upper()}" if kind == "RNN" else kind]
        state = _initial_state(self, hx, [(*input.shape[:-1], self.hidden_size)] * cell.parts, input)
        sums = [
            _linear(x, self._weight(f"weight_{side}"), self._weight(f"bias_{side}"))
            for x, side in ((input, "ih"), (state[0], "hh"))
        ]
        state = cell.step(_ON_CODES, sums[0], sums[1], state)[0]
        return tuple(state) if cell.parts > 1 else state[0]

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}"


class RNNCell(_Cell):
    """`nn.RNNCell` in int8."""

    _FLOAT = nn.RNNCell


class LSTMCell(_Cell):
    """`nn.LSTMCell` in int8."""

    _FLOAT = nn.LSTMCell


class GRUCell(_Cell):
    """`nn.GRUCell` in int8."""

    _FLOAT = nn.GRUCell
