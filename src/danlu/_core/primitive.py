"""What a primitive declares, and what a back end is asked."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum
from inspect import CO_VARARGS
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from danlu._core import dtypes, geometry
from danlu._core.dtypes import Category, dtype
from danlu._core.spec import Spec, result_dtype

if TYPE_CHECKING:
    from danlu._core.tensor import Tensor


class Kind(Enum):
    """How outputs depend on inputs, which is all that fusion and batching need to know."""

    ELEMENTWISE = "elementwise"  # inputs broadcast; an element depends on those at its own position
    REDUCTION = "reduction"  # over the params `dims` and `keepdim`
    ALONG = "along a dimension"  # lines along the param `dim` are independent
    VIEW = "view"
    SPARSE = "sparse"  # makes or takes apart a sparse tensor; `compute` is given tensors, and no `xp`
    OTHER = "other"


class Primitive:
    """One operation, whole. The class itself is what `bind` takes.

    `compute(self, xp, <inputs>, *, <params>)` is the implementation on arrays, and fixes the signature. An input is a
    tensor, a Python number or None; the last may be variadic. Params are hashable constants and part of the plan's key,
    so a value that changes from call to call belongs among the inputs. 16-bit floats arrive as float32, and results
    are cast and laid out as `infer` said.

    `infer(self, <inputs>, *, <params>)` checks the specs and gives the output's, or a tuple of them. It runs once for
    each signature.

    `gradient_<input>(self, ...)` gives one input's gradient from public operations or `bind`, and `gradient(self, ...)`
    gives all of them as a sequence. Their parameter names say what they need, and only that is saved: `g`, the gradient
    of the first output; `gs`, those of all outputs, with None for the unused; `y`, `y1`, `y2`, the outputs; an input or
    a param by its name; `<input>_spec` and `y_spec`; `<input>_order`, the actual order of its dimensions in memory;
    `needs`, a flag for each input. The engine sums a result to its input's shape and casts it. With no such method,
    the outputs are constants.
    """

    kind: ClassVar[Kind] = Kind.OTHER
    writes: ClassVar[tuple[str, ...]] = ()  # inputs that `compute` changes in place; they take no part in autograd
    only_tracks: ClassVar[bool] = False  # when it writes inputs, its outputs do not depend on them
    updates_first: ClassVar[bool] = False  # `compute` may change its first array and return it: a copy, unless in place
    draws_random: ClassVar[bool] = False  # from its param `generator`, or as a function of its input `key`
    spends_numbers: ClassVar[bool] = False  # a saved number, like a saved tensor, allows one backward pass only
    places_output: ClassVar[bool] = False  # `infer` chooses the device, which otherwise follows the inputs

    name: ClassVar[str]  # for errors and profiles
    node_name: ClassVar[str]  # of its `grad_fn`
    input_names: ClassVar[tuple[str, ...]]
    param_names: ClassVar[tuple[str, ...]]
    variadic: ClassVar[bool]  # whether the last of `input_names` takes any number

    def __init_subclass__(cls) -> None:
        if "name" not in cls.__dict__:
            cls.name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", cls.__name__).lower()
        if "node_name" not in cls.__dict__:
            cls.node_name = f"{cls.__name__}Backward0"
        code, skip = (cls.infer.__code__, 1) if cls.kind in (Kind.VIEW, Kind.SPARSE) else (cls.compute.__code__, 2)
        last = code.co_argcount + code.co_kwonlyargcount
        cls.variadic = bool(code.co_flags & CO_VARARGS)
        cls.input_names = code.co_varnames[skip : code.co_argcount] + code.co_varnames[last : last + cls.variadic]
        cls.param_names = code.co_varnames[code.co_argcount : last]

    def infer(self, *inputs: Any, **params: Any) -> Any:
        raise NotImplementedError(f"{self.name} has no shape rule.")

    def compute(self, *args: Any, **params: Any) -> Any:
        raise NotImplementedError(f"{self.name} has no implementation on arrays.")

    def operand_dtypes(self, *inputs: Any, **params: Any) -> Sequence[dtype | None]:
        """The dtype in which each input is read; None leaves it as it is."""
        return [None] * len(inputs)

    def written(self, *inputs: Any, **params: Any) -> Sequence[int]:
        """The positions of the inputs that this call changes."""
        named = [position for name in self.writes for position in self.positions(name, len(inputs))]
        return [position for position in named if inputs[position] is not None]

    def label(self, call: Call) -> str:
        """What `explain()` calls it."""
        return self.name

    def flops(self, call: Call) -> int:
        """The multiplications and additions of the direct algorithm; zero where memory sets the pace."""
        return 0

    @classmethod
    def positions(cls, name: str, count: int) -> range:
        """Where the input `name` stands among `count` inputs."""
        start = cls.input_names.index(name)
        return range(start, count if cls.variadic and name == cls.input_names[-1] else start + 1)


ALL = frozenset(Category)
REALS = ALL - {Category.COMPLEX}
NUMERIC = ALL - {Category.BOOL}
REAL_NUMERIC = REALS & NUMERIC
INTEGRAL = frozenset({Category.BOOL, Category.INTEGER})
FLOATS = frozenset({Category.FLOAT})
INEXACT = frozenset({Category.FLOAT, Category.COMPLEX})


def require(d: dtype, accepted: frozenset[Category]) -> dtype:
    """`d`, if its category is among the accepted."""
    if d._category not in accepted:
        kinds = " or ".join(category.name.lower() for category in sorted(accepted))
        raise NotImplementedError(f"not implemented for {d}: it takes {kinds} tensors. Convert with .to(dtype).")
    return d


class Elementwise(Primitive):
    """Inputs broadcast and are promoted to one dtype. The output keeps their order in memory."""

    kind = Kind.ELEMENTWISE
    accepts: ClassVar[frozenset[Category]] = ALL  # after promotion
    floating: ClassVar[bool] = False  # integers are promoted to the default float
    optional: ClassVar[tuple[str, ...]] = ()  # the inputs that may be None

    def common_dtype(self, *inputs: Spec | None) -> dtype:
        common = result_dtype(*[spec for spec in inputs if spec is not None])
        return require(dtypes.floating(common) if self.floating else common, self.accepts)

    def output_dtype(self, common: dtype) -> dtype:
        return common

    def operand_dtypes(self, *inputs: Any, **params: Any) -> Sequence[dtype | None]:
        return [self.common_dtype(*inputs)] * len(inputs)

    def infer(self, *inputs: Any, **params: Any) -> Any:
        for name, spec in zip(self.input_names, inputs, strict=False):
            if spec is None and name not in self.optional:
                raise TypeError("expected a tensor or a number, but got None.")
        present = [spec for spec in inputs if spec is not None]
        if len(inputs) == 1 and present[0].is_number:
            raise TypeError("expected a tensor, but got a number. Wrap it in torch.tensor().")
        shape = geometry.broadcast(*[spec.shape for spec in present])
        result = present[0].like(shape, self.output_dtype(self.common_dtype(*inputs)))
        if all(spec.is_contiguous for spec in present):
            return result
        strides = [geometry.expanded_strides(spec.shape, spec.strides, shape) for spec in present]
        return result.ordered(geometry.memory_order(shape, strides))


class View(Primitive):
    """Shows the memory of its first input under another spec. `infer` fixes the signature, and gives the strides."""

    kind = Kind.VIEW
    keeps_private: ClassVar[bool] = True  # false where the rule depends on how dimensions lie beside each other

    def offsets(self, *inputs: Any, **params: Any) -> Sequence[int] | None:
        """How many bytes behind the input each output starts; times the second input, where there is one."""
        return None


@dataclass(frozen=True)
class Call:
    """One signature, as a back end sees it."""

    primitive: Primitive
    inputs: tuple[Any, ...]  # specs with the actual strides; `is_number` for a Python number; None
    params: dict[str, Any]
    outputs: tuple[Any, ...]  # specs, as `infer` gave them
    single: bool  # the result is a tensor, not a tuple
    into: bool = False  # the one output exists already, with these actual strides, and may be one of the inputs
    notes: dict[str, Any] = field(default_factory=dict, init=False, compare=False, repr=False)  # the back end's own

    @property
    def operand_dtypes(self) -> Sequence[dtype | None]:
        return self.primitive.operand_dtypes(*self.inputs, **self.params)

    @property
    def written(self) -> Sequence[int]:
        return self.primitive.written(*self.inputs, **self.params)


# run(inputs) -> the result, or run(inputs, into) where the call has `into`
Runner = Callable[..., Any]


class Backend(Protocol):
    def plan(self, call: Call) -> Runner: ...

    def empty(self, spec: Spec) -> Tensor: ...

    def copy(self, x: Tensor, like: Spec) -> Tensor: ...


BACKENDS: dict[str, Backend] = {}  # by `device._backend`
