# Described in native/kernels/chain.h.
from collections.abc import Sequence
from typing import final

from danlu._native import Kernel
from danlu._native.elementwise import Operand

@final
class Link:
    def __init__(self, operation: str, dtype: int, inputs: Sequence[int], result: int, /) -> None: ...

@final
class Total:
    def __init__(self, value: int, output: Operand, divisor: float, /) -> None: ...

@final
class Chain:
    def __init__(
        self, inputs: Sequence[Operand], links: Sequence[Link], outputs: Sequence[tuple[int, Operand]], /
    ) -> None: ...
    def kernel(self, shape: Sequence[int], total: Total | None = None) -> Kernel: ...

@final
class Epilogue:
    def __init__(
        self,
        arguments: Sequence[int],
        *,
        scale: int = -1,
        shift: int = -1,
        residual: int = -1,
        low: int = -1,
        high: int = -1,
        relu: bool = False,
        tail: Chain,
    ) -> None: ...
    def after(self, kernel: Kernel, /) -> Kernel: ...

def takes_epilogue(kernel: Kernel, /) -> bool: ...
