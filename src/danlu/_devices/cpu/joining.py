"""Concatenation and padding, as block copies on the transfer kernel."""

from __future__ import annotations

import itertools

import numpy as np

from danlu._core.geometry import replaced
from danlu._core.primitive import Call
from danlu._core.spec import Spec
from danlu._devices.cpu.backend import Step, rule
from danlu._devices.cpu.transfers import Port, in_private_order, transfer
from danlu._native import Kernel, transfers
from danlu._ops.joining import Cat, Stack
from danlu._ops.padding import ConstantPad, RepeatingPad, kept_part, sources

_WORTH_TRANSPOSING = 1 << 12  # elements from which a tiled copy and then a plain one beat one strided copy
_NARROW = 8  # elements of a row's two borders that are copied along with the row


def _kernel(output: Spec, blocks: list[transfers.Transfer]) -> Kernel | None:
    return transfers.kernel(transfers.Kind.READ, output.dtype._code, transfers.IndexRule.ENTRIES, blocks)


def _innermost(spec: Spec) -> int | None:
    return next((dim for dim in reversed(spec.order) if spec.shape[dim] > 1), None)


def _readable(x: Spec, block: Spec) -> Spec:
    """`x`, or the spec of a copy of it, from which rows can go straight into `block`."""
    crosswise = x.numel >= _WORTH_TRANSPOSING and 0 not in x.strides and _innermost(x) != _innermost(block)
    return x.like(dtype=block.dtype).ordered(block.order) if crosswise or x.dtype is not block.dtype else x


@rule(Cat, Stack)
def _join(call: Call) -> Step | None:
    dim, stacks = call.params["dim"], isinstance(call.primitive, Stack)
    output = in_private_order(call.outputs[0], call.inputs)
    strides = replaced(output.strides, dim) if stacks else output.strides
    readable = {x: _readable(x, output.viewed(x.shape, strides)) for x in set(call.inputs)}
    wanted, blocks, start = [readable[x] for x in call.inputs], [], 0
    for position, x in enumerate(wanted):
        if x.numel:
            target = Port(len(wanted), strides, start * output.strides[dim])
            blocks.append(transfer(x.shape, Port(position, x.strides), target))
        start += 1 if stacks else x.shape[dim]
    kernel = _kernel(output, blocks)
    return kernel and Step(kernel, wanted, [output])


@rule(ConstantPad)
def _pad(call: Call) -> Step | None:
    x = call.inputs[0]
    output = in_private_order(call.outputs[0], [x])
    source, target = kept_part(x.shape, call.params["borders"])
    if any(part.start == part.stop for part in target):
        return None
    # Peel the borders off, from the outermost dimension in memory inwards. What remains is the input's place.
    shape, offset, blocks = output.shape, 0, []
    for dim in output.order:
        for start, stop in ((0, target[dim].start), (target[dim].stop, shape[dim])):
            if start < stop:
                border = Port(2, output.strides, offset + start * output.strides[dim])
                blocks.append(transfer(replaced(shape, dim, stop - start), Port(1, [0] * x.ndim), border))
        shape = replaced(shape, dim, target[dim].stop - target[dim].start)
        offset += target[dim].start * output.strides[dim]
    skipped = sum(part.start * stride for part, stride in zip(source, x.strides, strict=True))
    blocks.append(transfer(shape, Port(0, x.strides, skipped), Port(2, output.strides, offset)))
    kernel = _kernel(output, blocks[::-1])  # the borders last, when their lines are in the cache
    return kernel and Step(kernel, outputs=[output], stored=(1, x.like(())))


def _runs(size: int, border: tuple[int, int], mode: str) -> list[tuple[int, int, int, int]]:
    """A padded dimension as evenly spaced runs: where each starts, its length, its first source and its step."""
    places = sources(np.arange, size, border, mode)
    cuts = sorted({min(max(cut, 0), len(places)) for cut in (0, border[0], border[0] + size, len(places))})
    # A circle that is also cut wraps round within a border.
    cuts = sorted({*cuts, *(np.flatnonzero(np.diff(places) != 1) + 1).tolist()}) if mode == "circular" else cuts
    return [
        (start, stop - start, int(places[start]), int(places[min(start + 1, stop - 1)] - places[start]))
        for start, stop in itertools.pairwise(cuts)
    ]


@rule(RepeatingPad)
def _repeating_pad(call: Call) -> Step | None:
    (x,), mode = call.inputs, call.params["mode"]
    if not x.numel:
        return None
    output, blocks = in_private_order(call.outputs[0], [x]), []
    each = [_runs(size, border, mode) for size, border in zip(x.shape, call.params["borders"], strict=True)]
    for own in each:  # The longest first: it streams, and leaves in the cache the lines that the borders need.
        own.sort(key=lambda run: -run[1])
    (middle, length, origin, _), *sides = each[-1]
    margins = []
    if x.strides[-1] == output.strides[-1] == 1 and length == x.shape[-1] >= _NARROW >= output.shape[-1] - length:
        margins = [(first + i * step - origin, at + i - middle) for at, n, first, step in sides for i in range(n)]
        del each[-1][1:]
    for runs in itertools.product(*each):
        starts, shape, firsts, steps = zip(*runs, strict=True)
        source = Port(0, np.multiply(steps, x.strides).tolist(), int(np.dot(firsts, x.strides)))
        blocks.append(transfer(shape, source, Port(1, output.strides, int(np.dot(starts, output.strides)))))
        blocks[-1].margins = margins
    kernel = _kernel(output, blocks)
    return kernel and Step(kernel, outputs=[output])
