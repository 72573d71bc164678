"""What the recorder needs to know about a plan, worked out once."""

from __future__ import annotations

from collections.abc import Sequence

from danlu._core.devices import CPU
from danlu._core.dtypes import Category
from danlu._core.plans import Plan
from danlu._core.primitive import Call, Kind, View
from danlu._core.primitives import Add, Copy, Fill
from danlu._core.spec import Spec
from danlu._devices.cpu.stages import routine_for


class Form:
    """A call that can be deferred. Its operands are its inputs, and then the target if it has one."""

    __slots__ = ("call", "generator", "numbers", "outputs", "pinned", "single", "specs", "tensors", "written")

    def __init__(self, call: Call) -> None:
        routine = routine_for(call)
        self._describe(call, call.outputs if routine is None else routine.outputs, may_raise=routine is None)

    def _describe(self, call: Call, outputs: Sequence[Spec], may_raise: bool) -> None:
        count = len(call.inputs)
        present, written = [place for place in range(count) if call.inputs[place] is not None], set(call.written)
        self.call, self.single, self.written = call, call.single, tuple(call.written)  # those are inputs alone
        self.numbers = tuple([place for place in present if call.inputs[place].is_number])
        tensors = [(place, place in written) for place in present if not call.inputs[place].is_number]
        self.tensors = (*tensors, (count, True)) if call.into else tuple(tensors)  # each with whether it is written
        self.specs = tuple([call.inputs[place] if place < count else call.outputs[0] for place, _ in self.tensors])
        self.outputs = () if call.into else tuple(outputs)
        self.generator = call.params.get("generator") if call.primitive.draws_random else None
        self.pinned = may_raise or self.generator is not None or _can_fail(call)


def _can_fail(call: Call) -> bool:
    """Kernels refuse only integers: an index or a class out of range, a division by zero, a negative power."""
    primitive = call.primitive
    if primitive.kind is Kind.REDUCTION or isinstance(primitive, (Add, Copy, Fill)):
        return False
    if primitive.kind is Kind.ELEMENTWISE:
        return call.outputs[0].dtype._category is Category.INTEGER
    return any(spec and not spec.is_number and spec.dtype._category is Category.INTEGER for spec in call.inputs)


# In place of a form, for a plan that runs at once:
VIEW = "view"  # it touches no memory
EAGER = "eager"  # sparse, on meta, under vmap, or with a shape that depends on values


def form_of(plan: Plan) -> Form | str:
    call = plan.issued
    if call is None:
        sparse = any(spec and spec.is_sparse for spec in plan.call.inputs)
        return VIEW if isinstance(plan.call.primitive, View) and not sparse else EAGER
    if all(spec is None or (isinstance(spec, Spec) and spec.device is CPU) for spec in (*call.inputs, *call.outputs)):
        return Form(call)
    return EAGER
