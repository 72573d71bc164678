# Described in native/kernels/linalg.h.
from collections.abc import Sequence
from enum import Enum

from danlu._native import Kernel

class Task(Enum):
    LU = 0
    DETERMINANT = 1
    LOG_DETERMINANT = 2
    INVERSE = 3
    SOLVE = 4
    SOLVE_TRIANGULAR = 5
    CHOLESKY = 6
    SOLVE_CHOLESKY = 7

def eliminate(
    task: Task,
    dtype: int,
    batch: Sequence[int],
    rows: int,
    columns: int,
    sides: int,
    a_strides: Sequence[int],
    b_strides: Sequence[int],
    upper: bool,
    unit: bool,
    /,
) -> Kernel | None: ...
