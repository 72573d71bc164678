"""Turns elementwise `compute` methods into CUDA source, by running them on terms in place of arrays.

So a formula is written once, and however many steps it has, it reads and writes memory once. One that looks at its
values, or uses what is not here, raises `Untraceable` and is left to CuPy.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from danlu._core import dtypes
from danlu._core.geometry import Shape
from danlu._devices.cuda.launching import C_TYPES, Kernel, from_source


class Untraceable(Exception):
    pass


_SAME_NAME = "exp exp2 expm1 log log2 log10 log1p sqrt sin cos tan sinh cosh tanh floor ceil trunc rint erf erfc"
_REAL = {
    **{name: name + "({})" for name in _SAME_NAME.split()},
    **{f"arc{name}": f"a{name}({{}})" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "abs": "fabs({})",
    "negative": "-{}",
    "reciprocal": "1 / {}",
    "square": "{0} * {0}",
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "divide": "{} / {}",
    "power": "pow({}, {})",
    "maximum": "larger({}, {})",
    "minimum": "smaller({}, {})",
    "clip": "smaller(larger({}, {}), {})",
}
_TESTS = {
    "less": "{} < {}",
    "less_equal": "{} <= {}",
    "greater": "{} > {}",
    "greater_equal": "{} >= {}",
    "equal": "{} == {}",
    "not_equal": "{} != {}",
    "isnan": "{0} != {0}",
    "isfinite": "fabs({}) < infinity()",
    "logical_and": "{} && {}",
    "logical_or": "{} || {}",
}


class Formula:
    """The body of a loop over the elements, which serves `compute` as its `xp`. It computes in the dtype `real`."""

    inf, nan = math.inf, math.nan

    def __init__(self, real: dtypes.dtype, numbers_vary: bool = False) -> None:
        """Python's numbers are written into the source, unless they vary: then they become arguments."""
        self.real, self._numbers_vary = real, numbers_vary
        self.lines: list[str] = []
        self.numbers: list[float] = []

    def term(self, expression: str, is_bool: bool = False) -> Term:
        return self._declared("bool" if is_bool else C_TYPES[self.real], expression, is_bool)

    def _declared(self, kind: str, expression: str, is_bool: bool = False) -> Term:
        self.lines.append(f"const {kind} t{len(self.lines)} = {expression};")
        return Term(self, f"t{len(self.lines) - 1}", is_bool)

    def read(self, operand: int) -> Term:
        """In the operand's own type, so it must pass through `term` before any arithmetic."""
        return self._declared("auto", f"load(p{operand} + at{operand})")

    def stored(self, value: Any, dtype: dtypes.dtype) -> Term:
        """`value` as it would be read from a tensor of `dtype`."""
        return self._declared("auto", f"rounded<{C_TYPES[dtype]}>({self.text(value)})")

    def write(self, operand: int, value: Any) -> None:
        self.lines.append(f"store(p{operand} + at{operand}, {self.text(value)});")

    def argument(self, value: float) -> Term:
        """A number that each launch is given, as a double."""
        self.numbers.append(float(value))
        return self._declared("double", f"n{len(self.numbers) - 1}")

    def text(self, value: Any) -> str:
        real = C_TYPES[self.real]
        if isinstance(value, Term):
            return f"{real}({value.name})" if value.is_bool else value.name
        if not isinstance(value, (int, float)):
            raise Untraceable
        if self._numbers_vary:
            return f"{real}({self.argument(value).name})"
        return f"{real}({float(value)!r})".replace("nan", "inf - inf").replace("inf", "infinity()")

    def __getattr__(self, name: str) -> Callable[..., Term]:
        pattern = _REAL.get(name) or _TESTS.get(name)
        if pattern is None:
            raise Untraceable

        def apply(*operands: Any, out: Term | None = None) -> Term:
            result = self.term(pattern.format(*map(self.text, operands)), name in _TESTS)
            return result if out is None else out.become(result)

        return apply

    def where(self, condition: Term, a: Any, b: Any) -> Term:
        return self.term(f"{self.text(condition)} ? {self.text(a)} : {self.text(b)}")

    def asarray(self, value: Any) -> Any:
        return value

    def vectorize(self, function: Callable[[float], float], otypes: Any) -> Callable[..., Term]:
        return self.__getattr__(function.__name__)

    def kernel(self, shape: Shape, operands: Sequence[tuple[dtypes.dtype, Shape]]) -> tuple[Kernel, list[int]]:
        """The kernel for operands of these dtypes and strides, and the sizes and strides that it is to be given.

        Its arguments are the count, a pointer for each operand, those sizes and strides, the table and the numbers.
        """
        sizes, strides = _merged(shape, [steps for _, steps in operands])
        farthest = max(sum(abs(s) * n for s, n in zip(steps, sizes, strict=True)) for steps in strides)
        index = "int" if max(farthest, math.prod(sizes)) < 2**31 else "long long"  # 64-bit division is slow
        parameters = [f"{C_TYPES[dtype]}* p{k}" for k, (dtype, _) in enumerate(operands)]
        given = {f"size{dim}": sizes[dim] for dim in range(1, len(sizes))}
        body = [f"{index} i0 = i;"]
        for dim in range(len(sizes) - 1, 0, -1):
            body += [f"const index i{dim} = i0 % index(size{dim});", f"i0 /= index(size{dim});"]
        for k, steps in enumerate(strides):
            given |= {f"step{k}_{dim}": step for dim, step in enumerate(steps) if step not in (0, 1)}
            parts = [f"i{d}" if step == 1 else f"i{d} * index(step{k}_{d})" for d, step in enumerate(steps) if step]
            body.append(f"const index at{k} = {' + '.join(parts) or 0};")
        parameters += [f"long long {name}" for name in given] + ["const double* table"]
        parameters += [f"double n{k}" for k in range(len(self.numbers))]
        numbers = "".join(f"  n{k} = current(table, {k}, n{k});\n" for k in range(len(self.numbers)))
        statements = "\n    ".join(body + self.lines)
        source = (
            f'extern "C" __global__ void formula(long long count, {", ".join(parameters)}) {{\n'
            f"  typedef {index} index;\n{numbers}"
            f"  FOR_EACH(i, count) {{\n    {statements}\n  }}\n}}\n"
        )
        return from_source("formula", source), list(given.values())


