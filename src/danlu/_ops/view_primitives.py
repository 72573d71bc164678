"""The primitives that show a tensor's memory under another shape. Their dimensions are counted from the front."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from danlu._core import geometry
from danlu._core.dispatch import bind
from danlu._core.geometry import Shape, replaced
from danlu._core.primitive import View
from danlu._core.primitives import full, view_gradient
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor
from danlu._core.writes import assign


class Reshape(View):
    """The same elements in the same order, under `shape`, in which one size may be -1."""

    keeps_private, node_name = False, "ViewBackward0"

    def infer(self, x: Spec, *, shape: Shape) -> Spec:
        shape = inferred(shape, x)
        strides = reshaped_strides(x, shape)
        if strides is None:
            raise RuntimeError(
                f"a tensor of shape {x.shape} and strides {x.strides} cannot be viewed as {shape}: "
                "the view size is not compatible with its strides. Use .reshape(...), which copies when it must."
            )
        return x.viewed(shape, strides)

    def gradient_x(self, g: Tensor, x_spec: Spec) -> Tensor:
        return g.reshape(x_spec.shape)


def inferred(shape: Shape, source: Spec) -> Shape:
    """`shape` with its -1 worked out, checked against the number of elements."""
    known, free = 1, None
    for dim, size in enumerate(shape):
        if size == -1 and free is None:
            free = dim
        elif size < 0:
            raise RuntimeError(f"the shape {shape} is invalid: one size may be -1, and no other can be negative.")
        else:
            known = known * size
    if free is None and known == source.numel:
        return shape
    if free is not None and known != 0 and source.numel % known == 0:
        return replaced(shape, free, source.numel // known)
    raise RuntimeError(
        f"shape '{list(shape)}' is invalid for input of size {source.numel}, whose shape is {source.shape}."
    )


def reshaped_strides(x: Spec, shape: Shape) -> Shape | None:
    """The strides under which `x` has `shape`, or None if no strides do that."""
    if shape == x.shape:
        return x.strides
    if x.is_contiguous:
        return geometry.dense_strides(shape)
    # Runs of dimensions that are evenly spaced, innermost first, as [elements, stride]. Each can be cut up freely.
    runs: list[list[int]] = []
    for size, stride in zip(reversed(x.shape), reversed(x.strides), strict=True):
        if size != 1:
            if runs and stride == runs[-1][0] * runs[-1][1]:
                runs[-1][0] = runs[-1][0] * size
            else:
                runs.append([size, stride])
    strides, (length, step), covered = [], runs.pop(0), 1
    for size in reversed(shape):
        if covered == length and size != 1:
            (length, step), covered = runs.pop(0), 1
        strides.append(covered * step)
        covered = covered * size
        if length % covered != 0:
            return None
    return tuple(reversed(strides))


class Permute(View):
    """Dimension i of the result is dimension dims[i] of x."""

    def infer(self, x: Spec, *, dims: Shape) -> Spec:
        return x.viewed([x.shape[dim] for dim in dims], [x.strides[dim] for dim in dims])

    def gradient_x(self, g: Tensor, dims: Shape) -> Any:
        return bind(Permute, (g,), (tuple([dims.index(dim) for dim in range(len(dims))]),))


class Expand(View):
    """x repeated, without copying, along new leading dimensions and those of size 1. A size of -1 stays as it is."""

    def infer(self, x: Spec, *, shape: Shape) -> Spec:
        lead = len(shape) - x.ndim
        shape = tuple(
            x.shape[dim - lead] if size == -1 and dim >= lead >= 0 else size for dim, size in enumerate(shape)
        )
        if not geometry.expands_to(x.shape, shape):
            raise RuntimeError(
                f"the shape {x.shape} cannot be expanded to {shape}: "
                "no dimension can go, and only a size of 1 can change."
            )
        return x.viewed(shape, geometry.expanded_strides(x.shape, x.strides, shape))

    def gradient_x(self, g: Tensor) -> Tensor:
        return g


class Unsqueeze(View):
    """x with a new dimension of size 1."""

    def infer(self, x: Spec, *, dim: int) -> Spec:
        stride = x.shape[dim] * x.strides[dim] if dim < x.ndim else 1
        return x.viewed((*x.shape[:dim], 1, *x.shape[dim:]), (*x.strides[:dim], stride, *x.strides[dim:]))

    def gradient_x(self, g: Tensor, dim: int) -> Any:
        return bind(Squeeze, (g,), ((dim,),))


class Squeeze(View):
    """x without `dims`, which have size 1."""

    def infer(self, x: Spec, *, dims: Shape) -> Spec:
        kept = [dim for dim in range(x.ndim) if dim not in dims]
        return x.viewed([x.shape[dim] for dim in kept], [x.strides[dim] for dim in kept])

    def gradient_x(self, g: Tensor, dims: Shape) -> Tensor:
        for dim in sorted(dims):
            g = bind(Unsqueeze, (g,), (dim,))
        return g


def scattered(view: type[View], g: Tensor, source: Spec, inputs: tuple[Any, ...], params: tuple[Any, ...]) -> Tensor:
    """The gradient of a view that shows each element at most once: zeros, with `g` written through the same view."""
    result = full(g._spec.like(source.shape), 0)
    assign(bind(view, (result, *inputs), params), g)
    return result


class Select(View):
    """Entry `index` along `dim`. The index is an input, so that a loop over rows needs one plan."""

    def infer(self, x: Spec, index: Spec, *, dim: int) -> Spec:
        return x.viewed(replaced(x.shape, dim), replaced(x.strides, dim))

    def offsets(self, x: Spec, index: Spec, *, dim: int) -> Sequence[int]:
        return (x.byte_strides[dim],)

    def gradient_x(self, g: Tensor, x_spec: Spec, index: int, dim: int) -> Tensor:
        return scattered(Select, g, x_spec, (index,), (dim,))


class Slice(View):
    """`length` entries along `dim`, from `start`, `step` apart."""

    def infer(self, x: Spec, start: Spec, *, dim: int, length: int, step: int) -> Spec:
        return x.viewed(replaced(x.shape, dim, length), replaced(x.strides, dim, x.strides[dim] * step))

    def offsets(self, x: Spec, start: Spec, *, dim: int, length: int, step: int) -> Sequence[int]:
        return (x.byte_strides[dim],)

    def gradient_x(self, g: Tensor, x_spec: Spec, start: int, dim: int, length: int, step: int) -> Tensor:
        return scattered(Slice, g, x_spec, (start,), (dim, length, step))


class Split(View):
    """Consecutive parts of these sizes along `dim`, under one graph node."""

    def infer(self, x: Spec, *, dim: int, sizes: Shape) -> tuple[Spec, ...]:
        return tuple(x.viewed(replaced(x.shape, dim, size), x.strides) for size in sizes)

    def offsets(self, x: Spec, *, dim: int, sizes: Shape) -> Sequence[int]:
        return [start * x.byte_strides[dim] for start in accumulate(sizes[:-1], initial=0)]

    def gradient_x(self, gs: Sequence[Tensor | None], x_spec: Spec, y_spec: Sequence[Spec], dim: int) -> Tensor:
        from danlu._ops.joining import cat

        return cat([full(spec.like(), 0) if g is None else g for g, spec in zip(gs, y_spec, strict=True)], dim)


class Unbind(View):
    """Every entry along `dim`, under one graph node."""

    def infer(self, x: Spec, *, dim: int) -> tuple[Spec, ...]:
        return (x.viewed(replaced(x.shape, dim), replaced(x.strides, dim)),) * x.shape[dim]

    def offsets(self, x: Spec, *, dim: int) -> Sequence[int]:
        return [index * x.byte_strides[dim] for index in range(x.shape[dim])]

    def gradient_x(self, gs: Sequence[Tensor | None], y_spec: Sequence[Spec], dim: int) -> Tensor:
        from danlu._ops.joining import stack

        zeros = full(y_spec[0].like(), 0) if any(g is None for g in gs) else None
        return stack([g if g is not None else zeros for g in gs], dim)  # type: ignore[misc]


def at_least(a: Any, b: Any) -> Any:
    """The larger one. A symbolic size may give it without comparing, and so stay right for every size."""
    return a.at_least(b) if hasattr(a, "at_least") else b.at_least(a) if hasattr(b, "at_least") else max(a, b)


class Diagonal(View):
    """The elements with index i along `dim1` and i + offset along `dim2`, as the last dimension."""

    def infer(self, x: Spec, *, offset: int, dim1: int, dim2: int) -> Spec:
        length = at_least(-at_least(-min(offset, 0) - x.shape[dim1], max(offset, 0) - x.shape[dim2]), 0)
        kept = [dim for dim in range(x.ndim) if dim not in (dim1, dim2)]
        strides = [*(x.strides[dim] for dim in kept), x.strides[dim1] + x.strides[dim2]]
        return x.viewed([*(x.shape[dim] for dim in kept), length], strides)

    def offsets(self, x: Spec, *, offset: int, dim1: int, dim2: int) -> Sequence[int]:
        if self.infer(x, offset=offset, dim1=dim1, dim2=dim2).numel == 0:
            return (0,)
        return (offset * x.byte_strides[dim2] if offset >= 0 else -offset * x.byte_strides[dim1],)

    def gradient_x(self, g: Tensor, x_spec: Spec, offset: int, dim1: int, dim2: int) -> Tensor:
        return scattered(Diagonal, g, x_spec, (), (offset, dim1, dim2))


class Unfold(View):
    """Windows of `size` along `dim`, `step` apart; a window's elements form a new last dimension."""

    def infer(self, x: Spec, *, dim: int, size: int, step: int) -> Spec:
        count = (x.shape[dim] - size) // step + 1
        strides = (*replaced(x.strides, dim, x.strides[dim] * step), x.strides[dim])
        return x.viewed((*replaced(x.shape, dim, count), size), strides)

    def gradient_x(self, g: Tensor, x_spec: Spec, dim: int, size: int, step: int) -> Tensor:
        source = x_spec.like()
        return view_gradient(g, self.infer(source, dim=dim, size=size, step=step), 0, source)
