"""A run or an ONNX file as a function from arrays to arrays, with what clients need to know about it."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import danlu
from danlu._core.arrays import Array
from danlu.serve._replaying import Replaying
from danlu.training._classifier.saved import METADATA_KEY, Preprocessing, load_classifier, read_description

# The protocol's names, and NumPy's.
DATATYPES = {
    "BOOL": "bool",
    **{f"{kind}{bits}".upper(): f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "BF16": "bfloat16",
}
_TRIAL_SIZES = (8, 32, 64, 224)  # for a dynamic axis other than the first, until the model accepts one


class Port(NamedTuple):
    """An input or an output. -1 is any size, and without a shape it may have any number of dimensions."""

    name: str
    datatype: str
    shape: tuple[int, ...] | None

    @property
    def dtype(self) -> Any:
        return np.dtype(getattr(danlu, DATATYPES[self.datatype])._numpy)


@dataclass
class Model:
    name: str
    platform: str
    inputs: list[Port]
    outputs: list[Port]
    function: Callable[..., Any]
    preprocessing: Preprocessing | None = None
    classes: Sequence[str] = ()

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        with danlu.no_grad():
            result = self.function(*[danlu.tensor(array) for array in arrays])
        results = result if isinstance(result, tuple) else (result,)
        return [np.array(y.detach().numpy(), port.dtype) for y, port in zip(results, self.outputs, strict=True)]

    def keeps_rows_apart(self) -> bool:
        """Whether requests can share a batch: a file does not say so, and its first axis may be time. So try."""
        if not self.inputs or not all(port.shape for port in self.inputs):
            return False
        for size in _TRIAL_SIZES:
            parts = [self._sample(size, seed) for seed in range(3)]
            try:
                apart = [self(part) for part in parts]
                together = self([np.concatenate(arrays) for arrays in zip(*parts, strict=True)])
            except (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError):
                continue
            rows = {len(array) if array.ndim else None for arrays in (*parts, *apart) for array in arrays}
            return len(rows) == 1 and all(
                _alike(np.concatenate(pieces), whole) for *pieces, whole in zip(*apart, together, strict=True)
            )
        return False

    def _sample(self, size: int, seed: int) -> list[Array]:
        random, arrays = np.random.default_rng(seed), []
        for port in self.inputs:
            shape = [(size if axis else 1) if n < 0 else n for axis, n in enumerate(port.shape or ())]
            values = (
                random.standard_normal(shape) * (1 + seed) if "F" in port.datatype else random.integers(0, 2, shape)
            )
            arrays.append(values.astype(port.dtype))
        return arrays


def _alike(a: Array, b: Array) -> bool:
    share = 1e-3 if a.itemsize > 2 else 1e-2 if a.dtype.kind not in "biu" else 0
    a, b = a.astype(np.float64), b.astype(np.float64)
    scale = np.abs(a[np.isfinite(a)]).max(initial=0)
    return a.shape == b.shape and np.allclose(a, b, 0, share * scale, equal_nan=True)


def load(path: Path) -> Model:
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist. Give the folder of a run, or an ONNX file.")
    named = Path(os.path.abspath(path))
    name = os.fsencode(named.name if path.is_dir() else named.stem).decode("utf-8", "replace")
    return _of_run(path, name) if path.is_dir() else _of_file(path, name)


def _of_run(path: Path, name: str) -> Model:
    classifier = load_classifier(path)
    size, classes = classifier.preprocessing.size, classifier.classes
    images, logits = Port("images", "FP32", (-1, 3, size, size)), Port("logits", "FP32", (-1, len(classes)))
    return Model(name, "danlu", [images], [logits], Replaying(classifier.model), classifier.preprocessing, classes)


def _of_file(path: Path, name: str) -> Model:
    from danlu.onnx._importing.files import parse
    from danlu.onnx._importing.module import ImportedModel
    from danlu.onnx._importing.values import dtype_of

    def port(value: Any) -> Port:
        tensor = value.type.tensor_type
        kind = tensor.elem_type and np.dtype(dtype_of(tensor.elem_type)._numpy).name
        if (datatype := next((theirs for theirs, ours in DATATYPES.items() if ours == kind), None)) is None:
            raise ValueError(f"{value.name!r} in {path} is no tensor of real numbers, so it cannot be served.")
        sizes = tuple(dim.dim_value if dim.dim_value > 0 else -1 for dim in tensor.shape.dim)
        return Port(value.name, datatype, sizes if tensor.HasField("shape") else None)

    file = parse(path.read_bytes(), str(path))
    module, given = ImportedModel(file, path), {value.name: value for value in file.graph.input}
    inputs, outputs = [port(given[each]) for each in module.input_names], [port(value) for value in file.graph.output]
    model = Model(name, "onnx_onnxv1", inputs, outputs, Replaying(module))
    for entry in file.metadata_props:
        if entry.key == METADATA_KEY:
            model.preprocessing, model.classes = read_description(entry.value, path)
    return model
