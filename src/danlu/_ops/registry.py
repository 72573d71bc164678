"""`@operator`: from one function to all of its public forms."""

from __future__ import annotations

import re
import warnings
from collections import namedtuple
from collections.abc import Callable, Sequence
from enum import Flag, auto
from functools import update_wrapper
from typing import Any, TypeVar

import numpy as np

from danlu._core import overrides
from danlu._core.modes import local, switched
from danlu._core.overrides import watching
from danlu._core.tensor import Tensor
from danlu._core.writes import assign_result, spared
from danlu._ops.memory import resize_storage
from danlu._ops.precision import following_autocast, without_autocast

Function = Callable[..., Any]
F = TypeVar("F", bound=Function)
Number = bool | int | float | complex
Operand = Tensor | Number


class Place(Flag):
    """A public namespace."""

    DANLU = auto()
    METHOD = auto()
    FUNCTIONAL = auto()
    LINALG = auto()
    FFT = auto()
    SPECIAL = auto()


DANLU, METHOD, FUNCTIONAL, LINALG, FFT, SPECIAL = Place
NAMESPACES: dict[Place, dict[str, Any]] = {place: {} for place in Place}
RETURN_TYPES: dict[str, type] = {}

_MODULES = {DANLU: "danlu", METHOD: "danlu", FUNCTIONAL: "danlu.nn.functional"}
_NUMPY_SPELLINGS = {"axis": "dim", "keepdims": "keepdim", "x": "input", "a": "input", "x1": "input", "x2": "other"}
# `__torch_function__` is shown these operators as the methods that they stand for.
_METHOD_OF = {"__radd__": "add", "__rmul__": "mul", "__matmul__": "matmul"}
_METHOD_OF |= {f"__{name}__": name for name in ("ne", "lt", "le", "gt", "ge")}
for _stem, _name in {"add": "add", "sub": "sub", "mul": "mul", "truediv": "div", "mod": "remainder"}.items():
    _METHOD_OF |= {f"__{_stem}__": _name, f"__i{_stem}__": f"{_name}_"}
_NAMED_ERRORS = (RuntimeError, IndexError, ValueError, TypeError, NotImplementedError)
_PREFIX = re.compile(r"^[\w.]+: ")


def operator(
    places: Place = DANLU | METHOD,
    *,
    name: str | None = None,
    aliases: Sequence[str] = (),
    inplace: bool | Place = False,
) -> Callable[[F], F]:
    """Publish a function in `places`, and with `inplace` its `name_` form (True: as a method).

    The public forms take `out=` and NumPy's spellings of arguments, honour `__torch_function__`, and start every error
    message with their name. A function that can write its result straight into a tensor says so with a last parameter
    `into`, which users never see. The function itself is returned, for other operators to call.
    """

    def register(function: F) -> F:
        publish(function, places, name or function.__name__, *aliases, inplace=inplace)
        return function

    return register


def publish(function: Function, places: Place, *names: str, inplace: bool | Place = False) -> None:
    """`operator` as a plain call, which can also give a function further names."""
    function.__qualname__ = names[0]  # Python's own messages about arguments show this
    for name in names:
        _install(function, places, name)
        if inplace:
            _install(in_place(function), METHOD if inplace is True else inplace, f"{name}_")


def _install(function: Function, places: Place, name: str) -> None:
    public = _public(function, name)
    for place in reversed(NAMESPACES):
        if place in places:
            if name in NAMESPACES[place]:
                raise AssertionError(f"{name} is published twice in {place}.")
            NAMESPACES[place][name] = public
            public.__module__ = _MODULES.get(place) or f"danlu.{str(place.name).lower()}"
            public.__qualname__ = f"Tensor.{name}" if place is METHOD else name
    if METHOD in places:
        setattr(Tensor, name, public)


def method(function: F) -> F:
    """Attach a function to `Tensor` as it is: no `out=`, no overrides, and errors pass untouched."""
    attach(function.__name__, function)
    return function


def attach(name: str, member: Any) -> None:
    NAMESPACES[METHOD][name] = member
    setattr(Tensor, name, member)


def attribute(name: str, setter: Function | None = None) -> Callable[[F], F]:
    """Publish an operator of one argument as a property of `Tensor`."""

    def register(function: F) -> F:
        attach(name, property(_public(function, name), setter))
        return function

    return register


def special_method(name: str, function: Function, *, reflected: bool = False, defers: bool = True) -> None:
    """Publish a binary function as `__name__`. If it `defers`, an operand of another type gets its own turn."""

    def public(self: Tensor, other: Any) -> Any:
        if watching and not (defers and _is_foreign(other)):
            shown = getattr(Tensor, _METHOD_OF[name]) if name in _METHOD_OF else public
            if (result := overrides.dispatch(shown, (self, other), (self, other), {})) is not NotImplemented:
                return result
        try:
            return function(other, self) if reflected else function(self, other)
        except Exception as error:
            if defers and isinstance(error, (TypeError, AttributeError)) and _is_foreign(other):
                return NotImplemented
            return _recover(
                error, public, name if function.__name__.startswith("_") else function.__name__, (self, other), {}
            )

    public.__name__, public.__qualname__, public.__module__ = name, f"Tensor.{name}", "danlu"
    public.__annotations__ = {"other": Any, "return": Tensor}
    attach(name, public)


def _is_foreign(operand: Any) -> bool:
    known = isinstance(operand, (Tensor, int, float, complex, np.ndarray, np.number))
    return not known and not overrides.overriders((operand,))


def python_operator(stem: str, function: Function, *, inplace: bool = True) -> None:
    """Publish `__stem__`, `__rstem__` and `__istem__`."""
    special_method(f"__{stem}__", function)
    special_method(f"__r{stem}__", function, reflected=True)
    if inplace:
        special_method(f"__i{stem}__", in_place(function))


