"""`bind`: the one door through which every operation passes."""

from __future__ import annotations

from collections.abc import Callable
from typing import cast

from danlu._core.modes import Mode, local
from danlu._core.plans import Cache, Inputs, Params, make_plan, plain_inputs
from danlu._core.primitive import BACKENDS, Primitive
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor
from danlu._native import edges, presence, signature

plans = Cache()


def bind(primitive: type[Primitive], inputs: Inputs, params: Params = ()) -> Tensor:
    """Apply a primitive to `inputs`, with its `params` in the order of its signature."""
    mode = local.mode
    if mode.interceptors:
        return intercept(mode, primitive, inputs, params, None)
    key = signature(primitive, params, inputs)
    plan = plans.get(key)
    if plan is None:
        if (plain := plain_inputs(inputs)) is not inputs:
            return bind(primitive, plain, params)
        plan = plans.keep(key, make_plan(primitive, inputs, params))
    result: Tensor = plan.run(inputs) if mode.recorder is None else mode.recorder.run(plan, inputs)
    if mode.grad and plan.differentiable and (sources := edges(inputs)) is not None:
        plan.recipes[presence(sources)].record(mode, inputs, sources, result)
    return result


# The same function, as type checkers see it for a primitive with several outputs.
bind_several = cast(Callable[..., tuple[Tensor, ...]], bind)


def intercept(mode: Mode, primitive: type[Primitive], inputs: Inputs, params: Params, into: Tensor | None) -> Tensor:
    stages = mode.interceptors
    mode.interceptors = stages[:-1]
    try:
        return stages[-1](primitive, inputs, params, into)
    finally:
        mode.interceptors = stages


def empty(spec: Spec) -> Tensor:
    """An uninitialised tensor of a dense spec."""
    if (recorder := local.mode.recorder) is not None:
        return recorder.empty(spec)
    return BACKENDS[spec.device._backend].empty(spec)
