"""Fine-tune Faster R-CNN on a folder in Pascal VOC's layout, score it, and draw what it finds.

    python examples/detect.py path/to/bccd

The sizes suit BCCD (https://github.com/Shenggan/BCCD_Dataset), whose blood cells are round and 20 to 130 pixels wide
once an image is 240 high. For other objects, change --size and ANCHORS.
"""

from __future__ import annotations

import argparse
import random
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import danlu
from danlu import Tensor, nn
from danlu.utils.data import DataLoader, Dataset
from danlu.vision import datasets, models, ops, utils
from danlu.vision.models.detection import FasterRCNN, mean_average_precision
from danlu.vision.models.detection.anchor_utils import AnchorGenerator
from danlu.vision.models.detection.backbone_utils import BackboneWithFPN
from danlu.vision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from danlu.vision.transforms.functional import to_tensor

ANCHORS = (20, 36), (52, 72), (100, 130)  # the sides of square anchors on the maps of stride 8, 16 and 32
WIDTH, HIDDEN, BINS = 64, 256, 7  # of the pyramid, of the box head, and of a pooled box
COLOURS = "crimson", "navy", "darkgreen", "darkorange", "purple", "teal"

Sample = tuple[Tensor, dict[str, Any]]


class Objects(Dataset[Sample]):
    """One split, as a detector takes it. Labels count from 1 in `classes`, which by default are the split's own."""

    def __init__(self, root: Path, split: str, classes: list[str] | None = None, mirror: bool = False) -> None:
        self.voc, self.mirror = datasets.VOCDetection(root, image_set=split), mirror
        if not len(self.voc):
            raise ValueError(f"the split {split} lists no images.")
        self.names = [Path(path).name for path in self.voc.images]
        self.objects = [list(self.read(index)) for index in range(len(self.voc))]
        found = {name for objects in self.objects for name, *_ in objects}
        self.classes = sorted(found) if classes is None else classes
        if unknown := found - set(self.classes):
            raise ValueError(f"the split {split} has the classes {sorted(unknown)}, which training never sees.")
        if not found:
            raise ValueError(f"the split {split} has no boxes.")

    def read(self, index: int) -> Iterator[tuple[str, list[float], bool]]:
        for thing in self.voc[index][1]["annotation"]["object"]:
            box = [float(thing["bndbox"][corner]) for corner in ("xmin", "ymin", "xmax", "ymax")]
            if box[2] > box[0] and box[3] > box[1]:
                yield thing["name"], box, thing.get("difficult") == "1"
            else:  # The model would refuse it, and BCCD has a few.
                print(f"{self.names[index]}: leaving out the box {box}, which has no area")

    def __len__(self) -> int:
        return len(self.voc)

    def __getitem__(self, index: int) -> Sample:
        image, objects = to_tensor(self.voc[index][0]), self.objects[index]
        boxes = danlu.tensor([box for _, box, _ in objects]).reshape(len(objects), 4)
        for axis in (0, 1):  # Under a microscope, neither direction is special.
            if self.mirror and random.random() < 0.5:
                image = image.flip(2 - axis)
                boxes[:, axis::2] = image.shape[2 - axis] - boxes[:, axis::2].flip(1)
        labels = danlu.tensor([self.classes.index(name) + 1 for name, *_ in objects], dtype=danlu.int64)
        difficult = [flag for *_, flag in objects]
        return image, {"boxes": boxes, "labels": labels, "difficult": difficult, "image_id": self.names[index]}


def detector(classes: int, weights: str | None, size: int) -> FasterRCNN:
    """A narrow pyramid on the middle of ResNet-18. Its last stage sees more than these objects need."""
    resnet = models.resnet18(weights=weights, norm_layer=ops.FrozenBatchNorm2d if weights else nn.BatchNorm2d)
    for stage in (resnet.conv1, resnet.layer1) if weights else ():
        stage.requires_grad_(False)
    return FasterRCNN(
        BackboneWithFPN(resnet, {"layer2": "0", "layer3": "1"}, [128, 256], WIDTH, norm_layer=nn.BatchNorm2d),
        min_size=size,
        max_size=2 * size,
        size_divisible=16,
        rpn_anchor_generator=AnchorGenerator(ANCHORS, aspect_ratios=(1.0,)),
        rpn_fg_iou_thresh=0.6,
        rpn_pre_nms_top_n_train=400,
        rpn_post_nms_top_n_train=300,
        rpn_post_nms_top_n_test=300,
        box_roi_pool=ops.MultiScaleRoIAlign(["0"], BINS, sampling_ratio=2),
        box_head=TwoMLPHead(WIDTH * BINS**2, HIDDEN),
        box_predictor=FastRCNNPredictor(HIDDEN, classes + 1),
        box_batch_size_per_image=128,
    )


