"""How a compressed model compares with its original."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import danlu
from danlu import Tensor, nn
from danlu.compress._examples import batches_for, checked, run, tensors_in
from danlu.training._batches import Batch
from danlu.utils._module_calls import evaluating

_UNTIMED_CALLS = 2  # the second packs the weights
_MOST_TIMED_CALLS, _TIMING_SECONDS = 10, 0.3


@dataclass(frozen=True)
class Report:
    """Size, speed and agreement. The last two are None where there were no batches, or no comparable outputs."""

    original_bytes: int  # of the state dict, with shared tensors counted once
    bytes: int
    zeros: float  # the share of zeros among the weights with two dimensions or more
    original_seconds: float | None = None  # the fastest of a few calls on the first batch
    seconds: float | None = None
    agreement: float | None = None  # the share of predictions whose best class is the same
    error: float | None = None  # |y - original y| / |original y|, over all floating-point outputs

    def __str__(self) -> str:
        sizes = f"{self.original_bytes / 1e6:.3f} MB -> {self.bytes / 1e6:.3f} MB"
        lines = [f"size       {sizes} ({self.original_bytes / max(self.bytes, 1):.2f}x), {self.zeros:.1%} zeros"]
        if self.seconds and self.original_seconds:
            times = f"{self.original_seconds * 1e3:.2f} ms -> {self.seconds * 1e3:.2f} ms"
            lines.append(f"speed      {times} ({self.original_seconds / self.seconds:.2f}x)")
        if self.agreement is not None:
            lines.append(f"agreement  {self.agreement:.1%} of predictions")
        if self.error is not None:
            lines.append(f"error      {self.error:.2%} of the outputs' norm")
        return "\n".join(lines)


def report(original: nn.Module, compressed: nn.Module, batches: Any = None) -> Report:
    """Compare two models in evaluation mode, on all of `batches`. Without those there are only the sizes."""
    bare = checked("report", original, "original")
    checked("report", compressed, "compressed")
    return compare(original, compressed, () if batches is None else batches_for("report", bare, batches))


def compare(original: nn.Module, compressed: nn.Module, batches: Iterable[Batch]) -> Report:
    stored = _stored(compressed)
    weights = [x for name, x in stored.items() if x.ndim > 1 and not name.endswith("_scale")]
    zeros = sum(int((x == 0).sum()) for x in weights) / max(1, sum(x.numel() for x in weights))
    sizes = [sum(x.nbytes for x in tensors.values()) for tensors in (_stored(original), stored)]
    times: Sequence[float | None] = ()
    same = predictions = 0
    off = norm = 0.0
    with evaluating(original), evaluating(compressed), danlu.no_grad():
        for batch in batches:
            times = times or [_seconds(model, batch) for model in (original, compressed)]
            outputs = zip(_floats(run(original, batch)), _floats(run(compressed, batch)), strict=False)
            for number, (a, b) in enumerate(outputs):
                if a.shape != b.shape:
                    continue
                off, norm = off + float((a.double() - b).square().sum()), norm + float(a.double().square().sum())
                classes = 1 if a.ndim > 3 else -1
                if number == 0 and a.ndim > 1 and a.shape[classes] > 1:
                    same += int((a.argmax(classes) == b.argmax(classes)).sum())
                    predictions += a.numel() // a.shape[classes]
    before, after = times or (None, None)
    agreement, error = same / predictions if predictions else None, math.sqrt(off / norm) if norm else None
    return Report(sizes[0], sizes[1], zeros, before, after, agreement, error)


def _stored(model: nn.Module) -> dict[str, Tensor]:
    tensors = {id(x): (name, x) for name, x in model.state_dict(keep_vars=True).items() if isinstance(x, Tensor)}
    return dict(tensors.values())


def _floats(output: Any) -> list[Tensor]:
    return [x for x in tensors_in(output) if x.is_floating_point()]


def _seconds(model: nn.Module, batch: Batch) -> float:
    times: list[float] = []
    while len(times) <= _UNTIMED_CALLS or (len(times) < _MOST_TIMED_CALLS and sum(times) < _TIMING_SECONDS):
        start = time.perf_counter()
        run(model, batch)
        times.append(time.perf_counter() - start)
    return min(times[_UNTIMED_CALLS:])
