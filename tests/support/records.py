"""The words in which the operator table is written."""

import functools
import runpy
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from support.compare import flatten

FLOATS = ("float32", "float64", "bfloat16")
REALS = (*FLOATS, "int64", "uint8", "bool")
ALL = (*REALS, "complex64")


class T:
    """A tensor of the dtype under test, or of `dtype`, with values from `low` to `high`, or the given `values`.

    Random values are distinct and keep clear of zero, so that numeric gradients meet no tie and no kink.
    """

    def __init__(self, *shape, low=-2.0, high=2.0, dtype=None, values=None, grad=True):
        self.shape = shape if values is None else np.shape(values)
        self.low, self.high, self.dtype, self.values, self.grad = low, high, dtype, values, grad

    def array(self, rng, dtype):
        """The values, in the widest NumPy type of their kind."""
        if self.values is not None:
            return np.array(self.values)
        if dtype == "bool":
            return rng.random(self.shape) < 0.5
        if "int" in dtype:
            low = max(int(np.ceil(self.low)), 0) if dtype.startswith("u") else int(np.ceil(self.low))
            return rng.integers(low, max(int(self.high), low) + 1, self.shape)
        count = int(np.prod(self.shape))
        grid = (rng.permutation(count) + rng.uniform(0.2, 0.8, count)) / max(count, 1)
        values = (self.low + (self.high - self.low) * grid).reshape(self.shape)
        return values + 1j * rng.uniform(-0.5, 0.5, self.shape) if "complex" in dtype else values


def Index(*shape, below):
    """An int64 tensor of positions in a dimension of size `below`."""
    return T(*shape, low=0, high=below - 1, dtype="int64")


def Mask(*shape):
    return T(*shape, dtype="bool")


class Named:
    """An attribute of whichever library runs the sample, such as `Named("float64")`."""

    def __init__(self, name):
        self.name = name


class S:
    """One call's arguments. Tensors may stand inside lists and tuples."""

    def __init__(self, *args, **kwargs):
        self.args, self.kwargs = args, kwargs


@dataclass(eq=False)
class Op:
    """One operator, and the samples that drive every generic check of it.

    `name` is its path below the library ("nn.functional.relu"), or a method or property of the first argument.
    A dtype is skipped for a sample where PyTorch refuses it.
    """

    name: str
    samples: list[S]
    dtypes: tuple[str, ...] = REALS
    call: object = None  # call(library, *args, **kwargs), where the name alone does not say how
    tolerance: float = 1.0  # scales the tolerances of values and gradients
    # The checks that cannot apply, each with its reason: "numeric", "second", "meta", "symbolic", "saved", "alias"
    skips: dict[str, str] = field(default_factory=dict)
    errors: list[S] = field(default_factory=list)  # calls that must raise PyTorch's exception type
    variant: str = ""  # tells two records of one name apart

    @property
    def main_dtype(self):
        """The dtype in which every sample must run."""
        return "float32" if "float32" in self.dtypes else self.dtypes[0]

    def function(self, library):
        if self.call is not None:
            return functools.partial(self.call, library)
        try:
            found = functools.reduce(getattr, self.name.split("."), library)
        except AttributeError:
            found = None
        if callable(found):
            return found
        if callable(getattr(library.Tensor, self.name)):
            return lambda x, *args, **kwargs: getattr(x, self.name)(*args, **kwargs)
        return lambda x: getattr(x, self.name)


@functools.cache
def load_table():
    """Every record of `tests/ops/table/`, by a name for its tests."""
    return {
        f"{path.stem}-{op.name}{op.variant and '-' + op.variant}": op
        for path in sorted((Path(__file__).parent.parent / "ops" / "table").glob("*.py"))
        for op in runpy.run_path(str(path))["RECORDS"]
    }


@functools.cache
def _arrays(sample, dtype):
    """The values of the sample's tensors, in order."""
    rng = np.random.default_rng(0)
    arguments = flatten([sample.args, list(sample.kwargs.values())])
    return [value.array(rng, value.dtype or dtype) for value in arguments if isinstance(value, T)]


def build(library, sample, dtype, grad=False, place=lambda x: x):
    """The sample's (args, kwargs, tensors) in `library`. `place` may give each tensor another form."""
    arrays, tensors = iter(_arrays(sample, dtype)), []

    def convert(value):
        if isinstance(value, T):
            kind = value.dtype or dtype
            x = place(library.tensor(next(arrays)).to(getattr(library, kind)))
            if grad and value.grad and (x.dtype.is_floating_point or x.dtype.is_complex):
                x = grad(x) if callable(grad) else x.requires_grad_()
            tensors.append(x)
            return x
        if isinstance(value, Named):
            return getattr(library, value.name)
        return type(value)(map(convert, value)) if isinstance(value, (list, tuple)) else value

    return convert(sample.args), {key: convert(value) for key, value in sample.kwargs.items()}, tensors
