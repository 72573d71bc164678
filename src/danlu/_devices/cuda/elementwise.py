"""An elementwise primitive, or a fused chain of them, as one kernel that is generated from their `compute` methods."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from danlu._core import dtypes, geometry
from danlu._core.devices import CPU
from danlu._core.primitive import Call, Elementwise
from danlu._core.primitives import Copy, Fill
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor
from danlu._devices.cuda.formulas import Formula, Term, Untraceable
from danlu._devices.cuda.launching import C_TYPES
from danlu._devices.cuda.memory import allocate
from danlu._devices.cuda.rules import FLOATS, Prepared, Staged, rule
from danlu._ops.fused import Chain, Link


@rule(Elementwise, Copy, Fill)
def elementwise(call: Call) -> Staged | None:
    if not call.single:
        return None
    link = Link(call, tuple([None if spec is None else place for place, spec in enumerate(call.inputs)]))
    try:
        return _kernel(call, [link], [0])
    except (Untraceable, TypeError):  # the second from an operator that terms do not have
        return None


@rule(Chain)
def chain(call: Call) -> Staged:
    """Each link has a kernel of its own, so all can be traced."""
    return _kernel(call, call.params["links"], call.params["kept"])


def _traced(formula: Formula, call: Call, operands: Sequence[Term | None]) -> Term:
    """The result of one call, as it would be read back from its output."""
    wanted = [spec and (own or spec.dtype) for spec, own in zip(call.inputs, call.operand_dtypes, strict=True)]
    stored, kinds = call.outputs[0].dtype, {*wanted} - {dtypes.bool, None}
    if isinstance(call.primitive, Fill) and stored in FLOATS and kinds <= {dtypes.int64}:
        kinds = {dtypes.float64}
    if not (kinds and kinds <= {*FLOATS} and stored in (*FLOATS, dtypes.bool)):
        raise Untraceable
    formula.real = dtypes.float64 if dtypes.float64 in kinds else dtypes.float32
    terms = [
        None if x is None else formula.term(x.name, own is dtypes.bool) for x, own in zip(operands, wanted, strict=True)
    ]
    return formula.stored(call.primitive.compute(formula, *terms, **call.params), stored)


def _kernel(call: Call, links: Sequence[Link], kept: Sequence[int]) -> Staged:
    """The call's outputs are the results of the links `kept`."""
    present: dict[int, Spec] = {place: spec for place, spec in enumerate(call.inputs) if spec is not None}
    if not all(spec.dtype in C_TYPES for spec in present.values()):
        raise Untraceable
    numbers = [place for place, spec in present.items() if spec.device is CPU]
    tensors = [place for place, spec in present.items() if spec.device is not CPU]
    formula = Formula(dtypes.float32)
    values = {place: formula.argument(0) for place in numbers}
    values |= {place: formula.read(operand) for operand, place in enumerate(tensors, len(kept))}
    for number, link in enumerate(links):
        values[~number] = _traced(formula, link.call, [None if k is None else values[k] for k in link.operands])
    for operand, number in enumerate(kept):
        formula.write(operand, values[~number])
    first, specs = call.outputs[0], [*call.outputs, *[present[place] for place in tensors]]
    walks = [(spec.dtype, geometry.expanded_strides(spec.shape, spec.strides, first.shape)) for spec in specs]
    (kernel, sizes), count = formula.kernel(first.shape, walks), first.numel

    def launch(prepared: Prepared, table: Any, inputs: tuple[Any, ...], *into: Tensor) -> Any:
        outputs = into or tuple(map(allocate, call.outputs))
        kernel(count, count, *outputs, *[inputs[place] for place in tensors], *sizes, table, *prepared.numbers)
        return outputs[0] if call.single else outputs

    return Staged(lambda inputs: Prepared([float(inputs[place]) for place in numbers]), launch)
