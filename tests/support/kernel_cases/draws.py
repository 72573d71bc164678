"""The random sizes, dtypes, values and layouts of one case."""

import ctypes
import math
import mmap
import random
import zlib
from unittest import mock

import numpy as np

import danlu
from danlu._core.arrays import share, window
from danlu._core.devices import CPU
from danlu._core.geometry import dense_strides
from danlu._core.spec import Spec, contiguous
from danlu._core.tensor import allocate, wrap
from danlu._graph import lowering
from support import layouts
from support.compare import flatten
from support.fusion import assert_identical

FLOATS = (danlu.float32, danlu.float32, danlu.float32, danlu.float64, danlu.bfloat16, danlu.float16)
INTEGERS = (danlu.int64, danlu.int64, danlu.int32, danlu.int16, danlu.int8, danlu.uint8, danlu.bool)
REALS = FLOATS + INTEGERS
STORED = (*REALS, danlu.uint16, danlu.uint32, danlu.uint64, danlu.complex64, danlu.complex128)

# Round each multiple of a vector, a tile and a block.
_SIZES = [1, 1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 13, 15, 16, 17, 23, 31, 32, 33, 47, 48, 63, 64, 65, 97, 127, 129, 255, 257]
_SIZES += [511, 513, 1023, 1025, 2049, 4097, 16385, 70001]
# What a few elements of each tensor are replaced by. "huge" stands for the largest number of the dtype.
_MOODS = ("plain", "plain", "plain", "tiny", "nonfinite", "huge")
_LAYOUTS = ("dense", "dense", "dense", "fenced", "fenced", "last", "private", "offset", "scattered", "expanded")
_mprotect = ctypes.CDLL(None).mprotect


