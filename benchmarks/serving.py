"""`danlu serve` with and without batching: an MLP of four layers of 2,048, and 32 clients that send a row at a time.

    python benchmarks/serving.py [--requests 100000] [--threads 1]

The batching server takes all `--requests`, and its memory is read on the way. The other runs for a few seconds.
Every answer is compared with the model's own for that row. The clients share one process, and the server's machine.
"""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import danlu
from danlu import nn

WIDTH, LAYERS, CLIENTS, ROWS = 2048, 4, 32, 256
UNBATCHED_REQUESTS, READINGS = 1000, 10


def message(row: np.ndarray) -> bytes:
    tensor = {"name": "x", "datatype": "FP32", "shape": [1, WIDTH], "parameters": {"binary_data_size": row.nbytes}}
    header = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}}).encode()
    lengths = f"Content-Length: {len(header) + row.nbytes}\r\nInference-Header-Content-Length: {len(header)}"
    return (
        f"POST /v2/models/mlp/infer HTTP/1.1\r\nHost: localhost\r\n{lengths}\r\n\r\n".encode() + header + row.tobytes()
    )


async def load(port: int, messages: list[bytes], answers: np.ndarray, count: int) -> list[float]:
    """Sends `count` requests, and returns the seconds of each one that was answered rightly."""
    numbers, seconds, tolerance = iter(range(count)), [], 1e-3 * np.abs(answers).max()

    async def client() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for number in numbers:
            started = time.perf_counter()
            writer.write(messages[number % ROWS])
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(re.search(rb"\ncontent-length: (\d+)", head)[1]))
            if head.startswith(b"HTTP/1.1 200"):
                error = np.frombuffer(body[-4 * WIDTH :], np.float32) - answers[number % ROWS]
                if np.abs(error).max() <= tolerance:
                    seconds.append(time.perf_counter() - started)
        writer.close()

    await asyncio.gather(*[client() for _ in range(CLIENTS)])
    return seconds


@contextlib.contextmanager
def server(path: Path, max_batch: int, threads: int | None) -> Iterator[int]:
    command = [sys.executable, "-m", "danlu", "serve", str(path), "--port", "0", "--max-batch", str(max_batch)]
    environment = os.environ | ({"OMP_NUM_THREADS": str(threads)} if threads else {})
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            yield int(process.stdout.readline().rpartition(":")[2])
        finally:
            process.terminate()


def metric(port: int, name: str) -> float:
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://127.0.0.1:{port}/metrics") as page:
        found = re.search(rf"^{name}\S* (\S+)", page.read().decode(), re.MULTILINE)
    return float(found[1]) if found else float("nan")  # Only Linux reports the memory.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--requests", type=int, default=100_000)
    parser.add_argument("--threads", type=int, help="of the server's model; by default, one for each core")
    arguments = parser.parse_args()

    danlu.manual_seed(0)
    model = nn.Sequential(*[layer for _ in range(LAYERS) for layer in (nn.Linear(WIDTH, WIDTH), nn.ReLU())][:-1])
    rows = danlu.randn(ROWS, WIDTH)
    messages, answers = [message(row) for row in rows.numpy()], model(rows).detach().numpy()
    rates, lost = [], 0
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "mlp.onnx"
        danlu.onnx.export(model, (rows,), path, input_names=["x"], dynamic_axes={"x": {0: "batch"}})
        for max_batch, count in ((1, min(UNBATCHED_REQUESTS, arguments.requests)), (CLIENTS, arguments.requests)):
            with server(path, max_batch, arguments.threads) as port:
                asyncio.run(load(port, messages, answers, 4 * CLIENTS))
                seconds, memory, elapsed, share = [], [], 0.0, -(-count // READINGS)
                for _ in range(READINGS):
                    started = time.perf_counter()
                    seconds += asyncio.run(load(port, messages, answers, share))
                    elapsed += time.perf_counter() - started
                    memory.append(metric(port, "process_resident_memory_bytes") / 1e6)
                batch = metric(port, "danlu_batch_requests_sum") / metric(port, "danlu_batch_requests_count")
            rates.append(len(seconds) / elapsed)
            lost += READINGS * share - len(seconds)
            median, slow = 1000 * np.percentile(seconds, [50, 99])
            print(
                f"--max-batch {max_batch:2}: {rates[-1]:6.0f} requests/s over {len(seconds):,}, "
                f"{batch:.1f} in a batch, "
                f"median {median:.1f} ms, 99% within {slow:.1f} ms"
            )
    print(f"Batching gives {rates[1] / rates[0]:.1f} times the throughput. Lost or wrong answers: {lost}.")
    print(f"Resident MB after each {share:,} requests:", *[f"{size:.0f}" for size in memory])
    sys.exit(1 if lost else 0)


if __name__ == "__main__":
    main()
