"""The messages of the Open Inference Protocol, with Triton's extensions for binary data and for classification."""

from __future__ import annotations

import itertools
import json
import math
import reprlib
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from danlu._core.arrays import Array
from danlu.serve._model import Model, Port

HEADER_LENGTH = "Inference-Header-Content-Length"  # the bytes of JSON that come before the binary data
_MOST_DIMENSIONS = 32
_MOST_EMPTY = (
    2**20
)  # for the product of an empty tensor's other sizes: they cost the client nothing, but the model rows
_ELEMENTS: dict[str, tuple[set[type], str]] = {  # by NumPy's kind
    "b": ({bool}, "true or false"),
    **dict.fromkeys("iu", ({int}, "integers")),
    "f": ({int, float}, "numbers"),
}
_shown = reprlib.repr  # A client's text comes back short.


class Refusal(Exception):
    """An answer other than 200, and its cause."""

    def __init__(self, cause: str, status: int = 400) -> None:
        super().__init__(cause)
        self.status = status


class Wanted(NamedTuple):
    position: int  # among the model's outputs
    binary: bool
    classes: int  # how many of the best to give in place of the values, or 0


class Inference(NamedTuple):
    id: str | None
    inputs: list[Array]
    outputs: list[Wanted]


def metadata(model: Model) -> dict[str, Any]:
    inputs, outputs = (
        [
            {"name": port.name, "datatype": port.datatype, "shape": (-1,) if port.shape is None else port.shape}
            for port in ports
        ]
        for ports in (model.inputs, model.outputs)
    )
    return {"name": model.name, "versions": ["1"], "platform": model.platform, "inputs": inputs, "outputs": outputs}


def configuration(model: Model) -> dict[str, Any]:
    """Triton's form of the metadata. With a `max_batch_size` of 0, the sizes include the batch's."""
    known = metadata(model)
    ports = {
        key: [
            {"name": port["name"], "data_type": f"TYPE_{port['datatype']}", "dims": port["shape"]}
            for port in known[f"{key}s"]
        ]
        for key in ("input", "output")
    }
    return {"name": model.name, "platform": model.platform, "max_batch_size": 0, **ports}


def _field(owner: dict[str, Any], key: str, kind: type, where: str, default: Any = ...) -> Any:
    value = owner.get(key)
    if value is None and default is not ...:
        return default
    if type(value) is not kind:
        word = {dict: "an object", list: "an array", str: "a string", int: "an integer", bool: "true or false"}[kind]
        raise Refusal(f"'{key}' of {where} must be {word}, but is {_shown(value) if key in owner else 'missing'}.")
    return value


def _entries(request: dict[str, Any], key: str, ports: list[Port], default: Any = ...) -> dict[str, dict[str, Any]]:
    """The request's inputs or outputs, by name."""
    names, found = [port.name for port in ports], {}
    for entry in _field(request, key, list, "the request", default):
        if type(entry) is not dict:
            raise Refusal(f"each of '{key}' must be an object, but one is {_shown(entry)}.")
        if (name := _field(entry, "name", str, f"each of '{key}'")) not in names:
            raise Refusal(f"the model's {key} are {names}, and {_shown(name)} is none of them.")
        if name in found:
            raise Refusal(f"{name!r} is twice among '{key}'.")
        found[name] = entry
        if "shared_memory_region" in _field(entry, "parameters", dict, repr(name), {}):
            raise Refusal(f"{name!r} is in shared memory, which this server does not use.")
    return found


def read_request(model: Model, body: bytes, header_length: str | None) -> Inference:
    length = (
        len(body)
        if header_length is None
        else int(header_length)
        if header_length.isdecimal() and len(header_length) < 19
        else -1
    )
    if not 0 <= length <= len(body):
        raise Refusal(f"{HEADER_LENGTH} is {_shown(header_length)}, but the body has {len(body)} bytes.")
    try:
        request = json.loads(body[:length])
    except RecursionError:
        raise Refusal("the body is no JSON that can be read: it is nested too deeply.") from None
    except ValueError as error:
        raise Refusal(f"the body is no JSON: {error}.") from None
    if type(request) is not dict:
        raise Refusal(f"the body must be a JSON object with 'inputs', but is {_shown(request)}.")
    ports, arrays, rest = {port.name: port for port in model.inputs}, {}, memoryview(body)[length:]
    for name, entry in _entries(request, "inputs", model.inputs).items():
        arrays[name], rest = _tensor(entry, ports[name], rest)
    if missing := [name for name in ports if name not in arrays]:
        raise Refusal(f"the inputs {missing} are missing.")
    if rest:
        raise Refusal(f"{len(rest)} bytes of binary data belong to no input.")
    binary = _field(
        _field(request, "parameters", dict, "the request", {}), "binary_data_output", bool, "the request", False
    )
    names, outputs = [port.name for port in model.outputs], []
    for name, entry in (_entries(request, "outputs", model.outputs, []) or {name: {} for name in names}).items():
        settings = entry.get("parameters") or {}
        if (classes := _field(settings, "classification", int, repr(name), 0)) < 0:
            raise Refusal(f"'classification' of {name!r} cannot be negative.")
        outputs.append(Wanted(names.index(name), _field(settings, "binary_data", bool, repr(name), binary), classes))
    return Inference(_field(request, "id", str, "the request", None), [arrays[name] for name in ports], outputs)


