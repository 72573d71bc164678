"""Runs each call that goes to a kernel on the array reference too, from the same inputs, and compares the two.

Comparing call by call keeps the rounding of one kernel from growing in the next.
"""

import contextlib
import re
from dataclasses import dataclass, field
from unittest import mock

import numpy as np

import danlu
from danlu._core.arrays import copy_of, window
from danlu._core.dispatch import plans
from danlu._core.primitive import BACKENDS
from danlu._core.tensor import Tensor
from danlu._devices import array
from danlu._devices.cpu.backend import Step, choice_for
from danlu._ops.attention import Attention
from danlu._ops.convolution import ConvolutionWeight
from danlu._ops.fused import Finished
from danlu._ops.int8 import Int8Product
from danlu._ops.sorting import Topk, UnstableSort
from support.compare import flatten
from support.kernel_cases.families import rule_module

REFUSALS = (RuntimeError, IndexError, ValueError, OverflowError, MemoryError)
_ROUNDING = {danlu.float64: 1e-9, danlu.complex128: 1e-9, danlu.float16: 4e-3, danlu.bfloat16: 2e-2}
# The rules whose kernels make each result from a few elements. The others sum many, in an order of their own.
_POINTWISE = {"elementwise", "special", "walks", "joining", "sorting", "dropout"}
_HUGE = 1e4
# Their formulas have several steps, which one order, or a fused multiply-add, keeps from overflowing.
_OVERFLOWING = ("backward", "add_scaled", "addcmul", "addcdiv", "lerp")


@dataclass
class Reached:
    primitives: set = field(default_factory=set)
    kernels: set = field(default_factory=set)  # their `repr`, which names the C++ class


@contextlib.contextmanager
def shadowed():
    backend, reached = BACKENDS["cpu"], Reached()
    plain = backend.plan

    def plan(call):
        step = choice_for(call)
        return _shadow(call, step, plain(call), reached) if isinstance(step, Step) else plain(call)

    plans.clear()
    try:
        with mock.patch.object(backend, "plan", plan):
            yield reached
    finally:
        plans.clear()


def _outcome(call, run, inputs, into):
    """The results and the written inputs, or the refusal."""
    try:
        result = run(inputs, *into)
    except REFUSALS as error:
        return error, None
    return result, [x for x in flatten([result, [inputs[position] for position in call.written]]) if x is not None]


def _shadow(call, step, kernel, reached):
    reference = array.plan(call)

    def run(inputs, *into):
        changed = [*into, *[inputs[position] for position in call.written]]
        copies = {id(x): copy_of(window(x)) for x in changed if x is not None}
        given = [_values(x) for x in inputs if x is not None]
        twins = tuple(copies.get(id(x), x) for x in inputs)
        packs = step.packed is not None and not inputs[1]._storage.exposed and not changed
        # A kernel goes first, so that it meets even what the reference cannot digest.
        outcomes = [] if changed else [_outcome(call, kernel, inputs, into) for _ in range(3 if packs else 1)]
        wanted, expected = _outcome(call, reference, twins, [copies[id(x)] for x in into])
        for result, found in outcomes or [_outcome(call, kernel, inputs, into)]:
            where = f"{call.primitive.name} of {[getattr(x, '_spec', x) for x in inputs]}, with {call.params}"
            if found is None:
                assert expected is None, f"only the kernel raises {result!r} for {where}"
                raise result
            if expected is None:  # Only absurd settings may be too much for it.
                assert not isinstance(wanted, IndexError) and _absurd(call), f"only NumPy raises {wanted!r} for {where}"
            else:
                _compare(call, given, found, expected, where)
        reached.primitives.add(type(call.primitive))
        reached.kernels.update(map(repr, [step.kernel, *(step.packed[:2] if packs else ())]))
        return result

    return run


def _absurd(call):
    return any(len(digits) >= 10 for digits in re.findall(r"(?<![.\d])\d+", str(call.params)))


def _values(x):
    values = window(x) if isinstance(x, Tensor) else np.asarray(x)
    return values.astype(np.float64 if values.dtype.kind in "fV" else values.dtype)


