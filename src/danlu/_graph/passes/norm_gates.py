"""The gradient of a ReLU or a clamp moves into that of the batch or group norm before it.

That kernel reads the norm's input anyway, and finds from it again which elements were clamped. So the norm's output
need not be kept for the backward pass.
"""

from __future__ import annotations

from danlu._core.primitives import Copy
from danlu._graph.passes.cleanup import drop_dead_code
from danlu._graph.passes.groups import actual
from danlu._graph.program import Number, Op, Operand, Program, Role, Uses, Window, new_op
from danlu._ops.activation_primitives import ActivationBackward, Hardtanh, Relu
from danlu._ops.fused import GatedNormGradient
from danlu._ops.norm_primitives import BatchNorm, GroupNorm, NormGradient


def gate_norm_gradients(program: Program) -> None:
    places = [place for place, op in enumerate(program.ops) if op.primitive is NormGradient]
    if not places:
        return
    search, dropped = _Search(program), set()
    for place in places:
        if (found := search.gated(place)) is not None:
            dropped.add(found[0])
            program.ops[place] = found[1]
    program.ops = [op for place, op in enumerate(program.ops) if place not in dropped]
    if dropped:
        drop_dead_code(program)  # the copy that a clamp in place kept for its gradient


class _Search:
    def __init__(self, program: Program) -> None:
        self.program, self.uses = program, Uses(program)

    def maker(self, window: Operand, *primitives: type) -> int | None:
        """The place of the only operation that writes the window's buffer, if that is its first output as it is."""
        if not isinstance(window, Window) or len(writers := self.uses.writers[window.buffer]) != 1:
            return None
        op = self.program.ops[writers[0]]
        if op.primitive not in primitives or op.pinned or not self.program.is_whole(op.outputs[0]):
            return None
        return writers[0] if actual(op.outputs[0]) == actual(window) else None

    def norm_behind(self, saved: Operand, relu: bool) -> int | None:
        """The norm whose output has the same gradient under the activation as `saved` has."""
        while (place := self.maker(saved, Copy, *([Relu] if relu else []))) is not None:
            call = self.program.ops[place].call
            if (call.inputs[0].shape, call.inputs[0].dtype) != (call.outputs[0].shape, call.outputs[0].dtype):
                return None
            saved = self.program.ops[place].inputs[0]
        return self.maker(saved, BatchNorm, GroupNorm)

    def gated(self, place: int) -> tuple[int, Op] | None:
        """For a norm's gradient: the place of the activation's before it, and the operation that does both."""
        ops, op = self.program.ops, self.program.ops[place]
        dy, x, weight, *statistics = op.inputs
        gate_place, scheme = self.maker(dy, ActivationBackward), op.call.params["scheme"]
        if gate_place is None or op.pinned or scheme.kind not in ("batch", "group"):
            return None
        assert isinstance(dy, Window)
        gate = ops[gate_place]
        (g, saved, *bounds), activation = gate.inputs, gate.call.params["of"]
        private = self.program.buffers[dy.buffer].role is Role.TEMPORARY and self.uses.readers[dy.buffer] == [place]
        alike = all((spec.shape, spec.dtype) == (dy.spec.shape, dy.spec.dtype) for spec in gate.call.inputs[:2])
        if not (private and alike and activation in (Relu, Hardtanh) and all(type(k) is Number for k in bounds)):
            return None
        if (norm_place := self.norm_behind(saved, activation is Relu)) is None:
            return None
        norm = ops[norm_place]
        if list(map(_key, (*norm.inputs[:2], *norm.outputs[1:]))) != list(map(_key, (x, weight, *statistics))):
            return None
        reads = [*[(y, norm_place) for y in (*op.inputs[1:], norm.inputs[2])], (g, gate_place)]
        if any(isinstance(y, Window) and self.uses.is_written(y.buffer, since, place) for y, since in reads):
            return None
        inputs = [
            (g, gate.call.inputs[0]),
            *zip(op.inputs[1:], op.call.inputs[1:], strict=True),
            (norm.inputs[2], norm.call.inputs[2]),
            *(list(zip(bounds, gate.call.inputs[2:], strict=True)) or [(None, None)] * 2),
        ]
        params = {"scheme": scheme, "stored": dy.spec.dtype}
        return gate_place, new_op(GatedNormGradient, inputs, params, op.outputs, op.position)


def _key(operand: Operand) -> Operand:
    return actual(operand) if isinstance(operand, Window) else operand
