"""Which channels of a model belong together, found by following them through one call."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from danlu import Tensor, nn
from danlu._core.primitive import Kind
from danlu._core.storage import Storage
from danlu._ops.convolution import Convolution, ConvolutionTranspose
from danlu._ops.joining import Cat
from danlu._ops.norm_primitives import BatchNorm
from danlu._ops.padding import ConstantPad, RepeatingPad
from danlu._ops.pooling import AveragePool, MaxPool
from danlu._ops.products import Linear, Matmul
from danlu._ops.reductions import Mean
from danlu._ops.resampling import Resample
from danlu._ops.view_primitives import Permute, Reshape, Squeeze, Unsqueeze
from danlu.compress._stages import is_transposition, passed_on, results_of

FIXED = 0  # the set of the channels that must stay
_SPATIAL = (MaxPool, AveragePool, Resample, ConstantPad, RepeatingPad)


class Axis(NamedTuple):
    """A dimension, and the number of the channel at each of its places."""

    dim: int
    channels: np.ndarray


class Channels:
    """A stage of `bind`. Channels that meet, as in a residual sum, are joined into a set that stays or goes as one.

    Whatever it does not understand fixes the channels that it touches, so a removal never changes a meaning.
    """

    def __init__(self, model: nn.Module, through_reshapes: bool) -> None:
        self.axes: dict[tuple[int, int], np.ndarray] = {}  # by a stored tensor's id and a dimension
        self.weights: dict[int, Tensor] = {}  # those that make channels, by their id
        self.made: dict[int, np.ndarray] = {}  # and those channels
        self._stored = {id(x): x for x in (*model.parameters(), *model.buffers())}
        self._aliases = {_key(x): x for x in self._stored.values()}  # such as what `detach` gives
        self._transposes: dict[Any, Tensor] = {}  # the stored matrix behind each
        self._opaque: set[Storage] = set()  # used in a way that no rule knows
        self._seen: dict[Any, tuple[Tensor, Axis]] = {}
        self._by_storage: dict[Storage, list[np.ndarray]] = {}
        self._parents, self._through_reshapes = [FIXED], through_reshapes

    def root(self, channel: int) -> int:
        while (parent := self._parents[channel]) != channel:
            self._parents[channel] = self._parents[parent]
            channel = parent
        return channel

    def roots(self, channels: np.ndarray) -> np.ndarray:
        return np.array([self.root(channel) for channel in channels.tolist()], np.intp)

    def fix(self, x: Tensor) -> None:
        """Keep all channels of an activation, or of a stored tensor."""
        self._opaque.add(x._storage)
        for channels in self._by_storage.get(x._storage, ()):
            self._join(channels, None)

    def finish(self) -> None:
        for (key, _), channels in self.axes.items():
            if self._stored[key]._storage in self._opaque:
                self._join(channels, None)

    def __call__(self, primitive: Any, inputs: tuple[Any, ...], params: tuple[Any, ...], into: Tensor | None) -> Any:
        result = passed_on(primitive, inputs, params, into)
        inputs = tuple(self._aliases.get(_key(x), x) if isinstance(x, Tensor) else x for x in inputs)
        tensors, outputs = [x for x in inputs if isinstance(x, Tensor)], results_of(result)
        if is_transposition(primitive, params) and self._matrix(inputs[0]):
            if id(inputs[0]) in self._stored:
                self._transposes[_key(result)] = inputs[0]
            return result
        named = dict(zip(primitive.param_names, params, strict=True))
        operands = tensors if into is None else [*tensors, into]
        axis = self._follow(primitive, inputs, operands, named, outputs[0]) if outputs and tensors else None
        if axis is None:
            for x in operands:
                self.fix(x)
        else:
            self._seen[_key(outputs[0])] = outputs[0], axis
            self._by_storage.setdefault(outputs[0]._storage, []).append(axis.channels)
        return result

    def _follow(self, primitive: Any, inputs: Any, tensors: list[Tensor], params: Any, y: Tensor) -> Axis | None:
        x = tensors[0]
        if primitive in (Convolution, ConvolutionTranspose, Linear):
            return self._product(primitive, inputs[0], inputs[1], inputs[2], params.get("sliding"))
        if primitive is Matmul:
            return self._product(primitive, inputs[0], inputs[1], None, None) if inputs[1].ndim == 2 else None
        if primitive is BatchNorm:
            return self._tied(Axis(1, self._along(x, 1)), tensors[1:])
        if primitive.kind is Kind.ELEMENTWISE:
            return self._elementwise(tensors, y)
        if primitive is Cat:
            dims = {axis.dim for each in tensors if (axis := self._axis(each))}
            if dims != {params["dim"]}:
                return self._elementwise(tensors, y) if params["dim"] not in dims else None
            return Axis(params["dim"], np.concatenate([self._along(each, params["dim"]) for each in tensors]))
        if len(tensors) > 1 or (axis := self._axis(x)) is None:
            return None
        if primitive in _SPATIAL:
            sliding = params.get("windows")
            untouched = axis.dim == 1 and (sliding is None or sliding.rank == x.ndim - 2) and x.shape[1] == y.shape[1]
            return axis if untouched else None
        if primitive is Mean and axis.dim not in params["dims"]:
            gone = 0 if params["keepdim"] else sum(dim < axis.dim for dim in params["dims"])
            return axis._replace(dim=axis.dim - gone)
        if primitive is Permute:
            return axis._replace(dim=params["dims"].index(axis.dim))
        if primitive in (Squeeze, Unsqueeze) or (primitive is Reshape and self._through_reshapes):
            return _reshaped(axis, x, y)
        return None

    def _product(self, primitive: Any, x: Tensor, weight: Tensor, bias: Tensor | None, sliding: Any) -> Axis | None:
        dim, groups = (x.ndim - 1, 1) if sliding is None else (1, sliding.groups)
        weight, turned = self._matrix(weight) or (weight, False)
        given = [weight] if bias is None else [weight, bias]
        if groups > 1:
            depthwise = primitive is Convolution and weight.shape[:2] == (groups, 1)
            return self._tied(Axis(1, self._along(x, 1)), given) if depthwise else None
        if any(id(each) not in self._stored for each in given):
            return None
        outer = int(turned != (primitive in (ConvolutionTranspose, Matmul)))
        self._join(self._stored_axis(weight, 1 - outer), self._along(x, dim))
        self.weights[id(weight)] = weight
        made = self.made[id(weight)] = self._stored_axis(weight, outer)
        return self._tied(Axis(dim, made), given[1:])

    def _elementwise(self, tensors: list[Tensor], y: Tensor) -> Axis | None:
        widest_first = sorted(tensors, key=lambda x: -x.ndim)
        axes = [axis._replace(dim=axis.dim + y.ndim - x.ndim) for x in widest_first if (axis := self._axis(x))]
        axes = [axis for axis in axes if len(axis.channels) == y.shape[axis.dim]]
        if not axes:
            return None
        for x in tensors:
            dim = axes[0].dim - y.ndim + x.ndim
            if dim < 0 or x.shape[dim] != y.shape[axes[0].dim]:
                self.fix(x)
            else:
                own = self._stored_axis(x, dim) if id(x) in self._stored else self._along(x, dim)
                self._join(axes[0].channels, own)
        return axes[0]

    def _tied(self, axis: Axis, vectors: list[Tensor]) -> Axis | None:
        if any(id(x) not in self._stored for x in vectors):
            return None
        for x in vectors:
            self._join(axis.channels, self._stored_axis(x, 0))
        return axis

    def _matrix(self, x: Tensor) -> tuple[Tensor, bool] | None:
        """The stored matrix that x is, and whether x is its transpose."""
        if id(x) in self._stored:
            return (x, False) if x.ndim == 2 else None
        return None if (stored := self._transposes.get(_key(x))) is None else (stored, True)

    def _axis(self, x: Tensor) -> Axis | None:
        if id(x) in self._stored and x.ndim == 1:  # It may be shaped for broadcasting before it meets the channels.
            return Axis(0, self._stored_axis(x, 0))
        return self._seen.get(_key(x), (None, None))[1]

    def _along(self, x: Tensor, dim: int) -> np.ndarray:
        if (axis := self._axis(x)) is not None and axis.dim == dim:
            return axis.channels
        self.fix(x)
        return np.full(x.shape[dim], FIXED)

    def _stored_axis(self, x: Tensor, dim: int) -> np.ndarray:
        if (id(x), dim) not in self.axes:
            new = self.axes[id(x), dim] = np.arange(x.shape[dim]) + len(self._parents)
            self._parents += new.tolist()
        return self.axes[id(x), dim]

    def _join(self, a: np.ndarray, b: np.ndarray | None) -> None:
        for i, j in zip(a.tolist(), [FIXED] * len(a) if b is None else b.tolist(), strict=True):
            first, second = sorted((self.root(i), self.root(j)))
            self._parents[second] = first


def _key(x: Tensor) -> Any:
    return x._storage, x._spec.public, x._public_offset()


def _reshaped(axis: Axis, x: Tensor, y: Tensor) -> Axis | None:
    """The channels stay a dimension, or take in the dimensions after them, as in flattening."""
    before, count = math.prod(x.shape[: axis.dim]), len(axis.channels)
    for dim, size in enumerate(y.shape):
        if math.prod(y.shape[:dim]) == before and size >= count > 1 and size % count == 0:
            return Axis(dim, np.repeat(axis.channels, size // count))
    return None
