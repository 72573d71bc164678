"""All that a plan knows about a tensor: everything but its memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from weakref import WeakValueDictionary

from danlu._core import devices, dtypes, geometry
from danlu._core.concurrency import Locks, computed_once, forks
from danlu._core.devices import CPU, device, memory_format
from danlu._core.dtypes import Category, dtype
from danlu._core.geometry import Shape, Size, as_size

_MAX_DIMENSIONS = 64
_MAX_BYTES = 2**63 - 1
_interned: WeakValueDictionary[tuple[object, ...], Spec] = WeakValueDictionary()
_interning = Locks()


class Spec:
    """Shape, strides (in elements), dtype and device. Interned, so that equal specs are one object.

    A tensor in a private layout has two: its own holds the actual strides, and `public` those that it reports.
    """

    shape: Shape
    size: Size  # the shape as users see it
    strides: Shape
    dtype: dtypes.dtype
    device: devices.device
    ndim: int
    numel: int
    nbytes: int
    reported: Spec | None
    is_number = is_sparse = False

    def __new__(
        cls,
        shape: Sequence[int],
        strides: Sequence[int],
        dtype: dtypes.dtype,
        device: devices.device,
        reported: Spec | None = None,
    ) -> Spec:
        key = (tuple(shape), tuple(strides), dtype, device, reported, cls)
        if (known := _interned.get(key)) is not None:
            return known
        # Everyone who asks for these sizes later gets this object, so NumPy's integers must not stay in it.
        shape, strides = tuple(map(as_size, shape)), tuple(map(as_size, strides))
        key = (shape, strides, dtype, device, reported, cls)
        self = super().__new__(cls)
        self.shape, self.strides, self.dtype, self.device, self.reported = key[:5]
        self.size, self.ndim, self.numel = tuple.__new__(Size, shape), len(shape), math.prod(shape)
        self.nbytes = self.numel * dtype.itemsize
        if any(size < 0 for size in shape):
            raise RuntimeError(f"a tensor cannot have a negative size, as in {self.shape}.")
        if self.ndim > _MAX_DIMENSIONS:
            raise RuntimeError(f"a tensor can have {_MAX_DIMENSIONS} dimensions at most, not {self.ndim}.")
        if self.nbytes > _MAX_BYTES or any(n > _MAX_BYTES for n in (*shape, *strides)):
            raise RuntimeError(f"a tensor of shape {self.shape} and {dtype} is too large for any memory.")
        with _interning[forks[0]]:
            return _interned.setdefault(key, self)

    def __repr__(self) -> str:
        return f"Spec({self.shape}, strides={self.strides}, {self.dtype}, {self.device})"

    @property
    def public(self) -> Spec:
        return self.reported or self

    @property
    def is_contiguous(self) -> bool:
        return self._orders[0]

    @property
    def is_channels_last(self) -> bool:
        """Whether the actual strides are dense with dimension 1 innermost, at any rank from 3."""
        return self._orders[1]

    @computed_once
    def _orders(self) -> tuple[bool, bool]:
        last = geometry.channels_last_order(self.ndim)
        return (
            geometry.lies_in_order(self.shape, self.strides, range(self.ndim)),
            self.ndim > 2 and geometry.lies_in_order(self.shape, self.strides, last),
        )

    @computed_once
    def order(self) -> Shape:
        """The dimensions from outermost in memory to innermost."""
        return geometry.memory_order(self.shape, [self.strides])

    @computed_once
    def is_dense(self) -> bool:
        """Whether the elements fill their memory, in some order of dimensions."""
        by_stride = sorted(range(self.ndim), key=self.strides.__getitem__, reverse=True)
        return geometry.lies_in_order(self.shape, self.strides, by_stride)

    @computed_once
    def byte_strides(self) -> Shape:
        return tuple(stride * self.dtype.itemsize for stride in self.strides)

    @computed_once
    def byte_reach(self) -> tuple[int, int]:
        low, high = geometry.reach(self.shape, self.strides)
        return low * self.dtype.itemsize, high * self.dtype.itemsize

    def like(self, shape: Sequence[int] | None = None, dtype: dtypes.dtype | None = None) -> Spec:
        """A contiguous spec on the same device."""
        return contiguous(self.shape if shape is None else tuple(shape), dtype or self.dtype, self.device)

    def viewed(self, shape: Sequence[int], strides: Sequence[int]) -> Spec:
        return Spec(shape, strides, self.dtype, self.device)

    def ordered(self, order: Sequence[int]) -> Spec:
        """The same shape, dense in this order of dimensions."""
        return self.viewed(self.shape, geometry.dense_strides(self.shape, order))

    def channels_last(self) -> Spec:
        return self.ordered(geometry.channels_last_order(self.ndim))

    def stored_as(self, strides: Sequence[int]) -> Spec:
        """For an output: report these strides, but lie in memory with the dense `strides`, in private."""
        same = self.numel == 0 or all(
            n == 1 or a == b for n, a, b in zip(self.shape, self.strides, strides, strict=True)
        )
        return self if same else Spec(self.shape, strides, self.dtype, self.device, self)

    def formatted(
        self, format: memory_format, dtype: dtypes.dtype | None = None, device: devices.device | None = None
    ) -> Spec:
        """The spec of a fresh copy in a memory format."""
        return _formatted(self.public, format, dtype or self.dtype, device or self.device)


# An entry keeps its specs alive, at about 2 KB each.
@lru_cache(maxsize=2048)
def contiguous(shape: Shape, dtype: dtype, device: device = CPU) -> Spec:
    return Spec(shape, geometry.dense_strides(shape), dtype, device)


@lru_cache(maxsize=1024)
def _formatted(spec: Spec, format: memory_format, dtype: dtype, device: device) -> Spec:
    if format is devices.preserve_format:
        strides = spec.strides if spec.is_dense else geometry.dense_strides(spec.shape, spec.order)
    elif format is devices.contiguous_format:
        strides = geometry.dense_strides(spec.shape)
    elif format in (devices.channels_last, devices.channels_last_3d):
        rank = 4 if format is devices.channels_last else 5
        if spec.ndim != rank:
            raise RuntimeError(f"{format} needs a tensor of {rank} dimensions, but the shape is {spec.shape}.")
        strides = geometry.dense_strides(spec.shape, geometry.channels_last_order(rank))
    else:
        raise TypeError(f"memory_format must be a format such as torch.contiguous_format, not {format!r}.")
    return Spec(spec.shape, strides, dtype, device)


class NumberSpec(Spec):
    """Stands for a Python number among a primitive's inputs."""

    is_number = True


NUMBERS: dict[type, Spec] = {
    kind: NumberSpec((), (), wide, CPU)
    for kind, wide in ((bool, dtypes.bool), (int, dtypes.int64), (float, dtypes.float64), (complex, dtypes.complex128))
}


class Unknown:
    """What `infer` answers for an output whose shape depends on values."""

    def __init__(self, dtype: dtype) -> None:
        self.dtype = dtype


def result_dtype(*operands: Spec) -> dtype:
    """PyTorch's promotion. Tensors with dimensions, tensors without and Python numbers form three ranks, and a
    lower rank counts only when its category is higher."""
    result: dtype | None = None
    for rank in (2, 1, 0):
        own: dtype | None = None
        for spec in operands:
            if (0 if spec.is_number else 2 if spec.ndim else 1) == rank:
                found = dtypes.default_of(spec.dtype._category) if spec.is_number else spec.dtype
                own = found if own is None else dtypes.promote_types(own, found)
        if own is not None and (result is None or own._category > result._category):
            keeps_precision = result is not None and result._category is Category.FLOAT
            result = result.to_complex() if result is not None and keeps_precision else own
    assert result is not None
    return result
