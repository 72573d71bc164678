from typing import Any, final

fences_temporaries: bool
"""Whether this is AddressSanitizer's build, in which a stage may touch only the temporaries that it lists."""

@final
class Stages:
    """Each stage is (kernel, operands as (slot, offset), kernel for a packed weight, that weight's slot), and then,
    with `fences_temporaries`, its buffers in the arena as (slot, offset, bytes).
    A slot of -1 stands for None, and a stage without a kernel is left to the caller."""

    def __init__(self, stages: list[tuple[Any, ...]], slots: int, /) -> None: ...

@final
class Run:
    """One walk over the stages. `values` holds Memory, a number or None for each slot, and the first slots start
    `shifts` bytes into their memory. The caller keeps the stages and the values alive."""

    place: int
    """The next stage, or the one that raised."""

    def __init__(self, stages: Stages, values: list[Any], shifts: list[int], /) -> None: ...
    def advance(self) -> int:
        """Run to the end, to a stage without a kernel, or for a quarter of a second. Returns `place`."""

    def seconds(self, place: int, /) -> float: ...

def place_in_arena(lifetimes: list[tuple[int, int, int]], /) -> list[int]:
    """An offset for each (bytes, first stage, last stage)."""

def first_false(facts: tuple[tuple[int, Any, Any, Any], ...], /) -> tuple[int, Any, Any, Any] | None:
    """The first fact that no longer holds: see `_graph/facts.py`."""
