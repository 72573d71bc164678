"""How tensors print: the same text as PyTorch's."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from danlu._core import dtypes
from danlu._core.arrays import Array
from danlu._core.devices import get_default_device
from danlu._core.tensor import Tensor
from danlu._ops.host_values import host_window
from danlu._ops.registry import DANLU, method, operator


@dataclass(frozen=True)
class Options:
    precision: int = 4
    threshold: float = 1000
    edgeitems: int = 3
    linewidth: int = 80
    sci_mode: bool | None = None


_PROFILES = {"default": Options(), "short": Options(precision=2, edgeitems=2), "full": Options(threshold=math.inf)}
_options = Options()


@operator(DANLU)
def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Choose how tensors print. A `profile` ("default", "short" or "full") comes first; the others then adjust it."""
    global _options
    if profile is not None and profile not in _PROFILES:
        raise ValueError(f"the profile must be one of {', '.join(_PROFILES)}, not {profile!r}.")
    given: dict[str, Any] = {
        "precision": precision,
        "threshold": threshold,
        "edgeitems": edgeitems,
        "linewidth": linewidth,
    }
    changes = {name: value for name, value in given.items() if value is not None}
    _options = replace(_options if profile is None else _PROFILES[profile], sci_mode=sci_mode, **changes)


class _Column:
    """One notation and one width for all of these real numbers."""

    def __init__(self, values: Array) -> None:
        self.pattern, self.whole = "", False
        if values.dtype.kind == "f":
            values = values[np.isfinite(values) & (values != 0)].astype(np.float64)
            sizes = np.abs(values)
            self.whole = bool((values == np.ceil(values)).all())
            wide = bool(sizes.size) and (sizes.max() > 1000 * sizes.min() or sizes.max() > 1e8 or sizes.min() < 1e-4)
            scientific = wide if _options.sci_mode is None or not sizes.size else _options.sci_mode
            self.whole = self.whole and not scientific
            self.pattern = ".0f" if self.whole else f".{_options.precision}{'e' if scientific else 'f'}"
        self.width = max((len(self.text(value)) for value in values.ravel().tolist()), default=1)

    def text(self, value: Any) -> str:
        return format(value, self.pattern) + ("." if self.whole and math.isfinite(value) else "")

    def padded(self, value: Any) -> str:
        return self.text(value).rjust(self.width)


class _Layout:
    """Writes the nested brackets of an array, leaving out the middle of a large one."""

    def __init__(self, array: Array) -> None:
        edge = _options.edgeitems
        self.cut = [array.size > _options.threshold and size > 2 * edge for size in array.shape]
        for dim, size in enumerate(array.shape):
            if self.cut[dim]:
                array = array.take([*range(edge), *range(size - edge, size)], dim)
        self.values = array.astype(np.float32) if array.dtype.kind == "V" else array
        parts = [self.values.real, self.values.imag] if array.dtype.kind == "c" else [self.values]
        self.columns = [_Column(part) for part in parts]

    def element(self, value: Any) -> str:
        if not isinstance(value, complex):
            return self.columns[0].padded(value)
        imaginary = self.columns[1].text(value.imag)
        return f"{self.columns[0].padded(value.real)}{'' if imaginary.startswith('-') else '+'}{imaginary}j"

    def block(self, values: Any, dim: int, indent: int) -> str:
        below = len(self.cut) - dim - 1
        if below < 0:
            return self.element(values).lstrip()
        items = [self.block(row, dim + 1, indent + 1) if below else self.element(row) for row in values]
        if self.cut[dim]:
            items.insert(_options.edgeitems, "..." if below or not items else " ...")
        if not below:
            width = sum(column.width for column in self.columns) + len(self.columns) + 1
            count = max((_options.linewidth - indent) // width, 1)
            items = [", ".join(items[start : start + count]) for start in range(0, len(items), count)]
        return "[" + ("," + "\n" * max(below, 1) + " " * (indent + 1)).join(items) + "]"


def contents(x: Tensor, indent: int) -> str:
    """The brackets and numbers of a tensor whose text starts at column `indent`."""
    if _has_no_values(x):
        return "..."
    if not x.numel():
        return "[]"
    layout = _Layout(host_window(x))
    return layout.block(layout.values.tolist(), 0, indent)


def with_notes(text: str, notes: list[str], indent: int) -> str:
    """`text`, then `notes` for as long as they fit on its last line, and the closing parenthesis."""
    column = len(text) - text.rfind("\n") + 1
    for note in notes:
        fits = column + len(note) + 2 <= _options.linewidth
        text += f", {note}" if fits else f",\n{' ' * indent}{note}"
        column = column + len(note) + 2 if fits else indent + len(note)
    return text + ")"


def history_notes(x: Tensor) -> list[str]:
    if x.grad_fn is not None:
        return [f"grad_fn=<{type(x.grad_fn).__name__}>"]
    return ["requires_grad=True"] if x.requires_grad else []


def _entries(x: Tensor, indent: int) -> str:
    """The indices and the values of a sparse tensor, one below the other."""
    parts = []
    for opening, part in (("indices=tensor(", x._indices()), ("values=tensor(", x._values())):
        size = "" if part.numel() and not part.is_meta else f", size={tuple(part.shape)}"
        parts.append(f"{opening}{contents(part, indent + len(opening))}{size})")
    return f",\n{' ' * indent}".join(parts)


@method
def __repr__(self: Tensor) -> str:
    name = type(self).__name__
    prefix = "tensor(" if name in ("Tensor", "Parameter") else f"{name}("
    notes = [] if self.device is get_default_device() and not self.is_cuda else [f"device='{self.device}'"]
    default = dtypes.get_default_dtype()
    implied = [default]
    hidden = _has_no_values(self)
    if self.is_sparse:
        notes += [f"size={tuple(self.shape)}", f"nnz={self._nnz()}"]
    elif hidden or (not self.numel() and self.ndim != 1):
        notes.append(f"size={tuple(self.shape)}")
    if self.numel() and not hidden:
        implied += [default.to_complex(), dtypes.int64, dtypes.bool]
    if self.dtype not in implied:
        notes.append(f"dtype={self.dtype}")
    if self.is_sparse:
        notes += [f"layout={self.layout}", *history_notes(self)]
        return with_notes(
            f"{prefix}{_entries(self, len(prefix))},\n{' ' * len(prefix)}{notes[0]}", notes[1:], len(prefix)
        )
    return with_notes(prefix + contents(self, len(prefix)), notes + history_notes(self), len(prefix))


@method
def __format__(self: Tensor, format_spec: str) -> str:
    if self.ndim == 0 and not _has_no_values(self) and (format_spec or type(self) is Tensor):
        return format(self.item(), format_spec)
    return object.__format__(self, format_spec)


def _has_no_values(x: Tensor) -> bool:
    """True on `meta`, and under `vmap`, where one tensor stands for many."""
    return x.is_meta or x._spec.device is not x.device
