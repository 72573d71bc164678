"""Train a digit classifier and export it for index.html, which runs it in the browser with onnxruntime-web.

    cd examples/browser && python train.py && npm install && python -m http.server --bind 127.0.0.1

The digits (UCI; Alpaydin and Kaynak, 1998) come with danlu. Each is 8 by 8, and fills the height of its image.
"""

import argparse
from importlib import resources
from pathlib import Path

import numpy as np

import danlu
import danlu.nn.functional as F
from danlu import nn, optim

HELD_OUT, BATCH_SIZE = 297, 50


def distorted(images):
    """A hand with a mouse slants, stretches and presses otherwise than the pens of the data."""
    warps = danlu.eye(2, 3) + 0.1 * danlu.randn(len(images), 2, 3)
    warped = F.grid_sample(images, F.affine_grid(warps, images.shape, align_corners=False), align_corners=False)
    return (warped * (0.8 + 0.7 * danlu.rand(len(images), 1, 1, 1))).clamp(0, 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--out", type=Path, default=Path(__file__).with_name("digits.onnx"))
    parser.add_argument("--steps", type=int, default=600)
    arguments = parser.parse_args()

    danlu.manual_seed(0)
    table = danlu.tensor(np.loadtxt(str(resources.files("danlu") / "_cli/data/digits.csv.gz"), np.int64, delimiter=","))
    images, labels = table[:, :64].reshape(-1, 1, 8, 8) / 16, table[:, 64]
    model = nn.Sequential(
        *(nn.Conv2d(1, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU()),
        *(nn.Conv2d(16, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(32 * 4 * 4, 10)),
    )
    optimizer = optim.Adam(model.parameters())
    schedule = optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=arguments.steps)
    for _ in range(arguments.steps):
        chosen = danlu.randint(HELD_OUT, len(images), (BATCH_SIZE,))
        optimizer.zero_grad()
        F.cross_entropy(model(distorted(images[chosen])), labels[chosen]).backward()
        optimizer.step()
        schedule.step()

    classifier = nn.Sequential(model, nn.Softmax(1)).eval()
    danlu.onnx.export(classifier, (images[:1],), arguments.out, input_names=["image"], output_names=["probabilities"])
    accuracy = (classifier(images[:HELD_OUT]).argmax(1) == labels[:HELD_OUT]).float().mean()
    print(f"Wrote {arguments.out}. Held-out accuracy {accuracy:.3f}")


if __name__ == "__main__":
    main()
