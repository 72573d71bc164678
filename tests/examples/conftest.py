import pickle
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def example():
    """The names that an example defines."""
    return lambda name: runpy.run_path(str(EXAMPLES / f"{name}.py"))


@pytest.fixture
def run(monkeypatch, capsys):
    """Runs an example as a script, and returns what it prints."""

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.fixture
def cifar(tmp_path):
    """A folder in CIFAR-10's layout, with noisy images that are red or green."""
    folder, random = tmp_path / "cifar-10-batches-py", np.random.default_rng(0)
    folder.mkdir()
    (folder / "batches.meta").write_bytes(pickle.dumps({"label_names": ["red", "green"]}))
    for name in ("test_batch", *(f"data_batch_{number}" for number in range(1, 6))):
        images = random.integers(0, 100, (8, 3, 1024), np.uint8)
        images[0::2, 0] += 150
        images[1::2, 1] += 150
        (folder / name).write_bytes(pickle.dumps({"data": images.reshape(8, -1), "labels": [0, 1] * 4}))
    return tmp_path
