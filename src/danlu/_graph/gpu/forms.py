"""How calls that use a GPU get onto a tape."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from danlu._core.arrays import Array, ArrayModule
from danlu._core.devices import CPU
from danlu._core.plans import Plan
from danlu._core.primitive import BACKENDS, Call, Kind, Primitive
from danlu._core.primitives import Copy, SumToShape
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor
from danlu._devices.cuda.memory import current_stream
from danlu._devices.cuda.rules import OnDevice
from danlu._graph.forms import EAGER, Form
from danlu._native import claims

if TYPE_CHECKING:
    from danlu._graph.tape import Tape


class Empty(Primitive):
    """An uninitialised tensor. On a GPU that is an operation, from which a program learns the buffer's device."""

    def compute(self, xp: ArrayModule, *, like: Spec) -> Array:
        return xp.empty(like.shape, like.dtype._numpy)


class GpuForm(Form):
    __slots__ = ("places", "without_waiting")

    def __init__(self, call: Call, pure: bool) -> None:
        """A `pure` call has no effect beside its outputs, and refuses no value that is not an integer."""
        self._describe(call, call.outputs, may_raise=not pure)
        self.places = {spec.device for spec in (*call.inputs, *call.outputs) if spec and spec.device is not CPU}
        self.without_waiting: GpuForm | str = self  # its form under `non_blocking`


def form_of(plan: Plan) -> GpuForm | None:
    """None unless the call uses a GPU and can be deferred."""
    call = plan.issued
    if call is None or "cuda" not in BACKENDS:
        return None
    specs = [spec for spec in (*call.inputs, *call.outputs) if spec is not None]
    if not all(isinstance(spec, Spec) for spec in specs) or {spec.device._backend for spec in specs} - {"cpu"} != {
        "cuda"
    }:
        return None
    runner = BACKENDS["cuda"].plan(call)
    if isinstance(runner, OnDevice):
        sums = call.primitive.kind is Kind.REDUCTION or isinstance(call.primitive, SumToShape)
        return GpuForm(call, pure=bool(call.outputs) and (runner.by_rule or sums))
    form = GpuForm(call, pure=False)
    if isinstance(call.primitive, Copy) and call.outputs[0].device is CPU:
        form.without_waiting = EAGER  # it makes pinned memory, which a tape cannot promise
    elif isinstance(call.primitive, Copy):
        form.without_waiting = GpuForm(replace(call), pure=False)
        form.without_waiting.call.notes["non_blocking"] = True
    return form


def append(tape: Tape, form: GpuForm, inputs: tuple[Any, ...], into: Tensor | None) -> Any:
    """As `claims.append`. The tape also learns this thread's streams, since another thread may come to run it."""
    for place in form.places:
        if place not in tape.streams:
            tape.streams[place] = current_stream(place)
    result = claims.append(tape, form, inputs, into)
    if into is None and type(result) is not int:
        for y in (result,) if form.single else result:
            y._storage.device = y._spec.device
    return result


def promise(tape: Tape, spec: Spec) -> Tensor | None:
    """As `claims.promise`, for a spec on any device but the CPU."""
    result = append(tape, _emptiness(spec), (), None) if spec.device._backend == "cuda" else None
    return result if isinstance(result, Tensor) else None


@lru_cache(maxsize=1024)
def _emptiness(spec: Spec) -> GpuForm:
    return GpuForm(Call(Empty(), (), {"like": spec}, (spec,), single=True), pure=True)
