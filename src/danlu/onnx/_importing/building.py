"""From ONNX's messages to graphs that run: operators are looked up, nodes sorted and fused, and weights set apart."""

from __future__ import annotations

import functools
import graphlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from danlu.onnx._importing import operators  # noqa: F401  (fills the table)
from danlu.onnx._importing.files import TensorReader
from danlu.onnx._importing.fusion import fuse
from danlu.onnx._importing.graph import Graph, Node
from danlu.onnx._importing.table import CONTEXT, OPERATORS, READ_BY_PYTHON
from danlu.onnx._importing.values import MOST_KNOWN, Array, Known, Value, known, onnx
from danlu.serialization._expansion import RATIO

Opsets = dict[str, int]

_FREE_INLINED, _NODE = 4 << 20, 400  # bytes: for all calls of functions together, and for a node without attributes


class Stored(NamedTuple):
    name: str
    array: Array
    trained: bool
    of_a_layer: bool  # unlike a table of embeddings, whatever its name


def opsets_of(proto: Any) -> Opsets:
    return {_domain(entry.domain): entry.version for entry in proto.opset_import}


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


class Builder:
    """Without `weights`, everything that a graph stores is a constant."""

    def __init__(self, read: TensorReader, functions: Iterable[Any], weights: list[Stored] | None) -> None:
        self.read, self.weights = read, weights
        self.functions = {(f.domain, f.name, f.overload): f for f in functions}
        self.unsupported: set[str] = set()
        self._open: list[Any] = []  # the functions that are being built
        self._inlined = 0

    def check(self) -> None:
        if self.unsupported:
            raise NotImplementedError(f"these operators are not supported: {', '.join(sorted(self.unsupported))}.")

    def graph(self, proto: Any, opsets: Opsets, arguments: dict[str, Any]) -> Graph:
        stored = {tensor.name: tensor for tensor in proto.initializer}
        stored |= {tensor.values.name: tensor for tensor in proto.sparse_initializer}
        inputs = [value.name for value in proto.input if value.name not in stored]
        return self._build(proto.node, inputs, [value.name for value in proto.output], stored, opsets, arguments)

    def function(self, proto: Any, opsets: Opsets, arguments: dict[str, Any]) -> Graph:
        if any(proto is other for other in self._open):
            raise ValueError(f"the function {proto.name} calls itself.")
        self._open.append(proto)
        arguments = {attribute.name: attribute for attribute in proto.attribute_proto} | arguments
        graph = self._build(proto.node, [*proto.input], [*proto.output], {}, opsets | opsets_of(proto), arguments)
        self._open.pop()
        return graph

    def _build(
        self,
        protos: Iterable[Any],
        inputs: list[str],
        outputs: list[str],
        stored: dict[str, Any],
        opsets: Opsets,
        arguments: dict[str, Any],
    ) -> Graph:
        nodes, literals = [], {}
        for proto in protos:
            given = dict(_resolved(proto.attribute, arguments))
            if self._open:
                self._count(proto, given)
            if proto.op_type == "Constant" and not _domain(proto.domain) and len(given) == len(proto.output) == 1:
                literals[proto.output[0]] = self._literal(*given.values())
            else:
                nodes.append(self._node(proto, given, opsets, arguments))
        initializers = {name: self._array(tensor) for name, tensor in stored.items()}
        arrays = initializers | literals
        nodes = _needed(fuse(_sorted(nodes), arrays, outputs), outputs)
        _mark_last_uses(nodes, outputs)
        used = dict.fromkeys([name for node in nodes for name in node.reads] + outputs)
        own = {"", *inputs, *arrays, *(name for node in nodes for name in node.outputs)}
        graph = Graph(inputs, outputs, nodes, {}, {}, [name for name in used if name not in own])
        self._sort_arrays(graph, {name: array for name, array in arrays.items() if name in used}, set(initializers))
        return graph

    def _count(self, node: Any, given: dict[str, Any]) -> None:
        """Each call builds its function anew, so thirty functions that call the next twice make a billion nodes."""
        self._inlined += _NODE + 8 * len(node.input) + sum(attribute.ByteSize() for attribute in given.values())
        if self._inlined > _FREE_INLINED + RATIO * self.read.size:
            raise ValueError(f"the calls of the function {self._open[0].name} expand far beyond the file's size.")

    def _sort_arrays(self, graph: Graph, arrays: dict[str, Array], initializers: set[str]) -> None:
        """Each stored array becomes a parameter, a buffer or a known value, by its use."""
        uses: defaultdict[str, set[str]] = defaultdict(set)
        for name, kind in _uses(graph):
            uses[name].add(kind)
        # Paddle's converter writes weights as Constant nodes. Elsewhere those are masks and tables.
        weights = {name for name in arrays if "Weight" in uses[name]}
        candidates = set(arrays) if weights and not weights & initializers else initializers
        for name, array in arrays.items():
            floating = array.dtype.name in ("float16", "bfloat16", "float32", "float64")
            scalar = array.size <= 1 and array.shape != (1,) and name not in weights
            learned = name in candidates and floating and not scalar
            if self.weights is None or uses[name] & READ_BY_PYTHON or (array.size <= MOST_KNOWN and not learned):
                graph.constants[name] = known(array)
            else:
                # Infinities make it a mask.
                trained = learned and "Fixed" not in uses[name] and ("Weight" in uses[name] or np.isfinite(array).all())
                graph.weights[name] = len(self.weights)
                self.weights.append(Stored(name, array, bool(trained), name in weights))

    def _array(self, tensor: Any) -> Array:
        try:
            return self.read(tensor)
        except NotImplementedError:  # reported with the operators, which are the more useful news
            kind = onnx.TensorProto.DataType.Name(getattr(tensor, "values", tensor).data_type)
            self.unsupported.add(f"any on {kind} tensors")
            return np.zeros(0)

    def _literal(self, attribute: Any) -> Array:
        value = onnx.helper.get_attribute_value(attribute)
        if isinstance(value, (onnx.TensorProto, onnx.SparseTensorProto)):
            return self._array(value)
        if attribute.type in (attribute.STRING, attribute.STRINGS):
            return self._array(onnx.TensorProto(data_type=onnx.TensorProto.STRING))
        return np.array(value, np.int64 if attribute.type in (attribute.INT, attribute.INTS) else np.float32)

    def _node(self, proto: Any, given: dict[str, Any], opsets: Opsets, arguments: dict[str, Any]) -> Node:
        domain = _domain(proto.domain)
        kind = f"{domain}.{proto.op_type}" if domain else proto.op_type
        inputs, outputs = _trimmed(proto.input), _trimmed(proto.output)
        node = Node(kind, proto.name or ", ".join(outputs), inputs, outputs, direct=False)
        if (function := self.functions.get((proto.domain, proto.op_type, proto.overload))) is not None:
            node.definition = functools.partial(_always, self.function(function, opsets, given))
            return node
        if domain not in opsets and kind in OPERATORS:
            raise ValueError(f"the node {node.name!r} is of the domain {domain!r}, for which no opset is declared.")
        given.pop("consumed_inputs", None)  # opset 1's hint that memory may be reused
        for name, attribute in given.items():
            value = onnx.helper.get_attribute_value(attribute)
            if attribute.type == attribute.GRAPH:
                node.subgraphs[name] = self.graph(value, opsets, arguments)
            else:
                node.attributes[name] = (
                    known(self._array(value)) if attribute.type == attribute.TENSOR else _text(value)
                )
        schema = _schema(proto.op_type, domain, opsets.get(domain, 0))
        if schema is not None and given.keys() <= schema.attributes.keys():
            whole = onnx.helper.make_node(proto.op_type, proto.input, proto.output, domain=domain)
            for name, attribute in given.items():
                whole.attribute.append(attribute)
                whole.attribute[-1].name = name
            node.definition = functools.partial(_defined, whole.SerializeToString(), tuple(opsets.items()))
        operator = OPERATORS.get(kind)
        strange = sorted(given.keys() - (operator.names - CONTEXT)) if operator else []
        if operator is None or strange or (len(inputs) > len(operator.kinds) and not operator.variadic):
            if node.definition is None:
                self.unsupported.add(f"{kind} with {' and '.join(strange) or 'so many inputs'}" if operator else kind)
            return node
        present = {*given, *CONTEXT, *(name for name, x in zip(operator.input_names, inputs, strict=False) if x)}
        if missing := [name for name in operator.required if name not in present]:
            raise ValueError(f"the {kind} node {node.name!r} lacks {' and '.join(missing)}.")
        context = {"opset": opsets[domain], "outputs": len(outputs)}
        node.attributes |= {name: value for name, value in context.items() if name in operator.names}
        node.direct = True
        if operator.folds:
            settings = [(name, attribute.SerializeToString()) for name, attribute in given.items()]
            node.signature = repr((kind, context, settings))
        return node


