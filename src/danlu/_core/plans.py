"""The work that is done once for each signature: checking, inferring, and choosing how to run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, ClassVar

import numpy as np

from danlu._core import arrays, dtypes, sparse
from danlu._core.devices import CPU, device
from danlu._core.primitive import BACKENDS, Call, Primitive, Runner, View
from danlu._core.private_layout import pinned, publish
from danlu._core.recipes import Recipes, gradient_methods
from danlu._core.spec import NUMBERS, Spec, Unknown
from danlu._core.tensor import Tensor
from danlu._native.dispatch import view_runner

Inputs = tuple[Any, ...]
Params = tuple[Any, ...]


class Plan:
    """How to run one signature, and how to differentiate it."""

    __slots__ = ("bare", "call", "differentiable", "form", "issued", "recipes", "run")

    def __init__(self, call: Call, run: Runner, issued: Call | None = None) -> None:
        self.call, self.bare = call, run
        self.issued = issued  # the call as its back end got it; None for views and sparse calls
        self.form: Any = None  # the recorder's notes
        self.run = run if _instrument is None else _instrument(call, run)
        self.recipes = Recipes(call)
        self.differentiable = bool(gradient_methods(type(call.primitive))) and any(
            isinstance(output, Spec) and output.dtype._differentiable for output in call.outputs
        )


def drop_older_half(cache: dict[Any, Any]) -> None:
    for old in list(cache)[: len(cache) // 2]:
        cache.pop(old, None)


class Cache(dict[tuple[Any, ...], Plan]):
    """Plans by signature. All such caches share one limit: alone, that of writes would go on filling for hours."""

    LIMIT = 8192
    every: ClassVar[list[Cache]] = []

    def __init__(self) -> None:
        self.every.append(self)
        dtypes.on_default_change.append(self.clear)  # promotion depends on it

    def keep(self, key: tuple[Any, ...], plan: Plan) -> Plan:
        if sum(map(len, self.every)) >= self.LIMIT:
            for cache in self.every:
                drop_older_half(cache)
        self[key] = plan
        return plan


_instrument: Callable[[Call, Runner], Runner] | None = None


def instrument(wrapper: Callable[[Call, Runner], Runner] | None) -> None:
    """Run every plan through `wrapper(call, run)`, or with None bare again."""
    global _instrument
    _instrument = wrapper
    for cache in Cache.every:
        for plan in list(cache.values()):
            plan.run = plan.bare if wrapper is None else wrapper(plan.call, plan.bare)


def is_instrumented() -> bool:
    return _instrument is not None


def plain_inputs(inputs: Inputs) -> Inputs:
    """`inputs` itself, unless NumPy's values or subclasses of Python's numbers had to be replaced."""
    plain = tuple(map(_plain, inputs))
    return inputs if all(a is b for a, b in zip(plain, inputs, strict=True)) else plain


def _plain(value: Any) -> Any:
    if value is None or type(value) in NUMBERS or isinstance(value, Tensor):
        return value
    if isinstance(value, (np.number, np.bool_)):
        return value.item()
    if isinstance(value, np.ndarray):
        return arrays.copy_of(value)
    for kind in (int, float, complex):
        if isinstance(value, kind):
            return kind(value)  # type: ignore[arg-type]
    if isinstance(value, Integral):  # a symbolic size
        return value
    raise TypeError(f"expected a tensor or a number, but got a {type(value).__name__}.")


def spec_of(value: Any) -> Any:
    """The spec of a tensor or a number; None for None."""
    value = _plain(value)
    if isinstance(value, Tensor):
        return value._spec
    return None if value is None else NUMBERS.get(type(value), NUMBERS[int])


def describe(primitive: type[Primitive], inputs: Inputs, params: Params) -> tuple[Call, device]:
    """Check a call, and infer its outputs and its device."""
    instance, specs = primitive(), tuple(map(spec_of, inputs))
    named = dict(zip(primitive.param_names, params, strict=True))
    inferred = instance.infer(*[spec and spec.public for spec in specs], **named)
    single = isinstance(inferred, (Spec, Unknown))
    outputs = (inferred,) if single else tuple(inferred)
    if primitive.places_output:
        place = outputs[0].device
        for spec in filter(None, specs):
            place = place._joined(spec.device) or place
    else:
        place = _common_device(specs)
    outputs = tuple(Spec(o.shape, o.strides, o.dtype, place) if isinstance(o, Spec) else o for o in outputs)
    return Call(instance, specs, named, outputs, single), place


def _common_device(specs: Sequence[Spec | None]) -> device:
    # Scalars and indices on the CPU go wherever the others are.
    fixed = [
        spec for spec in filter(None, specs) if spec.device is not CPU or (spec.ndim and spec.dtype._differentiable)
    ]
    place = fixed[0].device if fixed else CPU
    for spec in fixed:
        joined = place._joined(spec.device)
        if joined is None:
            raise RuntimeError(f"the tensors are on '{place}' and on '{spec.device}'. Move them with .to(device).")
        place = joined
    return place


def make_plan(primitive: type[Primitive], inputs: Inputs, params: Params, into: Spec | None = None) -> Plan:
    call, place = describe(primitive, inputs, params)

    def again(inputs: Inputs, *target: Tensor) -> Any:
        return make_plan(primitive, inputs, params, *[x._spec for x in target]).bare(inputs, *target)

    if sparse.concerns(call, into):
        return Plan(call, sparse.plan(call))
    if isinstance(call.primitive, View):
        return Plan(call, _view_runner(call, call.primitive, again))
    issued = call if into is None else replace(call, outputs=(into,), into=True)
    place = place if into is None else into.device
    if place is CPU:  # a GPU also makes the copies that leave it
        place = next((spec.device for spec in call.inputs if spec and spec.device._backend == "cuda"), CPU)
    run = BACKENDS[place._backend].plan(issued)
    if written := call.written:
        run = _counting_writes(run, written)
    if any(spec is not None and spec.reported is not None for spec in (*call.inputs, into)):
        run = pinned(run, (*call.inputs, into), again)
    return Plan(call, run, issued)


def _counting_writes(run: Runner, written: Sequence[int]) -> Runner:
    """They count afterwards: until then, another thread may fill a cache from values that are half written."""

    def count(inputs: Inputs) -> None:
        for position in written:
            count_write(inputs[position])

    def run_and_count(inputs: Inputs, *into: Tensor) -> Any:
        try:
            result = run(inputs, *into)
            count(inputs)
        except BaseException:  # some may have happened, or Ctrl-C has come while they were counted
            count(inputs)
            raise
        return result

    return run_and_count


def count_write(x: Tensor) -> None:
    """Tell autograd and the caches that the values of `x` change."""
    x._clock.version += 1
    x._storage.writes += 1


def _view_runner(call: Call, view: View, again: Runner) -> Runner:
    source, *rest = call.inputs
    if source is None or source.is_number:
        raise TypeError("expected a tensor, but got a number.")
    specs = call.outputs
    if source.reported is not None:
        if not view.keeps_private or not all(spec.numel for spec in specs):
            return _publishing(again)
        source = source.viewed(source.shape, source.strides)
        actual = view.infer(source, *rest, **call.params)
        pairs = zip((actual,) if call.single else actual, specs, strict=True)
        specs = tuple(Spec(spec.shape, spec.strides, spec.dtype, spec.device, public) for spec, public in pairs)
    offsets = view.offsets(source, *rest, **call.params) or [0] * len(specs)
    if call.single:
        run = _one_view(specs[0], offsets[0], scaled=bool(rest))
    else:
        parts = [_one_view(spec, offset, scaled=False) for spec, offset in zip(specs, offsets, strict=True)]

        def run(inputs: Inputs) -> Any:
            return tuple([part(inputs) for part in parts])

    return run if call.inputs[0].reported is None else pinned(run, call.inputs, again)


def _publishing(again: Runner) -> Runner:
    def run(inputs: Inputs) -> Any:
        publish(inputs[0])
        return again(inputs)

    return run


def _one_view(spec: Spec, offset: int, scaled: bool) -> Runner:
    view = view_runner(spec, offset, scaled)

    def private_view(inputs: Inputs) -> Any:
        y = view(inputs)
        y._storage.private.note(y)
        return y

    return view if spec.reported is None else private_view
