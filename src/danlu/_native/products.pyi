from collections.abc import Sequence
from typing import final

from danlu._native import Kernel

@final
class MatrixProduct:
    """out = a @ b + bias. The strides are the batch's, then the rows' and the columns'."""

    def __init__(
        self,
        dtype: int,
        batch: Sequence[int],
        m: int,
        n: int,
        k: int,
        a_strides: Sequence[int],
        b_strides: Sequence[int],
    ) -> None: ...
    def kernel(self) -> Kernel:
        """Takes (a, b[, bias], out), of which the last two are contiguous."""

    def packed(self) -> tuple[Kernel, Kernel, int] | None:
        """A kernel that packs b, one that takes it packed, and its size in bytes; None if that gains nothing."""
