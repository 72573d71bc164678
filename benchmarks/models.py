"""Whole training or inference steps of the models in networks.py, in danlu and PyTorch side by side.

Every measurement has a fresh process. A time is the median step of the best burst, a ratio is PyTorch's time over
danlu's, and memory is the process's peak resident size, the library included.
"""

from __future__ import annotations

import argparse
import math
import resource
import statistics
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from harness import Worker, add_isa_option, command_line, take_turns

LIBRARIES = ("danlu", "torch")
BURST_SECONDS = 0.7


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


@contextmanager
def running(name: str, isa: str | None, setups: Sequence[tuple[str, int, bool]]) -> Iterator[list[Worker]]:
    """A warm worker for each (library, threads, autocast), once their first losses agree."""
    with ExitStack() as stack:
        workers, losses = [], []
        for library, threads, autocast in setups:
            workers.append(worker := stack.enter_context(Worker(library, threads, isa)))
            losses.append(worker.call("networks.prepare", name, autocast))
            worker.call("harness.burst", 0, 2)
        tolerance = 2e-2 if any(autocast for *_, autocast in setups) else 1e-3
        if not all(math.isclose(loss, losses[0], rel_tol=tolerance) for loss in losses):
            sys.exit(f"{name}: the first losses differ: {losses}")
        yield workers


def compare(names: Sequence[str], options: argparse.Namespace) -> None:
    print(f"{'':15} {'danlu ms':>10} {'PyTorch ms':>10} {'ratio':>6} {'danlu MB':>9} {'PyTorch MB':>10}")
    ratios = []
    for name in names:
        with running(name, options.isa, [(library, options.threads, False) for library in LIBRARIES]) as workers:
            ours, theirs = take_turns(workers, options.rounds, BURST_SECONDS)
            own, other = (worker.call("models.peak_megabytes") for worker in workers)
        ratios.append(theirs / ours)
        print(f"{name:15} {ours * 1e3:10.2f} {theirs * 1e3:10.2f} {ratios[-1]:6.2f} {own:9.0f} {other:10.0f}")
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}x, worst {min(ratios):.2f}x")


def multiplies_bfloat16() -> bool:
    """In danlu's worker: whether the CPU has dot products of bfloat16."""
    from danlu._native import convolution

    return convolution.multiplies_pairs


def compare_autocast(names: Sequence[str], options: argparse.Namespace) -> None:
    with Worker("danlu", 1, options.isa) as worker:  # Without those instructions, PyTorch's bfloat16 takes minutes.
        libraries = LIBRARIES if worker.call("models.multiplies_bfloat16") else LIBRARIES[:1]
    columns = [f"{library} {kind}" for library in libraries for kind in ("f32", "bf16")]
    print(f"{'ms':15}", *[f"{column:>12}" for column in columns], " danlu's bf16 against the others")
    setups = [(library, options.threads, autocast) for library in libraries for autocast in (False, True)]
    for name in names:
        with running(name, options.isa, setups) as workers:
            times = take_turns(workers, options.rounds, BURST_SECONDS)
        ratios = [f"{other / times[1]:6.2f}" for other in (times[0], *times[2:])]
        print(f"{name:15}", *[f"{own * 1e3:12.2f}" for own in times], *ratios)


def throughput(workers: Sequence[Worker]) -> float:
    """Steps per second of all these workers, running at once. Unlike a median, this counts every stall."""
    for worker in workers:
        worker.start("harness.burst", 3 * BURST_SECONDS, 3)
    return sum(1 / statistics.mean(worker.finish()) for worker in workers)


def compare_scaling(names: Sequence[str], options: argparse.Namespace) -> None:
    cores = options.threads
    teams = [[1], [cores], [4 * cores], [cores, cores]]
    columns = ["1 thread", f"{cores} threads", f"{4 * cores} threads", f"2 processes of {cores}"]
    print(f"{'steps/s':21}", *[f"{column:>16}" for column in columns], " speed-up  crowded / best")
    for name in names:
        for library in LIBRARIES:
            with ExitStack() as stack:
                setups = [[(library, threads, False) for threads in team] for team in teams]
                started = [stack.enter_context(running(name, options.isa, own)) for own in setups]
                turns = [[throughput(team) for team in started] for _ in range(options.rounds)]
            rates = [max(own) for own in zip(*turns, strict=True)]
            summary = f"{rates[1] / rates[0]:9.2f} {min(rates[2:]) / max(rates):15.2f}"
            print(f"{name:15} {library:5}", *[f"{rate:16.2f}" for rate in rates], summary)


def main() -> None:
    parser = command_line(__doc__, rounds=3)
    parser.add_argument("names", nargs="*", metavar="model", help="default: all, or resnet18 and gpt for --scaling")
    add_isa_option(parser)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--autocast", action="store_true", help="bfloat16 beside float32")
    mode.add_argument("--scaling", action="store_true", help="one thread, --threads, four times that, two processes")
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    with Worker("danlu", options.threads, options.isa) as ours, Worker("torch", options.threads, options.isa) as theirs:
        known = ours.call("networks.names")
        if unknown := [name for name in options.names if name not in known]:
            parser.error(f"no model is named {unknown[0]!r}; choose from {', '.join(known)}")
        print(ours.call("harness.describe"), theirs.call("harness.describe"), sep="; ")
    if options.scaling:
        compare_scaling(options.names or ["resnet18", "gpt"], options)
    else:
        (compare_autocast if options.autocast else compare)(options.names or known, options)


if __name__ == "__main__":
    main()
