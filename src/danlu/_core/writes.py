"""`bind_into`: the half of `bind` that writes. It checks the write, counts it and rewrites history."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from danlu._core import devices, dtypes
from danlu._core.devices import CPU
from danlu._core.dispatch import bind, intercept
from danlu._core.modes import Mode, local
from danlu._core.nodes import Edge, Gradients, Node, Untracked, is_leaf_edge, move_retention, next_order
from danlu._core.plans import Cache, Inputs, Params, Plan, describe, make_plan, plain_inputs
from danlu._core.primitive import Kind, Primitive
from danlu._core.primitives import Copy, Fill, clone, full, strided_view
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor, alias
from danlu._native import edges, signature
from danlu._native.dispatch import recipe_for, record

_ELEMENTWISE = Kind.ELEMENTWISE
_plans = Cache()


def assign(target: Tensor, value: Any) -> Tensor:
    """Write a tensor or a number over `target`, broadcast and cast."""
    return bind_into(target, Copy if isinstance(value, Tensor) else Fill, (value,), (target._spec.public,))


def assign_result(target: Tensor, result: Tensor) -> Tensor:
    """Write the result of an operation over `target`, which must have its shape and be able to hold its dtype."""
    _check_fit(result._spec, target._spec)
    return assign(target, result)


def bind_into(target: Tensor, primitive: type[Primitive], inputs: Inputs, params: Params = ()) -> Tensor:
    """Apply a primitive with one output, and leave that in `target`."""
    mode = local.mode
    if mode.interceptors:
        return intercept(mode, primitive, inputs, params, target)
    operands = (*inputs, target)
    key = signature(primitive, params, operands)
    plan = _plans.get(key)
    if plan is None:
        if (plain := plain_inputs(inputs)) is not inputs:
            return bind_into(target, primitive, plain, params)
        if not _writes_directly(target._spec, primitive, inputs, params):
            return assign(target, bind(primitive, spared(inputs, target), params))
        plan = _plans.keep(key, make_plan(primitive, inputs, params, target._spec))
    storage = target._storage
    for x in inputs:
        if isinstance(x, Tensor) and (x._storage is storage or x._storage.foreign or storage.foreign):
            if x is target and primitive.kind is _ELEMENTWISE:
                continue
            inputs = _disentangled(inputs, target, primitive)
            if signature(primitive, params, (*inputs, target)) != key:
                return bind_into(target, primitive, inputs, params)
            break
    if mode.grad and (edges(operands) is not None or type(target._origin) is Untracked):
        _write_with_history(mode, plan, inputs, target)
    else:
        _write(mode, plan, inputs, target)
    return target


def _write(mode: Mode, plan: Plan, inputs: Inputs, target: Tensor) -> None:
    try:
        if mode.recorder is None:
            plan.run(inputs, target)
        else:
            mode.recorder.run(plan, inputs, target)
    finally:  # `count_write` without a call, at which Ctrl-C could leave the write uncounted
        target._clock.version += 1
        target._storage.writes += 1


def _check_fit(result: Spec, target: Spec) -> None:
    if result.shape != target.shape:
        raise RuntimeError(f"a result of shape {result.shape} cannot be written into a tensor of shape {target.shape}.")
    if not dtypes.can_cast(result.dtype, target.dtype):
        raise RuntimeError(f"a result of {result.dtype} cannot be written into a tensor of {target.dtype}.")


def _writes_directly(target: Spec, primitive: type[Primitive], inputs: Inputs, params: Params) -> bool:
    result = describe(primitive, inputs, params)[0].outputs[0]
    _check_fit(result, target)
    expanded = any(size > 1 and stride == 0 for size, stride in zip(target.shape, target.strides, strict=True))
    if expanded and target.numel and primitive is not Fill:
        raise RuntimeError("several elements of the written tensor share one memory location. Write to its clone().")
    if result.device._joined(target.device) not in (None, target.device):
        raise RuntimeError("under vmap, a batched value cannot be written into a tensor that is not batched as it is.")
    direct = primitive.kind is Kind.ELEMENTWISE or primitive.updates_first
    return direct and result.dtype is target.dtype and result.device is target.device


def _disentangled(inputs: Inputs, target: Tensor, primitive: type[Primitive]) -> Inputs:
    """`inputs`, with a copy for each that the write would change before it is read."""
    elementwise = primitive.kind is _ELEMENTWISE
    refuse = elementwise and (primitive is not Copy or inputs[0].shape == target.shape)  # `x[:] = x[0]` is allowed
    return tuple(
        clone(x) if isinstance(x, Tensor) and _clashes(x, target, elementwise or position == 0, refuse) else x
        for position, x in enumerate(inputs)
    )


def _clashes(x: Tensor, target: Tensor, in_step: bool, refuse: bool) -> bool:
    """Whether writing `target` could change elements of `x` before they are read."""
    a, b = x._spec, target._spec
    if a.is_sparse or b.is_sparse:
        return False
    if x._storage is target._storage:
        start, written = x._offset, target._offset
    elif a.device is CPU and b.device is CPU and x._storage.exposed and target._storage.exposed:
        start, written = x._storage.memory.address + x._offset, target._storage.memory.address + target._offset
    else:
        return False
    if start + a.byte_reach[1] <= written + b.byte_reach[0] or written + b.byte_reach[1] <= start + a.byte_reach[0]:
        return False
    same = a is b or (a.shape == b.shape and a.dtype is b.dtype and a.is_contiguous and b.is_contiguous)
    if same and start == written:
        return not in_step
    dense = all(spec.is_dense for spec in (a, b, a.public, b.public))  # in a private layout, channels interleave
    if refuse and dense and a.device._backend in ("cpu", "cuda") and x._storage is target._storage:
        raise RuntimeError("the input and the written tensor overlap in memory. Pass a clone() of the input.")
    return True


def spared(values: Sequence[Any], target: Tensor) -> tuple[Any, ...]:
    """`values`, with a copy for each that a node might save and a write to `target` would then spoil."""
    if not local.mode.grad or edges((*values, target)) is None:
        return tuple(values)
    return tuple(clone(x) if isinstance(x, Tensor) and x._clock is target._clock else x for x in values)


def check_writable(target: Tensor) -> None:
    """Refuse a write whose gradient could not be right. For callers that are recording gradients."""
    base = target._base
    if is_leaf_edge(target._edge) or (base is not None and is_leaf_edge(base._edge)):
        what = "a leaf" if base is None else "a view of a leaf"
        raise RuntimeError(
            f"{what} tensor that requires grad is being used in an in-place operation. "
            "Write to its clone(), or do it under `with torch.no_grad():`."
        )
    if type(target._origin) is Untracked and base is not None and base._edge is not None:
        raise RuntimeError(
            "a view that was taken with gradients off is being modified with gradients on. "
            "Take the view and write to it under the same mode."
        )


def _write_with_history(mode: Mode, plan: Plan, inputs: Inputs, target: Tensor) -> None:
    check_writable(target)
    sources = edges(inputs) if plan.differentiable else None
    if sources is None:
        _write(mode, plan, inputs, target)
        return rewrite_history(target, None, keeps_old=False)
    recipe, kept = recipe_for(plan, sources), list(inputs)
    for position in recipe.saved_inputs:
        if kept[position]._clock is target._clock:
            kept[position] = clone(kept[position])
    _write(mode, plan, inputs, target)
    result = alias(target)
    record(recipe, mode, tuple(kept), sources, result)
    rewrite_history(target, result._edge, keeps_old=result._edge is not None and any(x is target for x in inputs))


def rewrite_history(target: Tensor, edge: Edge | None, keeps_old: bool) -> None:
    """The values of `target` now come from `edge`, which `keeps_old` if it leads on to the history that they had."""
    base = target._base
    if base is not None and not _lies_within(target, base):  # the base has moved on, by `set_` or `resize_`
        base = target._origin = None
    old = target._edge if base is None else base._edge
    if old is None and edge is None:
        return
    if base is None and (keeps_old or old is None):
        new = edge
    else:
        new = (CopySlices(target if base is None else base, target, edge), 0)
    whole = target if base is None else base
    move_retention(old, new)
    whole._edge = new
    if base is not None:
        target._origin = (base, old)  # it follows its base from now on
        target._refresh_history()


def _lies_within(part: Tensor, base: Tensor) -> bool:
    shift = part._public_offset() - base._public_offset()
    (low, high), (start, end) = base._spec.public.byte_reach, part._spec.public.byte_reach
    return part._storage is base._storage and (start == end or low <= shift + start < shift + end <= high)


class CopySlices(Node):
    """A write to a part of `base`: the part's gradient goes to the written values, and the rest to the old ones."""

    def __init__(self, base: Tensor, part: Tensor, values: Edge | None) -> None:
        self._edges, self._outputs, self._order = (base._edge, values), (base._spec.public,), next_order()
        self._part = None if part is base else part._spec.public
        self._shift = part._public_offset() - base._public_offset()

    def _backward(self, grads: Gradients, needs: Sequence[bool] | None) -> Sequence[Tensor | None]:
        g, whole = grads[0], self._outputs[0]
        assert g is not None
        wants_old, wants_new = needs or [edge is not None for edge in self._edges]
        if self._part is None:
            return full(whole.formatted(devices.preserve_format), 0) if wants_old else None, g
        low, high = whole.byte_reach
        flat = g._spec.like(((high - low) // whole.dtype.itemsize,))
        buffer = full(flat, 0)
        assign(strided_view(buffer, whole, -low), g)
        part = strided_view(buffer, self._part, self._shift - low)
        if not wants_old:
            return None, part
        new = clone(part) if wants_new else None
        assign(part, 0)
        return strided_view(buffer, whole, -low), new
