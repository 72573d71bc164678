"""Images a second from an `ImageFolder` through a `DataLoader`, in danlu and in torchvision, which must be installed.

Both first load one epoch under one seed, and must give the same values. Without a folder, JPEG files of ImageNet's
typical size are made.
"""

from __future__ import annotations

import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from harness import Worker, command_line, hold, take_turns
from PIL import Image

BATCH = 32
CHAINS = {
    "random resized crop, flip, normalise": lambda T: [T.RandomResizedCrop(224), T.RandomHorizontalFlip()],
    "random crop, flip, normalise": lambda T: [T.RandomCrop(224, pad_if_needed=True), T.RandomHorizontalFlip()],
    "resize, centre crop, normalise": lambda T: [T.Resize(256), T.CenterCrop(224)],
}


def write_folder(root: Path, count: int) -> None:
    """Noise at several scales, which takes about as many bytes as a photograph."""
    rng = np.random.default_rng(0)
    for index in range(count):
        size = (500, 375) if index % 4 else (375, 500)
        layers = [rng.integers(0, 256, (size[1] // step, size[0] // step, 3), np.uint8) for step in (60, 12, 2)]
        coarse, medium, fine = (Image.fromarray(layer).resize(size, Image.Resampling.BICUBIC) for layer in layers)
        (folder := root / f"class{index % 4}").mkdir(exist_ok=True)
        Image.blend(Image.blend(coarse, medium, 0.3), fine, 0.15).save(folder / f"{index}.jpg", quality=90)


def prepare(root: str, chain: str, workers: int) -> tuple[int, np.ndarray]:
    import torch
    from torchvision import datasets
    from torchvision import transforms as T

    steps = [*CHAINS[chain](T), T.ToTensor(), T.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])]
    images = datasets.ImageFolder(root, T.Compose(steps))
    loader = torch.utils.data.DataLoader(images, BATCH, True, num_workers=workers, persistent_workers=workers > 0)
    hold(lambda: sum(len(labels) for _, labels in loader))
    torch.manual_seed(0)
    return len(images), np.concatenate([batch[:2].numpy() for batch, _ in loader])


def main() -> None:
    parser = command_line(__doc__, rounds=3)
    parser.add_argument("folder", nargs="?", help="with a subfolder of images for each class")
    parser.add_argument("--workers", type=int, default=0, help="the loader's processes (default: %(default)s)")
    options = parser.parse_args()
    with ExitStack() as stack:
        if (root := options.folder) is None:
            write_folder(Path(root := stack.enter_context(tempfile.TemporaryDirectory())), 4 * BATCH)
        workers = [stack.enter_context(Worker(name, options.threads)) for name in ("danlu", "torch")]
        print(*(worker.call("harness.describe") for worker in workers), sep=" against ")
        for chain in CHAINS:
            (count, ours), (_, theirs) = (
                w.call("image_loading.prepare", root, chain, options.workers) for w in workers
            )
            np.testing.assert_array_equal(ours, theirs)
            mine, other = (count / seconds for seconds in take_turns(workers, options.rounds, 0.0))
            print(f"{chain:38} danlu {mine:6.0f}, torchvision {other:6.0f} images/s: {mine / other:.2f}x")


if __name__ == "__main__":
    main()
