"""What is worked out once for all calls of one signature: whether they are deferred, and how they form a batch."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from danlu._core import dtypes, plans
from danlu._core.devices import META
from danlu._core.modes import local
from danlu._core.plans import Inputs, Params
from danlu._core.primitive import Call, Elementwise, Kind, Primitive
from danlu._core.recipes import Recipe, gradient_methods
from danlu._core.spec import Spec
from danlu._devices import batch_rules
from danlu._graph.autobatch.view_rules import VIEW_RULES
from danlu._native.autobatch import Signature
from danlu._ops.gathering import SparselyTrainedGather
from danlu._ops.products import Matmul

_LIMIT = 4096
_LARGE = 1 << 18  # bytes from which copying an operand into a batch costs more than the batch saves

Signatures = dict[Any, Signature | None]  # None for calls that run at once

_known: Signatures = {}


def _forget() -> None:
    _known.clear()
    for tape in local.mode.batching:
        if tape is not None and tape.recording is not None:
            tape.recording.signatures.clear()


dtypes.on_default_change.append(_forget)


class Sharing(IntEnum):
    """Whether calls must agree on an operand to be in one batch, as in `native/bindings/tape.h`."""

    NEVER, IF_REUSED, IF_MOST_USED, ALWAYS = range(4)


@dataclass(frozen=True, slots=True)
class Details:
    call: Call
    primitive: type[Primitive]
    params: Params
    rule: batch_rules.Rule | None  # None: the calls run one by one
    grad: bool  # whether gradients were on
    differentiable: bytes  # a flag for each output
    uniform: bool  # all inputs are tensors of one shape and dtype


def is_ordinary(spec: Any) -> bool:
    """Not sparse, on `meta`, batched by `vmap`, or of a shape that depends on values."""
    return isinstance(spec, Spec) and not spec.is_sparse and spec.device is spec.device._shown is not META


def may_write(primitive: type[Primitive]) -> bool:
    return bool(primitive.writes) or primitive.written is not Primitive.written


def describe(
    own: Signatures, key: Any, primitive: type[Primitive], inputs: Inputs, params: Params, needs: bytes
) -> Signature | None:
    """Check a call, so that a wrong shape raises at its line. `needs` flags the inputs that require grad.

    A tape keeps its `own` signatures, because its batches must not depend on what the cache drops meanwhile.
    """
    if (signature := _known.get(key, ...)) is ...:
        signature = _signature(plans.describe(primitive, inputs, params)[0], params, needs)
        if len(_known) >= _LIMIT:
            plans.drop_older_half(_known)
        _known[key] = signature
    own[key] = signature
    return signature


def _signature(call: Call, params: Params, needs: bytes) -> Signature | None:
    primitive = type(call.primitive)
    tensors = [spec for spec in dict.fromkeys(call.inputs) if spec is not None and not spec.is_number]
    view, specs = primitive.kind is Kind.VIEW, [*tensors, *call.outputs]
    if not tensors or call.written or "generator" in call.params or primitive.kind is Kind.SPARSE:
        return None
    if not all(map(is_ordinary, specs)) or (view and primitive not in VIEW_RULES):
        return None
    rule = VIEW_RULES[primitive] if view else batch_rules.rule_for(call)
    if primitive.draws_random or primitive is SparselyTrainedGather:  # each call has its own key, or sparse gradient
        rule = None
    if not all(spec.numel and spec.device is specs[0].device and spec.ndim < 32 for spec in specs):
        rule = None
    uniform = len({(spec.shape, spec.dtype) for spec in tensors}) == 1
    if rule is not None and isinstance(call.primitive, Elementwise) and uniform and tensors[0].ndim:
        rule = _as_it_is
    uniform = uniform and all(spec is not None and not spec.is_number for spec in dict.fromkeys(call.inputs))
    flags = _differentiable(call, needs)
    details = Details(call, primitive, params, rule, local.mode.grad, flags, uniform)
    sharing = bytes(len(needs)) if rule is None else _sharing(call)
    cheap = view or primitive.kind is Kind.ELEMENTWISE
    traced = not view and (rule is None or not all(spec.dtype._differentiable for spec in tensors))
    return Signature(details, call.outputs, flags, sharing, call.single, view, merges=cheap, traced=traced)


def _as_it_is(batch: batch_rules.Batch) -> Any:
    return batch.bind(batch.inputs)


def _differentiable(call: Call, needs: bytes) -> bytes:
    """Which outputs require grad."""
    tracked = local.mode.grad and any(needs) and gradient_methods(type(call.primitive))
    numbers = Recipe(call, tuple(map(bool, needs))).differentiable if tracked else ()
    return bytes(number in numbers for number in range(len(call.outputs)))


def _sharing(call: Call) -> bytes:
    """Numbers and weights keep groups apart, so that each layer gets one product with its own weight."""
    weights = batch_rules.WEIGHTS.get(type(call.primitive), ())

    def of(position: int, spec: Spec | None) -> Sharing:
        if spec is None:
            return Sharing.NEVER
        if spec.is_number or spec.nbytes >= _LARGE:
            return Sharing.ALWAYS
        if isinstance(call.primitive, Matmul) and spec.ndim == 2:
            return Sharing.IF_MOST_USED
        return Sharing.IF_REUSED if position in weights else Sharing.NEVER

    if call.primitive.variadic and not weights:  # there may be thousands
        return bytes(map({spec: of(0, spec) for spec in set(call.inputs)}.__getitem__, call.inputs))
    return bytes(of(position, spec) for position, spec in enumerate(call.inputs))
