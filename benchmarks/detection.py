"""The detection operators in danlu and torchvision side by side. Needs torch and torchvision.

Each case is checked against torchvision's result and then timed. A time is the median call of the best burst, and a
ratio is torchvision's time over danlu's. The status is 1 if a result differs or a ratio is under 2.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from harness import Worker, add_isa_option, command_line, hold, take_turns

BURST_SECONDS = 0.05
GOAL = 2.0

Shape = tuple[int, ...]
Case = Callable[[np.random.Generator], tuple[list[np.ndarray], dict[str, Any]]]  # gives the inputs and the settings


def normal(rng: np.random.Generator, *shape: int) -> np.ndarray:
    return rng.standard_normal(shape, dtype=np.float32)


def corners(rng: np.random.Generator, count: int, extent: np.ndarray, largest: float) -> np.ndarray:
    size = rng.uniform(0.15, 1, (count, 2)) * largest
    start = rng.random((count, 2)) * (extent - size)
    return np.concatenate([start, start + size], 1).astype(np.float32)


def pooling(maps: Shape, count: int, largest: float, bins: int, **settings: Any) -> Case:
    """Boxes of up to `largest` pixels of the maps, which have a sixteenth of the image's size."""

    def make(rng: np.random.Generator) -> Any:
        boxes = 16 * corners(rng, count, np.array(maps[:1:-1]), largest)
        rois = np.concatenate([rng.integers(maps[0], size=(count, 1)).astype(np.float32), boxes], 1)
        return [normal(rng, *maps), rois], {"output_size": bins, "spatial_scale": 1 / 16, **settings}

    return make


def deformation(batch: int, channels: int, side: int, offset_groups: int = 1) -> Case:
    def make(rng: np.random.Generator) -> Any:
        x, offset = normal(rng, batch, channels, side, side), normal(rng, batch, 18 * offset_groups, side, side)
        mask = rng.random((batch, 9 * offset_groups, side, side), dtype=np.float32)
        return [x, offset, normal(rng, channels, channels, 3, 3) / channels], {"padding": 1, "mask": mask}

    return make


def suppression(count: int, objects: int, threshold: float, classes: int = 0) -> Case:
    """Boxes that crowd round so many objects."""

    def make(rng: np.random.Generator) -> Any:
        boxes = corners(rng, objects, np.array([1333, 800]), 300)[rng.integers(objects, size=count)]
        inputs = [boxes + 4 * normal(rng, count, 4), (rng.permutation(count) / count).astype(np.float32)]
        return inputs + ([rng.integers(classes, size=count)] if classes else []), {"iou_threshold": threshold}

    return make


DIFFERENTIABLE = {
    "roi_align 2x256x50x68, 512 boxes": pooling((2, 256, 50, 68), 512, 28, 7, sampling_ratio=2),
    "roi_align 1x256x200x272, 1000 boxes": pooling((1, 256, 200, 272), 1000, 28, 7, sampling_ratio=2),
    "roi_align 2x256x50x68, 64 boxes, 14 bins, adaptive": pooling((2, 256, 50, 68), 64, 40, 14, aligned=True),
    "roi_align 1x32x32x32, 20 boxes": pooling((1, 32, 32, 32), 20, 16, 7, sampling_ratio=2),
    "roi_pool 1x512x38x50, 128 boxes": pooling((1, 512, 38, 50), 128, 30, 7),
    "ps_roi_align 1x490x50x68, 300 boxes": pooling((1, 490, 50, 68), 300, 30, 7, sampling_ratio=2),
    "ps_roi_pool 1x1029x38x50, 300 boxes": pooling((1, 1029, 38, 50), 300, 30, 7),
    "ps_roi_pool 2x196x50x68, 100 boxes": pooling((2, 196, 50, 68), 100, 30, 7),
    "deform_conv2d 2x64x56x56": deformation(2, 64, 56),
    "deform_conv2d 1x256x38x38": deformation(1, 256, 38),
    "deform_conv2d 1x64x48x48, 8 offset groups": deformation(1, 64, 48, 8),
}
CASES = {name + suffix: case for name, case in DIFFERENTIABLE.items() for suffix in ("", " +backward")} | {
    "nms 5000 scattered boxes": suppression(5000, 5000, 0.7),
    "nms 1000 boxes round 30 objects": suppression(1000, 30, 0.5),
    "nms 200 scattered boxes": suppression(200, 200, 0.5),
    "batched_nms 4000 boxes in 20 classes": suppression(4000, 100, 0.5, 20),
}


def prepare(name: str) -> list[np.ndarray]:
    """In a worker: hold the case's step, and return some values of its results."""
    import torch
    from torchvision import ops

    arrays, settings = CASES[name](np.random.default_rng(0))
    operator, inputs = getattr(ops, name.split()[0]), [torch.tensor(array) for array in arrays]
    settings = {key: torch.tensor(value) if key == "mask" else value for key, value in settings.items()}
    leaves = [x.requires_grad_() for x in (*inputs, settings.get("mask")) if "+" in name and getattr(x, "ndim", 0) == 4]
    g = torch.tensor(normal(np.random.default_rng(1), *operator(*inputs, **settings).shape))

    def step() -> list[Any]:
        y = operator(*inputs, **settings)
        return [y, *torch.autograd.grad(y, leaves, g)] if leaves else [y]

    hold(step)
    return [x.detach().numpy().ravel()[:: x.numel() // 5003 + 1].astype(np.float64) for x in step()]


def agree(ours: np.ndarray, theirs: np.ndarray) -> bool:
    return ours.shape == theirs.shape and bool(np.linalg.norm(ours - theirs) <= 1e-4 * np.linalg.norm(theirs))


def main() -> None:
    parser = command_line(__doc__, rounds=3)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression that names must contain")
    add_isa_option(parser)
    options = parser.parse_args()
    try:
        names = list(filter(re.compile(options.pattern).search, CASES))
    except re.error as error:
        parser.error(f"{options.pattern!r} is no regular expression: {error}")
    if not names:
        parser.error(f"no case matches {options.pattern!r}")

    failures = []
    with Worker("danlu", options.threads, options.isa) as ours, Worker("torch", options.threads, options.isa) as theirs:
        workers = [ours, theirs]
        print(*[worker.call("harness.describe") for worker in workers], sep="; ")
        print(f"{'case':62} {'danlu ms':>10} {'torchvision ms':>15}  ratio")
        for name in names:
            if not all(map(agree, *[worker.call("detection.prepare", name) for worker in workers])):
                failures.append(f"{name}: the results differ")
            own, other = take_turns(workers, options.rounds, BURST_SECONDS)
            print(f"{name:62} {own * 1e3:10.3f} {other * 1e3:15.3f} {other / own:6.2f}", flush=True)
            if other / own < GOAL:
                failures.append(f"{name}: under {GOAL}x")
    if failures:
        sys.exit("\n".join(failures))


if __name__ == "__main__":
    main()
