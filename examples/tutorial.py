"""A first tour in four parts: tensors, autograd, a network, and a classifier for CIFAR-10.

    python examples/tutorial.py DATA

DATA holds the folder cifar-10-batches-py; --download fetches it.
"""

import argparse
from pathlib import Path

import numpy as np

import danlu
import danlu.nn.functional as F
from danlu import Tensor, nn
from danlu.utils.data import DataLoader
from danlu.vision import datasets, transforms


def tensors() -> None:
    """A tensor is an array. It broadcasts, slices are views, and NumPy can share its memory."""
    table = danlu.arange(6.0).reshape(2, 3)
    print("less the mean of each column:", (table - table.mean(dim=0)).tolist())
    print("times its transpose:", (table @ table.T).tolist())
    array = np.zeros(3)
    danlu.from_numpy(array)[1:].add_(7)  # a name that ends in an underscore works in place
    print("NumPy sees the write:", array.tolist())


def autograd() -> None:
    """Tensors that require grad remember what is done with them. Here that finds the line y = 3 x - 1."""
    x = danlu.linspace(-1, 1, 20)
    line = danlu.zeros(2, requires_grad=True)
    for _ in range(100):
        error = (line[0] * x + line[1] - (3 * x - 1)).square().mean()
        error.backward()  # adds d error / d line to line.grad
        with danlu.no_grad():  # the step itself is not to be differentiated
            line -= 0.5 * line.grad
        line.grad = None
    print("slope {:.2f}, intercept {:.2f}".format(*line.tolist()))


class Network(nn.Module):
    """A module owns parameters and other modules. Only `forward` is written; autograd supplies the rest."""

    def __init__(self) -> None:
        super().__init__()
        self.edges, self.parts = nn.Conv2d(3, 16, 5), nn.Conv2d(16, 32, 5)
        self.hidden, self.scores = nn.Linear(32 * 5 * 5, 128), nn.Linear(128, 10)

    def forward(self, images: Tensor) -> Tensor:
        x = F.max_pool2d(self.edges(images), 2).relu()  # (N, 3, 32, 32) to (N, 16, 14, 14)
        x = F.max_pool2d(self.parts(x), 2).relu()  # to (N, 32, 5, 5)
        return self.scores(self.hidden(x.flatten(1)).relu())


def classifier(model: Network, train: datasets.CIFAR10, test: datasets.CIFAR10, epochs: int) -> None:
    """The plain loop. `danlu.fit(model, train, epochs=epochs)` does the same in one line."""
    loader = DataLoader(train, batch_size=32, shuffle=True)
    optimizer = danlu.optim.Adam(model.parameters(), lr=0.001)
    for epoch in range(1, epochs + 1):
        total = 0.0
        for images, labels in loader:
            optimizer.zero_grad()
            loss = F.cross_entropy(model(images), labels)
            loss.backward()
            optimizer.step()
            total += loss.item()
        print(f"epoch {epoch}: loss {total / len(loader):.3f}", flush=True)

    labels = danlu.tensor(test.targets)
    right = (danlu.predict(model, test).argmax(dim=1) == labels).float()
    for label in labels.unique().tolist():
        print(f"{test.classes[label]:>12} {right[labels == label].mean():.1%}")
    print(f"test accuracy: {right.mean():.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--download", action="store_true")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.epochs < 1:
        parser.error("--epochs must be at least 1")
    prepare = transforms.Compose([transforms.ToTensor(), transforms.Normalize([0.5], [0.25])])
    try:
        train = datasets.CIFAR10(options.data, train=True, transform=prepare, download=options.download)
        test = datasets.CIFAR10(options.data, train=False, transform=prepare)
    except RuntimeError as error:
        raise SystemExit(str(error)) from None
    danlu.manual_seed(options.seed)
    tensors()
    autograd()
    model = Network()
    danlu.summary(model, danlu.zeros(1, 3, 32, 32))
    classifier(model, train, test, options.epochs)


if __name__ == "__main__":
    main()
