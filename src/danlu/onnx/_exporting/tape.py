"""A recorded model: primitives on values that never change. It can be run at any sizes."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from danlu._core.dispatch import bind
from danlu._core.dtypes import dtype
from danlu._core.lines import Line
from danlu._core.modes import switched
from danlu._core.primitive import Primitive
from danlu._core.tensor import Tensor
from danlu._ops.view_primitives import Reshape
from danlu.onnx._exporting.sizes import Atom, Varying, concrete, listener


@dataclass(eq=False)
class Value:
    """An input, a constant (`tensor`), or what `step` gives. A `static` one depends on no input and no size."""

    shape: tuple[Any, ...]
    dtype: dtype
    static: bool = False
    step: Step | None = None
    tensor: Tensor | None = None
    name: str = ""


@dataclass(eq=False)
class Step:
    primitive: type[Primitive]
    inputs: tuple[Any, ...]  # values, numbers that may vary, and None
    params: tuple[Any, ...]
    line: Line
    position: int
    needs: list[Value]  # among the inputs, and those from which a size is found
    outputs: list[Value] = field(default_factory=list)


class Source(NamedTuple):
    """Where a root is found: the size of an axis of a value, or without one its only element."""

    value: Value
    axis: int | None


class Guard(NamedTuple):
    """Python asked `comparison(difference, 0)`, and went on by the example's answer."""

    difference: Varying
    comparison: Callable[[Any, Any], bool]
    line: Line
    ours: bool  # asked by an operator's function, not by the model


@dataclass
class Tape:
    inputs: dict[Value, Tensor] = field(default_factory=dict)  # with their examples
    outputs: list[Value] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    axes: dict[Atom, Source] = field(default_factory=dict)  # the declared ones
    found: dict[Atom, Source] = field(default_factory=dict)  # the roots that depend on values
    guards: list[Guard] = field(default_factory=list)


def steps_for(wanted: Iterable[Value], known: Container[Value] = ()) -> list[Step]:
    """The steps that lead to `wanted`, in order."""
    steps: set[Step] = set()
    waiting = list(wanted)
    while waiting:
        value = waiting.pop()
        if value.step is not None and value.step not in steps and value not in known:
            steps.add(value.step)
            waiting += value.step.needs
    return sorted(steps, key=lambda step: step.position)


class Run:
    """The tape on real tensors. It computes only what is asked for."""

    def __init__(self, tape: Tape, inputs: dict[Value, Tensor], sizes: dict[Atom, Any]) -> None:
        self._tape, self._known, self._sizes = tape, dict(inputs), dict(sizes)

    def results(self, wanted: list[Value], keep: bool = True) -> list[Tensor]:
        """Without `keep`, whatever lies on the way is dropped after its last use."""
        steps = steps_for(wanted, self._known)
        last = {value: step for step in steps for value in step.needs}
        token = listener.set(None)
        try:
            with switched(interceptors=(), recorder=None, grad=False):
                for step in steps:
                    self._known.update(zip(step.outputs, self._run(step), strict=True))
                    for value in () if keep else step.needs:
                        if last[value] is step and value not in wanted:
                            self._known.pop(value, None)
        finally:
            listener.reset(token)
        return [self._tensor(value) for value in wanted]

    def _tensor(self, value: Value) -> Tensor:
        return self._known[value] if value.tensor is None else value.tensor

    def _run(self, step: Step) -> tuple[Tensor, ...]:
        for root, (value, axis) in self._tape.found.items():
            if root not in self._sizes and value in self._known:
                self._sizes[root] = self._known[value].item() if axis is None else self._known[value].shape[axis]
        inputs = tuple(self._tensor(x) if isinstance(x, Value) else concrete(x, self._sizes) for x in step.inputs)
        params = concrete(step.params, self._sizes)
        result = inputs[0].reshape(*params) if step.primitive is Reshape else bind(step.primitive, inputs, params)
        return (result,) if isinstance(result, Tensor) else result
