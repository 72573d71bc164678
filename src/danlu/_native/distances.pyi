# Described in native/kernels/distances.h.
from danlu._native import Kernel

def kernel(dtype: int, batch: int, rows: int, columns: int, depth: int, euclidean: bool, /) -> Kernel | None: ...
