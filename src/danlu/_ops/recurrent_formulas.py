"""The steps of recurrent cells and their gradients, written once for tensors and for arrays.

Sequences are packed rows: step t has `sizes[t]` of them, and belongs to the first `sizes[t]` sequences.
A step leaves *notes*, blocks of `hidden_size` columns from which its gradient follows: the gates after their
activations, one further value for LSTM and GRU, and last the h that it started from.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from danlu._core.arrays import ArrayModule
from danlu._core.tensor import Tensor
from danlu._ops.joining import cat
from danlu._ops.operands import Values
from danlu._ops.products import linear

State = list[Values]  # [h], or [h, c] for an LSTM


class Functions(NamedTuple):
    """What tensors and arrays spell differently."""

    sigmoid: Callable[[Values], Values]
    tanh: Callable[[Values], Values]
    relu: Callable[[Values], Values]
    zeroed: Callable[[Values, Values], Values]  # (x, mask): 0 under the mask, even for NaN
    linear: Callable[[Values, Values, Values], Values]
    join: Callable[[Sequence[Values], int], Values]
    split: Callable[[Values, Sequence[int], int], Sequence[Values]]

    def blocks(self, x: Values, count: int) -> Sequence[Values]:
        return self.split(x, [x.shape[-1] // count] * count, -1)


def _split(x: Tensor, sizes: Sequence[int], dim: int) -> Sequence[Tensor]:
    return x.split(list(sizes), dim)


ON_TENSORS = Functions(
    lambda x: x.sigmoid(),
    lambda x: x.tanh(),
    lambda x: x.relu(),
    lambda x, mask: x.masked_fill(mask, 0),
    linear,
    cat,
    _split,
)


def on_arrays(xp: ArrayModule) -> Functions:
    return Functions(
        lambda x: 1 / (1 + xp.exp(-x)),
        xp.tanh,
        lambda x: xp.maximum(x, 0),
        lambda x, mask: xp.where(mask, 0, x),
        lambda x, weight, bias: x @ weight.T + (0 if bias is None else bias),
        xp.concatenate,
        lambda x, sizes, dim: xp.split(x, list(itertools.accumulate(sizes[:-1])), dim),
    )


class Cell:
    """One kind of step."""

    gates: int
    notes: int
    parts = 1  # of the state

    def step(self, f: Functions, from_input: Values, from_hidden: Values, state: State) -> tuple[State, list[Values]]:
        """The next state and the notes, given W_ih x + b_ih and W_hh h + b_hh."""
        raise NotImplementedError

    def step_back(self, f: Functions, notes: Sequence[Values], g: State) -> tuple[Values, Values, State]:
        """From the next state's gradient, those of `from_input`, `from_hidden` and the state, apart from W_hh h."""
        raise NotImplementedError


class Elman(Cell):
    gates, notes = 1, 2

    def __init__(self, rectified: bool) -> None:
        self.rectified = rectified

    def step(self, f: Functions, from_input: Values, from_hidden: Values, state: State) -> tuple[State, list[Values]]:
        h = (f.relu if self.rectified else f.tanh)(from_input + from_hidden)
        return [h], [h, state[0]]

    def step_back(self, f: Functions, notes: Sequence[Values], g: State) -> tuple[Values, Values, State]:
        h = notes[0]
        d_sum = f.zeroed(g[0], h <= 0) if self.rectified else g[0] * (1 - h * h)
        return d_sum, d_sum, [0]


class LongShortTerm(Cell):
    """c' = forget · c + admit · new and h' = show · tanh(c')."""

    gates, notes, parts = 4, 6, 2

    def step(self, f: Functions, from_input: Values, from_hidden: Values, state: State) -> tuple[State, list[Values]]:
        admit, forget, new, show = f.blocks(from_input + from_hidden, 4)
        admit, forget, new, show = f.sigmoid(admit), f.sigmoid(forget), f.tanh(new), f.sigmoid(show)
        c = forget * state[1] + admit * new
        return [show * f.tanh(c), c], [admit, forget, new, show, state[1], state[0]]

    def step_back(self, f: Functions, notes: Sequence[Values], g: State) -> tuple[Values, Values, State]:
        admit, forget, new, show, c, _ = notes
        shown = f.tanh(forget * c + admit * new)
        dc = g[1] + g[0] * show * (1 - shown * shown)
        d_admit, d_forget = dc * new * admit * (1 - admit), dc * c * forget * (1 - forget)
        d_sum = f.join([d_admit, d_forget, dc * admit * (1 - new * new), g[0] * shown * show * (1 - show)], -1)
        return d_sum, d_sum, [0, dc * forget]


