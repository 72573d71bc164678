"""The table of faster ways to run a primitive on a GPU, and what they share."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import TypeVar

from danlu._core import dtypes
from danlu._core.primitive import BACKENDS, Call, Primitive, Runner
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor, wrap
from danlu._devices.cpu.backend import lies_as, writing

# None leaves the call to CuPy's arrays. A rule sees no empty tensor, and it and its runner find their device current.
Rule = Callable[[Call], Runner | None]
R = TypeVar("R", bound=Rule)
RULES: dict[type[Primitive], Rule] = {}  # a class's rule also serves its subclasses

FLOATS = (dtypes.float16, dtypes.bfloat16, dtypes.float32, dtypes.float64)


def rule(*primitives: type[Primitive]) -> Callable[[R], R]:
    def register(function: R) -> R:
        RULES.update(dict.fromkeys(primitives, function))
        return function

    return register


@lru_cache(maxsize=1024)
def writer(source: Spec, target: Spec) -> Runner:
    return BACKENDS["cuda"].plan(writing(source, target))


def seen(x: Tensor, spec: Spec) -> Tensor:
    """The memory of `x` under another spec."""
    return wrap(x._storage, spec, x._offset, x._clock)


def laid_out(x: Tensor, spec: Spec, alignment: int = 1) -> Tensor:
    """`x` if it has the dtype and strides of the dense `spec` and starts at a multiple of `alignment`, else a copy."""
    if x._spec.device is spec.device and lies_as(x._spec, spec) and not x._offset % alignment:
        return x
    return BACKENDS["cuda"].copy(x, spec)
