"""The Tree-LSTM example, on a treebank of its own."""

import runpy
import sys
from pathlib import Path

import pytest

SCRIPT = str(Path(__file__).parents[2] / "examples/tree_lstm.py")
TREES = ["(4 (2 It) (4 shines))", "(0 (2 It) (0 (0 bores) (2 2\xa01/2)))", "(1 (2 (2 not) (2 that)) (3 good))"]


def run(folder, text, monkeypatch, *options):
    for name in ("train", "dev", "test"):
        (folder / f"{name}.txt").write_bytes(text.encode("utf-8-sig"))
    monkeypatch.setattr(sys, "argv", [SCRIPT, str(folder), *options])
    runpy.run_path(SCRIPT, run_name="__main__")


def test_it_learns_a_tiny_treebank(tmp_path, monkeypatch, capsys):
    run(tmp_path, "\r\n".join(TREES * 6) + "\r\n\r\n", monkeypatch, "--width=16", "--batch-size=3", "--epochs=5")
    assert capsys.readouterr().out.endswith("test accuracy at the root: 100.0%\n")


@pytest.mark.parametrize("line", ["(2 (2 a) (2 b)", "(7 a)", "(2 (2 a))"])
def test_a_broken_tree_is_named_by_its_line(line, tmp_path, monkeypatch):
    with pytest.raises(SystemExit, match=r"train.txt, line 2: a "):
        run(tmp_path, f"{TREES[0]}\n{line}\n", monkeypatch)