def _tensor(entry: dict[str, Any], port: Port, binary: memoryview) -> tuple[Array, memoryview]:
    """An input, and the binary data that is left for the following ones."""
    where = f"the input {port.name!r}"
    shape, datatype = _field(entry, "shape", list, where), _field(entry, "datatype", str, where)
    if datatype != port.datatype:
        raise Refusal(f"{where} must have the datatype {port.datatype}, but has {_shown(datatype)}.")
    if len(shape) > _MOST_DIMENSIONS or not all(type(size) is int and 0 <= size < 2**31 for size in shape):
        raise Refusal(f"the shape of {where} must be a list of sizes, but is {_shown(shape)}.")
    if port.shape is not None and (
        len(shape) != len(port.shape) or any(a not in (-1, b) for a, b in zip(port.shape, shape, strict=True))
    ):
        raise Refusal(f"{where} must have the shape {list(port.shape)}, but has {shape}.")
    if math.prod(filter(None, shape)) > (_MOST_EMPTY if 0 in shape else 2**31 - 1):
        raise Refusal(f"the shape {shape} of {where} is too large.")
    count, dtype = math.prod(shape), port.dtype
    size = _field(entry.get("parameters") or {}, "binary_data_size", int, where, None)
    if size is None:
        return _from_json(_field(entry, "data", list, where), shape, port, where), binary
    if not size == count * dtype.itemsize <= len(binary):
        raise Refusal(
            f"{where} of shape {shape} takes {count * dtype.itemsize} bytes, "
            f"but announces {size} and has {len(binary)}."
        )
    values = np.frombuffer(binary[:size], np.uint8) != 0 if datatype == "BOOL" else np.frombuffer(binary[:size], dtype)
    return values.reshape(shape), binary[size:]


def _from_json(data: list[Any], shape: list[int], port: Port, where: str) -> Array:
    nesting = [len(data)]
    while (kinds := set(map(type, data))) == {list} and len(lengths := set(map(len, data))) == 1:
        data, nesting = list(itertools.chain.from_iterable(data)), [*nesting, *lengths]
    allowed, word = _ELEMENTS.get(port.dtype.kind, _ELEMENTS["f"])
    if list in kinds:
        raise Refusal(f"the rows in the data of {where} differ in length.")
    if not kinds <= allowed:
        raise Refusal(
            f"the data of {where} must be {word}, but has {_shown(next(x for x in data if type(x) not in allowed))}."
        )
    if len(data) != math.prod(shape):
        raise Refusal(f"{where} of shape {shape} takes {math.prod(shape)} values, but has {len(data)}.")
    if len(nesting) == len(shape) and nesting != shape:
        raise Refusal(f"{where} has the shape {shape}, but its data is nested as {nesting}.")
    try:
        if (
            port.dtype.kind in "iu"
            and data
            and not np.iinfo(port.dtype).min <= min(data) <= max(data) <= np.iinfo(port.dtype).max
        ):
            raise OverflowError
        with np.errstate(over="raise"):
            return (
                np.array(data, port.dtype if port.dtype.kind in "iu" else np.float64).astype(port.dtype).reshape(shape)
            )
    except (OverflowError, FloatingPointError):
        raise Refusal(f"the data of {where} has a value outside the range of {port.datatype}.") from None


def write_response(model: Model, request: Inference, results: Sequence[Array]) -> tuple[bytes, int | None]:
    """The body, and the length of its JSON if binary data follows that."""
    entries, blobs = [], []
    for position, binary, classes in request.outputs:
        port, values = model.outputs[position], results[position]
        if classes:
            values = _best(values, classes, model.classes)
        entry: dict[str, Any] = {
            "name": port.name,
            "datatype": "BYTES" if classes else port.datatype,
            "shape": values.shape,
        }
        if binary:
            texts = [text.encode("utf-8", "replace") for text in values.flat] if classes else []
            blobs.append(
                b"".join(struct.pack("<I", len(text)) + text for text in texts) if classes else values.tobytes()
            )
            entry["parameters"] = {"binary_data_size": len(blobs[-1])}
        else:
            entry["data"] = (values.astype(np.float32) if entry["datatype"] == "BF16" else values).ravel().tolist()
        entries.append(entry)
    answer = {"model_name": model.name, "model_version": "1", **({} if request.id is None else {"id": request.id})}
    header = json.dumps({**answer, "outputs": entries}, separators=(",", ":")).encode()
    return b"".join([header, *blobs]), len(header) if blobs else None


def _best(scores: Array, count: int, labels: Sequence[str]) -> Array:
    """The `count` highest along the last axis, as "score:index", or as "score:index:label"."""
    scores = np.atleast_1d(scores).astype(np.float64)
    order = np.argsort(-scores, -1, "stable")[..., :count]
    names = [f":{label}" for label in labels] if len(labels) == scores.shape[-1] else None
    pairs = zip(np.take_along_axis(scores, order, -1).flat, order.flat, strict=True)
    return np.array([f"{score:f}:{index}{names[index] if names else ''}" for score, index in pairs], object).reshape(
        order.shape
    )
