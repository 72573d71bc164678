"""LU, Cholesky and what is solved with them, for real matrices. Operands are read with the strides that they have."""

from __future__ import annotations

import math
from typing import Any

from danlu._core import dtypes, geometry
from danlu._core.arrays import window
from danlu._core.primitive import Call, Primitive, Runner
from danlu._core.spec import Spec
from danlu._devices.cpu.backend import Step, rule, runner
from danlu._devices.cpu.products import in_dtype
from danlu._native import linalg
from danlu._native.linalg import Task
from danlu._ops.linalg.cholesky import Cholesky, CholeskySolve
from danlu._ops.linalg.determinants import Det, Slogdet
from danlu._ops.linalg.lu import LuFactor
from danlu._ops.linalg.matrices import Fallible
from danlu._ops.linalg.solving import Inverse, Solve, SolveTriangular

_TASKS: dict[type[Primitive], Task] = {
    LuFactor: Task.LU,
    Det: Task.DETERMINANT,
    Slogdet: Task.LOG_DETERMINANT,
    Inverse: Task.INVERSE,
    Solve: Task.SOLVE,
    SolveTriangular: Task.SOLVE_TRIANGULAR,
    Cholesky: Task.CHOLESKY,
    CholeskySolve: Task.SOLVE_CHOLESKY,
}


@rule(*_TASKS)
def _eliminate(call: Call) -> Step | Runner | None:
    task, params, real = _TASKS[type(call.primitive)], call.params, dtypes.widened(call.inputs[0].dtype)
    inputs = [in_dtype(spec, real) for spec in call.inputs]
    a, b = (inputs[1], inputs[0]) if task is Task.SOLVE_CHOLESKY else (inputs[0], inputs[-1])
    batch = geometry.broadcast(a.shape[:-2], b.shape[:-2])
    # Where b has the larger batch, the kernel would repeat its work, and write more of `info` than there is.
    factors_again = task is Task.SOLVE and math.prod(batch) != math.prod(a.shape[:-2])
    if not (a.numel and b.numel and params.get("pivot", True)) or factors_again:
        return None

    def strides(spec: Spec) -> geometry.Shape:
        return *geometry.expanded_strides(spec.shape[:-2], spec.strides[:-2], batch), *spec.strides[-2:]

    sides = b.shape[-1] if len(inputs) == 2 or task is Task.INVERSE else 0
    (rows, columns), upper, unit = a.shape[-2:], params.get("upper", False), params.get("unit", False)
    kernel = linalg.eliminate(task, real._code, batch, rows, columns, sides, strides(a), strides(b), upper, unit)
    if kernel is None:
        return None
    step = Step(kernel, inputs, [y.like(dtype=real) if y.dtype.is_floating_point else y for y in call.outputs])
    if isinstance(call.primitive, Fallible) and params["check"]:
        return _checking(runner(call, step), call.primitive)
    return step


def _checking(run: Runner, primitive: Fallible) -> Runner:
    def checked(inputs: tuple[Any, ...]) -> Any:
        results = run(inputs)
        primitive.check(window(results[-1]))
        return results

    return checked
