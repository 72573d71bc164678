"""Rules for the optimizer steps."""

from __future__ import annotations

from danlu._core import dtypes
from danlu._core.primitive import Call
from danlu._core.spec import Spec
from danlu._devices.cpu.backend import Step, rule
from danlu._native import updates
from danlu._ops.updates import Update


@rule(*Update.__subclasses__())
def _update(call: Call) -> Step | None:
    primitive = call.primitive
    assert isinstance(primitive, Update)
    count, maximize, *options = call.params.values()
    numbers, tensors = call.inputs[: primitive.numbers()], call.inputs[primitive.numbers() :]
    dtype, *other_dtypes = {dtypes.widened(parameter.dtype) for parameter in tensors[:count]}
    if other_dtypes or not all(spec.is_number for spec in numbers):
        return None
    layouts = [parameter.like(dtype=dtype).ordered(parameter.order) for parameter in tensors[:count]]
    wanted: list[Spec] = layouts * (len(tensors) // count)
    scalars = slice(2 * count, (2 + primitive.scalar_lists) * count)
    scalar_dtype = dtypes.float64 if any(spec.dtype is dtypes.float64 for spec in tensors[scalars]) else dtypes.float32
    wanted[scalars] = [spec.like(dtype=scalar_dtype) for spec in tensors[scalars]]
    first, second, *_ = *options, False, False
    sizes = [layout.numel for layout in layouts]
    kernel = updates.update(primitive.name, dtype._code, scalar_dtype._code, sizes, maximize, first, second)
    return kernel and Step(kernel, [*numbers, *wanted])
