"""The graph modes: whole steps, steps whose length keeps changing, and PointNet's memory beside PyTorch's.

steps    the models of networks.py in danlu's three modes: the steady step, and the first five together
lengths  a small transformer that never sees a length twice: the mean step in each mode
clouds   PointNet trained on clouds of 1,000 to 20,000 points, a new size each step: resident memory
"""

from __future__ import annotations

import argparse
import random
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from harness import Worker, command_line, hold, positive, take_turns

MODES = ("eager", "compile", "hybridize")


def in_mode(step: Callable, mode: str) -> Callable:
    import torch

    return step if mode == "eager" else getattr(torch, mode)(step)


def training_step(model, optimizer) -> Callable:
    import torch.nn.functional as F

    def step(x, target):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x).flatten(0, -2), target.flatten())
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def first_five(name: str, mode: str) -> float:
    """In a worker: hold a model's step, and return the seconds of its first five calls."""
    import networks
    import torch

    workload = networks.WORKLOADS[name]
    model = workload.model().train(workload.optimizer is not None)
    x = torch.randint(workload.vocabulary, workload.shape) if workload.vocabulary else torch.randn(workload.shape)
    with torch.no_grad():
        target = torch.zeros(model(x).shape[:-1], dtype=torch.long)
    if workload.optimizer is None:
        step = in_mode(torch.no_grad()(lambda x, _: model(x)), mode)
    else:
        step = in_mode(training_step(model, workload.optimizer(model.parameters())), mode)
    hold(lambda: step(x, target))
    start = time.perf_counter()
    for _ in range(5):
        step(x, target)
    return time.perf_counter() - start


def changing_lengths(mode: str) -> float:
    """In a worker: the mean seconds of a step over the lengths from 33 to 96, in a random order."""
    import networks
    import torch

    model = networks.transformer(512, 256, 4, 4, 512, True)
    step = in_mode(training_step(model, torch.optim.AdamW(model.parameters())), mode)
    times = []
    for length in [100, 100, *random.Random(0).sample(range(33, 97), 64)]:
        tokens = torch.randint(512, (8, length))
        start = time.perf_counter()
        step(tokens, tokens)
        times.append(time.perf_counter() - start)
    return statistics.mean(times[2:])


def resident_megabytes(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6


def train_on_clouds(mode: str, batch: int, steps: int) -> tuple[float, list[float], float]:
    """In a worker: the peak megabytes, those after each step, and the seconds of all steps."""
    import torch
    from torch import nn

    class Largest(nn.Module):
        def forward(self, x):
            return x.max(2).values

    layers = []
    for a, b in [(3, 64), (64, 64), (64, 64), (64, 128), (128, 1024)]:
        layers += [nn.Conv1d(a, b, 1), nn.BatchNorm1d(b), nn.ReLU()]
    layers.append(Largest())
    for a, b in [(1024, 512), (512, 256)]:
        layers += [nn.Linear(a, b), nn.BatchNorm1d(b), nn.ReLU()]
    model = nn.Sequential(*layers, nn.Dropout(0.3), nn.Linear(256, 40))
    step = in_mode(training_step(model, torch.optim.Adam(model.parameters())), mode)
    after, start = [], time.perf_counter()
    for points in random.Random(0).sample(range(1000, 20001), 19001)[:steps]:
        step(torch.randn(batch, 3, points), torch.randint(40, (batch,))).item()
        after.append(resident_megabytes("VmRSS"))
    return resident_megabytes("VmHWM"), after, time.perf_counter() - start


def compare_steps(options: argparse.Namespace) -> None:
    print(f"{'':15}", *[f"{mode + ' ms':>13}" for mode in MODES], " first five, s")
    with Worker("danlu", 1) as worker:
        names = options.names or worker.call("networks.names")
    for name in names:
        with ExitStack() as stack:
            workers = [stack.enter_context(Worker("danlu", options.threads)) for _ in MODES]
            starts = [worker.call("graphs.first_five", name, mode) for worker, mode in zip(workers, MODES, strict=True)]
            times = take_turns(workers, options.rounds, 0.3)
        print(f"{name:15}", *[f"{own * 1e3:13.3f}" for own in times], *[f"{start:6.2f}" for start in starts])


def compare_lengths(options: argparse.Namespace) -> None:
    for mode in MODES:
        with Worker("danlu", options.threads) as worker:
            print(f"{mode:10} {worker.call('graphs.changing_lengths', mode) * 1e3:7.1f} ms a step")


def compare_clouds(options: argparse.Namespace) -> None:
    # PyTorch's peak over the first fifth of the steps cannot be above that over all, and takes a fifth of the time.
    for library, mode, steps in (("danlu", "compile", options.steps), ("torch", "eager", options.steps // 5 + 1)):
        with Worker(library, options.threads) as worker:
            peak, after, seconds = worker.call("graphs.train_on_clouds", mode, options.batch, steps)
        late = after[len(after) // 5 :]
        spread = f"{min(late):.0f} to {max(late):.0f} MB over the last {len(late)} steps"
        print(f"{library:6} peak {peak:5.0f} MB; {spread}; {seconds / steps * 1e3:.0f} ms a step")


def main() -> None:
    comparisons = {"steps": compare_steps, "lengths": compare_lengths, "clouds": compare_clouds}
    parser = command_line(__doc__, rounds=3)
    parser.add_argument("what", choices=list(comparisons))
    parser.add_argument("names", nargs="*", metavar="model", help="for steps (default: all)")
    parser.add_argument("--batch", type=positive, default=2, help="clouds in a step (default: %(default)s)")
    parser.add_argument("--steps", type=positive, default=500, help="for clouds (default: %(default)s)")
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    comparisons[options.what](options)


if __name__ == "__main__":
    main()
