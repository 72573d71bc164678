"""Activations that are computed when they are first used, and so in the form that their user wants: codes or floats."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from danlu import Tensor
from danlu._core.dispatch import bind
from danlu._core.private_layout import publish
from danlu._core.spec import Spec
from danlu._core.storage import Storage
from danlu._ops.convolution import Sliding
from danlu._ops.int8 import UNBOUNDED, Bounds, Dequantize, Int8Product, MaxPoolCodes, Quantize
from danlu._ops.joining import Cat
from danlu._ops.pooling import MaxPool
from danlu._ops.pooling_windows import Windows


class Coded(NamedTuple):
    codes: Tensor
    grid: Tensor


def quantized(x: Tensor, grid: Tensor, has_pixels: bool) -> Coded:
    return Coded(bind(Quantize, (x, grid), (has_pixels,)), grid)


class Activation:
    """Computed once. Whoever comes second converts what the first has got."""

    def __init__(self, has_pixels: bool, rectified: bool) -> None:
        self.has_pixels, self.rectified = has_pixels, rectified
        self.coded: Coded | None = None
        self.values: Tensor | None = None

    @property
    def is_computed(self) -> bool:
        return self.coded is not None or self.values is not None

    def floats(self) -> Tensor:
        if self.values is None:
            self.values = self._floats() if self.coded is None else bind(Dequantize, self.coded)
            self._forget_sources()
        return self.values

    def codes(self, grid: Tensor, exactly: bool = False) -> Coded:
        """On `grid`, or unless it must be `exactly` that one, on the grid of an earlier user."""
        if self.values is not None:
            return quantized(self.values, grid, self.has_pixels)
        if self.coded is None:
            self.coded = self._codes(grid, exactly)
            self._forget_sources()
        if exactly and self.coded.grid is not grid:
            return quantized(bind(Dequantize, self.coded), grid, self.has_pixels)
        return self.coded

    def _floats(self) -> Tensor:
        raise NotImplementedError

    def _codes(self, grid: Tensor, exactly: bool) -> Coded:
        raise NotImplementedError

    def _forget_sources(self) -> None:
        """Let go of the activations that it was computed from."""


class Recipe(NamedTuple):
    """The inputs of `Int8Product` in their order, less the output's grid, and then its params."""

    codes: Tensor
    weight: Tensor
    scale: Tensor
    bias: Tensor
    grid: Tensor
    residual: Tensor | None
    residual_grid: Tensor | None
    term_grid: Tensor | None
    sliding: Sliding | None
    bounds: Bounds = UNBOUNDED


class Product(Activation):
    """A layer, with as much of norm, residual and clamp as has followed it so far."""

    def __init__(self, recipe: Recipe, folds: dict[Any, Any]) -> None:
        super().__init__(recipe.sliding is not None, recipe.bounds[0] >= 0)
        self.recipe, self.folds = recipe, folds

    def but(self, **changes: Any) -> Product:
        return Product(self.recipe._replace(**changes), self.folds)

    @property
    def is_affine(self) -> bool:
        return not self.is_computed and self.recipe.residual is None and self.recipe.bounds is UNBOUNDED

    def _floats(self) -> Tensor:
        return bind(Int8Product, (*self.recipe[:-2], None), self.recipe[-2:])

    def _codes(self, grid: Tensor, exactly: bool) -> Coded:
        return Coded(bind(Int8Product, (*self.recipe[:-2], grid), self.recipe[-2:]), grid)

    def _forget_sources(self) -> None:
        vars(self).pop("recipe", None)


class Pooled(Activation):
    """The maxima of a rectified activation, which has their range and so can take their grid."""

    def __init__(self, source: Activation, windows: Windows) -> None:
        super().__init__(has_pixels=True, rectified=True)
        self._source, self._windows = source, windows

    def _floats(self) -> Tensor:
        return bind(MaxPool, (self._source.floats(),), (self._windows,))

    def _codes(self, grid: Tensor, exactly: bool) -> Coded:
        coded = self._source.codes(grid, exactly)
        return Coded(bind(MaxPoolCodes, coded, (self._windows,)), coded.grid)

    def _forget_sources(self) -> None:
        vars(self).pop("_source", None)


class Joined(Activation):
    """A concatenation."""

    def __init__(self, sources: Sequence[Activation], dim: int) -> None:
        super().__init__(sources[0].has_pixels, all(source.rectified for source in sources))
        self._sources, self._dim = sources, dim

    def _floats(self) -> Tensor:
        return bind(Cat, tuple(source.floats() for source in self._sources), (self._dim,))

    def _codes(self, grid: Tensor, exactly: bool) -> Coded:
        parts = tuple(source.codes(grid, exactly=True).codes for source in self._sources)
        return Coded(bind(Cat, parts, (self._dim,)), grid)

    def _forget_sources(self) -> None:
        self._sources = ()


class WeightView(Activation):
    """An int8 matrix after transpositions, which a product reads where it lies."""

    def __init__(self, placeholder: Storage, turned: bool, codes: Tensor, scale: Tensor) -> None:
        super().__init__(has_pixels=False, rectified=False)
        self.placeholder, self.turned, self._weight, self._scale = placeholder, turned, codes, scale

    def _floats(self) -> Tensor:
        values = self._weight * self._scale
        return values.t().contiguous() if self.turned else values

    def _codes(self, grid: Tensor, exactly: bool) -> Coded:
        return quantized(self._floats(), grid, has_pixels=False)


class Deferred(Storage):
    """The storage of the contiguous float tensor that a model sees in an activation's place."""

    def __init__(self, activation: Activation, spec: Spec) -> None:
        self.version = self.writes = 0
        self.private = None
        self.activation, self._nbytes = activation, spec.nbytes

    @property
    def nbytes(self) -> int:
        return self._nbytes

    @property
    def memory(self) -> Any:
        """For what passes by `bind`, such as `.numpy()`."""
        values = self.activation.floats()
        publish(values)
        return values._storage.memory

    def settle(self, x: Tensor) -> None:
        """Make `x` an ordinary tensor."""
        values = self.activation.floats()
        x._adopt(values)
        x._clock = values._clock
