"""Chooses the method of a convolution from its shapes and the width of a vector."""

from __future__ import annotations

import math
from dataclasses import dataclass

from danlu._core import dtypes
from danlu._core.geometry import Shape
from danlu._core.spec import Spec
from danlu._native import convolution as native
from danlu._native.convolution import Method, Role
from danlu._ops.convolution import Sliding

FEW_CHANNELS = 16
# A kernel lists the windows of a plane and the phases of a stride when it is made, before any output is allocated.
_MOST_PIXELS = 1 << 28
MOST_PHASES = 1 << 20


@dataclass(frozen=True)
class Problem:
    """The three tensors of a convolution, and which of them is wanted."""

    role: Role
    input: Spec
    weight: Spec
    output: Spec
    sliding: Sliding
    dtype: dtypes.dtype

    @property
    def source(self) -> Spec:
        """The images whose channels are summed over."""
        return self.output if self.role is Role.INPUT else self.input

    @property
    def target(self) -> Spec:
        """The images along whose channels or rows the vectors run."""
        return self.input if self.role is Role.INPUT else self.output

    @property
    def kernel(self) -> Shape:
        return self.weight.shape[2:]

    @property
    def group(self) -> tuple[int, int]:
        """The input and output channels of one group."""
        return self.weight.shape[1], self.weight.shape[0] // self.sliding.groups

    @property
    def lanes(self) -> int:
        return native.vector_bytes // dtypes.widened(self.dtype).itemsize

    @property
    def paired(self) -> bool:
        """Whether the direct method multiplies two terms at a time."""
        return self.dtype is dtypes.bfloat16 and native.multiplies_pairs

    @property
    def strided(self) -> bool:
        return max(self.sliding.stride) > 1

    @property
    def pointwise(self) -> bool:
        plain = not self.strided and self.sliding.groups == 1 and not any(self.sliding.before)
        return plain and max(self.kernel) == 1 and self.input.shape[2:] == self.output.shape[2:]


def choose_method(problem: Problem) -> Method:
    """The method that is expected to be fastest."""
    if not (problem.input.numel and problem.output.numel):
        return Method.DIRECT
    if _planes_pay(problem):
        return Method.PLANES
    if _depthwise_pays(problem):
        return Method.DEPTHWISE
    if _winograd_pays(problem):
        return Method.WINOGRAD
    if problem.pointwise and problem.source.is_channels_last and problem.source.shape[1] >= 2 * problem.lanes:
        return Method.DIRECT
    if _scatter_pays(problem):
        return Method.SCATTER
    if _mirror_pays(problem):
        return Method.MIRRORED
    return Method.PLANAR if _planar_pays(problem) else Method.DIRECT


def _planes_pay(problem: Problem) -> bool:
    """Depthwise on contiguous planes, which spares transposing them, if rows fill vectors and a plane fits in L2."""
    source, sliding, width = problem.source, problem.sliding, problem.output.shape[-1]
    if problem.group != (1, 1) or problem.dtype is not dtypes.float32 or not source.is_contiguous:
        return False
    padded = math.prod(n + 2 * r for n, r in zip(problem.input.shape[2:], sliding.reach(problem.kernel), strict=True))
    fits = padded <= 1 << 17 and math.prod(sliding.stride) <= 64 and min(sliding.before) >= 0
    full = 4 * width >= 3 * math.ceil(width / problem.lanes) * problem.lanes
    return fits and full and math.prod(problem.output.shape[2:]) <= padded and source.shape[1] > 1


def _depthwise_pays(problem: Problem) -> bool:
    (inputs, outputs), channels, lanes = problem.group, problem.input.shape[1], problem.lanes
    if inputs == outputs == 1:
        return 2 * channels >= lanes or problem.strided
    return inputs == outputs and inputs in (2, 4, 8) and inputs < lanes <= channels


def _scatter_pays(problem: Problem) -> bool:
    (inputs, outputs), sliding = problem.group, problem.sliding
    able = len(problem.kernel) <= 2 and sliding.dilation[-1] == 1 and min(sliding.before) >= 0
    few = 2 * inputs <= problem.lanes <= 2 * inputs * math.prod(problem.kernel)
    return problem.role is Role.INPUT and able and few and outputs >= (8 if problem.strided else 32)


def _mirror_pays(problem: Problem) -> bool:
    inputs, outputs = problem.group
    few = 2 * outputs <= problem.lanes <= inputs and max(problem.sliding.stride) <= MOST_PHASES
    return problem.role is Role.WEIGHT and few and problem.input.strides[1] == 1


def _winograd_pays(problem: Problem) -> bool:
    sliding, channels = problem.sliding, problem.weight.shape[:2]
    plain = problem.kernel == (3, 3) and sliding.stride == sliding.dilation == (1, 1) and sliding.groups == 1
    if (
        not plain
        or problem.dtype is dtypes.float64
        or any(n < min(32, 2 * problem.lanes) or n % problem.lanes for n in channels)
    ):
        return False
    # In multiply-adds for each pair of channels. The constants are the measured cost of the transforms.
    batch, _, height, width = problem.target.shape
    tiles = batch * math.ceil(height / 4) * math.ceil(width / 4)
    return tiles * 36 * (1 + sum(16 / n for n in channels)) + 320 < batch * height * width * (
        5 if problem.paired else 9
    )


def _planar_pays(problem: Problem) -> bool:
    """Compares the shares of the lanes that do useful work."""
    sliding, lanes, size = problem.sliding, problem.lanes, problem.target.shape[2:]
    sources, targets = (spec.shape[1] // sliding.groups for spec in (problem.source, problem.target))
    if targets > FEW_CHANNELS or (problem.strided and problem.role is not Role.INPUT) or math.prod(size) > _MOST_PIXELS:
        return False
    if (
        problem.pointwise
        and problem.source.is_contiguous
        and 2 * targets <= FEW_CHANNELS
        and math.prod(size) >= 4 * lanes
    ):
        return True  # The planes are multiplied where they lie.
    direct = targets / (math.ceil(targets / lanes) * lanes)
    if problem.source.is_contiguous and problem.target.shape[1] <= FEW_CHANNELS:
        direct *= 0.6  # So few channels make a poor channels-last tensor for every other kernel.

    # A stride cuts the target into phases, each a smaller plane with fewer taps.
    rows, columns = (1, *(math.ceil(n / s) for n, s in zip(size, sliding.stride, strict=True)))[-2:]
    down, across = (0, *((n - 1) // s for n, s in zip(sliding.reach(problem.kernel), sliding.stride, strict=True)))[-2:]
    taps = math.prod(problem.kernel) / math.prod(sliding.stride)
    planar = rows * columns / (math.ceil(((rows - 1) * (columns + across) + columns) / lanes) * lanes)
    planar *= min(1, 0.35 * targets)  # A tile of one or two rows waits for its loads.
    copied = sources * (1 + down / rows) * (1 + across / min(columns, 1024)) + targets
    per_copy = lanes if problem.strided else lanes / 2  # multiply-adds in the time of one element's copy
    return planar / (1 + per_copy * copied / (sources * targets * taps)) > direct
