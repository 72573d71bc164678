"""`Dim`, which declares a dynamic axis in the `dynamic_shapes` of `onnx.export`."""

from __future__ import annotations

from typing import ClassVar

__all__ = ["Dim", "dims"]


class Dim:
    """An axis with a size from `min` to `max`. Axes with the same name have the same size.

    In its place, `Dim.DYNAMIC` is an axis without a name, `Dim.AUTO` one that is dynamic unless the model fixes it, and
    `Dim.STATIC` one that keeps the example's size.
    """

    AUTO: ClassVar[Dim]
    DYNAMIC: ClassVar[Dim]
    STATIC: ClassVar[Dim]

    def __init__(self, name: str, *, min: int | None = None, max: int | None = None) -> None:
        if not isinstance(name, str) or not name:
            raise TypeError(f"Dim: the name must be a string, not {name!r}.")
        if max is not None and max <= (min or 0):
            raise ValueError(f"Dim: max ({max}) of {name!r} must be above min ({min or 0}).")
        self.__name__, self.min, self.max = name, min or 0, max

    def __repr__(self) -> str:
        return f"Dim({self.__name__!r}, min={self.min}, max={self.max})"


Dim.AUTO, Dim.DYNAMIC, Dim.STATIC = Dim("AUTO"), Dim("DYNAMIC"), Dim("STATIC")


def dims(*names: str, min: int | None = None, max: int | None = None) -> tuple[Dim, ...]:
    """A `Dim` for each name."""
    return tuple(Dim(name, min=min, max=max) for name in names)
