"""Elementwise calls done by the kernel before them: the first few in its registers, and the rest while in L1."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from enum import Enum
from typing import Any

from danlu._core import dtypes
from danlu._core.primitive import Call
from danlu._core.spec import Spec
from danlu._devices.cpu.backend import Step, choice_for, lies_as, rule
from danlu._devices.cpu.chains import native_chain, walk_of
from danlu._native import chain, elementwise
from danlu._ops.convolution import Convolution, ConvolutionTranspose
from danlu._ops.fused import Finished, GatedNormGradient, Link
from danlu._ops.norm_primitives import Norm, NormGradient
from danlu._ops.products import Linear, Matmul, OuterSum

_SHORTEST_ROW = 16  # Some kernels finish a row at a time.


def columns_of(call: Call, result: Spec) -> int | None:
    """None unless the call's kernel takes an epilogue and writes its first output as `result`. Then the length of the
    rows, along which an operand may repeat; 0 if none may."""
    step = choice_for(call)
    if not isinstance(step, Step) or not call.outputs or call.into or not chain.takes_epilogue(step.kernel):
        return None
    if not lies_as((step.outputs or call.outputs)[0], result) or not result.numel or not result.ndim:
        return None
    primitive = call.primitive
    if isinstance(primitive, (Norm, NormGradient, GatedNormGradient)):
        if not (trailing := call.params["scheme"].trailing):
            return 0
        columns = math.prod(trailing)
    elif isinstance(primitive, (Convolution, ConvolutionTranspose)) and result.is_channels_last:
        columns = result.shape[1]
    elif isinstance(primitive, (Linear, Matmul, OuterSum)) and result.is_contiguous:
        columns = result.shape[-1]
    else:
        return None
    return columns if columns >= _SHORTEST_ROW else None


class _Form(Enum):
    """How an operand lies beside the result. The values are its strides in a tail."""

    WHOLE = (1, 0)
    ROW = (0, 1)
    SCALAR = (0, 0)
    NUMBER = ()


def _form(spec: Spec, result: Spec) -> _Form:
    if spec.is_number:
        return _Form.NUMBER
    return _Form.WHOLE if spec.numel == result.numel else _Form.SCALAR if spec.numel == 1 else _Form.ROW


def head_of(links: Sequence[Link], inputs: Sequence[Spec | None], needed: Sequence[int]) -> tuple[int, dict[str, Any]]:
    """The last link that is done in registers, and the fields of the native epilogue that do so. The results of the
    links `needed` must not be lost."""
    result = links[0].call.outputs[0]
    if result.dtype not in (dtypes.float32, dtypes.float64):
        return 0, {}
    uses = Counter([*[k for link in links[1:] for k in link.operands], *[~link for link in needed]])

    def others(number: int, loop: str, *forms: _Form) -> list[int] | None:
        """The inputs with which link `number` applies `loop` to the result before it, if they have these forms."""
        if number == len(links) or uses[~(number - 1)] != 1:
            return None
        link, step = links[number], walk_of(links[number])
        if step.loop != loop or step.lanes is not result.dtype or link.call.outputs[0].dtype is not result.dtype:
            return None
        operands: list[Any] = [link.operands[k] for k in step.operands if isinstance(k, int)]
        if loop in ("add", "mul") and operands[-1] == ~(number - 1):
            operands.reverse()
        if len(operands) != 1 + len(forms) or operands[0] != ~(number - 1) or any(k < 0 for k in operands[1:]):
            return None
        specs: list[Any] = [inputs[k] for k in operands[1:]]
        fits = all(spec.is_number or spec.dtype is result.dtype for spec in specs)
        return operands[1:] if fits and tuple(_form(spec, result) for spec in specs) == forms else None

    last, fields = 0, dict[str, Any]()
    if (scale := others(1, "mul", _Form.ROW)) and others(2, "add", _Form.ROW):
        last, fields["scale"] = 1, scale[0]
    if shift := others(last + 1, "add", _Form.ROW):
        last, fields["shift"] = last + 1, shift[0]
    if residual := others(last + 1, "add", _Form.WHOLE):
        last, fields["residual"] = last + 1, residual[0]
    if others(last + 1, "relu") is not None:
        last, fields["relu"] = last + 1, True
    if bounds := others(last + 1, "clamp", _Form.NUMBER, _Form.NUMBER):
        last, (fields["low"], fields["high"]) = last + 1, bounds
    return last, fields


@rule(Finished)
def _finished(call: Call) -> Step | None:
    links, kept, count, result = call.params["links"], call.params["kept"], len(call.inputs), call.outputs[0]
    first: Call = links[0].call
    step = choice_for(first)
    if not isinstance(step, Step):
        return None
    own_inputs, own_outputs = len(first.inputs), len(first.outputs)
    last, head = head_of(links, call.inputs, kept)

    def operand(place: int, spec: Spec) -> elementwise.Operand:
        form = _form(spec, result)
        return elementwise.number(place) if spec.is_number else elementwise.tensor(place, spec.dtype._code, form.value)

    inputs = {place: operand(place, call.inputs[place]) for place in range(own_inputs, count)}
    inputs[~last] = operand(count, result)
    places = [0, *range(own_outputs, len(call.outputs))]
    outputs = [
        (link, operand(count + place, call.outputs[place]))
        for link, place in zip(kept, places, strict=True)
        if link != last
    ]
    arguments = [*range(own_inputs), *[-1] * step.absent, *range(count, count + own_outputs)]
    epilogue = chain.Epilogue(arguments, tail=native_chain(inputs, links, last + 1, outputs)[0], **head)
    return replace(
        step,
        kernel=epilogue.after(step.kernel),
        packed=step.packed and step.packed._replace(kernel=epilogue.after(step.packed.kernel)),
        outputs=[result, *(step.outputs or first.outputs)[1:], *call.outputs[own_outputs:]],
        absent=0,
    )
