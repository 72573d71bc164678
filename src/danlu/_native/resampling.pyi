# Described in native/kernels/resampling.h.
from collections.abc import Sequence

from danlu._native import Kernel

class Pass:
    def __init__(
        self,
        outer: int,
        length: int,
        inner: int,
        starts: Sequence[int],
        columns: Sequence[int],
        weights: Sequence[float],
        /,
    ) -> None: ...

def resample(dtype: int, items: int, passes: Sequence[Pass], /) -> Kernel | None: ...
def sample_points(
    nearest: bool, dtype: int, batch: int, channels: int, height: int, width: int, points: int, corners: bool | None, /
) -> Kernel | None: ...
