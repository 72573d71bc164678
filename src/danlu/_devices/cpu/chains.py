"""Chains of elementwise calls on the block interpreter."""

from __future__ import annotations

from collections.abc import Sequence

from danlu._core import geometry
from danlu._core.geometry import Shape
from danlu._core.primitive import Call, Kind
from danlu._core.spec import Spec
from danlu._devices.cpu.backend import Step, choice_for, rule
from danlu._devices.cpu.walks import Constant, Walk, axes_of
from danlu._native import chain, elementwise
from danlu._ops.fused import Chain, FoldedNorm, Link, SummedChain, Total

# A link takes the interpreter's slots for each operand and its cast, and for its result, a cast and two copies.
MOST_SLOTS = 250


def slots_for(call: Call) -> int:
    """How much of `MOST_SLOTS` a call takes as a link; 0 if it cannot be one."""
    step = choice_for(call) if call.primitive.kind is Kind.ELEMENTWISE else None
    if not isinstance(step, Walk) or step.then is not None or not call.outputs[0].numel:
        return 0
    return 2 * len(step.operands) + 4


def walk_of(link: Link) -> Walk:
    step = choice_for(link.call)
    assert isinstance(step, Walk)
    return step


def native_chain(
    inputs: dict[int, elementwise.Operand],
    links: Sequence[Link],
    first: int,
    outputs: Sequence[tuple[int, elementwise.Operand]],
) -> tuple[chain.Chain, int]:
    """The links from `first` on. `inputs` has what they may read besides each other's results, by their operands, and
    `outputs` name links. Also gives the value that stands for the result of link 0."""
    walks = [walk_of(link) for link in links[first:]]
    constants = {k: None for step in walks for k in step.operands if isinstance(k, Constant)}
    keys: list[int | Constant | None] = [*inputs, *constants]
    values = {key: value for value, key in enumerate(keys)}
    base = len(values) - first
    values.update({~number: base + number for number in range(first, len(links))})
    translated = [
        chain.Link(
            step.loop,
            step.lanes._code,
            [values[k if isinstance(k, Constant) else link.operands[k]] for k in step.operands],
            link.call.outputs[0].dtype._code,
        )
        for link, step in zip(links[first:], walks, strict=True)
    ]
    operands = [*inputs.values(), *[elementwise.constant(k.value) for k in constants]]
    return chain.Chain(operands, translated, [(values[~link], output) for link, output in outputs]), base


def _total_strides(total: Total, shape: Shape, output: Spec) -> Shape:
    kept = iter([stride for size, stride in zip(output.shape, output.strides, strict=True) if size > 1])
    return tuple(0 if dim in total.dims or size == 1 else next(kept) for dim, size in enumerate(shape))


@rule(Chain, SummedChain)
def _chain(call: Call) -> Step:
    frame, kept, total, count = call.params["frame"], call.params["kept"], call.params["total"], len(call.inputs)
    tensors = {place: spec for place, spec in enumerate((*call.inputs, *call.outputs)) if not spec.is_number}
    strides = [
        _total_strides(total, frame.shape, spec)
        if place == count + len(kept)
        else geometry.expanded_strides(spec.shape, spec.strides, frame.shape)
        for place, spec in tensors.items()
    ]
    axes = axes_of(frame.shape, [*strides, frame.strides])
    ports = {
        place: elementwise.tensor(place, spec.dtype._code, [axis.strides[number] for axis in axes])
        for number, (place, spec) in enumerate(tensors.items())
    }
    inputs = {place: ports.get(place) or elementwise.number(place) for place in range(count)}
    outputs = [(link, ports[count + number]) for number, link in enumerate(kept)]
    plan, base = native_chain(inputs, call.params["links"], 0, outputs)
    closing = total and chain.Total(base + total.link, ports[count + len(kept)], total.divisor)
    return Step(plan.kernel([axis.size for axis in axes], closing))


@rule(FoldedNorm)
def _folded_norm(call: Call) -> Step:
    code = call.outputs[0].dtype._code
    inputs = [
        elementwise.constant(neutral) if spec is None else elementwise.tensor(place, spec.dtype._code, spec.strides)
        for place, (spec, neutral) in enumerate(zip(call.inputs, (1, 0, 0, 1), strict=True))
    ]
    weight, bias, mean, variance, eps, padded, deviation, scale, offset, shift = range(10)
    formula = {
        "add": [variance, eps],
        "sqrt": [padded],
        "div": [weight, deviation],
        "mul": [mean, scale],
        "sub": [bias, offset],
    }
    links = [chain.Link(loop, code, operands, code) for loop, operands in formula.items()]
    outputs = [(scale, elementwise.tensor(4, code, [1])), (shift, elementwise.tensor(5, code, [1]))]
    plan = chain.Chain([*inputs, elementwise.constant(call.params["eps"])], links, outputs)
    return Step(plan.kernel(call.outputs[0].shape))
