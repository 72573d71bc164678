"""Recurrent networks as functions: a stack of layers over a sequence, and one step of a cell."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from danlu._core.tensor import Tensor
from danlu._ops.dropout import dropout
from danlu._ops.joining import cat, stack
from danlu._ops.recurrent_formulas import CELLS, LayerWeights
from danlu._ops.recurrent_layer import Course, run_layer
from danlu._ops.registry import DANLU, operator, publish

State = list[Tensor]  # [h], or [h, c] for an LSTM


def run_stack(
    mode: str,
    input: Tensor,
    state: State,
    layers: Sequence[LayerWeights],
    bidirectional: bool,
    drop_rate: float,
    batch_sizes: list[int] | None,
) -> tuple[Tensor, State]:
    """`run_layer` for each layer and direction in turn. The states are (layers · directions, batch, size).

    `input` is (length, batch, features), or packed rows of which step t has `batch_sizes[t]`.
    """
    if input.shape[0] == 0:
        raise RuntimeError(f"the input {tuple(input.shape)} has no steps.")
    directions, sizes = 2 if bidirectional else 1, None if batch_sizes is None else tuple(batch_sizes)
    if any(part.shape[0] != len(layers) for part in state):
        raise RuntimeError(f"the state needs {len(layers)} layers, but is {[tuple(part.shape) for part in state]}.")
    starts = [[part[index] for part in state] for index in range(len(layers))]
    ends = []
    for first in range(0, len(layers), directions):
        if first and drop_rate:
            input = dropout(input, drop_rate)
        outputs = []
        for index in range(first, first + directions):
            output, end = run_layer(Course(mode, index > first, sizes), input, starts[index], layers[index])
            outputs.append(output)
            ends.append(end)
        input = cat(outputs, -1) if bidirectional else outputs[0]
    return input, [stack(parts) for parts in zip(*ends, strict=True)]


def _one_step(mode: str, input: Tensor, state: State, weights: LayerWeights) -> State:
    wanted = (*input.shape[:-1], weights.hidden_weight.shape[1])
    if any(part.shape != wanted for part in state):
        raise RuntimeError(f"the state must be {wanted}, but is {[tuple(part.shape) for part in state]}.")
    if input.ndim == 1:
        return [part[0] for part in _one_step(mode, input[None], [part[None] for part in state], weights)]
    return run_layer(Course(mode, False, (input.shape[0],)), input, state, weights, lone=True)[1]


@operator(DANLU)
def lstm_cell(
    input: Tensor,
    hx: Sequence[Tensor],
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None = None,
    b_hh: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """One step of an LSTM: the next (h, c)."""
    hidden, memory = _one_step("LSTM", input, list(hx), LayerWeights(w_ih, w_hh, b_ih, b_hh))
    return hidden, memory


def _cell_function(mode: str) -> Callable[..., Tensor]:
    def cell(
        input: Tensor, hx: Tensor, w_ih: Tensor, w_hh: Tensor, b_ih: Tensor | None = None, b_hh: Tensor | None = None
    ) -> Tensor:
        """One step of a recurrent layer: the next hidden state."""
        return _one_step(mode, input, [hx], LayerWeights(w_ih, w_hh, b_ih, b_hh))[0]

    return cell


def _stack_function(mode: str) -> Callable[..., tuple[Tensor, ...]]:
    def network(input: Tensor, *args: Any) -> tuple[Tensor, ...]:
        """The output and the last states of a stack of recurrent layers.

        The arguments are (input, hx, params, has_biases, num_layers, dropout, train, bidirectional, batch_first), or
        for packed rows (data, batch_sizes, hx, params, has_biases, num_layers, dropout, train, bidirectional).
        """
        packed = isinstance(args[0], Tensor) and not args[0].is_floating_point()
        sizes, args = (args[0].tolist(), (*args[1:], False)) if packed else (None, args)
        hx, params, has_biases, num_layers, drop_rate, train, bidirectional, batch_first = args
        count, rest = divmod(len(params), num_layers * (2 if bidirectional else 1))
        if rest or count - 2 * has_biases not in (2, 3):
            raise RuntimeError(f"{len(params)} weights do not fit num_layers={num_layers}, has_biases={has_biases}.")
        layers = [LayerWeights.from_list(params[at : at + count], has_biases) for at in range(0, len(params), count)]
        steps, state = input.transpose(0, 1) if batch_first else input, list(hx) if mode == "LSTM" else [hx]
        output, state = run_stack(mode, steps, state, layers, bidirectional, drop_rate if train else 0, sizes)
        return output.transpose(0, 1) if batch_first else output, *state

    return network


for _mode in CELLS:
    publish(_stack_function(_mode), DANLU, _mode.lower())
    if _mode != "LSTM":
        publish(_cell_function(_mode), DANLU, f"{_mode.lower()}_cell")