def _merged(shape: Shape, strides: Sequence[Shape]) -> tuple[list[int], list[list[int]]]:
    """The same walk in the first operand's order in memory, and in as few dimensions as all operands allow."""
    sizes: list[int] = []
    merged: list[list[int]] = [[] for _ in strides]
    for dim in sorted((dim for dim, n in enumerate(shape) if n > 1), key=lambda dim: -abs(strides[0][dim])):
        if sizes and all(own[-1] == steps[dim] * shape[dim] for own, steps in zip(merged, strides, strict=True)):
            sizes[-1] *= shape[dim]
            for own in merged:
                own.pop()
        else:
            sizes.append(shape[dim])
        for own, steps in zip(merged, strides, strict=True):
            own.append(steps[dim])
    return (sizes, merged) if sizes else ([1], [[1] for _ in strides])


class Term:
    """One value for each element, under its name in the source. A write gives it another name."""

    def __init__(self, formula: Formula, name: str, is_bool: bool) -> None:
        self.formula, self.name, self.is_bool = formula, name, is_bool

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(bool) if self.is_bool else self.formula.real._numpy

    def become(self, value: Any) -> Term:
        self.name = self.formula.text(value)
        return self

    def __setitem__(self, index: Any, value: Any) -> None:
        if index is not ...:
            raise Untraceable
        self.become(value)

    def __getattr__(self, name: str) -> Any:
        raise Untraceable

    def __bool__(self) -> bool:
        raise Untraceable


def _operator(method: str, name: str, reflects: bool = False) -> None:
    setattr(Term, f"__{method}__", lambda self, *other: getattr(self.formula, name)(self, *other))
    if reflects:
        setattr(Term, f"__r{method}__", lambda self, other: getattr(self.formula, name)(other, self))
        setattr(Term, f"__i{method}__", lambda self, other: getattr(self.formula, name)(self, other, out=self))


_UNARY_AND_TESTS = {"neg": "negative", "abs": "abs", "eq": "equal", "ne": "not_equal", "lt": "less", "gt": "greater"}
_BINARY = {"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "pow": "power"}
for _method, _name in (_UNARY_AND_TESTS | {"le": "less_equal", "ge": "greater_equal"}).items():
    _operator(_method, _name)
for _method, _name in (_BINARY | {"and": "logical_and", "or": "logical_or"}).items():
    _operator(_method, _name, reflects=True)
