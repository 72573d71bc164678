"""Runs an agenda through `bind`, and turns the pending tensors that the program still holds into ordinary ones.

Each of those gets the memory that eager code would give it: a copy of its row, or for a view the memory of its base.
"""

from __future__ import annotations

import linecache
from collections.abc import Sequence
from typing import Any

from danlu._core.dispatch import bind
from danlu._core.modes import local, switched
from danlu._core.nodes import Edge, Node
from danlu._core.primitive import Kind
from danlu._core.primitives import cast
from danlu._core.private_layout import publish
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor, alias
from danlu._devices.batch_rules import Batch
from danlu._graph.autobatch import rows
from danlu._graph.autobatch.nodes import BatchNode, Operands, traced
from danlu._graph.autobatch.pending import Detach
from danlu._graph.autobatch.rows import Rows
from danlu._graph.autobatch.signatures import Details
from danlu._native.autobatch import Agenda, fulfil, hand_out
from danlu._ops.joining import Cat, Stack
from danlu._ops.view_primitives import Reshape

_MANY_INPUTS = 4  # from which a `stack` or `cat` is a gathering of rows


def run(agenda: Agenda) -> None:
    """Call this with gradients off."""
    while (batch := agenda.next()) is not None:
        details, size, tracked, held = batch
        count = len(details.call.inputs)
        joins = count >= _MANY_INPUTS and count > size and details.uniform and details.primitive in (Cat, Stack)
        joins = joins and details.rule is not None
        if joins or size == 1 or details.rule is None or not _run_together(agenda, details, size, tracked, held):
            _run_apart(agenda, details, size, tracked, held, joins)


def _operand(column: Any, example: Spec, start: Operands | None) -> Tensor:
    sources, picks, in_order = column
    whole = in_order and sources[0].values._spec.shape[0] * 8 == len(picks)
    x = sources[0].values if whole else rows.gathered(sources, picks, example)
    return x if start is None else start.gathered(x, sources, picks, whole)


def _as_promised(y: Tensor, shape: tuple[int, ...], spec: Spec) -> Tensor:
    """A rule may answer in any shape, and the default dtype may have changed since the call was recorded."""
    return cast(y if y._spec.shape == shape else y.reshape(shape), spec.dtype)


def _run_together(agenda: Agenda, details: Details, size: int, tracked: bool, held: bool) -> bool:
    """False if the calls must run apart after all."""
    if (operands := agenda.operands()) is None:
        return False
    call, rule, start = details.call, details.rule, Operands(size) if tracked else None
    mapped = [type(x) is tuple for x in operands]
    for position, x in enumerate(operands):
        if mapped[position]:
            operands[position] = _operand(x, call.inputs[position], start)
        elif start is not None and isinstance(x, Tensor):
            operands[position] = start.shared(x)

    def compute(operands: Sequence[Any], size: int) -> Sequence[Tensor] | None:
        assert rule is not None
        if (answer := rule(Batch(call, operands, mapped, size))) is None:
            return None
        pairs = zip((answer,) if call.single else answer, call.outputs, strict=True)
        return [_as_promised(y, (size, *spec.shape), spec) for y, spec in pairs]

    nodes: list[Node] = []
    try:
        outputs = traced(compute, operands, size, nodes) if tracked else compute(operands, size)
    except Exception:
        if agenda.line(0) is None:
            raise
        return False  # which finds the call that is to blame
    if outputs is None:
        return False
    node = None
    if start is not None:
        node = BatchNode(call.primitive.node_name, start, nodes, outputs, call.outputs)
        if start.shares:
            node.again = compute, operands, mapped
    results = []
    for number, y in enumerate(outputs):
        results.append(result := Rows(alias(y), node if details.differentiable[number] else None, number))
        agenda.set_rows(number, result)
    if held:
        _hand_out_rows(agenda, details, results)
    return True