def _compare(call, given, found, expected, where):
    primitive = type(call.primitive)
    floats = [x for x in given if x.dtype.kind in "fc"]
    finite = all(np.isfinite(x).all() for x in floats)
    largest = max([np.abs(x[np.isfinite(x)]).max(initial=0) for x in floats], default=0)
    pointwise = rule_module(primitive) in _POINTWISE
    assert [(x.shape, x.dtype) for x in found] == [(x.shape, x.dtype) for x in expected], where
    if largest > _HUGE and not pointwise:
        return  # Whether a sum overflows, and what cancels in it, depends on its order.
    loose = not finite and _zeros_are_optional(call, given)
    if not finite and issubclass(primitive, Attention):  # A row of NaN has no statistics.
        found, expected = found[:1], expected[:1]
    if primitive in (Topk, UnstableSort):  # Equal values may come in any order.
        chosen = np.take_along_axis(np.atleast_1d(given[0]), np.atleast_1d(_values(found[1])), call.params["dim"])
        np.testing.assert_array_equal(chosen, _values(found[0]), where)
        found, expected = found[:1], expected[:1]
    if loose and primitive is Finished:
        return  # A clamp may have made a number of what one has and the other has not.
    for number, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        a, b = _values(ours), _values(theirs)
        with np.errstate(all="ignore"):
            if b.dtype.kind not in "fc":
                right = (a == b) | _free_integers(primitive, given, a, b)
            else:
                rounding = _ROUNDING.get(theirs.dtype, 2e-5 if pointwise else 2e-4)
                scale = np.abs(b) if pointwise else np.abs(b[np.isfinite(b)]).max(initial=0)
                right = (np.abs(a - b) <= rounding * np.maximum(scale, 1)) & np.isfinite(b) | (a == b)
                right |= np.isnan(a) & np.isnan(b)
                if largest > _HUGE and call.primitive.name.endswith(_OVERFLOWING):
                    right |= ~np.isfinite(a) | ~np.isfinite(b)
                if not finite and not pointwise:  # An infinity that meets a zero or its opposite becomes NaN.
                    right |= ~np.isfinite(a) & ~np.isfinite(b)
                if loose:
                    right |= ~np.isfinite(a) | ~np.isfinite(b)
        if not right.all():
            place = tuple(np.argwhere(~right)[0].tolist())
            inputs = [
                np.broadcast_to(x, b.shape)[place].item() for x in given if pointwise and x.shape in ((), b.shape)
            ]
            raise AssertionError(
                f"result {number} is {a[place]}, not {b[place]}, at {place} {inputs} and "
                f"{(~right).sum() - 1} other places of {b.size}, for {where}"
            )


def _zeros_are_optional(call, given):
    """Whether NaN or an infinity meets a zero, as of padding, which one method multiplies and another skips."""
    first = call.params["links"][0].call if isinstance(call.primitive, Finished) else call
    if rule_module(type(first.primitive)) == "convolution":
        filters = given[0 if isinstance(first.primitive, ConvolutionWeight) else 1]
        return not np.isfinite(filters).all() or "Winograd" in repr(choice_for(first).kernel)  # Tiles are mixed.
    if call.primitive.name.startswith(("nll_loss", "cross_entropy")) and call.inputs[2] is not None:
        return not np.isfinite(given[2]).all()  # the weight of a class that is not the label
    if rule_module(type(call.primitive)) == "attention" and call.params["options"].causal:
        return not all(np.isfinite(x).all() for x in given[1:3])  # a hidden key, or its value
    if rule_module(type(call.primitive)) == "linalg":
        return True  # The reference solves a triangle as a whole matrix.
    return call.primitive.name.startswith("deformed")


def _free_integers(primitive, given, a, b):
    """Where an integer result may differ."""
    if primitive is Int8Product:  # A tie may fall either way.
        return np.abs(a.astype(int) - b) <= 1
    if rule_module(primitive) == "walks" and given[0].dtype.kind == "f" and b.dtype.kind != "b":
        limits = np.iinfo(b.dtype)  # A cast is defined only for the floats that fit.
        return ~((given[0] > limits.min - 1) & (given[0] < limits.max + 1))
    return False
