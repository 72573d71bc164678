# Described in native/kernels/ctc.h.
from danlu._native import Kernel

def kernel(
    slope: bool, dtype: int, times: int, samples: int, classes: int, labels: int, blank: int, /
) -> Kernel | None: ...
