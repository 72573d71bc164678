"""Discrete Fourier transforms."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from danlu._core import devices, dtypes
from danlu._core.arrays import Array, ArrayModule
from danlu._core.devices import DeviceLike
from danlu._core.dispatch import bind
from danlu._core.geometry import Shape, as_size, as_sizes, replaced, wrap_dims
from danlu._core.primitive import INEXACT, REALS, Primitive, require
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor
from danlu._ops.creation import DtypeLike, arange, finished, new_spec
from danlu._ops.joining import cat
from danlu._ops.registry import FFT, operator, publish

Dims = int | Sequence[int]

# The adjoint of a transform is the opposite transform with the same factor, which goes by the opposite name.
_OPPOSITE = {"backward": "forward", "forward": "backward", "ortho": "ortho"}


_WORTH_RESCALING = 1 << 12  # elements


def _transformed(routine: Callable[..., Array], x: Array, norm: str, inverse: bool, count: int, **extent: Any) -> Array:
    """A transform over `count` points. NumPy runs one that it need not scale in double precision, which takes several
    times as long; so a large one in single precision is scaled, and scaled back."""
    if norm != ("forward" if inverse else "backward") or x.real.itemsize == 8 or x.size < _WORTH_RESCALING:
        return routine(x, norm=norm, **extent)
    y = routine(x, norm=_OPPOSITE[norm], **extent)
    y *= count
    return y


class ComplexFourier(Primitive):
    """y[k] = the sum of x[j] e^(∓2πi jk / n), over each of `dims`, scaled as `norm` says."""

    node_name = "FftC2CBackward0"

    def infer(self, x: Spec, *, dims: Shape, norm: str, inverse: bool) -> Spec:
        return x.like(dtype=x.dtype.to_complex())

    def compute(self, xp: ArrayModule, x: Array, *, dims: Shape, norm: str, inverse: bool) -> Array:
        routine, count = xp.fft.ifftn if inverse else xp.fft.fftn, math.prod(x.shape[dim] for dim in dims)
        signal = x.astype(xp.promote_types(x.dtype, xp.complex64), copy=False)  # NumPy would widen a real one
        return _transformed(routine, signal, norm, inverse, count, axes=dims)

    def gradient_x(self, g: Tensor, x_spec: Spec, dims: Shape, norm: str, inverse: bool) -> Any:
        adjoint = bind(ComplexFourier, (g,), (dims, _OPPOSITE[norm], not inverse))
        return adjoint if x_spec.dtype.is_complex else adjoint.real


def _weighted(half: Tensor, dim: int, length: int, factor: float) -> Tensor:
    """A half spectrum, with those bins multiplied by `factor` that stand for two of the whole."""
    bins = arange(length // 2 + 1, device=half.device)
    weights = 1 + (factor - 1) * ((bins > 0) & (bins * 2 < length))
    return half * weights.to(half.dtype).reshape(-1, *[1] * (half.ndim - dim - 1))


class RealFourier(Primitive):
    """The transform of a real x, without the redundant half of the last of `dims`."""

    node_name = "FftR2CBackward0"

    def infer(self, x: Spec, *, dims: Shape, norm: str) -> Spec:
        return x.like(replaced(x.shape, dims[-1], x.shape[dims[-1]] // 2 + 1), x.dtype.to_complex())

    def compute(self, xp: ArrayModule, x: Array, *, dims: Shape, norm: str) -> Array:
        return _transformed(xp.fft.rfftn, x, norm, False, math.prod(x.shape[dim] for dim in dims), axes=dims)

    def gradient_x(self, g: Tensor, x_spec: Spec, dims: Shape, norm: str) -> Any:
        length = x_spec.shape[dims[-1]]
        return bind(InverseRealFourier, (_weighted(g, dims[-1], length, 0.5),), (dims, _OPPOSITE[norm], length))


class InverseRealFourier(Primitive):
    """The real signal, `length` long in the last of `dims`, whose half spectrum is x."""

    node_name = "FftC2RBackward0"

    def infer(self, x: Spec, *, dims: Shape, norm: str, length: int) -> Spec:
        return x.like(replaced(x.shape, dims[-1], length), x.dtype.to_real())

    def compute(self, xp: ArrayModule, x: Array, *, dims: Shape, norm: str, length: int) -> Array:
        sizes = [*[x.shape[dim] for dim in dims[:-1]], length]
        return _transformed(xp.fft.irfftn, x, norm, True, math.prod(sizes), s=sizes, axes=dims)

    def gradient_x(self, g: Tensor, dims: Shape, norm: str, length: int) -> Any:
        return _weighted(bind(RealFourier, (g,), (dims, _OPPOSITE[norm])), dims[-1], length, 2.0)


def resized(x: Tensor, dims: Shape, sizes: Sequence[int]) -> Tensor:
    """x cut, or continued with zeros, to `sizes` along `dims`."""
    for dim, size in zip(dims, sizes, strict=True):
        if size < x.shape[dim]:
            x = x.narrow(dim, 0, size)
        elif size > x.shape[dim]:
            x = cat([x, x.new_zeros(replaced(x.shape, dim, size - x.shape[dim]))], dim)
    return x


def _complex(x: Tensor, dims: Shape, sizes: Shape, norm: str, inverse: bool) -> Any:
    return bind(ComplexFourier, (resized(x, dims, sizes),), (dims, norm, inverse))


def _from_real(x: Tensor, dims: Shape, sizes: Shape, norm: str, inverse: bool) -> Any:
    require(x.dtype, REALS)
    y = bind(RealFourier, (resized(x, dims, sizes),), (dims, _OPPOSITE[norm] if inverse else norm))
    return y.conj() if inverse else y


def _to_real(x: Tensor, dims: Shape, sizes: Shape, norm: str, inverse: bool) -> Any:
    half = resized(x.to(x.dtype.to_complex()), dims, (*sizes[:-1], sizes[-1] // 2 + 1))
    return bind(
        InverseRealFourier, (half if inverse else half.conj(),), (dims, norm if inverse else _OPPOSITE[norm], sizes[-1])
    )


def _extent(x: Tensor, s: Dims | None, dim: Dims | None, halved: bool) -> tuple[Shape, Shape]:
    """The dimensions to transform, and the signal's length in each. If `halved`, x holds half of the last one."""
    given = None if s is None else as_sizes(s)
    if dim is None:
        if given is not None and len(given) > x.ndim:
            raise RuntimeError(f"s has {len(given)} entries, but the input has the shape {tuple(x.shape)}.")
        dim = range(0 if given is None else x.ndim - len(given), x.ndim)
    dims = wrap_dims(dim, x.ndim)
    if given is not None and len(given) != len(dims):
        raise RuntimeError(f"s has {len(given)} entries, but dim has {len(dims)}.")
    if not dims:
        raise RuntimeError("there is no dimension to transform.")
    sizes = [x.size(d) for d in dims]
    if halved:
        sizes[-1] = 2 * (sizes[-1] - 1)
    if given is not None:
        sizes = [own if size == -1 else size for own, size in zip(sizes, given, strict=True)]
    if any(size < 1 for size in sizes):
        raise RuntimeError(f"a signal needs at least one point in each dimension, but has {tuple(sizes)}.")
    return dims, tuple(sizes)


