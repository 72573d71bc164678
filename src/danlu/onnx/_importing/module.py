"""The module that `load` returns."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import danlu
from danlu import Tensor, nn
from danlu.onnx._importing.building import Builder, Stored, opsets_of
from danlu.onnx._importing.files import TensorReader, parse
from danlu.onnx._importing.graph import Call
from danlu.onnx._importing.values import Known, Value, dtype_of, from_array, onnx

_DEEPEST = 100  # modules within modules


def load(path: str | os.PathLike[str]) -> ImportedModel:
    """An ONNX file as a module that can be run, hybridized and trained.

    It takes the inputs in order or by name, and returns a tensor, or a tuple if there are several outputs.
    """
    file = Path(path).expanduser()
    model = parse(file.read_bytes(), str(file))
    try:
        return ImportedModel(model, file)
    except (ValueError, NotImplementedError) as error:
        error.args = (f"{file}: {error}",)
        raise


class _Declared(NamedTuple):
    """What the file says of an input. Only a tensor has a dtype."""

    name: str
    dtype: danlu.dtype | None
    shape: tuple[int | str, ...] | None
    optional: bool

    @classmethod
    def of(cls, value: Any) -> _Declared:
        kind, tensor = value.type.WhichOneof("value"), value.type.tensor_type
        if kind in ("map_type", "sparse_tensor_type"):
            raise NotImplementedError(f"the input {value.name!r} is of a {kind}, which is not supported.")
        sizes = tuple(dim.dim_value if dim.dim_value > 0 else dim.dim_param or "?" for dim in tensor.shape.dim)
        dtype = dtype_of(tensor.elem_type) if tensor.elem_type else None
        return cls(value.name, dtype, sizes if tensor.HasField("shape") else None, kind == "optional_type")

    def check(self, x: Value) -> None:
        if self.dtype is None:
            return
        if not isinstance(x, Tensor):
            raise TypeError(f"the input {self.name!r} must be a tensor, but is a {type(x).__name__}.")
        if x.dtype is not self.dtype and not (x.is_floating_point() and self.dtype.is_floating_point):
            raise TypeError(f"the input {self.name!r} must be {self.dtype}, but is {x.dtype}.")
        # Files often fix a batch size on which nothing in them depends, so the first size is free.
        if self.shape is not None and (
            x.ndim != len(self.shape)
            or any(isinstance(a, int) and a != b for a, b in zip(self.shape[1:], x.shape[1:], strict=True))
        ):
            wanted = ", ".join(map(str, self.shape))
            raise RuntimeError(f"the input {self.name!r} must have the shape ({wanted}), but has {tuple(x.shape)}.")


class ImportedModel(nn.Module):
    """An ONNX graph. Its weights have the file's names in `state_dict()`."""

    def __init__(self, model: Any, path: Path | None = None) -> None:
        super().__init__()
        try:
            self._build(model, path)
        except RecursionError:
            raise ValueError("its functions or subgraphs are nested too deeply.") from None
        except (AttributeError, LookupError, OverflowError, TypeError) as error:  # A field may hold anything.
            raise ValueError(f"it is damaged ({type(error).__name__}: {error}).") from error

    def _build(self, model: Any, path: Path | None) -> None:
        opsets, newest = opsets_of(model) or {"": 1}, onnx.defs.onnx_opset_version()
        if opsets.get("", 0) > newest:
            raise NotImplementedError(
                f"it has opset {opsets['']}, but the onnx package knows only {newest}. Run: pip install -U onnx"
            )
        weights: list[Stored] = []
        size = path.stat().st_size if path is not None and path.is_file() else model.ByteSize()
        builder = Builder(TensorReader(path, size), model.functions, weights)
        self._graph = builder.graph(model.graph, opsets, {})
        builder.check()
        if self._graph.captured:
            raise ValueError(f"no node, input or initializer gives {', '.join(map(repr, self._graph.captured))}.")
        self.input_names, self.output_names = tuple(self._graph.inputs), tuple(self._graph.outputs)
        self._declared = tuple(_Declared.of(value) for value in model.graph.input if value.name in self.input_names)
        self._places: tuple[tuple[str, ...], ...] = ()  # first, so that no weight takes these names
        self._layer_weights: tuple[str, ...] = ()
        self._places = tuple(map(self._register, weights))
        self._layer_weights = tuple(".".join(at) for at, x in zip(self._places, weights, strict=True) if x.of_a_layer)
        self.eval()

    @property
    def _file_inputs(self) -> dict[str, bool]:
        return {each.name: not each.optional for each in self._declared}

    def _register(self, stored: Stored) -> tuple[str, ...]:
        """A name's dots make submodules. A part that is taken, or empty, gets underscores."""
        owner: nn.Module = self
        *path, name = (part or "_" for part in stored.name.split("."))
        if len(path) > _DEEPEST:
            raise ValueError(f"the name {stored.name[:200]!r} has more than {_DEEPEST} dots.")
        for depth, part in enumerate(path):
            while part not in owner._modules and hasattr(owner, part):
                part += "_"
            if part not in owner._modules:
                owner.add_module(part, nn.Module())
            owner, path[depth] = owner.get_submodule(part), part
        while hasattr(owner, name):
            name += "_"
        if stored.trained:
            owner.register_parameter(name, nn.Parameter(from_array(stored.array)))
        else:
            owner.register_buffer(name, from_array(stored.array))
        return *path, name

    def _weight(self, place: tuple[str, ...]) -> Any:
        owner: Any = self
        for part in place[:-1]:
            owner = owner._modules[part]
        return getattr(owner, place[-1])

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        given = dict(zip(self.input_names, args, strict=False))
        faults = [f"{len(args)} were given"] if len(args) > len(given) else []
        faults += [f"{name!r} is given twice" for name in kwargs if name in given]
        faults += [f"{name!r} is none of them" for name in kwargs if name not in self.input_names]
        given |= kwargs
        faults += [f"{each.name!r} is missing" for each in self._declared if not (each.name in given or each.optional)]
        if faults:
            raise TypeError(f"the model's inputs are {list(self.input_names)}, but {' and '.join(faults)}.")
        inputs = [_received(given.get(name)) for name in self.input_names]
        for declared, x in zip(self._declared, inputs, strict=True):
            declared.check(x)
        weights = [self._weight(place) for place in self._places]
        devices = (x.device for x in (*inputs, *weights) if isinstance(x, Tensor))
        call = Call(weights, next(devices, danlu.device("cpu")))
        outputs = [_released(value, call) for value in self._graph.run(call, {}, *inputs)]
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def extra_repr(self) -> str:
        return f"({', '.join(self.input_names)}) -> ({', '.join(self.output_names)})"


def _received(value: Any) -> Value:
    if isinstance(value, (list, tuple)):
        return [_received(item) for item in value]
    return from_array(np.asarray(value)) if isinstance(value, (np.ndarray, np.generic)) else value


def _released(value: Value, call: Call) -> Any:
    """An output that the caller may write to without changing the model."""
    if value is None or isinstance(value, list):
        return value and [_released(item, call) for item in value]
    x = value.on(call.device) if type(value) is Known else value
    base = x if x._base is None else x._base
    return x.clone() if hasattr(base, "_is_known") or any(base is weight for weight in call.weights) else x
