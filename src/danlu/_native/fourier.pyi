# Described in native/kernels/fourier.h.
from collections.abc import Sequence
from enum import Enum

from danlu._native import Kernel

class Signal(Enum):
    COMPLEX = 0
    FROM_REAL = 1
    WHOLE_FROM_REAL = 2
    TO_REAL = 3

class Pass:
    def __init__(self, signal: Signal, outer: int, length: int, inner: int, /) -> None: ...

def transform(dtype: int, passes: Sequence[Pass], inverse: bool, scale: float, /) -> Kernel | None: ...
