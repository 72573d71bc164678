"""The primitives that the engine itself needs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from danlu._core import devices, geometry
from danlu._core.arrays import Array, ArrayModule
from danlu._core.devices import META
from danlu._core.dispatch import bind
from danlu._core.dtypes import dtype
from danlu._core.geometry import Shape
from danlu._core.modes import local
from danlu._core.primitive import Elementwise, Kind, Primitive, View
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor


class Add(Elementwise):
    """y = a + b."""

    def compute(self, xp: ArrayModule, a: Array, b: Array) -> Array:
        return xp.add(a, b)

    def gradient_a(self, g: Tensor) -> Tensor:
        return g

    def gradient_b(self, g: Tensor) -> Tensor:
        return g


class Copy(Primitive):
    """x broadcast, cast, moved and laid out as `like` says."""

    kind = Kind.ELEMENTWISE
    places_output = True
    node_name = "CloneBackward0"

    def infer(self, x: Spec, *, like: Spec) -> Spec:
        if not geometry.expands_to(x.shape, like.shape):
            raise RuntimeError(f"values of shape {x.shape} do not broadcast to the shape {like.shape}.")
        if x.device is META and like.device is not META:
            raise NotImplementedError("a meta tensor has no values to copy. Use to_empty() for a module.")
        return like

    def compute(self, xp: ArrayModule, x: Array, *, like: Spec) -> Array:
        return x

    def gradient_x(self, g: Tensor) -> Tensor:
        return g


class Cast(Copy):
    """A copy that changes the dtype or the device."""

    node_name = "ToCopyBackward0"


class Fill(Primitive):
    """A tensor like `like` whose every element is the number `value`."""

    kind = Kind.ELEMENTWISE
    places_output = True

    def infer(self, value: Spec, *, like: Spec) -> Spec:
        return like

    def compute(self, xp: ArrayModule, value: Any, *, like: Spec) -> Array:
        return xp.asarray(value)


class SumToShape(Primitive):
    """The adjoint of broadcasting: sums over the dimensions along which `shape` was expanded."""

    node_name = "SumBackward1"

    def infer(self, x: Spec, *, shape: Shape) -> Spec:
        if not geometry.expands_to(shape, x.shape):
            raise RuntimeError(f"the shape {x.shape} cannot be summed to {shape}, which does not broadcast to it.")
        return x.like(shape)

    def compute(self, xp: ArrayModule, x: Array, *, shape: Shape) -> Array:
        padded = (1,) * (x.ndim - len(shape)) + shape
        dims = tuple(dim for dim, size in enumerate(padded) if size == 1)
        wide = xp.float64 if x.dtype == xp.float32 else None  # NumPy sums pairwise along the last axis only
        return x.sum(dims, dtype=wide).reshape(shape)

    def gradient_x(self, g: Tensor, x_spec: Spec) -> Tensor:
        return bind(Copy, (g,), (x_spec.like(),))


class StridedView(View):
    """Any window on the storage of x, starting `shift` bytes behind it. The caller checks that it lies inside."""

    keeps_private = False
    node_name = "AsStridedBackward0"

    def infer(self, x: Spec, shift: Spec, *, shape: Shape, strides: Shape, dtype: dtype) -> Spec:
        return Spec(shape, strides, dtype, x.device)

    def offsets(self, x: Spec, shift: Spec, **params: Any) -> Sequence[int]:
        return (1,)

    def gradient_x(self, g: Tensor, shift: int, x_spec: Spec, y_spec: Spec) -> Tensor:
        return view_gradient(g, y_spec, shift, x_spec)


class StridedScatter(Primitive):
    """The adjoint of a strided view: `size` zeros, to which x is added through the window (`strides`, `offset`)."""

    def infer(self, x: Spec, *, strides: Shape, offset: int, size: int) -> Spec:
        return x.like((size,))

    def compute(self, xp: ArrayModule, x: Array, *, strides: Shape, offset: int, size: int) -> Array:
        result = xp.zeros(size, x.dtype)
        if geometry.may_overlap(x.shape, strides):
            axes = xp.ix_(*[xp.arange(n) * stride for n, stride in zip(x.shape, strides, strict=True)])
            xp.add.at(result, sum(axes, offset), x)
        elif x.size:
            xp.lib.stride_tricks.as_strided(result[offset:], x.shape, [s * x.itemsize for s in strides])[...] = x
        return result

    def gradient_x(self, g: Tensor, x_spec: Spec, strides: Shape, offset: int) -> Tensor:
        flat = bind(Copy, (g,), (g._spec.like(),))
        return strided_view(flat, x_spec.viewed(x_spec.shape, strides), offset * g.itemsize)


def strided_view(x: Tensor, spec: Spec, shift: int) -> Tensor:
    return bind(StridedView, (x, shift), (spec.shape, spec.strides, spec.dtype))


def view_gradient(g: Tensor, view: Spec, shift: int, source: Spec) -> Tensor:
    """The gradient of `source`, given that of a `view` which starts `shift` bytes behind it in the same storage."""
    if not (view.numel and source.numel):
        return full(source.like(), 0)
    same_bytes = not shift and view.nbytes == source.nbytes and view.is_contiguous and source.is_contiguous
    if same_bytes and g._spec is view and not g._offset and not local.mode.interceptors:
        return strided_view(g, source, 0)
    unit = max(view.dtype.itemsize, source.dtype.itemsize)
    anchor = shift if view.dtype.itemsize == unit else 0  # the buffer is aligned to the wider elements
    low = min(source.byte_reach[0], shift + view.byte_reach[0])
    low = low - (low - anchor) % unit
    span = -((low - max(source.byte_reach[1], shift + view.byte_reach[1])) // unit) * unit

    def scattered(values: Tensor, spec: Spec, start: int) -> Tensor:
        itemsize = spec.dtype.itemsize
        flat = bind(StridedScatter, (values,), (spec.strides, (start - low) // itemsize, span // itemsize))
        return strided_view(flat, source, -low)

    result = scattered(g, view, shift)
    if geometry.may_overlap(source.shape, source.strides):  # elements that share an address share its gradient
        result = result / scattered(full(source.like(), 1), source, 0)
    return result


def full(spec: Spec, value: Any) -> Tensor:
    return bind(Fill, (value,), (spec,))


def clone(x: Tensor) -> Tensor:
    return bind(Copy, (x,), (x._spec.formatted(devices.preserve_format),))


def cast(x: Tensor, dtype: dtype) -> Tensor:
    """`x` itself if it has this dtype, else a copy that does."""
    if x._spec.dtype is dtype:
        return x
    return bind(Cast, (x,), (x._spec.formatted(devices.preserve_format, dtype),))
