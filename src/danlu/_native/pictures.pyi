from typing import Any

import numpy as np
from numpy.typing import NDArray

def render(
    source: NDArray[np.uint8],
    rows: tuple[int, int],
    columns: tuple[int, int],
    method: tuple[bool, bool],
    out: NDArray[Any],
    table: NDArray[np.float32] = ...,
) -> None:
    """Resize (H, W, C) as Pillow does, and write a window of the result to `out`: bytes, or their entries in `table`.

    An axis is (its length after resizing, where the window starts). What lies beyond the edges is zero.
    `method` is (bicubic rather than bilinear, the height before the width).
    """
