"""The search, on digits of its own."""

import numpy as np
import pytest

import danlu
from danlu._cli import digits

pytest.importorskip("optuna")


def test_it_prunes_some_trials_and_reports_the_best(run, tmp_path):
    labels = np.arange(40) % 2
    pixels = np.random.default_rng(0).integers(0, 5, (40, 64)) + 12 * (np.arange(64) // 32 == labels[:, None])
    np.savetxt(tmp_path / "digits.csv", np.column_stack([pixels, labels]), "%d", ",", "\r\n", encoding="utf-8-sig")
    printed = run("architecture_search", tmp_path / "digits.csv", "--trials=6", "--epochs=4", "--repeats=1")
    assert "pruned after" in printed
    assert "best on the test images: accuracy 100.00%" in printed


def test_its_baseline_is_the_demos_network_on_the_demos_split(example):
    search = example("architecture_search")
    _, (images, _) = search["hold_out"](search["read"](search["DIGITS"]))
    assert danlu.equal(images, digits.load_digits()[0][: digits.HELD_OUT])
    assert search["DEMO"]["lr"] == digits.LEARNING_RATE
    outputs = []
    for build in (digits.network, lambda: search["network"](search["DEMO"])):
        danlu.manual_seed(0)
        outputs.append(build()(images[:4]))
    danlu.testing.assert_close(*outputs)


def test_a_table_of_another_width_is_refused(run, tmp_path):
    (tmp_path / "digits.csv").write_text("1,2,3\n" * 20)
    with pytest.raises(SystemExit, match="each with 64 pixels"):
        run("architecture_search", tmp_path / "digits.csv")
