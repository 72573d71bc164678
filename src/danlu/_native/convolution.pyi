import enum
from collections.abc import Sequence
from typing import final

from danlu._native import Kernel

vector_bytes: int
multiplies_pairs: bool  # whether the kernels have dot products of bfloat16

class Role(enum.Enum):
    """What a kernel computes. It takes (input, weight, bias), (output, weight, bias) or (output, input)."""

    OUTPUT = 0
    INPUT = 1
    WEIGHT = 2

class Method(enum.Enum):
    DIRECT = 0
    PLANAR = 1
    DEPTHWISE = 2
    WINOGRAD = 3
    SCATTER = 4
    MIRRORED = 5
    PLANES = 6

@final
class Convolution:
    """Shapes and strides have five entries, and the kernel's size, stride, padding and dilation three."""

    def __init__(
        self,
        dtype: int,
        input_shape: Sequence[int],
        input_strides: Sequence[int],
        output_shape: Sequence[int],
        output_strides: Sequence[int],
        kernel: Sequence[int],
        stride: Sequence[int],
        padding: Sequence[int],
        dilation: Sequence[int],
        groups: int,
        widened: bool = False,
    ) -> None: ...
    def kernel(self, role: Role, method: Method) -> Kernel: ...
    def packed(self, role: Role, method: Method) -> tuple[Kernel, Kernel, int] | None:
        """A kernel that packs the weight, one that takes it packed, and its bytes; None if that gains nothing."""
