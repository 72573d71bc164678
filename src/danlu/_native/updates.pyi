# native/kernels/updates.h gives the order of the kernel's arguments.
from collections.abc import Sequence

from danlu._native import Kernel

def update(
    rule: str, dtype: int, scalar_dtype: int, sizes: Sequence[int], maximize: bool, first: bool, second: bool, /
) -> Kernel | None: ...
