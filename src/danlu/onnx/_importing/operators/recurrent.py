"""RNN, GRU and LSTM: on the fused layer where it computes the same, and else step by step."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import danlu
from danlu import Tensor
from danlu._ops.recurrent_formulas import LayerWeights
from danlu._ops.recurrent_layer import Course, run_layer
from danlu.nn import functional as F
from danlu.onnx._importing.table import Fixed, Weight, choose, operator
from danlu.onnx._importing.values import Known, Value, as_tensor

Activation = Callable[[Tensor], Tensor]

# A function of x, alpha and beta, with the defaults of those that it takes
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[float, ...]]] = {
    "relu": (danlu.relu, ()),
    "tanh": (danlu.tanh, ()),
    "sigmoid": (danlu.sigmoid, ()),
    "softsign": (F.softsign, ()),
    "softplus": (F.softplus, ()),
    "elu": (F.elu, (1.0,)),
    "leakyrelu": (F.leaky_relu, (0.01,)),
    "thresholdedrelu": (lambda x, alpha: F.threshold(x, alpha, 0.0), (1.0,)),
    "affine": (lambda x, alpha, beta: x * alpha + beta, (1.0, 0.0)),
    "scaledtanh": (lambda x, alpha, beta: (x * beta).tanh() * alpha, (1.0, 1.0)),
    "hardsigmoid": (lambda x, alpha, beta: (x * alpha + beta).clamp(0, 1), (0.2, 0.5)),
}
_USUAL = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}
# The fused layer's mode, and the order in which it wants ONNX's gates
_FUSED = {
    ("RNN", "tanh"): ("RNN_TANH", [0]),
    ("RNN", "relu"): ("RNN_RELU", [0]),
    ("GRU", *_USUAL["GRU"]): ("GRU", [1, 0, 2]),
    ("LSTM", *_USUAL["LSTM"]): ("LSTM", [0, 2, 3, 1]),
}


def _activations(
    names: list[str], alphas: Sequence[float], betas: Sequence[float], clip: float | None
) -> list[Activation]:
    supplies = iter(alphas), iter(betas)

    def bound(name: str) -> Activation:
        function, defaults = choose("activations", name, _ACTIVATIONS)
        numbers = [next(supply, default) for supply, default in zip(supplies, defaults, strict=False)]
        return lambda x: function(x if clip is None else x.clamp(-clip, clip), *numbers)

    return [bound(name) for name in names]


class _Cell(NamedTuple):
    """One direction. Its steps get the input's share of the gates, and return the next state."""

    weight: Tensor
    bias: Tensor
    activations: list[Activation]
    peepholes: Tensor | None
    linear_before_reset: int
    input_forget: int

    def rnn(self, gates: Tensor, h: Tensor) -> list[Tensor]:
        return [self.activations[0](gates + F.linear(h, self.weight, self.bias))]

    def gru(self, gates: Tensor, h: Tensor) -> list[Tensor]:
        (f, g), split = self.activations, 2 * h.shape[1]
        update, reset = f(gates[:, :split] + F.linear(h, self.weight[:split], self.bias[:split])).chunk(2, 1)
        past = F.linear(h if self.linear_before_reset else reset * h, self.weight[split:], self.bias[split:])
        return [g(gates[:, split:] + (reset * past if self.linear_before_reset else past)).lerp(h, update)]

    def lstm(self, gates: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
        f, g, squash = self.activations
        enter, leave, keep, new = (gates + F.linear(h, self.weight, self.bias)).chunk(4, 1)
        peeps = None if self.peepholes is None else self.peepholes.chunk(3)
        if peeps is not None:
            enter, keep = enter + peeps[0] * c, keep + peeps[2] * c
        enter = f(enter)
        c = (1 - enter if self.input_forget else f(keep)) * c + enter * g(new)
        return [f(leave if peeps is None else leave + peeps[1] * c) * squash(c), c]


def _step_by_step(
    step: Callable[..., list[Tensor]], gates: Tensor, state: list[Tensor], lengths: Tensor | None, backward: bool
) -> tuple[Tensor, list[Tensor]]:
    outputs, times = [], list(enumerate(gates.unbind(0)))
    for time, own in reversed(times) if backward else times:
        new = step(own, *state)
        if lengths is None:
            state, output = new, new[0]
        else:
            alive = (lengths > time)[:, None]
            state, output = [danlu.where(alive, *pair) for pair in zip(new, state, strict=True)], new[0] * alive
        outputs.append(output)
    return danlu.stack(outputs[::-1] if backward else outputs), state


def _layer(kind: str) -> Callable[..., tuple[Tensor, ...]]:
    def apply(
        x: Tensor,
        input_weights: Weight,
        hidden_weights: Weight,
        biases: Weight | None = None,
        lengths: Value = None,
        initial_h: Fixed | None = None,
        initial_c: Fixed | None = None,
        peepholes: Weight | None = None,
        *,
        activation_alpha: Sequence[float] = (),
        activation_beta: Sequence[float] = (),
        activations: Sequence[str] = (),
        clip: float | None = None,
        direction: str = "forward",
        hidden_size: int | None = None,
        input_forget: int = 0,
        layout: int = 0,
        linear_before_reset: int = 0,
    ) -> tuple[Tensor, ...]:
        courses = choose(
            "direction", direction, {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
        )
        x, size, each = x.transpose(0, 1) if layout else x, hidden_size or hidden_weights.shape[2], len(_USUAL[kind])
        shape = len(courses), x.shape[1], size
        initials = [initial_h, initial_c] if kind == "LSTM" else [initial_h]
        starts = [x.new_zeros(shape) if h is None else h.transpose(0, 1) if layout else h for h in initials]
        if biases is None:
            biases = x.new_zeros((len(courses), 2 * input_weights.shape[1]))
        if lengths is not None:
            full = type(lengths) is Known and set(lengths.flat) == {x.shape[0]}
            lengths = None if full else as_tensor(lengths, x.device)
        names = [name.lower() for name in activations] or _USUAL[kind] * len(courses)
        functions = _activations(names, activation_alpha, activation_beta, clip)
        plain = lengths is None and peepholes is None and clip is None and not input_forget
        results = []
        for n, backward in enumerate(courses):
            own, state = slice(n * each, (n + 1) * each), [start[n] for start in starts]
            weights = [input_weights[n], hidden_weights[n], *biases[n].chunk(2)]
            fused = _FUSED.get((kind, *names[own]))
            if fused and plain and (kind != "GRU" or linear_before_reset):
                mode, order = fused
                weights = [danlu.cat([part.narrow(0, gate * size, size) for gate in order]) for part in weights]
                y, state = run_layer(Course(mode, backward, None), x, state, LayerWeights(*weights))
            else:
                peeps = None if peepholes is None else peepholes[n]
                cell = _Cell(weights[1], weights[3], functions[own], peeps, linear_before_reset, input_forget)
                gates = F.linear(x, weights[0], weights[2])
                y, state = _step_by_step(getattr(cell, kind.lower()), gates, state, lengths, backward)
            results.append([y, *state])
        y, *ends = (danlu.stack(parts, -3) for parts in zip(*results, strict=True))
        return (y.permute(2, 0, 1, 3), *(end.transpose(0, 1) for end in ends)) if layout else (y, *ends)

    return apply


for _kind in _USUAL:
    operator(_kind)(_layer(_kind))
