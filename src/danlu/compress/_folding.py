"""One call of a quantized model: its products become integer kernels, into which what follows them is folded.

The model's own Python runs, so any sizes and any branch work. Folding looks only at the operations as they come.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple
from weakref import WeakSet, ref

from danlu import Tensor, nn
from danlu._core import dtypes
from danlu._core.modes import local
from danlu._core.primitives import Add
from danlu._core.spec import Spec
from danlu._core.storage import Storage
from danlu._core.tensor import wrap
from danlu._graph import nests
from danlu._ops.activation_primitives import Hardtanh, Relu
from danlu._ops.arithmetic import Mul
from danlu._ops.convolution import Convolution
from danlu._ops.int8 import UNBOUNDED
from danlu._ops.joining import Cat
from danlu._ops.norm_primitives import BatchNorm
from danlu._ops.pooling import MaxPool
from danlu._ops.pooling_windows import Sliding
from danlu._ops.products import Matmul
from danlu._ops.view_primitives import Permute
from danlu.compress._deferred import Activation, Deferred, Joined, Pooled, Product, Recipe, WeightView, quantized
from danlu.compress._stages import PRODUCTS, is_transposition, passed_on

Inputs = tuple[Any, ...]
Folded = tuple[Activation, Spec] | None
PARTS = ("codes", "scale", "shift", "input_grid", "term_grid")  # of a weight `w`, the buffers `w_codes`, ...


class Layer(NamedTuple):
    """A quantized weight, as buffers of the module that had it."""

    module: nn.Module
    name: str

    def parts(self) -> list[Any]:
        buffers = self.module._buffers
        return [buffers.get(f"{self.name}_{part}") for part in PARTS]


def _waiting(x: Any) -> Activation | None:
    """The activation that `x` stands for, unless it has floats already, which may have been written since."""
    if isinstance(x, Tensor) and type(storage := x._storage) is Deferred and storage.activation.values is None:
        return storage.activation
    return None


def _affine(x: Any) -> Product | None:
    return own if isinstance(own := _waiting(x), Product) and own.is_affine else None


def _source_of(weight: Tensor) -> tuple[Storage, bool]:
    """The storage that it is a view of, and whether it is transposed."""
    view = _waiting(weight)
    return (view.placeholder, view.turned) if isinstance(view, WeightView) else (weight._storage, False)


@lru_cache(maxsize=4096)
def _result_spec(primitive: Any, specs: tuple[Spec | None, ...], params: Inputs) -> Spec:
    named = dict(zip(primitive.param_names, params, strict=True))
    return primitive().infer(*[spec and spec.public for spec in specs], **named).like()  # type: ignore[no-any-return]


def _spec(primitive: Any, inputs: Inputs, params: Inputs) -> Spec:
    return _result_spec(primitive, tuple([None if x is None else x._spec for x in inputs]), params)


def _kept(folds: dict[Any, Any], key: str, sources: Inputs, compute: Callable[[], Any]) -> Any:
    """What depends on weights alone, as of their last write. A recording sees it computed, and keeps it itself."""
    tensors = [x for x in sources if isinstance(x, Tensor)]
    if local.mode.recorder is not None or local.mode.interceptors or any(x._storage.exposed for x in tensors):
        return compute()
    stamp = [(x._storage, x._storage.writes, x._offset) if isinstance(x, Tensor) else x for x in sources]
    entry = folds.get(key)
    if entry is None or entry[0] != stamp:
        entry = folds[key] = stamp, compute()
    return entry[1]


class Folding:
    """A stage of `bind`. `layers` are found by the storage of the placeholder that stands for their weight."""

    def __init__(self, layers: dict[Storage, tuple[Layer, dict[Any, Any]]]) -> None:
        self._layers = layers
        self._stand_ins: list[ref[Tensor]] = []
        self._borrowers: WeakSet[Activation] = WeakSet()  # they will read floats that the model can write

    def __call__(self, primitive: Any, inputs: Inputs, params: Inputs, into: Tensor | None) -> Any:
        fold = _FOLDS.get(primitive)
        open_to_change = into is None or (into is inputs[0] and _waiting(into))
        if fold is not None and open_to_change and (folded := fold(self, primitive, inputs, params)) is not None:
            return self._stand_in(*folded, into, with_statistics=primitive is BatchNorm)
        inputs = tuple([self._ordinary(x) for x in inputs])
        if into is not None or primitive.writes:
            self._ordinary(into)
            for borrower in list(self._borrowers):
                if not borrower.is_computed:
                    borrower.floats()
            self._borrowers.clear()
        return passed_on(primitive, inputs, params, into)

    def finish(self, output: Any) -> None:
        """Give values to all that outlives the call."""
        leaves: list[Any] = []
        nests.flatten(output, leaves)
        for x in leaves + [stand_in() for stand_in in self._stand_ins]:
            self._ordinary(x)

    def _ordinary(self, x: Any) -> Any:
        if not isinstance(x, Tensor):
            return x
        if type(x._storage) is Deferred:
            x._storage.settle(x)
        elif x._storage in self._layers:  # a use that calibration did not see
            codes, scale, *_ = self._layers[x._storage][0].parts()
            return codes * scale
        return x

    def _stand_in(self, activation: Activation, spec: Spec, into: Tensor | None, with_statistics: bool) -> Any:
        if into is not None:
            into._storage.activation = activation  # type: ignore[attr-defined]
            return into
        storage = Deferred(activation, spec)
        x = wrap(storage, spec, 0, storage)
        self._stand_ins.append(ref(x))
        return (x, None, None) if with_statistics else x  # `batch_norm` drops the statistics

    def _product(self, primitive: Any, inputs: Inputs, params: Inputs) -> Folded:
        x, weight, bias = inputs[0], inputs[1], None if primitive is Matmul else inputs[2]
        placeholder, turned = _source_of(weight)
        if (found := self._layers.get(placeholder)) is None:
            return None
        (codes, scale, shift, grid, term_grid), folds = found[0].parts(), found[1]
        outputs_last = turned != (primitive is Matmul)
        if scale.numel() != scale.shape[-outputs_last] or scale.numel() != codes.shape[-outputs_last]:
            return None  # calibration saw it the other way round
        spec, sliding = _spec(primitive, inputs, params), params[0] if primitive is Convolution else None
        source = _waiting(x)
        coded = source.codes(grid) if source else quantized(self._ordinary(x), grid, sliding is not None)
        codes, bias = codes.t() if outputs_last else codes, self._ordinary(bias)
        vectors = _kept(
            folds, "layer", (scale, shift, bias), lambda: (scale.flatten(), shift if bias is None else shift + bias)
        )
        recipe = Recipe(coded.codes, codes, vectors[0], vectors[1], coded.grid, None, None, term_grid, sliding)
        return Product(recipe, folds), spec

    def _turned(self, primitive: Any, inputs: Inputs, params: Inputs) -> Folded:
        placeholder, turned = _source_of(inputs[0])
        if (found := self._layers.get(placeholder)) is None or not is_transposition(primitive, params):
            return None
        return WeightView(placeholder, not turned, *found[0].parts()[:2]), _spec(primitive, inputs, params)

    def _norm(self, primitive: Any, inputs: Inputs, params: Inputs) -> Folded:
        (x, gain, shift, mean, variance, _), (scheme,) = inputs, params
        own, given = _affine(x), [part for part in inputs[1:5] if part is not None]
        if own is None or scheme.kind != "frozen" or mean is None or not (own.has_pixels or x.ndim == 2):
            return None
        scale, bias = own.recipe.scale, own.recipe.bias
        if any(_waiting(part) or part.shape != scale.shape or part.dtype is not scale.dtype for part in given):
            return None

        def compute() -> tuple[Tensor, Tensor]:
            factor = (variance + scheme.eps).rsqrt()
            factor = factor if gain is None else factor * gain
            moved = factor * (bias - mean)
            return scale * factor, moved if shift is None else moved + shift

        new_scale, new_bias = _kept(own.folds, "norm", (scale, bias, *inputs[1:5], scheme.eps), compute)
        return own.but(scale=new_scale, bias=new_bias), x._spec

    def _by_channel(self, own: Product, x: Tensor, other: Any) -> Any:
        """`other` as a number or a vector, if it has one value for each channel of x."""
        if not isinstance(other, Tensor):
            return other if type(other) in (int, float) else None
        channels = own.recipe.scale.shape + (1,) * (x.ndim - 2 if own.has_pixels else 0)
        fits = other.ndim <= x.ndim and tuple(other.shape) == (1,) * (other.ndim - len(channels)) + tuple(channels)
        if not fits or other.dtype is not dtypes.float32 or _waiting(other):
            return None
        return self._ordinary(other).flatten()

    def _multiplied(self, primitive: Any, inputs: Inputs, params: Inputs) -> Folded:
        for x, other in (inputs, inputs[::-1]):
            if (own := _affine(x)) and (factor := self._by_channel(own, x, other)) is not None:
                return own.but(scale=own.recipe.scale * factor, bias=own.recipe.bias * factor), x._spec
        return None

    def _added(self, primitive: Any, inputs: Inputs, params: Inputs) -> Folded:
        for x, other in (inputs, inputs[::-1]):
            if (own := _affine(x)) is None or not isinstance(other, Tensor) or _waiting(other) is own:
                continue
            if other.shape == x.shape and other.dtype is dtypes.float32:
                return self._with_residual(own, other), x._spec
            if (shift := self._by_channel(own, x, other)) is not None:
                return own.but(bias=own.recipe.bias + shift), x._spec
        return None

    def _with_residual(self, own: Product, other: Tensor) -> Product:
        recipe, source = own.recipe, _waiting(other)
        if (term := _affine(other)) and term.recipe.term_grid is not None:
            term.codes(term.recipe.term_grid)
        if source is not None and source.coded is not None:
            return Product(recipe._replace(residual=source.coded.codes, residual_grid=source.coded.grid), own.folds)
        self._borrowers.add(result := Product(recipe._replace(residual=self._ordinary(other)), own.folds))
        return result

    def _clamped(self, primitive: Any, inputs: Inputs, params: Inputs) -> Folded:
        x, *bounds = inputs
        own = _waiting(x)
        if not isinstance(own, Product) or own.is_computed or own.recipe.bounds is not UNBOUNDED:
            return None
        result = own.but(bounds=tuple(bounds) or (0.0, math.inf))
        if own in self._borrowers:
            self._borrowers.add(result)
        return result, x._spec

    def _pooled(self, primitive: Any, inputs: Inputs, params: Inputs) -> Folded:
        source, (windows,) = _waiting(inputs[0]), params
        slides = isinstance(windows, Sliding) and windows.rank == inputs[0].ndim - 2 < 3
        if source is None or not (slides and source.rectified and source.has_pixels):
            return None
        self._borrowers.add(result := Pooled(source, windows))
        return result, _spec(primitive, inputs, params)

    def _joined(self, primitive: Any, inputs: Inputs, params: Inputs) -> Folded:
        sources = [source for x in inputs if (source := _waiting(x))]
        if len(sources) < len(inputs):
            return None
        self._borrowers.add(result := Joined(sources, *params))
        return result, _spec(primitive, inputs, params)


_FOLDS: dict[type, Callable[[Folding, Any, Inputs, Inputs], Folded]] = {
    **dict.fromkeys(PRODUCTS, Folding._product),
    Permute: Folding._turned,
    BatchNorm: Folding._norm,
    Mul: Folding._multiplied,
    Add: Folding._added,
    Relu: Folding._clamped,
    Hardtanh: Folding._clamped,
    MaxPool: Folding._pooled,
    Cat: Folding._joined,
}