def fenced(values, at_end):
    """A copy that ends, or starts, at a page which cannot be read: an overrun faults even without a sanitizer."""
    page = mmap.PAGESIZE
    room = -(-values.nbytes // page) * page
    region = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for start in (0, page + room):
        assert _mprotect(ctypes.c_void_p(region.ctypes.data + start), ctypes.c_size_t(page), 0) == 0
    start = page + (room - values.nbytes) * at_end
    copy = region[start : start + values.nbytes].view(values.dtype).reshape(values.shape)
    copy[...] = values
    return copy


class Draw(random.Random):
    def __init__(self, family, number):
        super().__init__(seed := zlib.crc32(family.encode()) + number)
        self.number, self.arrays = number, np.random.default_rng(seed)
        self.mood, self.threads = self.choice(_MOODS), self.choice((1, 2, 3, 5))
        self.large = self.chance(0.06)  # enough for threads and for several blocks
        self.leaves = []

    def chance(self, probability=0.5):
        return self.random() < probability

    def in_turn(self, options):
        """Each option comes up, however few the cases are."""
        return options[self.number % len(options)]

    def size(self, most, least=0):
        if least == 0 and self.chance(0.02):
            return 0
        return self.choice([size for size in _SIZES if least <= size <= most] or [max(least, 1)])

    def shape(self, ndim, least=0, elements=3000):
        room, sizes = elements * (60 if self.large else 1), []
        for left in reversed(range(ndim)):
            sizes.append(self.size(room if self.chance(0.3) else room ** (1.3 / (left + 1.3)), least))
            room //= sizes[-1] or 1
        if self.large and sizes:
            sizes[-1] *= max(room, 1)
        self.shuffle(sizes)
        return tuple(sizes)

    def setting(self, least, most):
        """A stride or the like, which is now and then absurd."""
        absurd = self.mood == "huge" and self.chance(0.25)
        return self.choice((2**31 - 1, 2**31, 2**32 + 1, 2**62, 2**63 - 1)) if absurd else self.randint(least, most)

    def real(self):
        odd = {"tiny": (0.0, -0.0, 1e-40), "nonfinite": (math.nan, math.inf, -math.inf), "huge": (3e38, -3e38)}
        return self.choice(odd[self.mood]) if self.mood in odd and self.chance(0.3) else round(self.uniform(-3, 3), 1)

    def _extremes(self, dtype):
        if not dtype.is_floating_point:
            limits = np.iinfo(dtype._numpy) if dtype._numpy.kind in "iu" else None
            return (limits.min, limits.max, limits.min + 1) if limits and self.mood in ("huge", "nonfinite") else ()
        limits = danlu.finfo(dtype)
        return {
            "tiny": (0.0, -0.0, limits.tiny, limits.tiny / 4, -limits.tiny / 4),
            "nonfinite": (math.nan, -math.nan, math.inf, -math.inf),
            "huge": (limits.max, limits.min, *[x for x in (2.0**31, -(2.0**63), 1e30) if abs(x) < limits.max]),
        }.get(self.mood, ())

    def values(self, shape, dtype, low=-3, high=3, extremes=True):
        if dtype.is_floating_point or dtype.is_complex:
            values = self.arrays.random(shape) * (high - low) + low
        else:
            values = (
                self.arrays.integers(0, 2, shape) if dtype is danlu.bool else self.arrays.integers(low, high, shape)
            )
        values = np.asarray(values).astype(dtype._numpy)
        if extremes and values.size and (odd := self._extremes(dtype)):
            for _ in range(self.randint(0, 4)):
                values.flat[self.choice((0, -1, self.randrange(values.size)))] = self.choice(odd)
        return values

    def tensor(self, shape, dtype, low=-3, high=3, *, extremes=True, leaf=True, written=False):
        """Floats are leaves unless that is declined. A tensor that will be `written` has no element twice."""
        return self.laid_out(self.values(shape, dtype, low, high, extremes), dtype, leaf and not written, written)

    def indices(self, shape, size, negative=False):
        """Places among `size` entries, of which one may be out of bounds."""
        dtype = self.choice((danlu.int64, danlu.int64, danlu.int32))
        values = self.values(shape, dtype, -size * negative, max(size, 1), extremes=False)
        if values.size and self.mood == "huge":
            limits = np.iinfo(values.dtype)
            values.flat[self.randrange(values.size)] = self.choice((size, -size - 1, limits.min, limits.max))
        return self.laid_out(values, dtype)

    def laid_out(self, values, dtype, leaf=False, written=False):
        layout, shape = self.choice(_LAYOUTS), values.shape
        if layout == "fenced" and values.size:
            x = share(fenced(values, at_end=self.chance(0.75)), foreign=False)
        else:
            spec = Spec(
                shape, self._strides(shape, "dense" if written and layout == "expanded" else layout), dtype, CPU
            )
            low, high = spec.byte_reach
            skipped = dtype.itemsize * self.randint(1, 3) * (layout in ("offset", "scattered"))
            room = allocate(contiguous((high - low + skipped,), danlu.uint8))
            window(room)[...] = 0xFF  # NaN in the gaps
            x = wrap(room._storage, spec, skipped - low, room._storage)
            window(x)[...] = values
        if leaf and dtype.is_floating_point:
            self.leaves.append(x.requires_grad_())
        return layouts.private(x) if layout == "private" and values.size and not written else x

    def _strides(self, shape, layout):
        order, ndim = list(range(len(shape))), len(shape)
        if layout == "last" and ndim > 1:
            order.append(order.pop(1 if ndim > 2 else 0))
        if layout == "scattered":
            self.shuffle(order)
            steps = [self.choice((1, 1, -1, 2, -2)) for _ in shape]
            steps = [step if step % 2 or dim in order[-2:] else 1 for dim, step in enumerate(steps)]
            wide = dense_strides([size * abs(step) for size, step in zip(shape, steps, strict=True)], order)
            return [stride * step for stride, step in zip(wide, steps, strict=True)]
        repeated = [layout == "expanded" and self.chance() for _ in shape]
        strides = dense_strides([1 if same else size for size, same in zip(shape, repeated, strict=True)], order)
        return [0 if same else stride for stride, same in zip(strides, repeated, strict=True)]

    def broadcastable(self, shape):
        if self.chance(0.6):
            return shape
        return tuple(size if self.chance() else 1 for size in shape)[self.randint(0, len(shape)) :]

    def differentiate(self, results):
        """The gradients of all leaves, for random gradients of the results."""
        results = [y for y in flatten(results) if isinstance(y, danlu.Tensor) and y.requires_grad]
        if results:
            gradients = [self.tensor(y.shape, y.dtype, leaf=False) for y in results]
            danlu.autograd.grad(results, self.leaves, gradients, allow_unused=True)

    def compiled(self, function):
        """Run `function` and its gradients in graph mode: first with Python calling each kernel, which is compared,
        and then in the native executor, which must give the same bits from its arena."""

        def step():
            y = function()
            gradients = danlu.autograd.grad(y.sum(), self.leaves, allow_unused=True) if y.requires_grad else ()
            return y.detach(), [gradient for gradient in gradients if gradient is not None]

        with mock.patch.object(lowering, "routine_for", lambda call: None):
            in_python = danlu.compile(step)()
        assert_identical(danlu.compile(step)(), in_python)

    def maybe(self, *arguments, **options):
        return self.tensor(*arguments, **options) if self.chance(0.7) else None
