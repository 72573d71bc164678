"""Reading a pickle of plain data and numeric arrays, from Python 2 or 3, without running anything that it names."""

import pickle
import re
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from danlu.serialization._bounded_pickle import BoundedUnpickler
from danlu.serialization._signatures import is_shape

_LONGEST_NAME = 1000


def _raw(data: Any) -> Any:
    """Python 2's byte strings arrive as Latin-1 text."""
    return data.encode("latin-1") if isinstance(data, str) else data


class _Dtype:
    """Stands in for `numpy.dtype`, whose own pickled state can describe arrays of pointers."""

    def __init__(self, code: str, *flags: object) -> None:
        if not (isinstance(code, str) and re.fullmatch(r"[a-zA-Z]\d+", code)):
            raise pickle.UnpicklingError("it holds an array of an unknown type")
        self.dtype = np.dtype(code)
        if self.dtype.kind not in "biuf":
            raise pickle.UnpicklingError(f"it holds an array of {self.dtype}, where numbers were expected")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


def _from_buffer(data: Any, dtype: _Dtype, shape: tuple[int, ...], order: Literal["C", "F"]) -> NDArray[Any]:
    if not (type(dtype) is _Dtype and is_shape(shape) and order in ("C", "F")):
        raise pickle.UnpicklingError("it holds an array without a type, a shape or an order")
    return np.frombuffer(_raw(data), dtype.dtype).reshape(shape, order=order)


class _Array:
    """Stands in for `numpy.ndarray`, which a pickle makes empty and then fills."""

    def __init__(self, *ignored: object) -> None:
        self.array: NDArray[Any] = np.empty(0)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, dtype, fortran, data = state[-4:]
        self.array = _from_buffer(data, dtype, shape, "F" if fortran else "C")


_NUMPY = {
    "dtype": _Dtype,
    "ndarray": _Array,
    "_reconstruct": _Array,
    "_frombuffer": _from_buffer,
    "scalar": lambda dtype, data: _from_buffer(data, dtype, (), "C").item(),
}


class _Unpickler(BoundedUnpickler):
    def build(self, target: Any, state: Any) -> None:
        if type(target) not in (_Dtype, _Array) or type(state) is not tuple:
            raise pickle.UnpicklingError(f"it asks to change a {type(target).__name__}")
        super().build(target, state)

    def named(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in _NUMPY:
            return _NUMPY[name]
        if (module, name) == ("_codecs", "encode"):  # bytes, as Python 3 writes them for Python 2
            return lambda text, encoding: _raw(text)
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}, and only data is read")


def read_fields(path: Path) -> dict[str, Any]:
    """The dict in a pickle, with text for keys. Its arrays may be read-only."""
    with path.open("rb") as file:
        fields = _Unpickler(file, encoding="latin-1").load()
    if not isinstance(fields, dict):
        raise pickle.UnpicklingError(f"it holds a {type(fields).__name__}, where a dict was expected")
    return {as_text(key): value.array if isinstance(value, _Array) else value for key, value in fields.items()}


def as_text(name: object) -> str:
    if isinstance(name, int | float):
        return str(name)
    if not isinstance(name, str | bytes) or len(name) > _LONGEST_NAME:
        raise pickle.UnpicklingError(f"a name in it is no text of up to {_LONGEST_NAME} characters")
    return name.decode("latin-1") if isinstance(name, bytes) else name
