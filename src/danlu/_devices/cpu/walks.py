"""Plans the walk of an elementwise kernel: the order of dimensions, the output's layout and the loop's dtype."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from danlu._core import dtypes, geometry
from danlu._core.dtypes import dtype
from danlu._core.primitive import Call
from danlu._core.primitives import Cast, Copy, Fill
from danlu._core.spec import Spec
from danlu._devices.cpu.backend import Step, rule
from danlu._native import elementwise

_SMALL_TILE = 64  # elements; below it the cost of starting a tile outweighs its arithmetic


class Constant(NamedTuple):
    """An operand of a loop that is fixed in the plan. A plain int stands for the call's input at that position."""

    value: float


@dataclass(frozen=True, kw_only=True)
class Walk(Step):
    """A step that is one loop, and says which, so that it can join a chain."""

    loop: str
    lanes: dtype
    operands: Sequence[int | Constant]


class _Axis(NamedTuple):
    size: int
    strides: tuple[int, ...]  # of each tensor; the output's is the last


def axes_of(shape: Sequence[int], strides: Sequence[Sequence[int]]) -> list[_Axis]:
    """The loops of the walk, outermost first: in the output's order, with neighbours merged where all tensors allow."""
    every = [_Axis(size, tuple(own[dim] for own in strides)) for dim, size in enumerate(shape)]
    moving = [axis for axis in every if axis.size == 0 or (axis.size > 1 and axis.strides[-1] != 0)]
    axes: list[_Axis] = []
    for axis in sorted(moving, key=lambda axis: -abs(axis.strides[-1])):
        if axes and axes[-1].strides == tuple(axis.size * stride for stride in axis.strides):
            axis = _Axis(axes.pop().size * axis.size, axis.strides)
        axes.append(axis)
    if len(axes) > 2:
        axes.insert(-1, axes.pop(_row_axis(axes)))
    return axes


def _row_axis(axes: Sequence[_Axis]) -> int:
    """The axis that forms tiles with the innermost: one along which a transposed input is dense, if there is any."""
    *outer, inner = axes
    for tensor, stride in enumerate(inner.strides):
        for number, axis in enumerate(outer):
            if stride not in (0, 1) and axis.strides[tensor] == 1:
                return number
    if inner.size * outer[-1].size < _SMALL_TILE:
        return max(range(len(outer)), key=lambda number: outer[number].size)
    return len(outer) - 1


def following_private(output: Spec, inputs: Sequence[Spec | None]) -> Spec:
    """`output`, stored in the order of the first input of its shape that is in a private layout."""
    for spec in inputs:
        if spec is not None and spec.reported is not None and spec.shape == output.shape and 0 not in spec.strides:
            return output.stored_as(geometry.dense_strides(spec.shape, spec.order))
    return output


def walk(call: Call, loop: str, lanes: dtype, operands: Sequence[int | Constant], output: Spec) -> Step:
    """The step that applies `loop`, in the dtype `lanes`, to `operands`."""
    tensors = {p: call.inputs[p] for p in operands if isinstance(p, int) and not call.inputs[p].is_number}
    tensors[len(call.inputs)] = output
    axes = axes_of(
        output.shape, [geometry.expanded_strides(x.shape, x.strides, output.shape) for x in tensors.values()]
    )
    ports = {
        position: elementwise.tensor(position, spec.dtype._code, [axis.strides[number] for axis in axes])
        for number, (position, spec) in enumerate(tensors.items())
    }
    inputs = [
        elementwise.constant(p.value) if isinstance(p, Constant) else ports.get(p) or elementwise.number(p)
        for p in operands
    ]
    kernel = elementwise.walk(loop, lanes._code, [axis.size for axis in axes], inputs, ports[len(call.inputs)])
    return Walk(kernel, outputs=[output], loop=loop, lanes=lanes, operands=operands)


def apply_loop(call: Call, loop: str, operands: Sequence[int | Constant] | None = None) -> Step | None:
    """The step for an elementwise primitive whose operands, by default all its inputs in order, suit `loop`."""
    specs = [spec for spec in call.inputs if spec is not None]
    common = call.operand_dtypes[-1]
    if common is None or any(spec.dtype.is_complex for spec in specs):
        return None
    lanes = dtypes.widened(common)
    if lanes.itemsize < 4 and not elementwise.has_loop(loop, lanes._code):
        # Small integers work in int32 lanes. An operand of another dtype would not wrap round to theirs first.
        if any(spec.dtype not in (common, dtypes.bool) for spec in specs):
            return None
        lanes = dtypes.int32
    if not elementwise.has_loop(loop, lanes._code):
        return None
    output = call.outputs[0] if call.into else following_private(call.outputs[0], specs)
    return walk(call, loop, lanes, range(len(call.inputs)) if operands is None else operands, output)


@rule(Copy, Cast, Fill)
def _copy(call: Call) -> Step | None:
    source, output = call.inputs[0], call.outputs[0]
    if source.dtype is output.dtype is dtypes.complex64 and not source.is_number:  # Its bits are an int64's.
        source, output = (Spec(x.shape, x.strides, dtypes.int64, x.device) for x in (source, output))
        return Step(walk(replace(call, inputs=(source,)), "copy", dtypes.int64, [0], output).kernel)
    if source.dtype.is_complex or output.dtype.is_complex:
        return None
    if source.is_number and output.dtype is dtypes.uint64:  # a kernel's numbers end at the largest int64
        return None
    if not call.into and source.public.strides == output.strides:
        output = following_private(output, call.inputs)
    return walk(call, "copy", output.dtype, [0], output)
