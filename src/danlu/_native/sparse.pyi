from danlu._native import Kernel

def sparse_product(dtype: int, entries: int, rows: int, columns: int, width: int, even: bool, /) -> Kernel | None:
    """A sparse matrix (rows, columns) times a dense one (columns, width)."""

def sampled_product(dtype: int, entries: int, rows: int, columns: int, width: int, /) -> Kernel | None:
    """Chosen entries of a (rows, width) times the transpose of b (columns, width)."""
