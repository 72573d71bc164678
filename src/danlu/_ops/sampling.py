"""Random values whose distribution is given by tensors, element by element."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from danlu._core import devices, dtypes, geometry
from danlu._core.arrays import Array, ArrayModule
from danlu._core.devices import DeviceLike
from danlu._core.dispatch import bind
from danlu._core.generator import Generator
from danlu._core.geometry import as_size
from danlu._core.primitive import FLOATS, INEXACT, REALS, Elementwise, require
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor
from danlu._ops import random_laws as laws
from danlu._ops.creation import DtypeLike, finished, new_spec
from danlu._ops.random import Draw, draw, redraw
from danlu._ops.registry import DANLU, METHOD, operator


def _result_spec(*parameters: Tensor) -> Spec:
    first = parameters[0]._spec
    require(first.dtype, FLOATS)
    return first.like(geometry.broadcast(*[x._spec.shape for x in parameters]))


@operator(DANLU)
def normal(
    mean: Tensor | float,
    std: Tensor | float = 1.0,
    size: Sequence[int] | None = None,
    *,
    generator: Generator | None = None,
    dtype: DtypeLike = None,
    layout: devices.layout | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """Normal values: of the broadcast shape of `mean` and `std`, or of `size` if they are single numbers."""
    if size is not None:
        if std < 0:
            raise RuntimeError(f"std must not be negative, but got {std}.")
        spec = new_spec(size, dtype, device, layout)
        require(spec.dtype, INEXACT)
        return finished(draw(laws.normal, spec, generator, float(mean), float(std)), requires_grad)
    tensors = [x for x in (mean, std) if isinstance(x, Tensor)]
    if not tensors or dtype or layout or device is not None or requires_grad:
        raise TypeError("takes two numbers with a size and a factory's options, or else a tensor for mean or std.")
    return draw(laws.shifted_normal, _result_spec(*tensors), generator, mean, std)


@operator()
def bernoulli(input: Tensor, p: float | None = None, *, generator: Generator | None = None) -> Tensor:
    """Ones with the probabilities in `input`, or with the one probability `p`, and otherwise zeros."""
    if p is None:
        return draw(laws.bernoulli, _result_spec(input), generator, input)
    return draw(laws.bernoulli, input._spec.like(), generator, float(p))


@operator(METHOD)
def bernoulli_(input: Tensor, p: Tensor | float = 0.5, *, generator: Generator | None = None) -> Tensor:
    """Fill with ones with probability `p`, and otherwise with zeros."""
    if not isinstance(p, Tensor):
        return redraw(input, REALS, laws.bernoulli, generator, float(p))
    require(p.dtype, FLOATS)
    return redraw(input, REALS, laws.bernoulli, generator, p.detach().expand(input.shape))


@operator(DANLU)
def poisson(input: Tensor, generator: Generator | None = None) -> Tensor:
    """Poisson counts with the rates in `input`."""
    return draw(laws.poisson, _result_spec(input), generator, input)


@operator(DANLU)
def binomial(count: Tensor, prob: Tensor, generator: Generator | None = None) -> Tensor:
    """The numbers of successes in `count` trials that each succeed with probability `prob`."""
    return draw(laws.binomial, _result_spec(count, prob), generator, count, prob)


@operator()
def multinomial(
    input: Tensor, num_samples: int, replacement: bool = False, *, generator: Generator | None = None
) -> Tensor:
    """`num_samples` indices from a vector of weights, or from each row of a matrix. The weights need not sum to 1."""
    count, shape = as_size(num_samples), input._spec.shape
    require(input.dtype, FLOATS)
    if len(shape) not in (1, 2) or not shape[-1]:
        raise RuntimeError(
            f"the weights must be a vector or a matrix with a category at least, but have the shape {shape}."
        )
    if count < 1:
        raise RuntimeError(f"num_samples must be positive, but got {count}.")
    if count > shape[-1] and not replacement:
        raise RuntimeError(f"cannot draw {count} different indices from {shape[-1]} categories. Pass replacement=True.")
    return draw(
        laws.categories, input._spec.like((*shape[:-1], count), dtypes.int64), generator, input, bool(replacement)
    )


class StandardGamma(Draw):
    """Gamma values that are differentiable in their shape, with their quantile held fixed."""

    def gradient_first(self, g: Tensor, first: Tensor, y: Tensor) -> Tensor:  # type: ignore[override]
        shape, value = first.double(), y.double()
        return g * bind(GammaSlope, (shape, value, shape.digamma()))


class GammaSlope(Elementwise):
    """dx/da = -(dP/da) / (dP/dx), where P(a, x) is the gamma distribution function and `psi` is digamma(a)."""

    _NEARLY_NORMAL = 1000  # the shape from which Wilson and Hilferty's cube of a normal value replaces the series

    def compute(self, xp: ArrayModule, a: Array, x: Array, psi: Array) -> Array:
        root = xp.cbrt(x / a)
        approximate = root**2 * (1.5 - root / 2 + 1 / (6 * a))
        large = a > self._NEARLY_NORMAL
        # P = sum over n of x^(a+n) exp(-x) / Gamma(a+n+1), differentiated term by term.
        term, total = xp.where(large, 0.0, 1.0), 0.0
        excess, order = xp.log(x) - psi, a
        while True:
            term, excess, order = term * x / order, excess - 1 / order, order + 1
            total = total - term * excess
            if not ((term > 1e-17 * xp.abs(total)) | ((order <= x) & (term > 0) & xp.isfinite(term))).any():
                return xp.where(large, approximate, total)

    def gradient(self, g: Tensor) -> Any:
        raise NotImplementedError("gamma, beta and Dirichlet samples have no second derivative in their concentration.")


@operator(DANLU)
def _standard_gamma(input: Tensor, generator: Generator | None = None) -> Tensor:
    """Gamma values with the shapes in `input` and rate 1, differentiable in `input`."""
    return draw(laws.gamma, _result_spec(input), generator, input, primitive=StandardGamma)


@operator(DANLU)
def _sample_dirichlet(input: Tensor, generator: Generator | None = None) -> Tensor:
    """Dirichlet vectors with the concentrations along the last dimension, differentiable in `input`."""
    limits = dtypes.finfo(require(input.dtype, FLOATS))
    weights = _standard_gamma(input.double(), generator)  # Small concentrations give values that float32 cannot hold.
    return (weights / weights.sum(-1, keepdim=True)).clamp(limits.tiny, 1 - limits.eps / 2).to(input.dtype)
