import errno
import json
import signal
import subprocess
import sys

import pytest
from support import noisy_run
from support.noisy_run import LOADERS, Augmented, Trip, train

import danlu
from danlu import nn, optim
from danlu.serialization import _zip_format


def interrupt():
    raise KeyboardInterrupt


def assert_same_bits(found, expected):
    danlu.testing.assert_close(found[0], expected[0], rtol=0, atol=0)
    assert found[1] == expected[1]


def test_a_run_that_is_killed_again_and_again_ends_with_the_same_bits(tmp_path):
    expected, folder = train(tmp_path / "whole"), tmp_path / "killed"
    for moment in ("on_step_end:3", "on_epoch_end:6", "save:10", "on_step_end:17"):
        killed = subprocess.run([sys.executable, noisy_run.__file__, folder, moment], timeout=300)
        assert killed.returncode == -signal.SIGKILL
        assert bool(list(folder.glob(".*.partial"))) == moment.startswith("save")
    assert_same_bits(train(folder, seed=1), expected)
    assert (folder / "history.csv").read_text() == (tmp_path / "whole" / "history.csv").read_text()


@pytest.mark.parametrize("loader", LOADERS)
def test_every_loader_resumes_at_its_place(tmp_path, loader):
    expected = train(tmp_path / "whole", loader)
    for seed, moment in enumerate(["on_step_end:1", "on_epoch_begin:6", "on_step_end:11"]):
        with pytest.raises(KeyboardInterrupt):
            train(tmp_path / "broken", loader, [Trip(moment, interrupt)], seed)
    assert_same_bits(train(tmp_path / "broken", loader, seed=9), expected)
    assert_same_bits(train(tmp_path / "broken", loader, seed=9), expected)


@pytest.mark.filterwarnings("ignore:Detected call")  # The first step overflows, and is skipped.
def test_accumulated_short_epochs_in_float16_resume_too(tmp_path):
    options = {"loader": "plain", "accumulate": 2, "steps_per_epoch": 2, "save_every": 1, "autocast": danlu.float16}
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "broken", callbacks=[Trip("on_step_end:4", interrupt)], **options)
    assert_same_bits(train(tmp_path / "broken", **options), train(tmp_path / "whole", **options))


def test_a_generator_starts_again_with_a_warning(tmp_path):
    def batches(taken):
        while True:
            taken.append(len(taken))
            yield danlu.randn(4, 4), danlu.arange(4) % 3

    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, batches([]), [Trip("on_step_end:3", interrupt)], steps_per_epoch=4)
    with pytest.warns(UserWarning, match="cannot be rewound, so step 3 gets its first batch"):
        train(tmp_path, batches(taken := []), steps_per_epoch=4)
    assert len(taken) == 10


def small(run, model=None, x=None, **options):
    danlu.manual_seed(0)
    model, x = model or nn.Sequential(nn.Linear(2, 2), nn.ReLU()), danlu.ones(8, 2) if x is None else x
    danlu.fit(model, lambda: zip(x.split(2), x.split(2), strict=True), run=run, progress=False, **options)
    return model


def test_a_nan_stops_the_run_before_it_reaches_the_weights(tmp_path):
    x, model = danlu.ones(8, 2), nn.Linear(2, 2)
    x[7] = danlu.nan
    with pytest.raises(FloatingPointError, match=r"NaN at step 4 \(epoch 1, batch 4\).*checkpoint, of step 2"):
        small(tmp_path, model, x, save_every=2)
    saved = danlu.load(tmp_path / "checkpoint.pt")
    assert (saved["step"], bool(model.weight.isfinite().all())) == (2, True)


def test_weights_that_a_finite_loss_spoilt_are_not_saved(tmp_path):
    with pytest.raises(FloatingPointError, match="weight is not finite after step 1"):
        small(tmp_path, nn.Linear(2, 2), loss=lambda output, _: (output * 0).sum().sqrt(), save_every=1)
    assert danlu.load(tmp_path / "checkpoint.pt")["model"]["weight"].isfinite().all()


def test_a_full_disk_loses_no_checkpoint(tmp_path, monkeypatch):
    def fill(file, *_):
        file.write(b"PK")
        raise OSError(errno.ENOSPC, "No space left on device")

    trip = Trip("on_step_end:8", lambda: monkeypatch.setattr(_zip_format, "write", fill))
    with pytest.raises(OSError, match=r"No space left on device\. The earlier checkpoint is intact"):
        train(tmp_path / "full", "plain", [trip])
    monkeypatch.undo()
    assert_same_bits(train(tmp_path / "full", "plain"), train(tmp_path / "whole", "plain"))


def test_a_run_is_replaced_only_when_asked_and_other_files_stay(tmp_path):
    small(tmp_path, epochs=2)
    (tmp_path / "notes.txt").write_text("mine")
    before = (tmp_path / "checkpoint.pt").read_bytes()
    with pytest.raises(FileExistsError, match="resume=True"):
        small(tmp_path)
    assert (tmp_path / "checkpoint.pt").read_bytes() == before
    small(tmp_path, overwrite=True)
    assert (danlu.load(tmp_path / "checkpoint.pt")["epoch"], (tmp_path / "notes.txt").read_text()) == (1, "mine")


def test_another_model_or_optimizer_is_refused_with_the_difference(tmp_path):
    model = small(tmp_path)
    with pytest.raises(ValueError, match="layer 1 was ReLU and is now Tanh"):
        small(tmp_path, nn.Sequential(nn.Linear(2, 2), nn.Tanh()), resume=True)
    with pytest.raises(ValueError, match=r"0.weight was float32 \(2, 2\) and is now float32 \(3, 2\)"):
        small(tmp_path, nn.Sequential(nn.Linear(2, 3), nn.ReLU()), resume=True)
    with pytest.raises(ValueError, match="the optimizer was Adam and is now SGD"):
        small(tmp_path, model, optimizer=optim.SGD(model.parameters()), resume=True)


def test_other_classes_are_refused_with_the_difference(tmp_path, monkeypatch):
    train(tmp_path, "plain", epochs=1)
    monkeypatch.setattr(Augmented, "classes", ("a", "b", "d"))
    with pytest.raises(ValueError, match="new classes 'd'; missing classes 'c'"):
        train(tmp_path, "plain")


def test_a_lazy_model_resumes_for_more_epochs(tmp_path):
    def lazy(name, epochs):
        return small(tmp_path / name, nn.Sequential(nn.LazyLinear(2)), epochs=epochs, resume=True).state_dict()

    lazy("parts", 1)
    danlu.testing.assert_close(lazy("parts", 2), lazy("whole", 2), rtol=0, atol=0)


def test_a_newer_format_and_a_foreign_folder_are_refused(tmp_path):
    (tmp_path / "model.pt").write_text("someone's")
    with pytest.raises(FileExistsError, match=r"not a run, and one would replace its model\.pt"):
        small(tmp_path, resume=True)
    (tmp_path / "run.json").write_text(json.dumps({"format": "danlu-run", "version": 2}))
    with pytest.raises(ValueError, match="format version 2, but this danlu reads 1"):
        small(tmp_path, resume=True)


def test_two_processes_cannot_train_in_one_folder(tmp_path):
    def intrude():
        command = [sys.executable, noisy_run.__file__, tmp_path, "on_step_end:0"]
        errors.append(subprocess.run(command, capture_output=True, text=True, timeout=300).stderr)

    errors = []
    small(tmp_path, callbacks=[Trip("on_step_end:1", intrude)])
    assert "another process is training in" in errors[0]
