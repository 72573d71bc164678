"""Watches a float model run: which weights it multiplies by, and the values that meet them."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

import danlu
from danlu import Tensor
from danlu._core import arrays
from danlu._core.plans import describe
from danlu._core.primitives import Add
from danlu._core.storage import Storage
from danlu._ops.arithmetic import Mul
from danlu._ops.convolution import Convolution, Sliding
from danlu._ops.norm_primitives import BatchNorm
from danlu._ops.products import Matmul
from danlu.compress._stages import PRODUCTS, is_transposition, passed_on, results_of

_BINS = 2048  # on each side of zero
_KEPT_SHARES = np.geomspace(1, 1 / 16, 48)[:, None]  # of the whole range: the grids that are tried
_CUT_COST = 4  # Errors of rounding cancel in a sum, but those of cutting off all have one sign.


class Histogram:
    """Counts over [-reach, reach). The reach doubles as it must, so the order of the batches does not matter."""

    def __init__(self) -> None:
        self.counts, self.reach = np.zeros(2 * _BINS, np.int64), 0.0
        self.low = self.high = 0.0

    def add(self, x: Tensor, name: str) -> None:
        values = arrays.window(x).ravel("K")
        low, high = float(values.min(initial=0)), float(values.max(initial=0))
        if not math.isfinite(high - low):
            raise ValueError(f"quantize: a batch brings NaN or infinity to {name}.")
        self.low, self.high = min(low, self.low), max(high, self.high)
        if max(high, -low) < 2.0**-100:
            return
        self.reach = self.reach or 2.0 ** math.frexp(max(high, -low))[1]
        while max(high, -low) >= self.reach:
            self.counts, self.reach = np.pad(self.counts.reshape(-1, 2).sum(1), _BINS // 2), 2 * self.reach
        places = np.floor(values * np.float32(_BINS / self.reach)).astype(np.intp) + _BINS
        self.counts += np.bincount(places, minlength=2 * _BINS)
        self.counts[_BINS] -= np.count_nonzero(values == 0)  # every grid holds zero

    def grid(self) -> Tensor:
        """The one with the least squared error, which weighs the rounding of all values against cutting off a few."""
        if not self.reach:
            return danlu.tensor([1.0, 0.0], dtype=danlu.float32)
        limits = max(self.high, -self.low) * _KEPT_SHARES
        low, high = np.maximum(self.low, -limits), np.minimum(self.high, limits)
        centres, scales = (np.arange(-_BINS, _BINS) + 0.5) * (self.reach / _BINS), (high - low) / 255
        best = np.argmin((_CUT_COST * (centres - np.clip(centres, low, high)) ** 2 + scales**2 / 12) @ self.counts)
        return danlu.tensor([float(scales[best, 0]), round(-low[best, 0] / scales[best, 0])], dtype=danlu.float32)


@dataclass
class Use:
    """What was seen of one weight."""

    outputs_last: bool  # it is (inputs, outputs)
    sliding: Sliding | None
    inputs: Histogram = field(default_factory=Histogram)
    terms: Histogram | None = None  # its results, after their norm, where they go into a sum of two branches
    _totals: Any = 0  # of the inputs that each entry of a filter has met, as (input channels, *kernel)
    _count: int = 0

    def add(self, x: Tensor, weight: Tensor, sliding: Sliding | None, name: str) -> None:
        self.inputs.add(x, name)
        values = arrays.window(x)
        if sliding is None:
            self._totals += values.sum(tuple(range(x.ndim - 1)), np.float64)
            self._count += math.prod(x.shape[:-1])
            return
        kernel, margins = weight.shape[2:], [(a, max(b, 0)) for a, b in zip(sliding.before, sliding.after, strict=True)]
        size, padded = sliding.output_size(x.shape[2:], kernel), np.pad(values.sum(0, np.float64), [(0, 0), *margins])
        taps = [padded[at].sum(tuple(range(1, padded.ndim))) for _, at in sliding.taps(kernel, size)]
        self._totals += np.stack(taps, 1).reshape(-1, *kernel)
        self._count += len(x) * math.prod(size)

    def mean_response(self, weight: Tensor) -> Tensor:
        """For each output channel of a weight (outputs, inputs, *kernel), its mean result on the inputs seen."""
        groups = 1 if self.sliding is None else self.sliding.groups
        means = (self._totals / max(self._count, 1)).reshape(groups, 1, -1).astype(np.float32)
        return arrays.copy_of((arrays.window(weight).reshape(groups, -1, means.shape[2]) * means).sum(2).ravel())


class Calibration:
    """A stage of `bind`. `uses` ends up with the weights that only ever serve one kind of product."""

    def __init__(self, weights: Iterable[tuple[str, Tensor]]) -> None:
        self.uses: dict[Storage, Use] = {}
        self._weights = {weight._storage: (name, weight) for name, weight in weights}
        self._makers: WeakKeyDictionary[Storage, Storage] = WeakKeyDictionary()  # of a result, its weight

    def __call__(self, primitive: Any, inputs: tuple[Any, ...], params: tuple[Any, ...], into: Tensor | None) -> Any:
        tensors = [] if is_transposition(primitive, params) else [x for x in inputs if isinstance(x, Tensor)]
        maker = self._product(primitive, inputs, params) if primitive in PRODUCTS else None
        for x in tensors:
            if x._storage in self._weights and not (x._storage is maker and x is inputs[1]):
                self._give_up(x._storage)
        made = [x for x in tensors if x._storage in self._makers]
        if primitive is Add and len(tensors) == 2 and tensors[0].shape == tensors[1].shape:
            for x in made:
                if (use := self.uses.get(weight := self._makers[x._storage])) is not None:
                    use.terms = use.terms or Histogram()
                    use.terms.add(x, self._weights[weight][0])
        elif primitive in (Add, Mul, BatchNorm) and made:
            maker = self._makers[made[0]._storage]
        result = passed_on(primitive, inputs, params, into)
        if into is not None:
            self._makers.pop(into._storage, None)
        if maker is not None:
            self._makers[results_of(result)[0]._storage] = maker
        return result

    def _product(self, primitive: Any, inputs: tuple[Any, ...], params: tuple[Any, ...]) -> Storage | None:
        x, weight = inputs[:2]
        name, own = self._weights.get(weight._storage, ("", None))
        if own is None or x.dtype is not weight.dtype or (primitive is not Convolution and own.ndim != 2):
            return None
        turned, sliding = weight._spec is not own._spec, params[0] if primitive is Convolution else None
        if turned and (weight.shape, weight.stride()) != (own.shape[::-1], own.stride()[::-1]):
            return None
        outputs_last = turned != (primitive is Matmul)
        if (use := self.uses.setdefault(weight._storage, Use(outputs_last, sliding))).outputs_last != outputs_last:
            return None
        describe(primitive, inputs, params)  # raises for an input that does not fit
        use.add(x, weight, sliding, name)
        return weight._storage  # type: ignore[no-any-return]

    def _give_up(self, weight: Storage) -> None:
        """It is needed in float32 too, as a table of embeddings that also gives the logits is."""
        del self._weights[weight]
        self.uses.pop(weight, None)
