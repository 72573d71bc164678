"""The table of translations, and the graph that they write into.

    @translates(Dequantize, folds=False)
    def _(g, x, scale, zero, *, axis):
        return g.op("DequantizeLinear", x, scale, zero, axis=axis)

A translation has the signature of the primitive's `compute`, with the builder in place of `xp`. Tensors arrive as
wires, cast as `operand_dtypes` says; so do the numbers for which it names a dtype. `g.outputs` are the shapes and
dtypes to give. Importing this module needs the onnx package.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from danlu._core import arrays, dtypes
from danlu._core.extras import import_extra
from danlu._core.lines import Line
from danlu._core.plans import spec_of
from danlu._core.primitive import Primitive
from danlu._core.spec import contiguous
from danlu.onnx._exporting.errors import OnnxExporterError
from danlu.onnx._exporting.sizes import Atom, FixedSize, Real, Symbol, Varying, hint_of, roots_of
from danlu.onnx._exporting.tape import Run, Step, Tape, Value, steps_for

F = TypeVar("F", bound=Callable[..., Any])

TRANSLATIONS: dict[type[Primitive], tuple[Callable[..., Any], bool]] = {}
_SMALL = 256  # bytes; a larger constant is folded only if it is no larger than what it is made from
_ON_ARRAYS: dict[str, Callable[..., Any]] = {
    "Transpose": lambda x, perm: x.transpose(perm),
    "Gather": lambda x, index, axis=0: np.take(x, index, axis),
    "Reshape": lambda x, shape: x.reshape(shape),
}
_ON_REALS = {
    operator.add: "Add",
    operator.sub: "Sub",
    operator.mul: "Mul",
    operator.truediv: "Div",
    operator.pow: "Pow",
}
_ON_REALS_TOO: dict[Any, str] = {max: "Max", math.floor: "Floor", round: "Round"}


def translates(*primitives: type[Primitive], folds: bool = True) -> Callable[[F], F]:
    """Register a translation. Unless it `folds`, it stays in the graph even when all its inputs are constants."""

    def register(function: F) -> F:
        TRANSLATIONS.update(dict.fromkeys(primitives, (function, folds)))
        return function

    return register


class Untranslatable(Exception):
    """A translation cannot express this call. The message completes "ONNX has no counterpart of ..."."""


@dataclass(eq=False)
class Wire:
    """A name in the graph. The inputs of a translation have a shape and a dtype; a constant has its `array`."""

    name: str
    shape: Any = None
    dtype: Any = None
    array: Any = None

    @property
    def ndim(self) -> int:
        return len(self.shape)


class Node(NamedTuple):
    kind: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]


class Builder:
    def __init__(self, tape: Tape, opset: int, folding: bool, fixed_weights: bool, reserved: Sequence[str]) -> None:
        """Without `fixed_weights`, the runtime may be given other parameters, so nothing is computed from them."""
        self.onnx, self.opset = import_extra("onnx", "onnx"), opset
        self.nodes: list[Node] = []
        self.constants: dict[str, Any] = {}
        self.weights: list[str] = []  # the constants that are the model's parameters and buffers
        self.outputs: list[Value] = []
        self._tape, self._folding, self._fixed_weights, self._run = tape, folding, fixed_weights, Run(tape, {}, {})
        self._taken, self._counts = set(reserved), dict[str, int]()
        self._wires: dict[Value, Wire | None] = {}
        self._shared: dict[Any, Any] = {}
        self._holders: dict[Any, tuple[Wire, int]] = {}  # for a size, the first wire that has it, and the axis

    def translate(self) -> list[Wire]:
        """The outputs. All that cannot be translated is named in one error."""
        missing: dict[str, Line] = {}
        for value in self._tape.inputs:
            self._define(value, Wire(value.name))
        for step in steps_for(self._tape.outputs):
            try:
                results = self._step(step)
            except (Untranslatable, FixedSize) as error:
                what = f"{step.primitive.name} with this size dynamic" if isinstance(error, FixedSize) else str(error)
                missing.setdefault(what, step.line)
                results = [Wire("?")] * len(step.outputs)
            for value, wire in zip(step.outputs, results, strict=True):
                self._define(value, wire)
        if missing:
            raise OnnxExporterError(
                "ONNX has no counterpart of" + "".join(f"\n  {what}, at {line}" for what, line in missing.items())
            )
        return [self._wire(value) for value in self._tape.outputs]

    def _define(self, value: Value, wire: Wire | None) -> None:
        self._wires[value] = wire = wire and Wire(wire.name, value.shape, value.dtype, wire.array)
        for axis, size in enumerate(value.shape):
            if wire is not None and isinstance(size, Symbol):
                self._holders.setdefault(size.key, (wire, axis))

    def _wire(self, value: Value) -> Wire:
        if value.tensor is not None and value not in self._wires:
            wire = self.constant(arrays.window(value.tensor), name=value.name)
            self.weights += [wire.name] if value.name else []
            self._define(value, Wire(wire.name) if value.name and not self._fixed_weights else wire)
        if (found := self._wires[value]) is None:
            raise OnnxExporterError(
                f"ONNX does not give the statistics of a layer, at {value.step and value.step.line}"
            )
        return found

    def _step(self, step: Step) -> Sequence[Wire | None]:
        function, folds = TRANSLATIONS.get(step.primitive, (None, True))
        operands = [self._wire(x) if isinstance(x, Value) else x for x in step.inputs]
        given = [x.array for x in operands if isinstance(x, Wire)]
        if folds and step.outputs[0].static and all(array is not None for array in given):
            size = sum(math.prod(y.shape) * y.dtype.itemsize for y in step.outputs)
            if function is None or (self._folding and size <= max(_SMALL, sum(array.nbytes for array in given))):
                return [self.constant(arrays.window(y)) for y in self._run.results(step.outputs)]
        if all(not roots_of(y.shape) and 0 in y.shape for y in step.outputs):  # Runtimes stumble over these.
            return [self.constant(np.empty(y.shape), y.dtype) for y in step.outputs]
        if function is None:
            raise Untranslatable(step.primitive.name)
        if any(x.dtype.is_complex for x in (*step.needs, *step.outputs)):
            raise Untranslatable(f"{step.primitive.name} on complex numbers")
        params = dict(zip(step.primitive.param_names, step.params, strict=True))
        specs = [contiguous(x.shape, x.dtype) if isinstance(x, Wire) else spec_of(hint_of(x)) for x in operands]
        kinds = step.primitive().operand_dtypes(*specs, **params)
        self.outputs = step.outputs
        operands = [
            x if x is None or kind is None else self.cast(x, kind) for x, kind in zip(operands, kinds, strict=False)
        ]
        result = function(self, *operands, **params)
        return [result] if isinstance(result, Wire) else list(result)

    def _name(self, stem: str, plain: bool = False) -> str:
        name = stem if plain else ""
        while not name or name in self._taken:
            self._counts[stem] = self._counts.get(stem, 0) + 1
            name = f"{stem}_{self._counts[stem]}"
        self._taken.add(name)
        return name

    def has(self, kind: str, attribute: str | None = None) -> bool:
        """Whether the chosen opset has this operator, and with that attribute."""
        try:
            schema = self.onnx.defs.get_schema(kind, self.opset)
        except self.onnx.defs.SchemaError:
            return False
        return attribute is None or attribute in schema.attributes

    def op(self, kind: str, *inputs: Wire | None, **attributes: Any) -> Wire:
        """Add a node. None is an absent input or attribute."""
        if self._folding and kind in _ON_ARRAYS and all(x is not None and x.array is not None for x in inputs):
            key = (kind, *[x and x.name for x in inputs], repr(attributes))
            if key not in self._shared:
                self._shared[key] = self.constant(_ON_ARRAYS[kind](*[x and x.array for x in inputs], **attributes))
            return self._shared[key]  # type: ignore[no-any-return]
        return self.several(1, kind, *inputs, **attributes)[0]

    def several(self, count: int, kind: str, *inputs: Wire | None, **attributes: Any) -> list[Wire]:
        """Add a node with `count` outputs, unless there is an equal one."""
        attributes = {name: value for name, value in attributes.items() if value is not None}
        names = ["" if x is None else x.name for x in inputs]
        while names and not names[-1]:
            names.pop()
        if (key := (count, kind, *names, repr(attributes))) not in self._shared or kind.startswith("Random"):
            if not all(self.has(kind, name) for name in (None, *attributes)):
                raise Untranslatable(f"this use of {kind} in opset {self.opset} (raise opset_version)")
            if roots_of(tuple(tuple(value) if isinstance(value, list) else value for value in attributes.values())):
                raise Untranslatable(f"{kind} with a setting that follows a dynamic axis")
            self.nodes.append(Node(kind, names, [self._name(kind.lower()) for _ in range(count)], attributes))
            self._shared[key] = self.nodes[-1].outputs
        return [Wire(name) for name in self._shared[key]]

    def constant(self, values: Any, dtype: dtypes.dtype | None = None, name: str = "") -> Wire:
        array = np.asarray(values)
        if dtype is not None:
            with np.errstate(all="ignore"):
                array = array.astype(dtype._numpy, copy=False)
        key = (array.dtype, array.shape, array.tobytes()) if array.nbytes <= _SMALL and not name else None
        if (found := self._shared.get(key)) is None:
            found = Wire(
                self._name(name or "constant", bool(name)), array.shape, dtypes.from_numpy_dtype(array.dtype), array
            )
            self.constants[found.name] = array
            if key is not None:
                self._shared[key] = found
        return found

    def type_of(self, dtype: dtypes.dtype) -> int:
        return int(self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype._numpy)))

    def cast(self, x: Any, dtype: dtypes.dtype) -> Wire:
        """A wire or a number, which may vary, as a wire of this dtype."""
        if isinstance(x, Varying):
            wire, kind = (self._atom(x.atom), dtypes.float64) if isinstance(x, Real) else (self._size(x), dtypes.int64)
            x = Wire(wire.name, (), kind)
        if not isinstance(x, Wire):
            return self.constant(x, dtype)
        if x.dtype is dtype:
            return x
        return Wire(self.op("Cast", x, to=self.type_of(dtype)).name, x.shape, dtype)

    def sizes(self, values: Sequence[Any]) -> Wire:
        """A vector of int64 from numbers, which may vary."""
        if not any(isinstance(value, Varying) for value in values):
            return self.constant(list(values), dtypes.int64)
        parts = [
            self.along("Unsqueeze", self.cast(n, dtypes.int64), [0]) if isinstance(n, Varying) else self.sizes([n])
            for n in values
        ]
        return parts[0] if len(parts) == 1 else self.op("Concat", *parts, axis=0)

    def along(self, kind: str, x: Wire, axes: Sequence[int], **attributes: Any) -> Wire:
        """An operator whose axes were an attribute in older opsets, and are an input in newer ones."""
        if self.has(kind, "axes"):
            return self.op(kind, x, axes=list(axes), **attributes)
        return self.op(kind, x, self.sizes(axes), **attributes)

    def reshape(self, x: Wire, shape: Sequence[Any]) -> Wire:
        varying = [isinstance(size, Varying) for size in shape]
        empty = any(type(size) is int and size == 0 for size in shape)
        if sum(varying) <= 1 and not empty:
            return self.op(
                "Reshape", x, self.sizes([-1 if free else n for n, free in zip(shape, varying, strict=True)])
            )
        exact = empty or self.has("Reshape", "allowzero")
        return self.several(1, "Reshape", x, self.sizes(shape), allowzero=1 if exact else None)[0]

    def _size(self, size: Any) -> Wire:
        if size.key in self._holders:
            holder, axis = self._holders[size.key]
            return self.op("Gather", self.op("Shape", holder), self.constant(axis, dtypes.int64))
        total = None
        for atoms, factor in size.terms.items():
            factors = [self._atom(atom) for atom in atoms]
            term, *rest = factors if factor == 1 and atoms else [*factors, self.constant(factor, dtypes.int64)]
            for other in rest:
                term = self.op("Mul", term, other)
            total = term if total is None else self.op("Add", total, term)
        assert total is not None
        return total

    def _atom(self, atom: Atom) -> Wire:
        """As int64, or as float64 if it is the whole of a `Real`."""
        real = atom.function in _ON_REALS or any(isinstance(n, (float, Real)) for n in (atom.hint, *atom.arguments))
        kind = dtypes.float64 if real else dtypes.int64
        if atom.function is None:
            value, axis = self._tape.axes.get(atom) or self._tape.found[atom]
            if axis is None:
                return self.reshape(self.cast(self._wire(value), kind), ())
            return self.op("Gather", self.op("Shape", self._wire(value)), self.constant(axis, dtypes.int64))
        a, *rest = (self.cast(argument, kind) for argument in atom.arguments)
        if atom.function is operator.floordiv:
            # Div truncates, so the remainder goes first. Also from a 1: ONNX Runtime turns (1 / n) m into m / n.
            plain = atom.least >= 0 and isinstance(atom.arguments[0], Symbol)
            return self.op("Div", a if plain else self.op("Sub", a, self.op("Mod", a, *rest)), *rest)
        if atom.function is max and not real:
            return self.op("Where", self.op("Less", a, *rest), *rest, a)
        result = self.op(_ON_REALS_TOO.get(atom.function) or _ON_REALS[atom.function], a, *rest)
        return self.cast(result, dtypes.int64) if atom.function in (math.floor, round) else result
