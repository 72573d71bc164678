"""CIFAR-10 from scratch, in as little time as we know how.

    python examples/cifar10_fast.py DATA

DATA holds the folder cifar-10-batches-py. The ideas are those of David Page's "How to Train Your ResNet", tysam-code's
hlb-CIFAR10 and Keller Jordan's airbench: a frozen stem that whitens patches, a short and wide network that starts near
the identity, Muon on filters of fixed norm, flips that alternate, smoothed labels, and several views of a test image.
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

import danlu
import danlu.nn.functional as F
from danlu import Tensor, nn, optim
from danlu.vision.datasets import CIFAR10

# The 2 x 2 stem turns a crop of 33 into 32, so that every map is a whole number of Winograd's 4 x 4 tiles.
MARGIN, CROP, PLACES = 3, 33, 6
TEST_PLACES = (2, 1, 3)  # along the diagonal, the middle first


def load(root: Path, train: bool) -> tuple[Tensor, Tensor]:
    """Every crop of every image as a view (N, PLACES, PLACES, 3, CROP, CROP), and the labels."""
    try:
        data = CIFAR10(root, train=train)
    except RuntimeError as error:
        raise SystemExit(str(error)) from None
    images = danlu.tensor(data.data).permute(0, 3, 1, 2).float().sub_(120).div_(64)
    crops = F.pad(images, [MARGIN] * 4, mode="reflect").unfold(2, CROP, 1).unfold(3, CROP, 1)
    return crops.permute(0, 2, 3, 1, 4, 5), danlu.tensor(data.targets)


def batches(crops: Tensor, labels: Tensor, size: int, epochs: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Random crops. An image that is flipped in one epoch is not in the next, so two epochs never repeat it."""
    flipped = danlu.rand(len(labels)) < 0.5
    for _ in range(epochs):
        flipped = ~flipped
        for chosen in danlu.randperm(len(labels))[: len(labels) // size * size].split(size):
            top, left = danlu.randint(PLACES, (2, size))
            images = crops[chosen, top, left]
            yield danlu.where(flipped[chosen].view(-1, 1, 1, 1), images.flip(3), images), labels[chosen]


def whitening(images: Tensor) -> nn.Conv2d:
    """The principal components of 2 x 2 patches, scaled to unit variance, each with both signs."""
    patches = F.unfold(images, 2).transpose(0, 1).flatten(1)
    variances, directions = danlu.linalg.eigh(patches @ patches.T / patches.shape[1])
    filters = (directions * (variances + 5e-4).rsqrt()).T.reshape(12, 3, 2, 2)
    stem = nn.Conv2d(3, 24, 2, bias=False).requires_grad_(False)
    stem.weight.copy_(danlu.cat([filters, -filters]))
    return stem


class Layer(nn.Module):
    """Convolution, pooling if asked for, batch norm without a scale, GELU. The filters are a matrix, for Muon."""

    def __init__(self, inputs: int, outputs: int, pool: bool) -> None:
        super().__init__()
        filters = danlu.empty(outputs, inputs, 3, 3).uniform_(-1, 1) / (9 * inputs) ** 0.5
        nn.init.dirac_(filters[:inputs])
        self.filters = nn.Parameter(filters.flatten(1))
        self.pool = nn.MaxPool2d(2) if pool else nn.Identity()
        self.norm = nn.BatchNorm2d(outputs, momentum=0.2)
        self.norm.weight.requires_grad_(False)

    def forward(self, x: Tensor) -> Tensor:
        return F.gelu(self.norm(self.pool(F.conv2d(x, self.filters.unflatten(1, (-1, 3, 3)), padding=1))))


class Network(nn.Module):
    def __init__(self, samples: Tensor, widths: list[int]) -> None:
        super().__init__()
        self.stem, self.layers = whitening(samples), nn.Sequential()
        for inputs, outputs in zip([24, *widths], widths, strict=False):
            self.layers.extend([Layer(inputs, outputs, pool=True), Layer(outputs, outputs, pool=False)])
        self.head = nn.Parameter(danlu.randn(10, widths[-1]))

    def forward(self, images: Tensor) -> Tensor:
        features = F.adaptive_max_pool2d(self.layers(F.gelu(self.stem(images))), 1).flatten(1)
        return F.linear(features, self.head) / self.head.shape[1]


def train(model: Network, crops: Tensor, labels: Tensor, size: int, epochs: int) -> None:
    filters, biases = [layer.filters for layer in model.layers], [layer.norm.bias for layer in model.layers]
    muon = optim.Muon(filters, lr=0.24 * (size / 2000) ** 0.5, weight_decay=0, momentum=0.6, ns_steps=3)
    # Rates and decay are stated for one image, so they hold for any size of batch.
    rates = ((biases, 0.053), ([model.head], 0.67))
    groups = [{"params": group, "lr": rate * size, "weight_decay": 2e-6 / rate} for group, rate in rates]
    sgd = optim.SGD(groups, momentum=0.85, nesterov=True)
    steps = len(labels) // size
    schedules = [optim.lr_scheduler.LinearLR(optimizer, 1, 0, epochs * steps) for optimizer in (muon, sgd)]

    @danlu.compile
    def learn(images: Tensor, targets: Tensor) -> Tensor:
        model.zero_grad()
        with danlu.no_grad():  # batch norm ignores the filters' scale, but the size of a step is relative to it
            for matrix in filters:
                matrix.mul_(len(matrix) ** 0.5 / matrix.norm())
        loss = F.cross_entropy(model(images), targets, label_smoothing=0.2)
        loss.backward()
        muon.step()
        sgd.step()
        return loss.detach()

    started, total = time.perf_counter(), 0.0
    for step, batch in enumerate(batches(crops, labels, size, epochs), 1):
        total += learn(*batch).item()
        for schedule in schedules:
            schedule.step()
        if step % steps == 0:
            print(f"epoch {step // steps}: loss {total / steps:.3f}, {time.perf_counter() - started:.0f} s", flush=True)
            total = 0.0


@danlu.no_grad()
def accuracies(model: Network, crops: Tensor, labels: Tensor) -> list[float]:
    """From one view of each image, and from the sum of the logits of all views."""
    score, guesses = danlu.hybridize(model.eval()), []
    for part in crops.split(100):
        views = [part[:, place, place] for place in TEST_PLACES]
        logits = danlu.stack([score(x.contiguous()) for view in views for x in (view, view.flip(3))])
        guesses.append(danlu.stack([logits[0], logits.sum(0)]).argmax(2))
    return (danlu.cat(guesses, 1) == labels).float().mean(1).tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--epochs", type=int, default=7)
    parser.add_argument("--batch-size", type=int, default=500)
    parser.add_argument("--widths", type=int, nargs=3, default=[64, 160, 256])
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if min(options.epochs, options.batch_size, *options.widths) < 1:
        parser.error("--epochs, --batch-size and --widths must be at least 1")
    started = time.perf_counter()
    (crops, labels), test = load(options.data, train=True), load(options.data, train=False)
    if options.batch_size > len(labels):
        parser.error(f"--batch-size is {options.batch_size}, but there are only {len(labels)} images")
    danlu.manual_seed(options.seed)
    model = Network(crops[:2000, 2, 2], options.widths)
    train(model, crops, labels, options.batch_size, options.epochs)
    single, averaged = accuracies(model, *test)
    print(f"test accuracy: {averaged:.2%} ({single:.2%} from one view), {time.perf_counter() - started:.0f} s in all")


if __name__ == "__main__":
    main()
