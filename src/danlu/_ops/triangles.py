"""Triangles and diagonals of matrices."""

from __future__ import annotations

from danlu._core import devices, dtypes
from danlu._core.devices import DeviceLike
from danlu._core.geometry import as_size, wrap_dims
from danlu._core.primitives import full
from danlu._core.tensor import Tensor
from danlu._ops.creation import DtypeLike, arange, new_spec
from danlu._ops.operands import number_for
from danlu._ops.rearranging import packed, reversed_view
from danlu._ops.registry import DANLU, METHOD, Number, operator, publish
from danlu._ops.selection import where


def _triangle(rows: int, columns: int, diagonal: int, lower: bool, device: DeviceLike) -> Tensor:
    """Whether each element of a matrix lies in the triangle."""
    diagonal = max(min(as_size(diagonal), columns), -rows)
    steps = arange(1 - rows, columns + 1, dtype=dtypes.int64, device=device)  # each value of column - row
    return reversed_view((steps <= diagonal if lower else steps >= diagonal).unfold(0, columns, 1)[:rows], 0)


def _family(name: str, side: str, lower: bool) -> None:
    """Publish `name` and `name_indices`."""

    def part(input: Tensor, diagonal: int = 0) -> Tensor:
        if input.ndim < 2:
            raise RuntimeError(f"expected at least 2 dimensions, but the shape is {tuple(input.shape)}.")
        inside = _triangle(input.shape[-2], input.shape[-1], diagonal, lower, input.device)
        return where(inside, input, number_for(0, input.dtype)).contiguous()

    def indices(
        row: int,
        col: int,
        offset: int = 0,
        *,
        dtype: DtypeLike = dtypes.int64,
        device: DeviceLike = None,
        layout: devices.layout | None = None,
    ) -> Tensor:
        spec = new_spec((row, col), dtype or dtypes.int64, device, layout)
        return packed(_triangle(*spec.shape, offset, lower, spec.device).nonzero().T).to(spec.dtype)  # type: ignore[call-arg, arg-type]

    part.__doc__ = f"Keeps what lies on and {side} a diagonal of each matrix, and zeroes the rest."
    indices.__doc__ = f"The rows and the columns, shaped (2, N), of what lies on and {side} a diagonal."
    publish(part, DANLU | METHOD, name, inplace=True)
    publish(indices, DANLU, f"{name}_indices")


_family("tril", "below", lower=True)
_family("triu", "above", lower=False)


@operator()
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Matrices, along `dim1` and `dim2`, that hold the last dimension of `input` on a diagonal and zeros elsewhere."""
    dims, size = wrap_dims((dim1, dim2), input.ndim + 1), input.size(-1) + abs(as_size(offset))
    shape = list(input.shape[:-1])
    for dim in sorted(dims):
        shape.insert(dim, size)
    result = full(input._spec.like(shape), 0)
    result.diagonal(offset, *dims).copy_(input)
    return result


@operator()
def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    """The matrix with a vector on a diagonal, or a copy of a matrix's diagonal."""
    if input.ndim not in (1, 2):
        raise RuntimeError(f"expected a vector or a matrix, but the shape is {tuple(input.shape)}.")
    return diag_embed(input, diagonal) if input.ndim == 1 else packed(input.diagonal(diagonal))


@operator()
def diagflat(input: Tensor, offset: int = 0) -> Tensor:
    """The matrix with all elements of `input` on a diagonal."""
    return diag_embed(input.reshape(-1), offset)


@operator()
def trace(input: Tensor) -> Tensor:
    """The sum of a matrix's diagonal."""
    if input.ndim != 2:
        raise RuntimeError(f"expected a matrix, but the shape is {tuple(input.shape)}.")
    return input.diagonal().sum()


@operator(METHOD)
def fill_diagonal_(input: Tensor, fill_value: Number, wrap: bool = False) -> Tensor:
    """Fills the main diagonal. With `wrap`, that of a tall matrix starts again after a gap of one row."""
    shape = tuple(input.shape)
    if len(shape) < 2 or (len(shape) > 2 and any(size != shape[0] for size in shape)):
        raise RuntimeError(f"expected a matrix, or more dimensions of one size, but the shape is {shape}.")
    for start in range(0, shape[0], shape[1] + 1) if wrap else [0]:
        diagonal = input[start:]
        while diagonal.ndim > 1:
            diagonal = diagonal.diagonal()
        diagonal.fill_(fill_value)
    return input
