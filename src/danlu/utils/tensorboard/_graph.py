"""A forward pass as TensorBoard's graph: a node for each primitive, inside a box for each module."""

from __future__ import annotations

from typing import Any

from danlu import nn
from danlu.utils._module_calls import Operation, Trace
from danlu.utils.tensorboard._events import library

_PRODUCER = 22  # the version of the format


def graph_of(model: nn.Module, inputs: Any) -> Any:
    nodes = [_node(operation) for operation in Trace(model, inputs).operations]
    return library("proto.graph_pb2").GraphDef(node=nodes, versions={"producer": _PRODUCER})


def _node(operation: Operation) -> Any:
    sources = [f"{source.name}:{output}" if output else source.name for source, output in operation.inputs]
    node = library("proto.node_def_pb2").NodeDef(name=operation.name, op=operation.kind, input=sources)
    for shape in operation.shapes:
        node.attr["_output_shapes"].list.shape.add(dim=[{"size": size} for size in shape])
    for name, value in operation.attributes.items():
        node.attr[name].s = str(value).encode()
    return node
