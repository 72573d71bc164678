from collections.abc import Callable
from types import CodeType
from typing import Any, final

Column = tuple[list[Any], bytes, bool]

def register_classes(plain: type, pending: type, /) -> None: ...

@final
class Signature:
    """What recording needs to know of the calls of one signature. `native/bindings/tape.h` explains the fields."""

    def __init__(
        self,
        details: Any,
        specs: tuple[Any, ...],
        differentiable: bytes,
        sharing: bytes,
        single: bool,
        view: bool,
        merges: bool,
        traced: bool,
    ) -> None: ...

@final
class Tape:
    """Records calls while `recording` is not None. What it cannot defer goes to `otherwise`."""

    def __init__(
        self,
        mode: Any,
        signatures: dict[Any, Signature | None],
        describe: Callable[..., Signature | None],
        otherwise: Callable[..., Any],
        alias: Callable[[Any], Any],
        package: str,
        /,
    ) -> None: ...
    @property
    def recording(self) -> Any: ...
    def record(self, primitive: Any, inputs: tuple[Any, ...], params: tuple[Any, ...], into: Any, /) -> Any: ...
    def take(self, next_recording: Any, /) -> Agenda: ...
    def reads(self, storage: Any, /) -> bool: ...
    def requires_grad(self, pending: Any, /) -> bool:
        """Raises KeyError for a tensor that is not on the tape."""

@final
class Agenda:
    """The batches of a tape. `next` moves on; the other methods are about the current batch, or its call `i`."""

    def next(self) -> tuple[Any, int, bool, bool] | None: ...
    def operands(self) -> list[Any] | None: ...
    def inputs(self, i: int, /) -> list[Any]: ...
    def inputs_as_column(self, i: int, /) -> Column: ...
    def owners(self, i: int, /) -> list[Any]: ...
    def line(self, i: int, /) -> tuple[CodeType, int] | None: ...
    def held(self, output: int, /) -> list[tuple[int, Any]]: ...
    def set_rows(self, output: int, rows: Any, /) -> None: ...
    def set_result(self, i: int, output: int, tensor: Any, /) -> None: ...

def gather(spec: Any, sources: list[Any], steps: list[int], picks: bytes, /) -> Any: ...
def scatter(
    g: Any,
    step: int,
    width: int,
    is_double: bool,
    picks: bytes,
    live: bytearray,
    totals: list[Any],
    reached: list[Any],
    /,
) -> None: ...
def fulfil(pending: Any, source: Any, edge: Any, origin: Any, /) -> None: ...
def hand_out(held: list[tuple[int, Any]], batch: Any, step: int, node: Any, first: int, /) -> None: ...
