"""The table of faster ways to run a primitive on a GPU, and what they share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from danlu._core import dtypes
from danlu._core.devices import device
from danlu._core.primitive import BACKENDS, Call, Primitive, Runner
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor, wrap
from danlu._devices.cpu.backend import lies_as, writing
from danlu._devices.cuda.memory import working_on

# None leaves the call to CuPy's arrays. A rule sees no empty tensor, and it and its runner find their device current.
Rule = Callable[[Call], Runner | None]
R = TypeVar("R", bound=Rule)
RULES: dict[type[Primitive], Rule] = {}  # a class's rule also serves its subclasses

FLOATS = (dtypes.float16, dtypes.bfloat16, dtypes.float32, dtypes.float64)


class Prepared(NamedTuple):
    numbers: Sequence[float]  # floats and ints, of eight bytes each
    choices: Any = None  # whatever else decides the launches


@dataclass(frozen=True, slots=True)
class Staged:
    """A runner in two halves, so that a CUDA graph can hold the second while its numbers change.

    `prepare(inputs)` is all that the host does, and looks at no tensor on the GPU. `launch(prepared, table, inputs,
    *into)` queues the kernels, which read the numbers from the device's memory at `table`, unless that is None.
    """

    prepare: Callable[[tuple[Any, ...]], Prepared]
    launch: Callable[..., Any]

    def __call__(self, inputs: tuple[Any, ...], *into: Tensor) -> Any:
        return self.launch(self.prepare(inputs), None, inputs, *into)


@dataclass(frozen=True, slots=True)
class OnDevice:
    """A runner whose work is all on one GPU."""

    run: Runner
    place: device
    by_rule: bool  # and not on arrays

    def __call__(self, inputs: tuple[Any, ...], *into: Tensor) -> Any:
        with working_on(self.place):
            return self.run(inputs, *into)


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
