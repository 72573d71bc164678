"""What the recorder, a replay and `explain()` ask of a program that is ready to run, on whichever device."""

from __future__ import annotations

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from danlu._core.lines import Line
from danlu._graph.passes.cleanup import drop_dead_code
from danlu._graph.passes.recompute import recompute_until
from danlu._graph.program import Op, Program, Role
from danlu._graph.prologue import Sources

_ATTEMPTS = 6  # to meet a budget, each of which aims a tenth lower


class Runnable(ABC):
    last_use = 0  # for the cache that holds it

    def __init__(self, program: Program, passes: Sequence[Callable[[Program], None]]) -> None:
        self.program, self.recorded = program, len(program.ops)
        for rewrite in passes:
            rewrite(program)
        origins = {now: recorded for recorded, now in program.renamed.items()}
        self.outputs = [  # each with its recorded number, its buffer and its size
            (origins.get(number, number), number, buffer.nbytes)
            for number, buffer in enumerate(program.buffers)
            if buffer.role is Role.OUTPUT
        ]
        self.output_bytes = sum(nbytes for _, _, nbytes in self.outputs)

    @abstractmethod
    def run(self, sources: Sources, numbers: Sequence[Any], results: dict[int, Any], lines: Mapping[int, Line]) -> None:
        """Fill `results` with the outputs, by their recorded numbers. After an error it has those that are complete."""

    @abstractmethod
    def report(self) -> Iterator[tuple[Op, str, float | None]]:
        """Each operation, with a remark on how it runs, and the seconds that it last took if those are known."""

    @abstractmethod
    def temporaries(self) -> str:
        """A sentence on the memory that a run needs beside its outputs."""

    @abstractmethod
    def _lay_out(self) -> int:
        """Plan the memory of the program as it now is, and return the bytes of its temporaries."""

    def for_replay(self, moving: Collection[int]) -> Runnable:
        """What runs this program for one replay, in whose calls only the buffers `moving` lie at other addresses."""
        return self

    def _plan(self, budget: int | None) -> None:
        """Gaps and the kernels' own copies come on top of what is alive, so a budget may take several attempts."""
        reachable = True
        for attempt in range(_ATTEMPTS + 1):
            needed = self._lay_out() + self.output_bytes
            if budget is None or needed <= budget:
                return
            if not reachable or attempt == _ATTEMPTS:
                break
            reachable = recompute_until(self.program, budget - attempt * budget // 10)
            drop_dead_code(self.program)
        warnings.warn(
            f"memory_budget is {budget:,} bytes, but this program needs {needed:,}, of which {self.output_bytes:,} "
            "outlive the call. Use a smaller batch, and put the backward pass inside the function.",
            stacklevel=2,
        )


def name_origin(error: Exception, op: Op, lines: Mapping[int, Line]) -> None:
    """Let an error that comes late say which operation has raised it, and where that was recorded."""
    if len(error.args) == 1 and isinstance(message := error.args[0], str):
        name, line = op.call.primitive.name, lines.get(op.position)
        where = "" if line is None else f"\n  recorded at {line}"
        error.args = (f"{message}{where}" if message.startswith(name) else f"{name}: {message}{where}",)