def _family(name: str, transform: Callable[..., Any], inverse: bool, meaning: str) -> Callable[..., Tensor]:
    """Publish `name`, `name2` and `namen`, and return the first."""

    def many(input: Tensor, s: Dims | None = None, dim: Dims | None = None, norm: str | None = None) -> Tensor:
        if (norm := norm or "backward") not in _OPPOSITE:
            raise RuntimeError(f"norm must be 'backward', 'forward' or 'ortho', not {norm!r}.")
        x = input.to(dtypes.widened(dtypes.floating(input.dtype)))
        return transform(x, *_extent(x, s, dim, transform is _to_real), norm, inverse)  # type: ignore[no-any-return]

    def two(input: Tensor, s: Dims | None = None, dim: Dims | None = (-2, -1), norm: str | None = None) -> Tensor:
        return many(input, s, dim, norm)

    def one(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
        if n is not None and as_size(n) < 1:
            raise RuntimeError(f"a signal needs at least one point, but n is {n}.")
        return many(input, n, dim, norm)

    for function, suffix, where in (
        (one, "", "one dimension"),
        (two, "2", "two dimensions"),
        (many, "n", "N dimensions"),
    ):
        length = "`s`" if suffix else "`n`"
        function.__doc__ = f"{meaning}, in {where}. The signal is cut or padded with zeros to {length}."
        publish(function, FFT, name + suffix)
    return one


fft = _family("fft", _complex, False, "The discrete Fourier transform")
ifft = _family("ifft", _complex, True, "The inverse discrete Fourier transform")
rfft = _family("rfft", _from_real, False, "The half spectrum of a real signal")
irfft = _family("irfft", _to_real, True, "The real signal with this half spectrum")
_family("hfft", _to_real, False, "The real spectrum of a Hermitian signal, given by its half")
_family("ihfft", _from_real, True, "Half of the Hermitian signal with this real spectrum")


def _frequencies(name: str, bins: Callable[[Tensor, int], Tensor]) -> None:
    def frequencies(
        n: int,
        d: float = 1.0,
        *,
        dtype: DtypeLike = None,
        layout: devices.layout | None = None,
        device: DeviceLike = None,
        requires_grad: bool = False,
    ) -> Tensor:
        spec = new_spec((n,), dtype, device, layout)
        steps = bins(arange(n + 1, dtype=dtypes.float64, device=spec.device), n)
        return finished((steps / (n * d)).to(require(spec.dtype, INEXACT)), requires_grad)

    frequencies.__doc__ = f"The frequency of each bin of `{name}`, for n samples that lie d apart."
    publish(frequencies, FFT, f"{name}freq")


_frequencies("fft", lambda k, n: (k[:n] + n // 2) % n - n // 2)
_frequencies("rfft", lambda k, n: k[: n // 2 + 1])


def _shifted(input: Tensor, dim: Dims | None, direction: int) -> Tensor:
    dims = range(input.ndim) if dim is None else as_sizes(dim)
    return input.roll([direction * (input.size(d) // 2) for d in dims], list(dims)) if dims else input.clone()


@operator(FFT)
def fftshift(input: Tensor, dim: Dims | None = None) -> Tensor:
    """A spectrum rolled so that frequency zero lies in the middle."""
    return _shifted(input, dim, 1)


@operator(FFT)
def ifftshift(input: Tensor, dim: Dims | None = None) -> Tensor:
    """The inverse of `fftshift`."""
    return _shifted(input, dim, -1)
