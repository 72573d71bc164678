"""One direction of one recurrent layer, with all its steps, as a primitive."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from danlu._core import dtypes
from danlu._core.arrays import Array, ArrayModule
from danlu._core.dispatch import bind_several
from danlu._core.modes import local
from danlu._core.primitive import FLOATS, Call, Primitive, require
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor
from danlu._ops.joining import stack
from danlu._ops.operands import Values
from danlu._ops.precision import Precision, call_as_whole
from danlu._ops.recurrent_formulas import (
    CELLS,
    ON_TENSORS,
    Functions,
    LayerWeights,
    State,
    on_arrays,
    sweep,
    sweep_back,
)


class Course(NamedTuple):
    """Which cell runs over the rows, and in which order."""

    mode: str
    reverse: bool
    batch_sizes: tuple[int, ...] | None  # for packed rows; None for (length, batch, features)

    def sizes(self, x: Values) -> Sequence[int]:
        return (x.shape[1],) * x.shape[0] if self.batch_sizes is None else self.batch_sizes

    def sweep(self, f: Functions, x: Values, state: State, weights: LayerWeights) -> tuple[Values, State, Any]:
        y, last, notes = sweep(f, CELLS[self.mode], _rows(x), state, weights, self.sizes(x), self.reverse)
        return y.reshape(*x.shape[:-1], y.shape[-1]), last, notes


def _rows(x: Values) -> Values:
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def _weights(w_ih: Values, w_hh: Values, biases: Values) -> LayerWeights:
    return LayerWeights(w_ih, w_hh, *(() if biases is None else biases))


class Recurrence(Primitive):
    """The output at every step, the last state, and the notes of every row, which `recurrent_formulas` describes.

    The state is stacked as (parts, batch, hidden), and the two biases as (2, gates · hidden).
    """

    node_name = "MkldnnRnnLayerBackward0"

    def flops(self, call: Call) -> int:
        x, _, w_ih, w_hh = call.inputs[:4]
        return int(2 * math.prod(x.shape[:-1]) * (w_ih.numel + w_hh.numel))

    def infer(self, x: Spec, state: Spec, w_ih: Spec, w_hh: Spec, biases: Spec | None, *, course: Course) -> Any:
        require(x.dtype, FLOATS)
        cell, (_, batch, hidden), sizes = CELLS[course.mode], state.shape, course.batch_sizes
        rows = cell.gates * hidden
        found = [state.shape[0], w_ih.shape, w_hh.shape, (2, rows) if biases is None else biases.shape]
        if found != [cell.parts, (rows, x.shape[-1]), (rows, hidden), (2, rows)]:
            raise RuntimeError(
                f"for the input {x.shape}, {course.mode} with {hidden} units needs weights {(rows, x.shape[-1])} "
                f"and {(rows, hidden)}, biases {(rows,)} and a state of {cell.parts}; but the weights are {w_ih.shape} "
                f"and {w_hh.shape}, the biases {biases and biases.shape[1:]}, and the state has {state.shape[0]} parts."
            )
        if sizes is None:
            fits = x.ndim == 3 and x.shape[1] == batch
        else:
            fits = x.ndim == 2 and x.shape[0] == sum(sizes) and min(sizes) >= 0 and max(sizes) == batch
        if not fits:
            raise RuntimeError(f"the input {x.shape}, with batch sizes {sizes}, does not fit a state for {batch} rows.")
        notes = x.like((math.prod(x.shape[:-1]), cell.notes * hidden), dtypes.widened(x.dtype))
        return x.like((*x.shape[:-1], hidden)), state.like(), notes

    def compute(
        self, xp: ArrayModule, x: Array, state: Array, w_ih: Array, w_hh: Array, biases: Array, *, course: Course
    ) -> Any:
        y, last, notes = course.sweep(on_arrays(xp), x, list(state), _weights(w_ih, w_hh, biases))
        return y, xp.stack(last), xp.concatenate([xp.concatenate(noted, 1) for noted in notes])

    def gradient(
        self,
        gs: Sequence[Tensor | None],
        x: Tensor,
        state: Tensor,
        w_ih: Tensor,
        w_hh: Tensor,
        biases: Tensor | None,
        y2: Tensor,
        course: Course,
        needs: Sequence[bool],
    ) -> Any:
        hidden = state.shape[2]
        dy = x.new_zeros((*x.shape[:-1], hidden)) if gs[0] is None else gs[0]
        d_last = state.new_zeros(state.shape) if gs[1] is None else gs[1]
        if local.mode.grad:  # the notes are constants, so a higher derivative needs them again, with their history
            notes = course.sweep(ON_TENSORS, x, list(state), _weights(w_ih, w_hh, biases))[2]
            by_input, by_hidden, d_first = sweep_back(
                ON_TENSORS, CELLS[course.mode], _rows(dy), list(d_last), w_hh, notes, course.reverse
            )
            d_state, previous = stack(d_first), ON_TENSORS.join([noted[-1] for noted in notes], 0)
        else:
            d_sums, d_state = bind_several(RecurrenceGradient, (dy, d_last, w_hh, y2), (course,))
            by_input, by_hidden, previous = d_sums[0], d_sums[-1], y2[:, -hidden:].to(x.dtype)
        return (
            (by_input @ w_ih).view(x.shape) if needs[0] else None,
            d_state,
            by_input.T @ _rows(x) if needs[2] else None,
            by_hidden.T @ previous if needs[3] else None,
            _bias_gradients(by_input, by_hidden, course) if needs[4] else None,
        )


def _bias_gradients(by_input: Tensor, by_hidden: Tensor, course: Course) -> Tensor:
    total = by_input.sum(0)
    return stack([total, by_hidden.sum(0) if course.mode == "GRU" else total])


class RecurrenceGradient(Primitive):
    """The gradients of the gates' sums as (sides, rows, gates · hidden), and of the first state.

    Only a GRU has two sides, since its gradients of W_ih x and of W_hh h differ.
    """

    def flops(self, call: Call) -> int:
        w_hh, notes = call.inputs[2:]
        return int(2 * notes.shape[0] * w_hh.numel)

    def infer(self, dy: Spec, d_last: Spec, w_hh: Spec, notes: Spec, *, course: Course) -> Any:
        return dy.like((2 if course.mode == "GRU" else 1, notes.shape[0], w_hh.shape[0])), d_last.like()

    def compute(self, xp: ArrayModule, dy: Array, d_last: Array, w_hh: Array, notes: Array, *, course: Course) -> Any:
        f, cell = on_arrays(xp), CELLS[course.mode]
        steps = [f.blocks(noted, cell.notes) for noted in f.split(notes, course.sizes(dy), 0)]
        by_input, by_hidden, d_first = sweep_back(f, cell, _rows(dy), list(d_last), w_hh, steps, course.reverse)
        return xp.stack([by_input, by_hidden] if course.mode == "GRU" else [by_input]), xp.stack(d_first)


def run_layer(
    course: Course, x: Tensor, state: State, weights: LayerWeights, lone: bool = False
) -> tuple[Tensor, State]:
    """The output at every step and the last state, from states of shape (batch, size). A `lone` step is a cell's.

    Autocast gives PyTorch's dtypes: its 16-bit type, except that a GRU and an LSTM's cell keep a state of float32.
    """
    if not local.mode.interceptors or weights.projection is not None:
        return _run_layer(course, x, state, weights)

    def run(x: Tensor, *others: Any) -> tuple[Tensor, State]:
        return _run_layer(course, x, list(others[: len(state)]), LayerWeights(*others[len(state) :]))

    keeps = state[-1].dtype is dtypes.float32 and (course.mode == "GRU" or (course.mode == "LSTM" and lone))
    y, last = call_as_whole(Precision.SINGLE if keeps else Precision.NARROW, run, (x, *state, *weights), {})
    return y, last


def _run_layer(course: Course, x: Tensor, state: State, weights: LayerWeights) -> tuple[Tensor, State]:
    w_ih, w_hh, b_ih, b_hh, projection = weights
    one_dtype = all(tensor is None or tensor.dtype is x.dtype for tensor in (*state, *weights))
    x = x.contiguous()
    if projection is not None or not one_dtype or not x.is_floating_point() or (b_ih is None) != (b_hh is None):
        return course.sweep(ON_TENSORS, x, state, weights)[:2]
    biases = None if b_ih is None else stack([b_ih, b_hh])
    y, last, _ = bind_several(Recurrence, (x, stack(state), w_ih, w_hh, biases), (course,))
    return y, [last[part] for part in range(len(state))]
