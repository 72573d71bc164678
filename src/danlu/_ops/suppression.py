"""Non-maximum suppression: the primitive beneath `vision.ops.nms` and `batched_nms`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from danlu._core import dtypes
from danlu._core.arrays import Array, ArrayModule
from danlu._core.primitive import REAL_NUMERIC, Primitive, require
from danlu._core.spec import Spec, result_dtype


class Suppress(Primitive):
    """Goes through the boxes by falling score, and keeps each whose IoU with no kept box of its group exceeds the
    threshold. Gives their positions, filled up with -1 so that the shape is known beforehand, and their number."""

    def infer(self, boxes: Spec, scores: Spec, groups: Spec | None, threshold: Spec) -> tuple[Spec, Spec]:
        require(result_dtype(boxes, scores), REAL_NUMERIC)
        if boxes.ndim != 2 or boxes.shape[1] != 4:
            raise RuntimeError(f"the boxes must be (N, 4), but are {boxes.shape}.")
        for name, spec in {"scores": scores, "idxs": groups}.items():
            if spec is not None and spec.shape != boxes.shape[:1]:
                raise RuntimeError(f"{name} needs one entry for each of {boxes.shape[0]} boxes, but is {spec.shape}.")
        return scores.like(dtype=dtypes.int64), scores.like((), dtypes.int64)

    def operand_dtypes(self, *inputs: Any, **params: Any) -> Sequence[dtypes.dtype | None]:
        common = dtypes.widened(dtypes.floating(result_dtype(*inputs[:2])))
        return common, common, dtypes.int64, None

    def compute(self, xp: ArrayModule, boxes: Array, scores: Array, groups: Array | None, threshold: float) -> Any:
        last = len(scores) - 1
        waiting = last - xp.argsort(scores[::-1], kind="stable")[::-1]  # NaN first, and ties in their order
        areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
        positions, count = xp.full(len(scores), -1), 0
        while len(waiting):
            best, waiting = waiting[0], waiting[1:]
            positions[count], count = best, count + 1
            sides = xp.minimum(boxes[waiting, 2:], boxes[best, 2:]) - xp.maximum(boxes[waiting, :2], boxes[best, :2])
            shared = sides.clip(0).prod(1)
            beaten = (shared / (areas[best] + areas[waiting] - shared)).astype(xp.float64) > threshold
            waiting = waiting[~(beaten if groups is None else beaten & (groups[waiting] == groups[best]))]
        return positions, count
