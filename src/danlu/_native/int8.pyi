from collections.abc import Sequence

from danlu._native import Kernel

class Windows:
    """Windows over channels-last volumes. After the first two, each argument has three entries."""

    def __init__(
        self,
        batch: int,
        channels: int,
        size: Sequence[int],
        output: Sequence[int],
        kernel: Sequence[int],
        stride: Sequence[int],
        before: Sequence[int],
        dilation: Sequence[int],
        /,
    ) -> None: ...

class Convolution:
    def __init__(
        self, windows: Windows, outputs: int, groups: int, weight_strides: Sequence[int], low: float, high: float, /
    ) -> None: ...
    def kernel(self) -> Kernel: ...
    def packed(self) -> tuple[Kernel, Kernel, int]: ...

def instructions() -> str:
    """How bytes are multiplied here: "vnni", "16-bit sums", "sdot" or "widening"."""

def fit_grid(count: int, /) -> Kernel: ...
def quantize(count: int, /) -> Kernel: ...
def dequantize(count: int, /) -> Kernel: ...
def max_pool(windows: Windows, /) -> Kernel: ...
