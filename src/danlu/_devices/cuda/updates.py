"""Optimizer steps, as a kernel for each parameter that is generated from the primitive's `compute`."""

from __future__ import annotations

from typing import Any

from danlu._core import arrays, dtypes
from danlu._core.devices import CPU
from danlu._core.primitive import Call
from danlu._devices.cuda.formulas import Formula
from danlu._devices.cuda.rules import Prepared, Staged, rule
from danlu._ops.updates import Update


@rule(Update)
def update(call: Call) -> Staged | None:
    """The step counts stay on the host, which works out what depends on them alone. That may change the formula."""
    primitive, count = call.primitive, call.params["count"]
    assert isinstance(primitive, Update)
    first, options = primitive.numbers(), call.params | {"count": 1}
    scalars = range(2, 2 + primitive.scalar_lists)
    rows = [call.inputs[first + number :: count] for number in range(count)]
    tensors = [column for column in range(len(rows[0])) if column not in scalars]
    if any(row[column].device is not CPU or row[column].dtype._narrow for row in rows for column in scalars):
        return None
    formulas: dict[str, Formula] = {}  # by their text
    kernels: dict[tuple[Any, ...], Any] = {}

    def traced(settings: Any, counts: list[Any], real: dtypes.dtype, numbers: list[float]) -> tuple[Any, list[Any]]:
        """The formula's text, with where its own lie among the `numbers`, and the next counts."""
        formula, after = Formula(real, numbers_vary=True), [value.copy() for value in counts]
        terms = [formula.term(formula.read(operand).name) for operand in range(len(tensors))]
        primitive.compute(formula, *settings, *terms[:2], *after, *terms[2:], **options)
        for operand in (0, *range(2, len(terms))):
            formula.write(operand, terms[operand])
        formulas.setdefault(text := "".join(formula.lines), formula)
        numbers += formula.numbers
        return (text, len(numbers) - len(formula.numbers), len(numbers)), after

    def prepare(inputs: tuple[Any, ...]) -> Prepared:
        numbers: list[float] = []
        choices, traces = [], {}  # parameters that have taken as many steps share a trace
        for number, specs in enumerate(rows):
            counts = [arrays.window(inputs[first + number + column * count]) for column in scalars]
            real = dtypes.widened(specs[0].dtype)
            if (key := (real, *[value.item() for value in counts])) not in traces:
                traces[key] = traced(inputs[:first], counts, real, numbers)
            choice, after = traces[key]
            choices.append(choice)
            for value, new in zip(counts, after, strict=True):
                value[...] = new
        return Prepared(numbers, choices)

    def launch(prepared: Prepared, table: Any, inputs: tuple[Any, ...]) -> tuple[()]:
        for number, (specs, (text, start, end)) in enumerate(zip(rows, prepared.choices, strict=True)):
            if (specs, text) not in kernels:
                walks = [(specs[column].dtype, specs[column].strides) for column in tensors]
                kernels[specs, text] = formulas[text].kernel(specs[0].shape, walks)
            (kernel, sizes), size = kernels[specs, text], specs[0].numel
            own = [inputs[first + number + column * count] for column in tensors]
            kernel(size, size, *own, *sizes, None if table is None else table + 8 * start, *prepared.numbers[start:end])
        return ()

    return Staged(prepare, launch)
