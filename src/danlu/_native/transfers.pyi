# Described in native/kernels/transfers.h.
from collections.abc import Sequence
from enum import Enum

from danlu._native import Kernel

class Kind(Enum):
    READ = 0
    WRITE = 1
    ADD = 2
    MAXIMUM = 3
    MINIMUM = 4

class IndexRule(Enum):
    WRAPPING = 0
    ENTRIES = 1
    ELEMENTS = 2

class Port:
    def __init__(self, position: int, offset: int, strides: Sequence[int], /) -> None: ...

class Index:
    def __init__(self, port: Port, dim: int, size: int, stride: int, /) -> None: ...

class Transfer:
    margins: Sequence[tuple[int, int]]
    def __init__(
        self, shape: Sequence[int], shared_axis: int, table: Port, plain: Port, indices: Sequence[Index], /
    ) -> None: ...

def kernel(
    kind: Kind, dtype: int, rule: IndexRule, transfers: Sequence[Transfer], /, cleared: int = 0
) -> Kernel | None: ...
