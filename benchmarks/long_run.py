"""Whether memory and the time of a step stay flat in a long training run whose shapes keep changing.

A small text classifier (embedding, convolution, pooling, dropout, linear layer; Adam) is trained on random tokens. Of
the batches, 96% have one of 24 common shapes, and the others one of 16,384, far more than any cache holds. Each mode
runs in a process of its own. The times are CPU time. Even that changes with a machine's load, so a fixed piece of
Python that does not use danlu is timed between the steps, and the verdict is on the ratio of the two.
"""

from __future__ import annotations

import argparse
import ast
import math
import random
import statistics
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from harness import positive

import danlu
import danlu.nn.functional as F
from danlu import nn

MODES = ("eager", "compile", "hybridize", "autobatch")
LARGEST_BATCH, LONGEST_TEXT, SHORTEST_TEXT = 32, 515, 4
RARE = 0.04
MOST_GROWTH = {"memory": 1.03, "time": 1.15}  # from tenths 2 to 4 to the last three; the first fills the caches


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding, self.convolution, self.head = nn.Embedding(64, 8), nn.Conv1d(8, 16, 3), nn.Linear(16, 4)

    def forward(self, tokens):
        features = self.convolution(self.embedding(tokens).transpose(1, 2)).relu().mean(2)
        return self.head(F.dropout(features, 0.1))


def shapes() -> Iterator[tuple[int, int]]:
    choice = random.Random(0)
    while True:
        if choice.random() < RARE:
            yield choice.randint(1, LARGEST_BATCH), choice.randint(SHORTEST_TEXT, LONGEST_TEXT)
        else:
            yield choice.choice((4, 8)), 8 * choice.randint(1, 12)


def resident_megabytes() -> float:
    fields = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines() if "VmRSS" in line)
    return int(fields["VmRSS"].split()[0]) * 1024 / 1e6


def reference() -> float:
    """The CPU seconds of some fixed work."""
    start = time.process_time()
    ast.unparse(ast.parse("y = [f(x[n], 2 * n) for n in range(10) if n % 3]\n" * 10))
    return time.process_time() - start


def run(mode: str, steps: int) -> bool:
    """Print the figures of each tenth, and return whether they are flat."""
    warnings.simplefilter("error")
    danlu.set_num_threads(1)
    danlu.manual_seed(0)
    model = Classifier()
    optimizer = danlu.optim.Adam(model.parameters())
    texts = danlu.randint(64, (LARGEST_BATCH, LONGEST_TEXT))

    def train(tokens, labels):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(tokens), labels)
        loss.backward()
        optimizer.step()
        return loss

    step = train if mode == "eager" else getattr(danlu, mode)(train)
    figures, sizes, total = {"memory": [], "time": []}, shapes(), danlu.zeros(())
    print(f"{mode}\n  {'steps':>9}  {'resident MB':>11}  {'CPU ms a step':>13}  {'reference ms':>12}", flush=True)
    for tenth in range(1, 11):
        start, references = time.process_time(), []
        for number in range(steps // 10):
            if number % 100 == 0:
                references.append(reference())
            count, length = next(sizes)
            tokens = texts[:count, :length].clone()
            total += step(tokens, tokens[:, 0] % 4)  # not detached, as many programs forget to
        seconds, usual = (time.process_time() - start - sum(references)) / (steps // 10), statistics.mean(references)
        figures["time"].append(seconds / usual)
        figures["memory"].append(megabytes := resident_megabytes())
        print(
            f"  {tenth * (steps // 10):9,}  {megabytes:11.1f}  {seconds * 1e3:13.3f}  {usual * 1e3:12.3f}", flush=True
        )
    if not math.isfinite(total.item()):
        raise SystemExit(f"the loss under {mode} is {total.item()}")
    growth = {name: statistics.median(own[-3:]) / statistics.median(own[1:4]) for name, own in figures.items()}
    for name, ratio in growth.items():
        print(f"  {name}: {ratio:.3f} times the early figure, {'flat' if ratio <= MOST_GROWTH[name] else 'GROWING'}")
    return all(ratio <= MOST_GROWTH[name] for name, ratio in growth.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--modes", nargs="+", choices=MODES, default=MODES[:3], help="default: all but autobatch")
    parser.add_argument("--steps", type=positive, default=200_000, help="default: %(default)s")
    options = parser.parse_args()
    if options.steps < 10:
        parser.error("--steps must be 10 or more, since the run is reported in tenths")
    flat = []
    for mode in options.modes:
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            flat.append(process.submit(run, mode, options.steps).result())
    raise SystemExit(0 if all(flat) else 1)


if __name__ == "__main__":
    main()
