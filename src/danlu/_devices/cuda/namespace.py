"""The `xp` that primitives get on a GPU: CuPy, and those parts of NumPy that CuPy lacks, built from it."""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from danlu._core.arrays import Array
from danlu._devices.cuda.capturing import refuse_capture
from danlu._devices.cuda.driver import Library, cupy

cupyx: Any = Library("cupyx")
special: Any = Library("cupyx.scipy.special")

# The dtypes for which CuPy's own `at` will do. Its atomic maximum and minimum of floats drop NaN.
_INTEGERS = {"int32", "int64", "uint32", "uint64"}
_ATOMIC = {"add": {*_INTEGERS, "float32", "float64"}, "maximum": _INTEGERS, "minimum": _INTEGERS}


class _Ufunc:
    """A binary ufunc whose `at` and `accumulate` take every dtype."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __call__(self, *operands: Any, **options: Any) -> Array:
        return getattr(cupy, self._name)(*operands, **options)

    def at(self, x: Array, places: Any, values: Any) -> None:
        if x.dtype.name in _ATOMIC.get(self._name, ()):
            getattr(cupy, self._name).at(x, places, values)
        elif self._name == "subtract":
            xp.add.at(x, places, -values)
        elif self._name == "add" and x.dtype.kind == "c":
            cupy.add.at(x.real, places, cupy.asarray(values).real)
            cupy.add.at(x.imag, places, cupy.asarray(values).imag)
        else:
            self._in_rounds(x, places, values)

    def _in_rounds(self, x: Array, places: Any, values: Any) -> None:
        """In each round, every element takes one of the values that are still waiting for it."""
        targets = cupy.arange(x.size).reshape(x.shape)[places]
        values = cupy.broadcast_to(cupy.asarray(values).astype(x.dtype), targets.shape).ravel()
        flat, targets, claims = x.flatten(), targets.ravel(), cupy.empty(x.size, cupy.int64)
        while targets.size:
            claims[targets] = tickets = cupy.arange(targets.size)
            served = claims[targets] == tickets
            flat[targets[served]] = self(flat[targets[served]], values[served])
            targets, values = targets[~served], values[~served]
        x[...] = flat.reshape(x.shape)

    def accumulate(self, x: Array, axis: int) -> Array:
        """A scan by doubling, for an operation that is associative."""
        lines, reach = cupy.moveaxis(x, axis, 0).copy(), 1
        while reach < len(lines):
            lines[reach:] = self(lines[:-reach], lines[reach:])
            reach *= 2
        return cupy.moveaxis(lines, 0, axis)


def _raising(name: str) -> Callable[..., Any]:
    """CuPy's factorisations report no failure unless they are asked to."""

    def call(*arguments: Any, **options: Any) -> Any:
        with cupyx.errstate(linalg="raise"):
            return getattr(cupy.linalg, name)(*arguments, **options)

    return call


def _solve(a: Array, b: Array) -> Array:
    """CuPy's does not broadcast batches."""
    batch = cupy.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return _raising("solve")(cupy.broadcast_to(a, batch + a.shape[-2:]), cupy.broadcast_to(b, batch + b.shape[-2:]))


def _outside_graphs(name: str) -> property:
    """cuFFT's plans keep memory that CuPy may free later, and Thrust promises nothing about capture."""

    def get(_: Any) -> Any:
        refuse_capture(f"it uses CuPy's {name}")
        return getattr(cupy, name)

    return property(get)


class _Namespace(Library):
    fft, argsort, lexsort, partition, isin = map(_outside_graphs, ("fft", "argsort", "lexsort", "partition", "isin"))
    add, subtract, multiply = _Ufunc("add"), _Ufunc("subtract"), _Ufunc("multiply")
    maximum, minimum, logaddexp = _Ufunc("maximum"), _Ufunc("minimum"), _Ufunc("logaddexp")

    @property
    def linalg(self) -> Any:
        checked = {name: _raising(name) for name in ("cholesky", "eig", "eigh", "eigvalsh", "svd")}
        plain = {name: getattr(cupy.linalg, name) for name in ("LinAlgError", "det", "qr", "slogdet")}
        return SimpleNamespace(**checked, **plain, solve=_solve)

    @staticmethod
    def vectorize(function: Callable[[float], float], otypes: Any) -> Any:
        """Only for the functions of `math` that SciPy also has. These keep their input's dtype."""
        return getattr(special, function.__name__)


xp: Any = _Namespace("cupy")
