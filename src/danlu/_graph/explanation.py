"""A program as a table of kernels, and as a drawing."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from danlu._graph.program import Op, Role, Window
from danlu._graph.programs import Programs
from danlu._graph.runnable import Runnable

_MOST_SHAPES = 4


class _Row(NamedTuple):
    op: Op
    name: str
    nbytes: int
    seconds: float | None


class Explanation(str):
    """The text that `explain()` has printed."""

    _parts: Sequence[Runnable] = ()

    @classmethod
    def of(cls, title: str, programs: Programs) -> Explanation:
        lines, parts = [title], list(programs.latest)
        if not programs.built:
            lines.append("No operation has been recorded yet.")
        for number, part in enumerate(parts, 1):
            lines += ["", *([f"Part {number}; a value was needed between the parts."] if parts[1:] else [])]
            lines += _table(part)
        if programs.built:
            lines += ["", f"Programs built: {programs.built}, of which {len(programs)} are kept."]
        lines += [f"Recorded again because {reason}." for reason in list(programs.reasons)]
        self = cls("\n".join(lines))
        self._parts = parts
        return self

    def graphviz(self) -> str:
        """The kernels and the tensors between them, in the DOT language."""
        lines = ["digraph program {", '  node [shape=box, style=rounded, fontname="Helvetica"];']
        for number, part in enumerate(self._parts):
            lines += _drawing(part, f"p{number}")
        return "\n".join([*lines, "}", ""])

    def __repr__(self) -> str:
        return f"<explanation of {self.count(chr(10)) + 1} lines>"


def _rows(executable: Runnable) -> Iterator[_Row]:
    for op, remark, seconds in executable.report():
        name = op.call.primitive.label(op.call) + (f" ({remark})" if remark else "")
        yield _Row(op, name, sum(x.spec.nbytes for x in {*op.reads(), *op.outputs}), seconds)


def _table(executable: Runnable) -> list[str]:
    rows = list(_rows(executable))
    cells = [("kernel", "shapes", "bytes", "ms")]
    for op, name, nbytes, seconds in rows:
        shapes = f"{_shapes(list(op.reads()))} -> {_shapes(op.outputs) or 'in place'}".lstrip()
        cells.append((name, shapes, f"{nbytes:,}", "" if seconds is None else f"{seconds * 1e3:.3f}"))
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = [f"{a:{widths[0]}}  {b:{widths[1]}}  {c:>{widths[2]}}  {d:>{widths[3]}}" for a, b, c, d in cells]
    total, folded = sum(row.seconds or 0 for row in rows), len(executable.program.prologue)
    time = f" in {total * 1e3:.3f} ms" if total else ""
    return [
        *lines,
        f"{executable.recorded} operations ran as {len(rows)}{time}; {folded} are kept as constants.",
        f"{executable.temporaries()} Outputs: {executable.output_bytes:,} bytes.",
    ]


def _shapes(windows: Sequence[Window]) -> str:
    shown = [str(list(x.spec.shape)).replace(" ", "") for x in windows[:_MOST_SHAPES]]
    return " ".join(shown) + (f" and {len(windows) - _MOST_SHAPES} more" if windows[_MOST_SHAPES:] else "")


def _drawing(executable: Runnable, prefix: str) -> Iterator[str]:
    buffers = executable.program.buffers
    makers: dict[int, str] = {}
    for number, row in enumerate(_rows(executable)):
        node, time = f"{prefix}_{number}", "" if row.seconds is None else f"\\n{row.seconds * 1e3:.3f} ms"
        yield f'  {node} [label="{row.name.replace(chr(34), chr(39))}{time}"];'
        for x in dict.fromkeys(row.op.reads()):
            if x.buffer not in makers:
                makers[x.buffer] = f"{prefix}_b{x.buffer}"
                yield f'  {makers[x.buffer]} [label="{buffers[x.buffer].role.value}", shape=plaintext];'
            yield f'  {makers[x.buffer]} -> {node} [label="{_shapes([x])}"];'
        for x in row.op.writes():
            makers[x.buffer] = node
            if buffers[x.buffer].role is Role.OUTPUT:
                yield f'  {prefix}_o{x.buffer} [label="output", shape=plaintext];'
                yield f'  {node} -> {prefix}_o{x.buffer} [label="{_shapes([x])}"];'
