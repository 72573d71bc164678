"""`bind`: the one door through which every operation passes.

`bind(primitive, inputs, params)` applies a primitive to `inputs`, with its `params` in the order of its signature:

1. If the thread has an interceptor, the call goes to `intercept`, and that is all.
2. It looks up the plan by the call's `signature`. For a new one it asks `_plan_for`.
3. It calls `plan.run(inputs)`, or under a graph mode `recorder.run(plan, inputs)`.
4. If gradients are on and an input has history, it makes a node by the plan's `Recipe`.

These steps decide nothing, and in Python they would be half the cost of a small operation. So they are native
(`native/bindings/dispatch.cpp`). In `pdb`, a step into `bind` arrives at whichever of those functions is Python.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol, cast

from danlu._core.modes import Mode, local
from danlu._core.nodes import Untracked, next_order
from danlu._core.plans import Cache, Inputs, Params, Plan, make_plan, plain_inputs
from danlu._core.primitive import BACKENDS, Primitive
from danlu._core.recipes import Recipe
from danlu._core.spec import Spec
from danlu._core.spent import mark_if_spent
from danlu._core.tensor import Tensor
from danlu._native import dispatch

plans = Cache()


def _plan_for(key: tuple[Any, ...], primitive: type[Primitive], inputs: Inputs, params: Params) -> Plan | Inputs:
    """The plan of a new signature, or the inputs with which `bind` should start again."""
    if (plain := plain_inputs(inputs)) is not inputs:
        return plain
    return plans.keep(key, make_plan(primitive, inputs, params))


def intercept(mode: Mode, primitive: type[Primitive], inputs: Inputs, params: Params, into: Tensor | None) -> Tensor:
    stages = mode.interceptors
    mode.interceptors = stages[:-1]
    try:
        return stages[-1](primitive, inputs, params, into)
    finally:
        mode.interceptors = stages


class _Bind(Protocol):
    def __call__(self, primitive: type[Primitive], inputs: Inputs, params: Params = (), /) -> Tensor: ...


bind: _Bind = dispatch.connect(
    mode=Mode,
    plan=Plan,
    recipe=Recipe,
    untracked=Untracked,
    local=local,
    cache=plans,
    plan_for=_plan_for,
    intercept=intercept,
    next_order=next_order,
    mark_if_spent=mark_if_spent,
)
# The same function, as type checkers see it for a primitive with several outputs.
bind_several = cast(Callable[..., tuple[Tensor, ...]], bind)


def empty(spec: Spec) -> Tensor:
    """An uninitialised tensor of a dense spec."""
    if (recorder := local.mode.recorder) is not None:
        return recorder.empty(spec)
    return BACKENDS[spec.device._backend].empty(spec)