def _resolved(attributes: Iterable[Any], arguments: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """In a function, an attribute may stand for one of the calling node's."""
    for attribute in attributes:
        if not attribute.ref_attr_name:
            yield attribute.name, attribute
        elif attribute.ref_attr_name in arguments:
            yield attribute.name, arguments[attribute.ref_attr_name]


def _text(value: Any) -> Any:
    if isinstance(value, list):
        return [_text(item) for item in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _trimmed(names: Iterable[str]) -> list[str]:
    kept = list(names)
    while kept and not kept[-1]:
        kept.pop()
    return kept


def _uses(graph: Graph) -> Iterator[tuple[str, str]]:
    """Each name that is an input of a node, with the annotation of the operator's parameter."""
    for node in graph.nodes:
        if node.direct:
            yield from ((name, OPERATORS[node.kind].kind(place)) for place, name in enumerate(node.inputs))
        for inner in node.subgraphs.values():
            yield from (use for use in _uses(inner) if use[0] in inner.captured)


def _sorted(nodes: list[Node]) -> list[Node]:
    """The file's order, unless a converter has put a node before the source of its input."""
    makers = {name: place for place, node in enumerate(nodes) for name in node.outputs if name}
    needs = {place: [makers[name] for name in node.reads if name in makers] for place, node in enumerate(nodes)}
    if all(source < place for place, sources in needs.items() for source in sources):
        return nodes
    try:
        return [nodes[place] for place in graphlib.TopologicalSorter(needs).static_order()]
    except graphlib.CycleError as error:
        raise ValueError(f"the node {nodes[error.args[1][0]].name!r} depends on its own output.") from None


def _needed(nodes: list[Node], outputs: list[str]) -> list[Node]:
    wanted, kept = set(outputs), []
    for node in reversed(nodes):
        if wanted.intersection(node.outputs):
            wanted.update(node.reads)
            kept.append(node)
    return kept[::-1]


def _mark_last_uses(nodes: list[Node], outputs: list[str]) -> None:
    later = {"", *outputs}
    for node in reversed(nodes):
        node.last_uses = list({*node.reads, *node.outputs} - later)
        later.update(node.last_uses)


# Operators that ONNX defines as functions of others


def _always(graph: Graph, inputs: list[Value]) -> Graph:
    return graph


@functools.lru_cache(maxsize=1024)
def _schema(name: str, domain: str, opset: int) -> Any:
    """The operator's schema if it has a function's body, else None."""
    try:
        schema = onnx.defs.get_schema(name, opset, domain)
    except onnx.defs.SchemaError:
        return None
    return schema if schema.has_function or schema.has_context_dependent_function else None


def _defined(node: bytes, opsets: tuple[tuple[str, int], ...], inputs: list[Value]) -> Graph:
    # Most definitions depend on the ranks alone, and then serve all sizes.
    for sized in (False, True):
        if graph := _body(node, opsets, tuple(_type_of(x, sized) for x in inputs)):
            return graph
    raise NotImplementedError("ONNX has no definition of the operator for these inputs and attributes.")


def _type_of(value: Value, sized: bool) -> bytes:
    if value is None:
        return b""
    if isinstance(value, list):
        return bytes(onnx.helper.make_sequence_type_proto(onnx.TypeProto()).SerializeToString())
    dtype = value.array.dtype if type(value) is Known else value.dtype._numpy
    code = onnx.helper.np_dtype_to_tensor_dtype(dtype)
    shape = list(value.shape) if sized else [None] * value.ndim
    return bytes(onnx.helper.make_tensor_type_proto(code, shape).SerializeToString())


@functools.lru_cache(maxsize=1024)
def _body(message: bytes, opsets: tuple[tuple[str, int], ...], types: tuple[bytes, ...]) -> Graph | None:
    node, versions = onnx.NodeProto.FromString(message), dict(opsets)
    schema = _schema(node.op_type, node.domain, versions[node.domain])
    offered = schema.function_opset_versions or schema.context_dependent_function_opset_versions
    version = max((each for each in offered if each <= versions[node.domain]), default=min(offered))
    if schema.has_function:
        body = schema.get_function_with_opset_version(version)
    else:
        padding = [b""] * (len(node.input) - len(types))
        body = schema.get_context_dependent_function_with_opset_version(version, message, [*types, *padding])
    if not body:
        return None
    arguments = {name: each.default_value for name, each in schema.attributes.items() if each.default_value.type}
    arguments |= {attribute.name: attribute for attribute in node.attribute}
    function = onnx.FunctionProto.FromString(body)
    wanted = [inner if outer else "" for inner, outer in zip(function.output, node.output, strict=False)]
    function.output[:] = wanted
    builder = Builder(TensorReader(None), (), None)
    graph = builder.function(function, versions | {node.domain: version}, arguments)
    builder.check()
    return graph
