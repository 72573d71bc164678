"""Reading a model's file, and its tensors wherever they are stored."""

from __future__ import annotations

import math
import os
from pathlib import Path
from typing import Any

import numpy as np

from danlu.onnx._importing.values import NARROW_RANGES, Array, dtype_of, numpy_dtype, onnx
from danlu.serialization._expansion import RATIO, allowance

_MOST_DIMENSIONS = 64

_FOREIGN = {
    b"PK\x03\x04": "it is a zip archive, as PyTorch's and Keras's own files are",
    b"\x89HDF": "it is an HDF5 file",
    b"version https://git-lfs": "it is a Git LFS pointer. Fetch the file itself with `git lfs pull`",
}


def parse(data: bytes, name: str) -> Any:
    model = onnx.ModelProto()
    try:
        model.ParseFromString(data)
        # The opsets come after the graph, so a file that is cut between two fields lacks them.
        whole = model.ir_version > 0 and model.graph.output and (model.opset_import or model.ir_version < 3)
    except Exception:  # protobuf's implementations raise different types
        whole = False
    if not whole:
        causes = (cause for start, cause in _FOREIGN.items() if data.startswith(start))
        cause = next(causes, "it is cut short, damaged or of another format") if data else "it is empty"
        raise ValueError(f"{name} is no ONNX model: {cause}.")
    return model


class TensorReader:
    """`path` is the model's file, beside which external data may lie, and `size` the model's length in bytes."""

    def __init__(self, path: Path | None, size: int = 0) -> None:
        self.path, self.size = path, size
        self._room, self._files = allowance(size), set[tuple[int, int]]()

    def _reserve(self, name: str, dims: Any, data_type: int) -> int:
        """Sparse tensors, shared external data and functions that are called often can all outgrow their files."""
        if len(dims) > _MOST_DIMENSIONS or min(dims, default=0) < 0:
            raise ValueError(f"the tensor {name!r} has a negative size, or more than {_MOST_DIMENSIONS} dimensions.")
        nbytes = int(math.prod(dims)) * numpy_dtype(data_type).itemsize
        self._room -= nbytes
        if self._room < 0:
            raise ValueError(f"the tensor {name!r} of shape {tuple(dims)} takes the model far beyond its file's size.")
        return nbytes

    def __call__(self, proto: Any) -> Array:
        if isinstance(proto, onnx.SparseTensorProto):
            values, places = self(proto.values), self(proto.indices)
            self._reserve(proto.values.name, proto.dims, proto.values.data_type)
            dense = np.zeros(tuple(proto.dims), values.dtype)
            try:
                dense.flat[places if places.ndim == 1 else np.ravel_multi_index(tuple(places.T), dense.shape)] = values
            except IndexError as error:
                raise ValueError(f"the sparse tensor {proto.values.name!r} is damaged: {error}") from None
            return dense
        if numpy_dtype(proto.data_type).name not in NARROW_RANGES:
            dtype_of(proto.data_type)
        if proto.data_location == onnx.TensorProto.EXTERNAL:
            data = self._external(proto)
            proto = onnx.TensorProto(name=proto.name, dims=proto.dims, data_type=proto.data_type, raw_data=data)
        else:
            self._reserve(proto.name, proto.dims, proto.data_type)
        try:
            return np.asarray(onnx.numpy_helper.to_array(proto))
        except ValueError:
            raise ValueError(f"the data of {proto.name!r} does not fit its shape {tuple(proto.dims)}.") from None

    def _external(self, proto: Any) -> bytes:
        entries = {entry.key: entry.value for entry in proto.external_data}
        location = entries.get("location", "")
        subject = f"the external data of {proto.name!r}, {location!r},"
        if self.path is None:
            raise ValueError(f"{subject} can only be found if the model is given by its path.")
        folder = self.path.parent.resolve()
        named = Path(os.path.normpath(folder / location.replace("\\", "/")))
        # Where the model is itself a link, as in Hugging Face's cache, its data may be a link to the same folder.
        homes = folder, self.path.resolve().parent
        if not named.is_relative_to(folder) or not any(named.resolve().is_relative_to(home) for home in homes):
            raise ValueError(f"{subject} lies outside the model's folder, and is refused.")
        if not named.is_file():
            raise FileNotFoundError(f"{self.path}: {subject} is missing. Put it beside the model.")
        status = named.stat()
        if (identity := (status.st_dev, status.st_ino)) not in self._files:
            self._files.add(identity)
            self._room += RATIO * status.st_size
        size, offset = status.st_size, int(entries.get("offset", 0))
        length = int(entries.get("length", size - offset))
        if offset < 0 or length < 0 or offset + length > size:
            raise ValueError(f"{subject} is cut short: it has {size} bytes, but {length} are to start at {offset}.")
        if length > self._reserve(proto.name, proto.dims, proto.data_type):
            raise ValueError(f"the data of {proto.name!r} does not fit its shape {tuple(proto.dims)}.")
        with named.open("rb") as file:
            file.seek(offset)
            return file.read(length)
