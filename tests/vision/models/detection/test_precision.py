import math

import numpy as np
import pytest
from support.detection_cases import random_boxes

import danlu
from danlu.vision.models.detection import mean_average_precision

A, B, C, FAR = [0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 50, 10], [70, 70, 80, 80]


def found(*boxes, label=1):
    return {"boxes": danlu.tensor(boxes), "labels": [label] * len(boxes), "scores": -danlu.arange(len(boxes))}


def truth(*boxes, **columns):
    return {"boxes": boxes, "labels": [1] * len(boxes), **columns}


def test_voc_counts_a_second_claim_as_wrong_and_takes_the_area_under_the_best_precisions():
    pair = [found(A, A, FAR, B)], [truth(A, B, C)]  # precision 1 up to recall 1/3, and 1/2 up to 2/3
    assert mean_average_precision(*pair, "voc").mean == {"AP50": pytest.approx(1 / 3 + 1 / 6)}
    assert mean_average_precision(*pair, "voc07").mean == {"AP50": pytest.approx((4 + 3 / 2) / 11)}


@pytest.mark.parametrize("rule", ["voc", "voc07", "coco"])
def test_a_difficult_object_is_neither_missed_nor_wrong(rule):
    assert mean_average_precision([found(B, A)], [truth(A, B, C, difficult=[0, 1, 1])], rule).mean["AP50"] == 1


@pytest.mark.parametrize("rule", ["voc", "voc07", "coco"])
def test_a_class_without_objects_stays_out_of_the_mean_and_one_without_detections_is_zero(rule):
    result = mean_average_precision([found(), found(A, label=2)], [truth(A), truth()], rule)
    assert result.mean["AP50"] == result.by_class[1]["AP50"] == 0
    assert math.isnan(result.by_class[2]["AP50"])


def test_bad_input_is_named():
    for arguments, message in [
        (([found(A)], [truth(A)], "kitti"), "the rule is"),
        (([found(A)], [truth(A), truth(B)]), "image 1 needs a dict"),
        (([truth(A)], [truth(A)]), "prediction 0 has no 'scores'"),
        (([found(A)], [truth(A, B) | {"labels": [1]}]), r"target 0 has 1 labels, but boxes of shape \(2, 4\)"),
        (([found()], [truth()]), "neither an object nor a detection"),
    ]:
        with pytest.raises(ValueError, match=message):
            mean_average_precision(*arguments)


def crowded_scenes(seed):
    rng = np.random.default_rng(seed)
    for count, guesses in [(9, 30), (0, 5), (4, 0), (14, 130), (6, 20)]:
        boxes, labels = random_boxes(count + 3, rng.integers(99), 260).round(), rng.integers(1, 4, count + 3)
        labels[: count * (guesses > 100) + 2] = 1
        near = rng.integers(count + 3, size=guesses)
        moved = np.abs(boxes[near] + rng.normal(0, 4, (guesses, 4)).round()).reshape(-1, 2, 2)
        moved = np.sort(moved, 1).reshape(-1, 4) + np.array([0, 0, 1, 1])
        prediction = {"boxes": moved, "labels": labels[near], "scores": rng.random(guesses).round(1)}
        target = {"boxes": boxes[:count], "labels": labels[:count], "iscrowd": rng.random(count) < 0.2}
        for entries in (prediction, target):
            x1, y1, x2, y2 = entries["boxes"].T[..., None, None]
            y, x = np.ogrid[:280, :280]
            entries["masks"] = (x >= x1) & (x < x2) & (y >= y1) & (y < y2) & (x - x1 <= 3 * (y - y1))
        yield prediction, target


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(("seed", "kind"), [(0, "bbox"), (1, "bbox"), (2, "segm")])
def test_cocos_figures_are_those_of_pycocotools(seed, kind):
    from pycocotools import coco, cocoeval, mask

    def annotations(all_entries):
        for image, entries in enumerate(all_entries):
            for n, (x1, y1, x2, y2) in enumerate(entries["boxes"].tolist()):
                pixels = entries["masks"][n]
                own = {"image_id": image, "category_id": int(entries["labels"][n]), "id": 1000 * image + n + 1}
                own |= {"score": entries["scores"][n]} if "scores" in entries else {"iscrowd": entries["iscrowd"][n]}
                if kind == "bbox":
                    yield own | {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": (x2 - x1) * (y2 - y1)}
                else:
                    yield own | {"segmentation": mask.encode(np.asfortranarray(pixels, np.uint8)), "area": pixels.sum()}

    predictions, targets = zip(*crowded_scenes(seed), strict=True)
    known, images = coco.COCO(), [{"id": n, "height": 280, "width": 280} for n in range(len(targets))]
    known.dataset = {"info": {}, "images": images, "categories": [{"id": n} for n in (1, 2, 3)]}
    known.dataset["annotations"] = list(annotations(targets))
    known.createIndex()
    oracle = cocoeval.COCOeval(known, known.loadRes(list(annotations(predictions))), kind)
    oracle.evaluate(), oracle.accumulate(), oracle.summarize()
    figures = list(mean_average_precision(predictions, targets, masks=kind == "segm").mean.values())
    assert 0.05 < figures[0] < 0.95
    np.testing.assert_allclose(np.nan_to_num(figures, nan=-1), oracle.stats, atol=1e-9)
