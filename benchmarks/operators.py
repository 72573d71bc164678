"""A sweep of operator shapes from real networks, in danlu and PyTorch side by side.

Each case in `cases/` is checked against PyTorch's result and then timed. In a round each library runs a short burst,
whose time is that of its median call. A ratio is PyTorch's time over danlu's, and the round with the median ratio is
shown. A name that ends in `+backward` includes the gradients of all inputs.
"""

from __future__ import annotations

import re
import statistics
import sys

import numpy as np
from harness import Worker, WorkerError, add_isa_option, command_line, turns

BURST_SECONDS = 0.012
FLOOR = 0.8  # no case should be below this ratio

Sample = tuple[tuple[int, ...], np.ndarray, float]  # a result's shape, some of its values, and their relative tolerance


def disagreement(ours: list[Sample], theirs: list[Sample]) -> str | None:
    if [shape for shape, *_ in ours] != [shape for shape, *_ in theirs]:
        return f"shapes {[shape for shape, *_ in ours]}, but PyTorch has {[shape for shape, *_ in theirs]}"
    for number, ((_, found, tolerance), (_, due, _)) in enumerate(zip(ours, theirs, strict=True)):
        differing = found != due  # equal infinities have no difference
        error, size = np.linalg.norm(found[differing] - due[differing]), np.linalg.norm(due[np.isfinite(due)])
        if not error <= tolerance * size:
            return f"result {number} is off by {error:.3g} in a norm of {size:.3g}"
    return None


def summarise(ratios: dict[str, float]) -> None:
    ahead, below = sum(r > 1 for r in ratios.values()), sum(r < FLOOR for r in ratios.values())
    mean = statistics.geometric_mean(ratios.values())
    print(f"\n{ahead} of {len(ratios)} ahead ({ahead / len(ratios):.0%}), {below} under {FLOOR}x")
    print(f"geometric mean {mean:.2f}x; the worst:")
    for name in sorted(ratios, key=ratios.__getitem__)[:10]:
        print(f"  {ratios[name]:5.2f}x  {name}")


def main() -> None:
    parser = command_line(__doc__, rounds=7)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression that names must contain")
    parser.add_argument("--busy", action="store_true", help="on a busy machine: one thread, and CPU time")
    add_isa_option(parser)
    options = parser.parse_args()
    try:
        pattern = re.compile(options.pattern)
    except re.error as error:
        parser.error(f"{options.pattern!r} is no regular expression: {error}")

    ratios, failures, threads = {}, {}, 1 if options.busy else options.threads
    with Worker("danlu", threads, options.isa) as ours, Worker("torch", threads, options.isa) as theirs:
        workers = [ours, theirs]
        names = list(filter(pattern.search, ours.call("cases.names")))
        if not names:
            parser.error(f"no case matches {options.pattern!r}")
        print(*[worker.call("harness.describe") for worker in workers], sep="; ")
        print(f"{'case':76} {'danlu us':>10} {'PyTorch us':>10}  ratio")
        for name in names:
            try:
                failure = disagreement(*[worker.call("cases.prepare", name) for worker in workers])
            except WorkerError as error:
                failure = str(error)
            if failure:
                failures[name] = failure
                continue
            rounds = sorted(turns(workers, options.rounds, BURST_SECONDS, options.busy), key=lambda t: t[1] / t[0])
            own, other = rounds[(len(rounds) - 1) // 2]
            ratios[name] = other / own
            print(f"{name:76} {own * 1e6:10.1f} {other * 1e6:10.1f} {other / own:6.2f}", flush=True)
    if ratios:
        summarise(ratios)
    if failures:
        sys.exit("\n".join(f"FAILED {name}: {failure}" for name, failure in failures.items()))


if __name__ == "__main__":
    main()
