"""Reading prototxt and caffemodel files."""

import codecs
import itertools
import math
import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from danlu.caffe._schema import OLD_TYPES, message, protobuf

PathLike = str | os.PathLike[str]
Blobs = list[npt.NDArray[np.float32]]

MOST_DIMENSIONS = 32  # as in Caffe

_TOKENS = re.compile(r"""#.*|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|\w+|[{}<>]""")


class Prototxt:
    """A message in protobuf's text format, and the lines on which its fields start."""

    def __init__(self, path: PathLike) -> None:
        self.name, data = os.fspath(path), Path(path).expanduser().read_bytes()
        wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        self.text = re.sub(r"\r\n?", "\n", data.decode("utf-16" if wide else "utf-8-sig", "replace"))
        if "\0" in self.text:
            raise ValueError(f"{self.name} is not text, so it is no prototxt. A caffemodel is the second argument.")

    def parse(self, kind: str, **options: Any) -> Any:
        text_format = protobuf("text_format")
        try:
            return text_format.Parse(self.text, message(kind), **options)
        except text_format.ParseError as error:
            lines = self.text.rstrip().split("\n")
            number = min(error.GetLine() or len(lines), len(lines))
            reason = re.sub(r"^\d+:\d+ : ", "", str(error)).removeprefix(f"'{lines[number - 1]}': ")
            reason = re.sub(
                r'Message type "caffe\.(\w+)" has no field named (".*?")\.?', r"danlu knows no \2 in \1.", reason
            )
            raise ValueError(self.at(number, f"{reason[:200]}\n  {lines[number - 1].strip()[:200]}")) from None
        except ValueError as error:  # protobuf's own, for text that it cannot store
            raise ValueError(self.at(None, f"{str(error)[:200]}.")) from None

    def at(self, line: int | None, problem: str) -> str:
        return f"{self.name}, line {line}: {problem}" if line else f"{self.name}: {problem}"

    def lines_of(self, *fields: str) -> list[int]:
        """Where the outermost message has these fields."""
        found, depth = [], 0
        for number, line in enumerate(self.text.split("\n"), 1):
            for token in _TOKENS.findall(line):
                depth += (token in ("{", "<")) - (token in ("}", ">"))
                if depth == 0 and token in fields:
                    found.append(number)
        return found

    def network(self, types: Collection[str]) -> tuple[Any, list[tuple[Any, int | None]]]:
        """The network, and its layers in today's format with their lines. Those not of `types` are all named."""
        try:
            net = self.parse("Net")
        except ValueError as error:  # An unknown layer has unknown settings, and is the better thing to report.
            try:
                lenient = self.parse("Net", allow_unknown_field=True)
            except (ValueError, RecursionError):
                raise error from None
            self._layers(lenient, types)
            raise
        if net.layer and net.layers:
            raise ValueError(self.at(self.lines_of("layers")[0], "a file cannot mix `layers` with `layer`."))
        if not (layers := self._layers(net, types)):
            raise ValueError(self.at(None, "it describes no layers."))
        return net, layers

    def _layers(self, net: Any, types: Collection[str]) -> list[tuple[Any, int | None]]:
        layers, lines = [*net.layer, *map(_upgraded, net.layers)], [*self.lines_of("layer"), *self.lines_of("layers")]
        placed = list(itertools.zip_longest(layers, lines if len(lines) == len(layers) else ()))
        unknown: dict[str, str] = {}
        for layer, line in placed:
            if layer.type and layer.type not in types:
                unknown.setdefault(layer.type, f"{layer.type} ({layer.name!r}, line {line or next(iter(lines), 1)})")
        if unknown:
            raise NotImplementedError(
                self.at(None, f"these types of layer are unknown: {', '.join(unknown.values())}.")
            )
        return placed


def _upgraded(old: Any) -> Any:
    layer = message("Layer")
    for field, value in old.ListFields():
        if field.name == "type":
            layer.type = list(OLD_TYPES.values())[value]
        elif field.name == "name":
            layer.name = value
        elif field.name not in ("param", "blobs_lr", "weight_decay"):
            getattr(layer, field.name).MergeFrom(value)
    for name, rate, decay in itertools.zip_longest(old.param, old.blobs_lr, old.weight_decay):
        layer.param.add(name=name, lr_mult=rate, decay_mult=decay)
    return layer


def read_weights(path: PathLike) -> dict[str, Blobs]:
    """The arrays of a caffemodel, by the names of their layers."""
    model, refusal = message("Model"), f"{os.fspath(path)} is cut short, or is no caffemodel"
    try:
        model.ParseFromString(Path(path).expanduser().read_bytes())
    except protobuf("message").DecodeError:
        raise ValueError(f"{refusal}.") from None
    weights: dict[str, Blobs] = {}
    for layer in (layer for layer in (*model.layer, *model.layers) if layer.blobs):
        name = layer.name.decode("utf-8", "replace")
        try:
            weights[name] = [_array(blob) for blob in layer.blobs]
        except ValueError as error:
            raise ValueError(f"{refusal}: in the layer {name!r}, {error}.") from None
    if not weights:
        raise ValueError(f"{refusal}: it holds no weights.")
    return weights


def _array(blob: Any) -> npt.NDArray[np.float32]:
    values = np.frombuffer(b"".join(blob.double_data or blob.data), "<f8" if blob.double_data else "<f4")
    shape = (blob.num, blob.channels, blob.height, blob.width) if blob.HasField("num") else tuple(blob.shape.dim)
    if len(shape) > MOST_DIMENSIONS:
        raise ValueError(f"a blob has {len(shape)} dimensions")
    if values.size != math.prod(shape) or min(shape, default=0) < 0:
        raise ValueError(f"{values.size} numbers have the shape {shape}")
    return values.astype(np.float32, copy=False).reshape(shape)
