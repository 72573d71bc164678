# Described in native/kernels/normalization.h.
from danlu._native import Kernel

def rows(backward: bool, dtype: int, rows: int, columns: int, centered: bool, eps: float, /) -> Kernel: ...
def channels(
    backward: bool,
    dtype: int,
    batch: int,
    channels: int,
    pixels: int,
    channels_last: bool,
    sets: int,
    groups: int,
    frozen: bool,
    eps: float,
    /,
) -> Kernel: ...
def gated(
    relu: bool,
    dtype: int,
    batch: int,
    channels: int,
    pixels: int,
    channels_last: bool,
    sets: int,
    groups: int,
    frozen: bool,
    eps: float,
    /,
) -> Kernel: ...
