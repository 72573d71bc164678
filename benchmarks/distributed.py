"""Training in several processes, with one thread each.

resnet18  Images a second with one and two ranks, in danlu and in PyTorch on gloo; each rank has a batch of 32. "apart"
          is two processes that exchange nothing: what this machine's second core is worth. The best round counts.
table     The click model of examples/ with 20 million rows of 32 floats on four ranks: memory, bytes and times.
"""

from __future__ import annotations

import argparse
import json
import os
import runpy
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness import HANDICAPS, THREAD_SETTINGS, positive
from models import peak_megabytes

WIDTH, EXAMPLES = 32, 1024  # of the table, and in each rank's batch


def job(library: str, ranks: int, *call: object) -> list[Any]:
    """What a function of this file returns on each rank. Both libraries are started alike, with a core for a rank."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    environment = {name: value for name, value in os.environ.items() if name not in HANDICAPS}
    environment |= dict.fromkeys(THREAD_SETTINGS, "1")
    environment |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": str(ranks)}
    command = [sys.executable, *(["-m", "danlu", "run"] if library == "danlu" else []), __file__, json.dumps(call)]
    processes = [
        subprocess.Popen(command, env=environment | {"RANK": str(rank), "BENCHMARK_RANK": "1"}, stdout=subprocess.PIPE)
        for rank in range(ranks)
    ]
    try:
        outputs = [process.communicate(timeout=1200)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    if any(process.returncode for process in processes):
        sys.exit(f"a rank of {library} has failed")
    return [json.loads(output.splitlines()[-1]) for output in outputs]


def mean_seconds(step: Callable[[], object], count: int) -> float:
    """The time of a step until the last rank has made it."""
    import torch.distributed as dist

    dist.barrier()
    start = time.perf_counter()
    for _ in range(count):
        step()
    dist.barrier()
    return (time.perf_counter() - start) / count


def train_resnet18(together: bool, steps: int) -> float:
    import torch
    from networks import WORKLOADS

    workload = WORKLOADS["resnet18"]
    model = torch.nn.parallel.DistributedDataParallel(workload.model()) if together else workload.model()
    optimizer, images = workload.optimizer(model.parameters()), torch.randn(workload.shape)
    labels = torch.randint(10, workload.shape[:1])

    def step() -> None:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()

    mean_seconds(step, 2)
    return len(images) / mean_seconds(step, steps)


def compare_resnet18(options: argparse.Namespace) -> None:
    teams = {"1 rank": (1, False), "2 apart": (2, False), "2 ranks": (2, True)}
    best = {(library, team): 0.0 for library in ("danlu", "torch") for team in teams}
    for _ in range(options.rounds):
        for library, team in best:
            ranks, together = teams[team]
            rate = sum(job(library, ranks, "train_resnet18", together, options.steps))
            best[library, team] = max(best[library, team], rate)
    print(f"{'resnet18, images/s':18}", *[f"{team:>8}" for team in teams], " 2 ranks / 1 rank")
    for library in ("danlu", "torch"):
        rates = [best[library, team] for team in teams]
        print(f"{library:18}", *[f"{rate:8.1f}" for rate in rates], f"{rates[2] / rates[0]:17.2f}")
    print(f"danlu's two ranks are {best['danlu', '2 ranks'] / best['torch', '2 ranks']:.2f}x PyTorch's")


def train_table(rows: int, steps: int) -> dict[str, float]:
    import danlu
    import danlu.distributed as dist
    from danlu.distributed.optim import ZeroRedundancyOptimizer

    example, bare = runpy.run_path(str(Path(__file__).parent.parent / "examples" / "click_model.py")), peak_megabytes()
    net = example["ClickModel"](rows, WIDTH)
    model, size = danlu.nn.parallel.DistributedDataParallel(net), dist.get_world_size()
    sparse = danlu.optim.Adagrad(net.table.parameters(), lr=0.05, eps=1e-6)
    dense = ZeroRedundancyOptimizer(net.top.parameters(), danlu.optim.Adam, lr=3e-3)
    batches = [example["examples"](step, EXAMPLES * size, rows) for step in range(steps)]
    distinct, losses = sum(len(ids.unique()) for ids, _ in batches) / steps, []

    def step() -> None:
        ids, clicks = batches[len(losses)]
        loss = danlu.nn.functional.binary_cross_entropy_with_logits(model(ids), clicks)
        model.zero_grad()
        loss.backward()
        sparse.step()
        dense.step()
        losses.append(loss.item())

    start = time.process_time()
    seconds = mean_seconds(step, steps)
    return {
        "rows": len(net.table.weight),
        "table and state MB": 2 * net.table.weight.nbytes / 1e6,
        "peak MB": peak_megabytes(),
        "of that at start": bare,
        "distinct rows a step": distinct,
        "row kB a step": distinct * (8 + 2 * WIDTH * 4) / 1e3,  # its number and its gradient go, and the row comes
        "dense kB": sum(p.nbytes for p in net.top.parameters()) / 1e3,
        "ms a step": seconds * 1e3,
        "CPU ms a step": (time.process_time() - start) / steps * 1e3,
        "first loss": losses[0],
        "last loss": losses[-1],
    }


def show_table(options: argparse.Namespace) -> None:
    reports = job("danlu", 4, "train_table", options.rows, 20 * options.steps)
    print(f"{options.rows:,} rows of {WIDTH} floats with Adagrad: {options.rows * WIDTH * 8 / 1e6:,.0f} MB in all")
    print(f"{'':22}", *[f"{f'rank {rank}':>12}" for rank in range(len(reports))])
    for name in reports[0]:
        print(f"{name:22}", *[f"{report[name]:12,.{3 if 'loss' in name else 0}f}" for report in reports])


def serve_as_rank() -> None:
    if hasattr(os, "sched_setaffinity") and len(cores := sorted(os.sched_getaffinity(0))) >= int(
        os.environ["WORLD_SIZE"]
    ):
        os.sched_setaffinity(0, [cores[int(os.environ["RANK"])]])
    import torch.distributed as dist

    function, *arguments = json.loads(sys.argv[1])
    dist.init_process_group("gloo")
    print(json.dumps(globals()[function](*arguments)), flush=True)
    dist.destroy_process_group()


def main() -> None:
    cases = {"resnet18": compare_resnet18, "table": show_table}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case", nargs="?", choices=list(cases), help="default: both")
    parser.add_argument("--rounds", type=positive, default=3, help="default: %(default)s")
    parser.add_argument("--steps", type=positive, default=6, help="in a round; 20 times as many for the table")
    parser.add_argument("--rows", type=positive, default=20_000_000, help="default: %(default)s")
    options = parser.parse_args()
    for name, case in cases.items():
        if options.case in (None, name):
            case(options)


if __name__ == "__main__":
    serve_as_rank() if "BENCHMARK_RANK" in os.environ else main()