def train(model: FasterRCNN, data: Objects, epochs: int) -> None:
    loader = DataLoader(data, batch_size=2, shuffle=True, collate_fn=list)
    learning = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    groups = [{"params": [p for name, p in learning.items() if (".body." in name) == old]} for old in (True, False)]
    optimizer = danlu.optim.AdamW(groups, weight_decay=0.05)
    schedule = danlu.optim.lr_scheduler.OneCycleLR(optimizer, [5e-4, 1.5e-3], epochs * len(loader), pct_start=0.15)
    model.train()
    for epoch in range(1, epochs + 1):
        start, total = time.perf_counter(), 0.0
        for batch in loader:
            loss = sum(model(*zip(*batch, strict=True)).values())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            total += loss.item()
        print(
            f"epoch {epoch}/{epochs}: loss {total / len(loader):.3f}, {time.perf_counter() - start:.0f} s", flush=True
        )


def draw(image: Tensor, found: dict[str, Tensor], classes: list[str], path: Path) -> None:
    sure = found["scores"] > 0.5
    numbers, scores = (found["labels"][sure] - 1).tolist(), found["scores"][sure].tolist()
    labels = [f"{classes[number]} {score:.2f}" for number, score in zip(numbers, scores, strict=True)]
    if labels:
        colours = [COLOURS[number % len(COLOURS)] for number in numbers]
        image = utils.draw_bounding_boxes(image, found["boxes"][sure], labels, colours, width=2)
    utils.save_image(image, path)


@danlu.no_grad()
def evaluate(model: FasterRCNN, data: Objects, pictures: int, out: Path) -> None:
    model.eval()
    predictions, targets = [], []
    for index in range(len(data)):
        image, target = data[index]
        predictions += model([image])
        targets.append(target)
        if index < pictures:
            draw(image, predictions[-1], data.classes, out / f"{Path(target['image_id']).stem}.png")
    voc, coco = (mean_average_precision(predictions, targets, rule) for rule in ("voc", "coco"))
    for label, figures in voc.by_class.items():
        print(f"  {data.classes[label - 1]}: {figures['AP50']:.3f}")
    print(f"AP50 {voc.mean['AP50']:.3f} (VOC's rule); AP50 {coco.mean['AP50']:.3f}, AP {coco.mean['AP']:.3f} (COCO's)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="a folder with JPEGImages, Annotations and ImageSets/Main")
    parser.add_argument("--train", default="trainval", help="the split to learn from (default: %(default)s)")
    parser.add_argument("--test", default="test", help="the split to score (default: %(default)s)")
    parser.add_argument("--epochs", type=int, default=10, help="default: %(default)s")
    parser.add_argument("--size", type=int, default=240, help="of an image's shorter side (default: %(default)s)")
    parser.add_argument(
        "--weights", default="timm/resnet18.a1_in1k", help="of ResNet-18, or none (default: %(default)s)"
    )
    parser.add_argument("--pictures", type=int, default=8, help="how many to draw (default: %(default)s)")
    parser.add_argument("--out", type=Path, default="detections", help="for them and model.pt (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0, help="default: %(default)s")
    options = parser.parse_args()
    if options.epochs < 1 or options.size < 32:
        parser.error("--epochs must be at least 1, and --size at least 32")
    danlu.manual_seed(options.seed)
    random.seed(options.seed)

    try:
        seen = Objects(options.data, options.train, mirror=True)
        unseen = Objects(options.data, options.test, seen.classes)
        model = detector(len(seen.classes), None if options.weights == "none" else options.weights, options.size)
        options.out.mkdir(parents=True, exist_ok=True)
    except (OSError, ValueError, RuntimeError, ImportError) as error:
        parser.exit(1, f"{parser.prog}: {error}\n")
    print(f"{len(seen)} images to learn {', '.join(seen.classes)} from, and {len(unseen)} to score")
    train(model, seen, options.epochs)
    danlu.save({"model": model.state_dict(), "classes": seen.classes}, options.out / "model.pt")
    evaluate(model, unseen, options.pictures, options.out)
    print(f"The model and the pictures are in {options.out}")


if __name__ == "__main__":
    main()
