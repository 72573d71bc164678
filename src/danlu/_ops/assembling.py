"""NumPy's ways to join, cut and combine tensors, in terms of `cat`, `stack` and views."""

from __future__ import annotations

import itertools
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from danlu._core import dtypes
from danlu._core.geometry import as_size, as_sizes, wrap_dim
from danlu._core.tensor import Tensor
from danlu._ops.creation import full
from danlu._ops.joining import cat, stack, tensor_list
from danlu._ops.lines import laid_along, lifted
from danlu._ops.operands import Sizes
from danlu._ops.padding import constant_pad_nd
from danlu._ops.registry import DANLU, METHOD, operator, publish

Tensors = Tensor | Sequence[Tensor]


def _listed(tensors: tuple[Any, ...]) -> tuple[Tensor, ...]:
    """Tensors given one by one or as one sequence."""
    given = tensors[0] if len(tensors) == 1 and isinstance(tensors[0], (tuple, list)) else tensors
    return tensor_list(given) if given else ()


def _some(tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    if isinstance(tensors, (tuple, list)) and not tensors:
        raise RuntimeError("expected at least one tensor.")
    return tensor_list(tensors)


def _as_matrix(x: Tensor) -> Tensor:
    return x if x.ndim > 1 else lifted(x).unsqueeze(0)


def _as_volume(x: Tensor) -> Tensor:
    return x if x.ndim > 2 else _as_matrix(x).unsqueeze(2)


def _publish_at_least(ndim: int, grow: Callable[[Tensor], Tensor]) -> None:
    def at_least(*tensors: Tensors) -> Any:
        grown = tuple(map(grow, _listed(tensors)))
        return grown[0] if len(tensors) == 1 and isinstance(tensors[0], Tensor) else grown

    at_least.__doc__ = f"Each tensor, with dimensions of size 1 added until it has {ndim}."
    publish(at_least, DANLU, f"atleast_{ndim}d")


for _ndim, _grow in enumerate((lifted, _as_matrix, _as_volume), 1):
    _publish_at_least(_ndim, _grow)


@operator(DANLU)
def hstack(tensors: Sequence[Tensor]) -> Tensor:
    """Joins side by side: along dimension 1, or vectors end to end."""
    parts = [lifted(x) for x in _some(tensors)]
    return cat(parts, 0 if parts[0].ndim == 1 else 1)


@operator(DANLU, aliases=["row_stack"])
def vstack(tensors: Sequence[Tensor]) -> Tensor:
    """Joins along dimension 0, with a vector as a row."""
    return cat([_as_matrix(x) for x in _some(tensors)], 0)


@operator(DANLU)
def dstack(tensors: Sequence[Tensor]) -> Tensor:
    """Joins along dimension 2, with a matrix as one layer."""
    return cat([_as_volume(x) for x in _some(tensors)], 2)


@operator(DANLU)
def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    """Joins along dimension 1, with a vector as a column."""
    return cat([x if x.ndim > 1 else lifted(x).unsqueeze(1) for x in _some(tensors)], 1)


def _one_of(*given: Any) -> Any:
    present = [value for value in given if value is not None]
    if len(present) != 1:
        raise TypeError("either the number of sections or the indices must be given, once.")
    return present[0]


@operator()
def tensor_split(
    input: Tensor,
    tensor_indices_or_sections: Sizes | Tensor | None = None,
    dim: int = 0,
    *,
    sections: int | None = None,
    indices: Sequence[int] | None = None,
) -> tuple[Tensor, ...]:
    """Views along `dim`: so many of nearly equal size, or those between the given indices."""
    if not input.ndim:
        raise RuntimeError("a tensor without dimensions cannot be split.")
    cuts, dim = _one_of(tensor_indices_or_sections, sections, indices), wrap_dim(dim, input.ndim)
    if isinstance(cuts, Tensor):
        cuts = cuts.tolist()
    if isinstance(cuts, (tuple, list, range)):
        bounds: list[int | None] = [0, *as_sizes(cuts), None]
    elif (count := as_size(cuts)) > 0:
        size, longer = divmod(input.shape[dim], count)
        bounds = [part * size + min(part, longer) for part in range(count + 1)]
    else:
        raise RuntimeError(f"the number of sections must be positive, not {count}.")
    return tuple(input[(*[slice(None)] * dim, slice(start, stop))] for start, stop in itertools.pairwise(bounds))


def _publish_split(name: str, ndim: int, dim: int) -> None:
    def split(
        input: Tensor, indices_or_sections: Sizes | None = None, *, sections: int | None = None, indices: Any = None
    ) -> tuple[Tensor, ...]:
        if input.ndim < ndim:
            raise RuntimeError(f"expected at least {ndim} dimensions, but the shape is {tuple(input.shape)}.")
        cuts, axis = _one_of(indices_or_sections, sections, indices), min(dim, input.ndim - 1)
        if isinstance(cuts, int) and cuts > 0 and input.shape[axis] % cuts != 0:
            raise RuntimeError(f"{input.shape[axis]} entries do not make {cuts} equal parts. Use tensor_split().")
        return tensor_split(input, cuts, axis)

    split.__doc__ = f"`tensor_split` along dimension {dim}, where sections must be equal."
    publish(split, DANLU | METHOD, name)


_publish_split("hsplit", 1, 1)
_publish_split("vsplit", 2, 0)
_publish_split("dsplit", 3, 2)


def _grids(tensors: Sequence[Tensor]) -> list[Tensor]:
    vectors = _some(tensors)
    for position, x in enumerate(vectors):
        if x.ndim > 1 or x.dtype is not vectors[0].dtype:
            raise RuntimeError(
                f"expected vectors of {vectors[0].dtype}, but tensor {position} is {x.dtype} of shape {tuple(x.shape)}."
            )
    shape = [x.numel() for x in vectors]
    return [laid_along(x, dim, len(shape)).expand(shape) for dim, x in enumerate(vectors)]


@operator(DANLU)
def meshgrid(*tensors: Tensors, indexing: str | None = None) -> tuple[Tensor, ...]:
    """Each vector, expanded over the grid that all span. `indexing="xy"` swaps the grid's first two dimensions."""
    if indexing is None:
        warnings.warn("meshgrid: indexing is not given, and taken as 'ij'. NumPy's default is 'xy'.", stacklevel=3)
    elif indexing not in ("ij", "xy"):
        raise RuntimeError(f"indexing must be 'ij' or 'xy', not {indexing!r}.")
    grids = _grids(_listed(tensors))
    return tuple(x.transpose(0, 1) if indexing == "xy" and x.ndim > 1 else x for x in grids)


@operator(DANLU)
def cartesian_prod(*tensors: Tensor) -> Tensor:
    """A row for each way to choose one element of every vector. One vector is returned as it is."""
    if any(x.ndim != 1 for x in _some(tensors)):
        raise RuntimeError(f"expected vectors, but the shapes are {[tuple(x.shape) for x in tensors]}.")
    return tensors[0] if len(tensors) == 1 else stack(_grids(tensors), -1).flatten(0, -2)


@operator(DANLU)
def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    """A row for each way to choose `r` elements of a vector, in their order."""
    if input.ndim != 1 or r < 0:
        raise RuntimeError(f"expected a vector and r >= 0, but the shape is {tuple(input.shape)} and r is {r}.")
    if r == 0:
        return input.new_empty(0)
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    chosen = list(choose(range(input.shape[0]), r))
    return input[input.new_tensor(chosen, dtype=dtypes.int64).view(len(chosen), r)]


@operator(DANLU)
def block_diag(*tensors: Tensor) -> Tensor:
    """The matrix with these matrices along its diagonal. A vector is a row."""
    if not tensors:
        return full((1, 0), 0.0)
    blocks = [_as_matrix(x) for x in tensor_list(tensors)]
    if any(x.ndim > 2 for x in blocks):
        raise RuntimeError(f"a block has at most 2 dimensions, but the shapes are {[tuple(x.shape) for x in tensors]}.")
    edges = list(itertools.accumulate([x.shape[1] for x in blocks], initial=0))
    spans = zip(blocks, itertools.pairwise(edges), strict=True)
    return cat([constant_pad_nd(x, (start, edges[-1] - stop)) for x, (start, stop) in spans])


@operator(DANLU)
def unravel_index(indices: Tensor, shape: Sizes) -> tuple[Tensor, ...]:
    """Flat positions in a tensor of `shape`, as one tensor of coordinates for each dimension."""
    sizes = as_sizes(shape)
    if indices.dtype._category is not dtypes.Category.INTEGER:
        raise TypeError(f"the indices must be integers, not {indices.dtype}.")
    if any(size < 0 for size in sizes):
        raise ValueError(f"a size cannot be negative, as in {sizes}.")
    return tuple(indices.long() // math.prod(sizes[dim + 1 :]) % size for dim, size in enumerate(sizes))
