# Described in native/kernels/sorting.h.
from enum import Enum

from danlu._native import Kernel

class Method(Enum):
    STABLE = 0
    UNSTABLE = 1
    SELECT = 2

def sort(
    method: Method, dtype: int, outer: int, length: int, inner: int, count: int, descending: bool, /
) -> Kernel | None: ...
def search(dtype: int, lines: int, length: int, count: int, right: bool, /) -> Kernel | None: ...
def ranking(dtype: int, outer: int, length: int, inner: int, /) -> Kernel | None: ...
