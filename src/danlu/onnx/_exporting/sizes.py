"""Numbers that are known only when the exported model runs.

A `Symbol` is a polynomial in atoms, so that `n * 12 // 4` and `3 * n` are the same size. Each carries the value that
it has in the example. A comparison answers from that value, and is noted so that `dynamic` can try other ones.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
import numbers
import operator
import sys
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from types import FrameType
from typing import Any, NoReturn

from danlu._core.spec import Spec, contiguous

Sizes = Mapping["Atom", Any]  # a value for some roots; the others keep the example's
Terms = dict[tuple["Atom", ...], int]

# note(difference, comparison with zero, frame), while a model is recorded and no shape rule is running
listener: ContextVar[Callable[[Any, Callable[[Any, Any], bool], FrameType], None] | None] = ContextVar(
    "listener", default=None
)
# While set, no symbol equals 1. A size that is 1 only in the example must not give way in a broadcast.
never_one = ContextVar("never_one", default=False)
_serials = itertools.count()


class FixedSize(TypeError):
    """Python needed a plain number. It is a `TypeError` because `as_size` and slices take that for "a symbol"."""


class Atom:
    """`function(*arguments)`. A root has a name instead: it is an axis of an input, or is found from values."""

    def __init__(
        self,
        function: Any,
        arguments: tuple[Any, ...],
        hint: Any,
        least: float = -math.inf,
        name: str = "",
        most: float = math.inf,
    ) -> None:
        self.function, self.arguments, self.hint, self.name = function, arguments, hint, name
        self.least, self.most = least, most
        self.serial, self.derived = next(_serials), dict[Any, Atom]()
        self.roots: frozenset[Atom] = frozenset([self]) if function is None else roots_of(arguments)

    def at(self, sizes: Sizes) -> Any:
        if self.function is None:
            return sizes.get(self, self.hint)
        return self.function(*[concrete(argument, sizes) for argument in self.arguments])

    def __repr__(self) -> str:
        return self.name or f"{self.function.__name__}({', '.join(map(str, self.arguments))})"


def _atom(function: Any, *arguments: Any, least: float = -math.inf) -> Atom:
    """The one atom for this expression. It is kept by a root, and so lives as long as its recording."""
    known = min(roots_of(arguments), key=lambda root: root.serial).derived
    key = (function, *[each.key if isinstance(each, Varying) else each for each in arguments])
    if key not in known:
        known[key] = Atom(function, arguments, function(*map(hint_of, arguments)), least)
    return known[key]


def _real(function: Any, reflected: bool = False) -> Any:
    def method(self: Varying, other: Any) -> Any:
        if not isinstance(other, (int, float, Varying)):
            return NotImplemented
        return Real(_atom(function, *((other, self) if reflected else (self, other))))

    return method


def _comparison(function: Callable[[Any, Any], bool]) -> Any:
    def method(self: Varying, other: Any) -> Any:
        if not isinstance(other, (int, float, Varying)):
            return NotImplemented
        if function in (operator.eq, operator.ne) and is_exactly(other, 1) and never_one.get():
            return function is operator.ne
        if (note := listener.get()) is not None and isinstance(difference := self - other, Varying):
            note(difference, function, sys._getframe(1))
        return function(self.hint, hint_of(other))

    return method


class Varying:
    """What whole and real numbers share."""

    hint: Any
    key: Any
    roots: frozenset[Atom]
    __array_ufunc__ = None

    def at(self, sizes: Sizes) -> Any:
        raise NotImplementedError

    def __hash__(self) -> int:
        return hash(self.key)

    def __index__(self) -> NoReturn:
        raise FixedSize(self)

    __int__ = __float__ = __index__

    def __bool__(self) -> bool:
        if (note := listener.get()) is not None:
            note(self, operator.ne, sys._getframe(1))
        return bool(self.hint)

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return self.at_least(-self)

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __format__(self, form: str) -> str:
        return format(self.hint, form) if form else repr(self)

    def at_least(self, other: Any) -> Any:
        """`max`, without a comparison."""
        return Real(_atom(max, self, other))

    __eq__, __ne__, __lt__ = _comparison(operator.eq), _comparison(operator.ne), _comparison(operator.lt)
    __le__, __gt__, __ge__ = _comparison(operator.le), _comparison(operator.gt), _comparison(operator.ge)
    __add__, __radd__ = _real(operator.add), _real(operator.add, True)
    __sub__, __rsub__ = _real(operator.sub), _real(operator.sub, True)
    __mul__, __rmul__ = _real(operator.mul), _real(operator.mul, True)
    __truediv__, __rtruediv__ = _real(operator.truediv), _real(operator.truediv, True)
    __pow__, __rpow__ = _real(operator.pow), _real(operator.pow, True)

    def __floordiv__(self, other: Any) -> Any:
        return math.floor(self / other) * 1.0

    def __mod__(self, other: Any) -> Any:
        return self - self // other * other


class Real(Varying):
    """A float, such as `n ** -0.5`."""

    def __init__(self, atom: Atom) -> None:
        self.key = self.atom = atom
        self.hint, self.roots = float(atom.hint), atom.roots

    def at(self, sizes: Sizes) -> float:
        return float(self.atom.at(sizes))

    def __repr__(self) -> str:
        return repr(self.atom)

    def __floor__(self) -> Any:
        return symbol(_atom(math.floor, self))

    def __ceil__(self) -> Any:
        return -math.floor(-self)

    def __round__(self) -> Any:
        return symbol(_atom(round, self))


def _whole(function: Callable[[Any, Any], Any], name: str, reflected: bool = False) -> Any:
    def method(self: Symbol, other: Any) -> Any:
        if not isinstance(other, numbers.Integral):
            return getattr(Varying, name, lambda *_: NotImplemented)(self, other)
        other = other if isinstance(other, Symbol) else int(other)
        return function(other, self) if reflected else function(self, other)

    return method


def _terms(number: Any) -> Terms:
    return number.terms if isinstance(number, Symbol) else {(): number}


def _number(terms: Terms) -> Any:
    terms = {atoms: factor for atoms, factor in terms.items() if factor}
    return Symbol(terms) if any(terms) else terms.get((), 0)


def _sum(a: Any, b: Any, sign: int = 1) -> Any:
    terms = dict(_terms(a))
    for atoms, factor in _terms(b).items():
        terms[atoms] = terms.get(atoms, 0) + sign * factor
    return _number(terms)


def _product(a: Any, b: Any) -> Any:
    terms: Terms = {}
    for (first, x), (second, y) in itertools.product(_terms(a).items(), _terms(b).items()):
        atoms = tuple(sorted(first + second, key=lambda atom: atom.serial))
        terms[atoms] = terms.get(atoms, 0) + x * y
    return _number(terms)


def _leading(number: Any) -> tuple[tuple[Atom, ...], int]:
    return max(_terms(number).items(), key=lambda term: (len(term[0]), [atom.serial for atom in reversed(term[0])]))


def _quotient(a: Any, b: Any) -> Any:
    """Long division for as long as it is exact; what is left stays an atom."""
    (divisor, unit), whole, rest = _leading(b), 0, a
    if type(b) is int and b < 0:
        return _quotient(-a, -b)
    while isinstance(rest, Symbol):
        atoms, factor = _leading(rest)
        if factor % unit or any(atoms.count(atom) < divisor.count(atom) for atom in divisor):
            break
        left = list(atoms)
        for atom in divisor:
            left.remove(atom)
        part = _number({tuple(left): factor // unit})
        whole, rest = whole + part, rest - part * b
    if type(rest) is int and (type(b) is int or rest == 0):
        return whole + (rest and rest // b)
    least = 0 if least_of(rest) >= 0 and least_of(b) >= 0 else -math.inf
    return whole + symbol(_atom(operator.floordiv, rest, b, least=least))


class Symbol(Varying):
    """A whole number: the sum of factor · product of atoms over its `terms`."""

    def __init__(self, terms: Terms) -> None:
        self.terms, self.key = terms, frozenset(terms.items())
        self.hint = sum(factor * math.prod([atom.hint for atom in atoms]) for atoms, factor in terms.items())
        self.roots = frozenset[Atom]().union(*[atom.roots for atoms in terms for atom in atoms])

    def at(self, sizes: Sizes) -> int:
        return int(sum(factor * math.prod([atom.at(sizes) for atom in atoms]) for atoms, factor in self.terms.items()))

    def __repr__(self) -> str:
        products = [[*([factor] if factor != 1 or not atoms else []), *atoms] for atoms, factor in self.terms.items()]
        return " + ".join("*".join(map(str, product)) for product in products).replace("+ -", "- ")

    def at_least(self, other: Any) -> Any:
        if not isinstance(other, (int, Symbol)):
            return super().at_least(other)
        if least_of(self - other) >= 0:
            return self
        if least_of(other - self) >= 0:
            return other
        return symbol(_atom(max, self, other, least=max(least_of(self), least_of(other))))

    def __floor__(self) -> Symbol:
        return self

    __ceil__ = __round__ = __floor__
    __add__, __radd__ = _whole(_sum, "__add__"), _whole(_sum, "__radd__")
    __mul__, __rmul__ = _whole(_product, "__mul__"), _whole(_product, "__rmul__")
    __sub__ = _whole(lambda a, b: _sum(a, b, -1), "__sub__")
    __rsub__ = _whole(lambda a, b: _sum(a, b, -1), "__rsub__", True)
    __floordiv__, __rfloordiv__ = _whole(_quotient, "__floordiv__"), _whole(_quotient, "__rfloordiv__", True)
    __rmod__ = _whole(lambda a, b: a - a // b * b, "__rmod__", True)

    def __pow__(self, other: Any) -> Any:
        return math.prod([self] * other) if type(other) is int and other >= 0 else Varying.__pow__(self, other)


numbers.Integral.register(Symbol)


def symbol(atom: Atom) -> Symbol:
    return Symbol({(atom,): 1})


def least_of(number: Any) -> float:
    """A lower bound."""
    total = 0.0
    for atoms, factor in _terms(number).items():
        if atoms and (factor < 0 or any(atom.least < 0 for atom in atoms)):
            return -math.inf
        total += factor * math.prod([atom.least for atom in atoms])
    return total


def hint_of(number: Any) -> Any:
    return number.hint if isinstance(number, Varying) else number


def is_exactly(number: Any, value: int) -> bool:
    """Whether it is `value` at every size."""
    return type(number) is int and number == value


def same(a: tuple[Any, ...], b: tuple[Any, ...]) -> bool:
    """Whether two shapes agree at every size."""
    return len(a) == len(b) and all(is_exactly(m - n, 0) for m, n in zip(a, b, strict=True))


def _varying_in(value: Any) -> Iterator[Varying]:
    if isinstance(value, Varying):
        yield value
    elif isinstance(value, Spec):
        yield from _varying_in(value.shape)
    elif isinstance(value, tuple):
        for item in value:
            yield from _varying_in(item)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        yield from _varying_in(tuple(getattr(value, field.name) for field in dataclasses.fields(value)))


def roots_of(value: Any) -> frozenset[Atom]:
    """The roots on which a number, a spec or a primitive's params depend."""
    return frozenset[Atom]().union(*[number.roots for number in _varying_in(value)])


def concrete(value: Any, sizes: Sizes) -> Any:
    """A number, a spec or a primitive's params, at these sizes."""
    if isinstance(value, Varying):
        return value.at(sizes)
    if isinstance(value, Spec):
        return contiguous(concrete(value.shape, sizes), value.dtype)
    if isinstance(value, tuple):
        return tuple.__new__(type(value), [concrete(item, sizes) for item in value])
    if dataclasses.is_dataclass(value) and not isinstance(value, type) and roots_of(value):
        names = [field.name for field in dataclasses.fields(value)]
        return dataclasses.replace(value, **{name: concrete(getattr(value, name), sizes) for name in names})
    return value
