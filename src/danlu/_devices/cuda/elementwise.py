"""Elementwise primitives and optimizer steps, each as one kernel that is generated from its `compute`."""

from __future__ import annotations

from typing import Any

from danlu._core import arrays, dtypes, geometry
from danlu._core.devices import CPU
from danlu._core.primitive import Call, Elementwise, Runner
from danlu._core.primitives import Copy, Fill
from danlu._core.tensor import Tensor
from danlu._devices.cuda.formulas import Formula, Untraceable
from danlu._devices.cuda.launching import C_TYPES
from danlu._devices.cuda.memory import allocate
from danlu._devices.cuda.rules import FLOATS, rule
from danlu._ops.updates import Update


@rule(Elementwise, Copy, Fill)
def elementwise(call: Call) -> Runner | None:
    present = [(position, spec) for position, spec in enumerate(call.inputs) if spec is not None]
    wanted = {position: call.operand_dtypes[position] or spec.dtype for position, spec in present}
    output, kinds = call.outputs[0], {*wanted.values()} - {dtypes.bool}
    if isinstance(call.primitive, Fill) and output.dtype in FLOATS and kinds <= {dtypes.int64}:
        kinds = {dtypes.float64}
    if not (call.single and kinds and kinds <= {*FLOATS} and output.dtype in (*FLOATS, dtypes.bool)):
        return None
    if not all(spec.dtype in C_TYPES for _, spec in present):
        return None
    formula = Formula(dtypes.float64 if dtypes.float64 in kinds else dtypes.float32)
    numbers = [position for position, spec in present if spec.device is CPU]
    tensors = [position for position, spec in present if spec.device is not CPU]
    terms: list[Any] = [None] * len(call.inputs)
    for position in numbers:
        terms[position] = formula.argument(0, wanted[position] is dtypes.bool)
    for operand, position in enumerate(tensors, 1):
        terms[position] = formula.read(operand, wanted[position] is dtypes.bool)
    try:
        formula.write(0, call.primitive.compute(formula, *terms, **call.params))
    except (Untraceable, TypeError):  # the second from an operator that terms do not have
        return None
    specs = [output, *[call.inputs[position] for position in tensors]]
    walks = [(spec.dtype, geometry.expanded_strides(spec.shape, spec.strides, output.shape)) for spec in specs]
    (kernel, sizes), count = formula.kernel(output.shape, walks), output.numel

    def run(inputs: tuple[Any, ...], into: Tensor | None = None) -> Tensor:
        y = allocate(output) if into is None else into
        kernel(count, count, y, *[inputs[p] for p in tensors], *sizes, *[float(inputs[p]) for p in numbers])
        return y

    return run


@rule(Update)
def update(call: Call) -> Runner | None:
    """A kernel for each parameter. The step counts stay on the host, which works out what depends on them alone."""
    primitive, count = call.primitive, call.params["count"]
    assert isinstance(primitive, Update)
    first, options = primitive.numbers(), call.params | {"count": 1}
    scalars = range(2, 2 + primitive.scalar_lists)
    rows = [call.inputs[first + number :: count] for number in range(count)]
    tensors = [column for column in range(len(rows[0])) if column not in scalars]
    if any(row[column].device is not CPU or row[column].dtype._narrow for row in rows for column in scalars):
        return None
    kernels: dict[tuple[Any, ...], Any] = {}

    def traced(numbers: Any, counts: list[Any], real: dtypes.dtype) -> tuple[Formula, str, list[Any]]:
        formula, after = Formula(real, numbers_vary=True), [value.copy() for value in counts]
        terms = [formula.read(operand) for operand in range(len(tensors))]
        primitive.compute(formula, *numbers, *terms[:2], *after, *terms[2:], **options)
        for operand in (0, *range(2, len(terms))):
            formula.write(operand, terms[operand])
        return formula, "".join(formula.lines), after

    def run(inputs: tuple[Any, ...]) -> tuple[()]:
        traces = {}  # parameters that have taken as many steps share one
        for number, specs in enumerate(rows):
            own = inputs[first + number :: count]
            counts, real = [arrays.window(own[column]) for column in scalars], dtypes.widened(specs[0].dtype)
            if (key := (real, *[value.item() for value in counts])) not in traces:
                traces[key] = traced(inputs[:first], counts, real)
            formula, text, after = traces[key]
            if (specs, text) not in kernels:
                walks = [(specs[column].dtype, specs[column].strides) for column in tensors]
                kernels[specs, text] = formula.kernel(specs[0].shape, walks)
            kernel, sizes = kernels[specs, text]
            kernel(specs[0].numel, specs[0].numel, *[own[column] for column in tensors], *sizes, *formula.numbers)
            for value, new in zip(counts, after, strict=True):
                value[...] = new
        return ()

    return run
