from typing import Any

def register_types(
    tensor: type, storage: type, pending: type, failed: type, leaf: type, layout: type, tape: type, form: type, /
) -> None: ...
def append(tape: Any, form: Any, inputs: tuple[Any, ...], into: Any, /) -> Any:
    """Note a call, count its writes to inputs, and return its result. Or do nothing, and return an integer: -1 if the
    tape is closed, -2 if an operand no longer has the form's spec, else the place of an operand that is another
    tape's, exposed, failed, or too large an integer."""

def promise(tape: Any, spec: Any, /) -> Any:
    """An uninitialised tensor that the tape will make; None if it is closed."""

def release(tape: Any, storages: list[Any], results: dict[int, Any], failure: str, /) -> None:
    """Drop the tape's claims. What it should have made gets its memory from `results`, or else fails."""