def parameters(function: Function) -> tuple[str, ...]:
    code = function.__code__
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]


def in_place(function: Function) -> Function:
    """The form of `function` that leaves its result in its first argument."""
    if "into" in parameters(function):

        def written(input: Tensor, *args: Any, **kwargs: Any) -> Any:
            return function(input, *args, **kwargs, into=input)

    else:

        def written(input: Tensor, *args: Any, **kwargs: Any) -> Any:
            values = spared((input, *args, *kwargs.values()), input)
            count = len(args) + 1
            return assign_result(input, function(*values[:count], **dict(zip(kwargs, values[count:], strict=True))))

    update_wrapper(written, function)
    written.__doc__ = f"The in-place form of `{function.__qualname__}`."
    return written


def _public(function: Function, name: str) -> Function:
    accepted = frozenset(parameters(getattr(function, "__wrapped__", function))) - {"into"}
    run = following_autocast(function, name)

    def public(*args: Any, **kwargs: Any) -> Any:
        if watching:
            result = overrides.dispatch(public, (*args, *kwargs.values()), args, kwargs)
            if result is not NotImplemented:
                return result
        try:
            if not kwargs:
                return run(*args)
            if not accepted.issuperset(kwargs):
                return _call_extended(function, run, accepted, args, dict(kwargs))
            return run(*args, **kwargs)
        except Exception as error:
            return _recover(error, public, name, args, kwargs)

    public.__name__, public.__doc__ = name, function.__doc__
    public.__wrapped__ = function  # type: ignore[attr-defined]
    return public


def _recover(error: Exception, public: Function, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    """A call has failed. Hand it to an argument that only looks like a tensor, or raise under the function's name."""
    values = (*args, *kwargs.values())
    if any(not isinstance(taker, Tensor) for taker in overrides.overriders(values)) and local.mode.overrides:
        return overrides.dispatch(public, values, args, kwargs)
    if isinstance(error, AttributeError) and error.name is not None and hasattr(Tensor, error.name):
        raise TypeError(f"{name}: expected a tensor, but got a {type(error.obj).__name__}.") from None
    message = error.args[0] if type(error) in _NAMED_ERRORS and len(error.args) == 1 else None
    if isinstance(message, str) and not message.startswith(f"{name}()"):
        error.args = (f"{name.strip('_') if name.startswith('_') else name}: {_PREFIX.sub('', message)}",)
    raise error


def _call_extended(
    function: Function, run: Function, accepted: frozenset[str], args: Any, kwargs: dict[str, Any]
) -> Any:
    """A call with NumPy's spellings or with `out=`. Only the former follows autocast, through `run`."""
    if "into" in kwargs:
        raise TypeError("got an unexpected keyword argument 'into'")
    for theirs, ours in _NUMPY_SPELLINGS.items():
        if theirs in kwargs and theirs not in accepted and ours not in kwargs:
            kwargs[ours] = kwargs.pop(theirs)
    if "out" in accepted or (out := kwargs.pop("out", None)) is None:
        return run(*args, **kwargs)
    targets = tuple(out) if isinstance(out, (tuple, list)) else (out,)
    if not all(isinstance(target, Tensor) for target in targets):
        raise TypeError(f"out= takes a tensor or a tuple of tensors, not a {type(out).__name__}.")
    values = [
        x for value in (*args, *kwargs.values()) for x in (value if isinstance(value, (tuple, list)) else [value])
    ]
    tensors = [x for x in values if isinstance(x, Tensor)]
    if local.mode.grad and any(x.requires_grad for x in (*tensors, *targets)):
        raise RuntimeError("out= does not support automatic differentiation, but an argument requires grad.")
    if "into" in parameters(function) and tensors and all(x.shape == targets[0].shape for x in tensors):
        return function(*args, **kwargs, into=out)
    if "dtype" in accepted and not tensors and kwargs.get("dtype") is None:  # a factory
        kwargs["dtype"] = targets[0].dtype
    with switched(interceptors=without_autocast()):
        result = function(*args, **kwargs)
    results = (result,) if isinstance(result, Tensor) else tuple(result)
    if len(results) != len(targets):
        raise TypeError(f"out= must hold {len(results)} tensors, but holds {len(targets)}.")
    for target, value in zip(targets, results, strict=True):
        _write_out(target, value)
    if isinstance(result, Tensor):
        return targets[0].requires_grad_() if result.requires_grad else targets[0]
    return result._make(targets) if hasattr(result, "_make") else targets


def _write_out(target: Tensor, value: Tensor) -> None:
    if target.shape != value.shape:
        if target.numel():
            warnings.warn(
                f"out= had the shape {tuple(target.shape)} and was resized to {tuple(value.shape)}.", stacklevel=5
            )
        resize_storage(target, target._spec.like(value.shape))
    assign_result(target, value.detach())


def returns(name: str, fields: str) -> Any:
    """The named tuple that the function `name` returns, as `danlu.return_types.<name>`."""

    def show(self: Any) -> str:
        body = ",\n".join(f"{field}={value!r}" for field, value in zip(self._fields, self, strict=True))
        return f"torch.return_types.{name}(\n{body})"

    def new(cls: Any, *values: Any) -> Any:  # from the values, or as PyTorch's are made: (sequence[, dict])
        return tuple.__new__(cls, values[0] if len(values) == 1 or type(values[1]) is dict else values)

    members: dict[str, Any] = {"__slots__": (), "__repr__": show, "__new__": new, "__module__": "danlu.return_types"}
    members["__reduce__"] = lambda self: (type(self), (tuple(self), {}))
    made = RETURN_TYPES[name] = type(name, (namedtuple(name, fields),), members)
    return made