class Gated(Cell):
    """new = tanh(offered + reset · recalled) and h' = new + keep · (h - new)."""

    gates, notes = 3, 5

    def step(self, f: Functions, from_input: Values, from_hidden: Values, state: State) -> tuple[State, list[Values]]:
        (*by_input, offered), (*by_hidden, recalled) = f.blocks(from_input, 3), f.blocks(from_hidden, 3)
        reset, keep = (f.sigmoid(a + b) for a, b in zip(by_input, by_hidden, strict=True))
        new = f.tanh(offered + reset * recalled)
        return [new + keep * (state[0] - new)], [reset, keep, new, recalled, state[0]]

    def step_back(self, f: Functions, notes: Sequence[Values], g: State) -> tuple[Values, Values, State]:
        reset, keep, new, recalled, h = notes
        d_offered = g[0] * (1 - keep) * (1 - new * new)
        d_gates = d_offered * recalled * reset * (1 - reset), g[0] * (h - new) * keep * (1 - keep)
        return f.join([*d_gates, d_offered], -1), f.join([*d_gates, d_offered * reset], -1), [g[0] * keep]


CELLS: dict[str, Cell] = {"RNN_TANH": Elman(False), "RNN_RELU": Elman(True), "LSTM": LongShortTerm(), "GRU": Gated()}


class LayerWeights(NamedTuple):
    """The weights of one direction of one layer. Each has one block of rows per gate."""

    input_weight: Values
    hidden_weight: Values
    input_bias: Values = None
    hidden_bias: Values = None
    projection: Values = None  # applied to h after each step

    @staticmethod
    def from_list(tensors: Sequence[Values], has_biases: bool) -> LayerWeights:
        """From the fields in order, less those that are absent."""
        return LayerWeights(*tensors) if has_biases else LayerWeights(tensors[0], tensors[1], None, None, *tensors[2:])


def _first_rows(state: State, count: int) -> State:
    return state if count == state[0].shape[0] else [part[:count] for part in state]


def _with_first_rows(f: Functions, state: State, rows: State) -> State:
    """The shorter sequences have ended, or in reverse have not begun, so their states stand still."""
    count = rows[0].shape[0]
    if count == state[0].shape[0]:
        return rows
    return [f.join([new, old[count:]], 0) for new, old in zip(rows, state, strict=True)]


def sweep(
    f: Functions, cell: Cell, rows: Values, state: State, weights: LayerWeights, sizes: Sequence[int], reverse: bool
) -> tuple[Values, State, list[list[Values]]]:
    """The output rows, the last state, and the notes of each step."""
    steps = f.split(f.linear(rows, weights.input_weight, weights.input_bias), sizes, 0)  # one product for all
    direction, outputs, notes = -1 if reverse else 1, [], []
    for from_input in steps[::direction]:
        active = _first_rows(state, from_input.shape[0])
        active, noted = cell.step(
            f, from_input, f.linear(active[0], weights.hidden_weight, weights.hidden_bias), active
        )
        if weights.projection is not None:
            active[0] = f.linear(active[0], weights.projection, None)
        state = _with_first_rows(f, state, active)
        outputs.append(active[0])
        notes.append(noted)
    return f.join(outputs[::direction], 0), state, notes[::direction]


def sweep_back(
    f: Functions,
    cell: Cell,
    d_output: Values,
    g: State,
    weight: Values,
    notes: Sequence[Sequence[Values]],
    reverse: bool,
) -> tuple[Values, Values, State]:
    """The gradients of every row's `from_input` and `from_hidden`, and of the first state. `weight` is W_hh."""
    steps = list(zip(f.split(d_output, [noted[0].shape[0] for noted in notes], 0), notes, strict=True))
    direction, by_input, by_hidden = 1 if reverse else -1, [], []
    for d_step, noted in steps[::direction]:
        dh, *others = _first_rows(g, d_step.shape[0])
        d_input, d_hidden, (dh, *others) = cell.step_back(f, noted, [dh + d_step, *others])
        g = _with_first_rows(f, g, [d_hidden @ weight + dh, *others])
        by_input.append(d_input)
        by_hidden.append(d_hidden)
    return f.join(by_input[::direction], 0), f.join(by_hidden[::direction], 0), g
