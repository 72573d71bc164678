"""Mean average precision, by the rules of Pascal VOC and of COCO."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

import danlu
from danlu import Tensor

Array = np.ndarray[Any, Any]
Entries = Mapping[str, Any]

_THRESHOLDS = np.linspace(0.5, 0.95, 10)  # of IoU
_AREAS = np.array([[0, 1e10], [0, 32**2], [32**2, 96**2], [96**2, 1e10]])  # all, small, medium, large
_MOST = 100  # detections of one class in one image


class Precisions(NamedTuple):
    """Figures by name: their means over the classes, and those of each label. One without any object is NaN."""

    mean: dict[str, float]
    by_class: dict[int, dict[str, float]]


class _Meeting(NamedTuple):
    """The detections of one class in one image, best first, and its objects."""

    scores: Array
    areas: Array
    iou: Array  # (detections, objects)
    object_areas: Array
    crowd: Array
    difficult: Array


def _array(values: Any) -> Array:
    return np.asarray(values.detach().cpu().double().numpy() if isinstance(values, Tensor) else values, np.float64)


def _column(entries: Entries, key: str, count: int, where: str, default: Array | None = None) -> Array:
    if key not in entries and default is None:
        raise ValueError(f"mean_average_precision: {where} has no {key!r}.")
    values = _array(entries.get(key, default))
    if values.size != count * (4 if key == "boxes" else 1):
        raise ValueError(f"mean_average_precision: {where} has {count} labels, but {key} of shape {values.shape}.")
    return values.reshape((count, 4) if key == "boxes" else count)


def _shapes(entries: Entries, count: int, where: str, masks: bool) -> tuple[Any, Array]:
    """The boxes or the flattened masks, and their areas."""
    if not masks:
        boxes = _column(entries, "boxes", count, where)
        return boxes, (boxes[:, 2:] - boxes[:, :2]).prod(1)
    if len(entries.get("masks", ())) != count:
        raise ValueError(f"mean_average_precision: {where} needs 'masks', one for each of its {count} labels.")
    pixels = (danlu.as_tensor(entries["masks"]) > 0.5).flatten(1) if count else danlu.zeros(0, 0)
    return pixels, _array(pixels.sum(1))


def _intersections(a: Any, b: Any, where: str) -> Array:
    if not (len(a) and len(b)):
        return np.zeros((len(a), len(b)))
    if not isinstance(a, Tensor):
        sides = np.minimum(a[:, None, 2:], b[:, 2:]) - np.maximum(a[:, None, :2], b[:, :2])
        return _array(sides.clip(0).prod(2))
    if a.shape[1] != b.shape[1]:
        raise ValueError(f"mean_average_precision: the masks of {where} and of its prediction differ in size.")
    return _array(a.float() @ b.float().T)


def _meetings(number: int, found: Entries, truth: Entries, masks: bool, crowds: bool) -> Iterator[tuple[int, _Meeting]]:
    ours, theirs = f"prediction {number}", f"target {number}"
    labels, classes = (
        _column(x, "labels", len(x.get("labels", ())), name) for x, name in ((found, ours), (truth, theirs))
    )
    scores, none = _column(found, "scores", len(labels), ours), np.zeros(len(classes))
    (shapes, areas), (objects, sizes) = (
        _shapes(found, len(labels), ours, masks),
        _shapes(truth, len(classes), theirs, masks),
    )
    crowd, difficult = (_column(truth, key, len(classes), theirs, none) != 0 for key in ("iscrowd", "difficult"))
    shared = _intersections(shapes, objects, theirs)
    union = np.where(crowd & crowds, areas[:, None], areas[:, None] + sizes - shared)  # any part of a crowd matches it
    iou = np.divide(shared, union, out=np.zeros_like(shared), where=union > 0)
    sizes, order = _column(truth, "area", len(classes), theirs, sizes), np.argsort(-scores, kind="stable")
    for label in np.union1d(labels, classes):
        rows, own = order[labels[order] == label], classes == label
        yield int(label), _Meeting(scores[rows], areas[rows], iou[rows][:, own], sizes[own], crowd[own], difficult[own])


def _curve(hits: Array, objects: int) -> tuple[Array, Array]:
    """After each detection: the recall, and the best precision at that recall or a higher one."""
    found = hits.cumsum()
    return found / objects, np.maximum.accumulate((found / np.arange(1, len(hits) + 1))[::-1])[::-1]


def _sampled(hits: Array, objects: int, points: int) -> float:
    """The mean of the precision at so many evenly spaced recalls."""
    recall, precision = _curve(hits, objects)
    return float(np.append(precision, 0)[np.searchsorted(recall, np.linspace(0, 1, points))].mean())


def _by_voc(meetings: list[_Meeting], eleven_points: bool) -> dict[str, float]:
    """A detection claims the object that it overlaps most. Only the first claim is right."""
    scores, hits, objects = [], [], 0
    for m in meetings:
        ignored, claimed = m.difficult | m.crowd, set()
        objects += int((~ignored).sum())
        for score, overlaps in zip(m.scores, m.iou, strict=True):
            best = int(overlaps.argmax()) if overlaps.max(initial=0) >= 0.5 else None
            if best is None or not ignored[best]:
                scores.append(score)
                hits.append(best is not None and best not in claimed)
                claimed.add(best)
    if not objects:
        return {"AP50": math.nan}
    ranked = np.array(hits, bool)[np.argsort(-np.array(scores), kind="stable")]
    area = float(_curve(ranked, objects)[1][ranked].sum() / objects)
    return {"AP50": _sampled(ranked, objects, 11) if eleven_points else area}


def _outside(areas: Array) -> Array:
    return np.asarray((areas < _AREAS[:, :1]) | (areas > _AREAS[:, 1:]))


def _coco_matches(m: _Meeting) -> tuple[Array, Array, Array]:
    """Whether each detection is right and whether it counts, as (areas, thresholds, detections); and the objects that
    count in each range of areas. A detection takes the free object that it overlaps most, if it can one that counts."""
    iou, counting = m.iou[:_MOST], ~(_outside(m.object_areas) | m.crowd | m.difficult)
    hits = np.zeros((len(_AREAS), len(_THRESHOLDS), len(iou)), bool)
    matched, free = hits.copy(), np.ones((*hits.shape[:2], iou.shape[1]), bool)
    for detection in np.flatnonzero(iou.max(1, initial=0) >= _THRESHOLDS[0]):
        merit = np.where(free & (iou[detection] >= _THRESHOLDS[:, None]), iou[detection] + counting[:, None], 0)
        best = iou.shape[1] - 1 - merit[..., ::-1].argmax(-1)  # the last among equals
        matched[..., detection] = merit.any(-1)
        hits[..., detection] = matched[..., detection] & np.take_along_axis(counting, best, 1)
        free &= ~(matched[..., detection, None] & (np.arange(iou.shape[1]) == best[..., None])) | m.crowd
    return hits, np.where(matched, hits, ~_outside(m.areas[:_MOST])[:, None]), counting.sum(1)


def _by_coco(meetings: list[_Meeting]) -> dict[str, float]:
    all_hits, all_counted, counts = zip(*map(_coco_matches, meetings), strict=True)
    order = np.argsort(-np.concatenate([m.scores[:_MOST] for m in meetings]), kind="stable")
    hits, counted = (np.concatenate(parts, -1)[..., order] for parts in (all_hits, all_counted))
    objects, precision = np.sum(counts, 0), np.full(hits.shape[:2], np.nan)
    for cell in np.ndindex(precision.shape):
        if objects[cell[0]]:
            precision[cell] = _sampled(hits[cell][counted[cell]], objects[cell[0]], 101)

    def recall(area: int, most: int) -> float:
        found = sum(own[area, :, :most].sum() for own in all_hits) / len(_THRESHOLDS)
        return float(found / objects[area]) if objects[area] else math.nan

    figures = {"AP": precision[0].mean(), "AP50": precision[0, 0], "AP75": precision[0, 5]}
    figures |= {f"AP{size}": precision[area].mean() for area, size in enumerate("sml", 1)}
    figures |= {f"AR{most}": recall(0, most) for most in (1, 10, _MOST)}
    figures |= {f"AR{size}": recall(area, _MOST) for area, size in enumerate("sml", 1)}
    return {name: float(value) for name, value in figures.items()}


def mean_average_precision(
    predictions: Iterable[Entries], targets: Iterable[Entries], rule: str = "coco", *, masks: bool = False
) -> Precisions:
    """Score a detector's output for each image against that image's target, by boxes or by `masks`.

    "coco" gives AP, AP50, AP75, APs, APm, APl, AR1, AR10, AR100, ARs, ARm and ARl. "voc" gives AP50 as the area under
    the curve, and "voc07" as its mean at 11 points. A target may have `iscrowd`, `difficult` and `area`.
    """
    if rule not in ("coco", "voc", "voc07"):
        raise ValueError(f"mean_average_precision: the rule is 'coco', 'voc' or 'voc07', not {rule!r}.")
    meetings = defaultdict(list)
    for number, (found, truth) in enumerate(zip_longest(predictions, targets)):
        if not (isinstance(found, Mapping) and isinstance(truth, Mapping)):
            raise ValueError(f"mean_average_precision: image {number} needs a dict among both predictions and targets.")
        for label, meeting in _meetings(number, found, truth, masks, rule == "coco"):
            meetings[label].append(meeting)
    if not meetings:
        raise ValueError("mean_average_precision: there is neither an object nor a detection to score.")
    by_class = {
        label: _by_coco(own) if rule == "coco" else _by_voc(own, rule == "voc07")
        for label, own in sorted(meetings.items())
    }
    defined = {
        name: [figures[name] for figures in by_class.values() if not math.isnan(figures[name])]
        for name in next(iter(by_class.values()))
    }
    return Precisions({name: sum(own) / len(own) if own else math.nan for name, own in defined.items()}, by_class)