def _hand_out_rows(agenda: Agenda, details: Details, results: Sequence[Rows]) -> None:
    views: dict[int, Sequence[Tensor]] = {}
    for number, (result, spec) in enumerate(zip(results, details.call.outputs, strict=True)):
        if not (held := agenda.held(number)):
            continue
        if details.primitive.kind is Kind.VIEW:
            for row, pending in held:
                _hand_out_view(agenda, details, views, row, number, pending, result.edge(row))
        elif spec.is_contiguous and rows.can_touch_memory(spec):
            hand_out(held, *result.dense(), *(result.edge(0) or (None, 0)))
        else:
            for row, pending in held:
                fulfil(pending, rows.copied(result.example(row), spec), result.edge(row), None)


def _hand_out_view(
    agenda: Agenda,
    details: Details,
    made: dict[int, Sequence[Tensor]],
    row: int,
    number: int,
    pending: Tensor,
    edge: Edge | None,
) -> None:
    """Take the view again, of the tensor that the program knows as its base."""
    if row not in made:
        with switched(grad=details.grad):
            answer: Any = bind(details.primitive, tuple(agenda.owners(row)), details.params)
        made[row] = (answer,) if details.call.single else answer
    view = made[row][number]
    publish(view)
    fulfil(pending, view, edge, None if details.primitive is Detach else view._origin)


def _run_apart(agenda: Agenda, details: Details, size: int, tracked: bool, held: bool, joins: bool) -> None:
    mode, call, results = local.mode, details.call, []
    for i in range(size):
        try:
            if joins:
                answer: Any = _joined(agenda.inputs_as_column(i), details, tracked)
            else:
                inputs = agenda.inputs(i)
                mode.grad = tracked
                if details.primitive is Reshape:  # a row may lie otherwise than the tensor that it stands for
                    answer = inputs[0].reshape(call.outputs[0].shape)
                else:
                    answer = bind(details.primitive, tuple(inputs), details.params)
            pairs = zip((answer,) if call.single else answer, call.outputs, strict=True)
            outputs = [cast(y, spec.dtype) for y, spec in pairs]
        except Exception as error:
            _name_line(error, agenda, i)
            raise
        finally:
            mode.grad = False
        results.append(outputs)
        for number, y in enumerate(outputs):
            agenda.set_result(i, number, y if y._origin is None else _without_base(y))
    if held:
        _hand_out_results(agenda, details, results)


def _without_base(view: Tensor) -> Tensor:
    """A later write to the base must not rewrite the history of what nodes have saved."""
    result = alias(view)
    result._edge = view._edge
    return result


def _hand_out_results(agenda: Agenda, details: Details, results: Sequence[Sequence[Tensor]]) -> None:
    views: dict[int, Sequence[Tensor]] = {}
    for number, spec in enumerate(details.call.outputs):
        for i, pending in agenda.held(number):
            y = results[i][number]
            if details.primitive.kind is Kind.VIEW:
                _hand_out_view(agenda, details, views, i, number, pending, y._edge)
            else:
                publish(y)
                fulfil(pending, y if y._spec is spec else rows.copied(y, spec), y._edge, None)


def _joined(column: Any, details: Details, tracked: bool) -> Tensor:
    """A `stack` or `cat` of many examples, whose number would otherwise need a plan of its own."""
    call = details.call
    x = _operand(column, call.inputs[0], Operands(len(call.inputs)) if tracked else None)
    with switched(grad=tracked):
        x = x.movedim(0, call.params["dim"])
        return rows.copied(x, x._spec.like()).view(call.outputs[0].shape)


def _name_line(error: Exception, agenda: Agenda, i: int) -> None:
    if (place := agenda.line(i)) is not None and len(error.args) == 1 and isinstance(error.args[0], str):
        code, line = place
        source = linecache.getline(code.co_filename, line).strip()
        error.args = (f'{error.args[0]}\n  Recorded in "{code.co_filename}", line {line}{source and ": "}{source}',)
