"""Branches, loops, sequences and optional values. A sequence is a list, and an empty optional is None."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import danlu
from danlu import Tensor
from danlu.onnx._importing.graph import Body
from danlu.onnx._importing.table import Number, Setting, operator
from danlu.onnx._importing.values import Known, Value, as_tensor, dtype_of, flat, known, number


def _stacked(items: Sequence[Value], axis: int, device: danlu.device) -> Tensor:
    return danlu.stack([as_tensor(item, device) for item in items], axis) if items else danlu.empty(0, device=device)


@operator("If", folds=False)
def branch(condition: Number, *, then_branch: Body, else_branch: Body) -> tuple[Value, ...]:
    return tuple((then_branch if condition else else_branch)())


@operator("Loop", folds=False)
def loop(
    count: Number = None, condition: Setting = None, *state: Value, body: Body, outputs: int, device: danlu.device
) -> tuple[Value, ...]:
    scans: list[list[Value]] = [[] for _ in range(outputs - len(state))]
    turn, going = 0, known(True) if condition is None else condition
    while (count is None or turn < count) and number(going):
        answer, *results = body(known(turn, np.int64), going, *state)
        if condition is not None or count is None:
            going = answer
        state, turn = tuple(results[: len(state)]), turn + 1
        for scan, item in zip(scans, results[len(state) :], strict=False):
            scan.append(item)
    return *state, *(_stacked(scan, 0, device) for scan in scans)


@operator("Scan", folds=False)
def scan_over(
    *inputs: Tensor,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
    opset: int,
    outputs: int,
    device: danlu.device,
) -> tuple[Value, ...]:
    if opset < 9:
        raise NotImplementedError("the Scan of opset 8, with its batch axis, is not supported.")
    carried = len(inputs) - num_scan_inputs
    state, zeros = list(inputs[:carried]), [0] * (len(inputs) + outputs)
    sources = zip(inputs[carried:], scan_input_axes or zeros, scan_input_directions or zeros, strict=False)
    scans: list[list[Value]] = [[] for _ in range(outputs - carried)]
    for items in zip(*(x.unbind(axis)[:: -1 if backward else 1] for x, axis, backward in sources), strict=True):
        results = body(*state, *items)
        state = results[:carried]
        for scan, item in zip(scans, results[carried:], strict=False):
            scan.append(item)
    targets = zip(scans, scan_output_axes or zeros, scan_output_directions or zeros, strict=False)
    return *state, *(_stacked(scan[:: -1 if backward else 1], axis, device) for scan, axis, backward in targets)


@operator("SequenceMap", folds=False)
def sequence_map(*inputs: Value, body: Body, outputs: int) -> tuple[Value, ...]:
    rows = [body(*(x[n] if isinstance(x, list) else x for x in inputs)) for n in range(len(inputs[0]))]
    return tuple([row[n] for row in rows] for n in range(outputs))


@operator("SequenceEmpty", folds=False)
def sequence_empty(*, dtype: int = 1) -> Value:
    dtype_of(dtype)  # a list holds any type that danlu has
    return []


@operator("SequenceConstruct", folds=False)
def sequence_construct(*items: Value) -> Value:
    return list(items)


@operator("SequenceLength", folds=False)
def sequence_length(items: Value) -> Known:
    return known(len(items), np.int64)


@operator("SequenceAt", folds=False)
def sequence_at(items: Value, position: Number) -> Value:
    return items[position]


@operator("SequenceInsert", folds=False)
def sequence_insert(items: Value, item: Value, position: Number = None) -> Value:
    position = len(items) if position is None else position
    if abs(position) > len(items):
        raise IndexError(f"a sequence of {len(items)} has no position {position}.")
    return [*items[:position], item, *items[position:]]


@operator("SequenceErase", folds=False)
def sequence_erase(items: Value, position: Number = -1) -> Value:
    rest = list(items)
    del rest[position]
    return rest


@operator("SplitToSequence", folds=False)
def split_to_sequence(x: Tensor, split: Setting = None, *, axis: int = 0, keepdims: int = 1) -> Value:
    if split is None:
        return list(x.split(1, axis) if keepdims else x.unbind(axis))
    return list(x.split(flat(split) if split.ndim else number(split), axis))


@operator("ConcatFromSequence", folds=False)
def concat_from_sequence(items: Value, *, axis: int, new_axis: int = 0, device: danlu.device) -> Tensor:
    tensors = [as_tensor(item, device) for item in items]
    return danlu.stack(tensors, axis) if new_axis else danlu.cat(tensors, axis)


@operator("Optional", folds=False)
def optional(value: Value = None, *, type: Any = None) -> Value:
    if value is None and type is None:
        raise ValueError("it needs an input or a type.")
    return value


@operator("OptionalHasElement", folds=False)
def optional_has_element(value: Value = None) -> Known:
    return known(value is not None)


@operator("OptionalGetElement", folds=False)
def optional_get_element(value: Value) -> Value:
    if value is None:
        raise ValueError("the optional value is empty.")
    return value
