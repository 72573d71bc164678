import csv
import json
import re
import shutil

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import danlu
from danlu import nn
from danlu._cli import main
from danlu.training._classifier import load_classifier, training
from danlu.training._classifier.pictures import read_picture
from danlu.vision.models import _api

CLASSES = {"=1+1": (220, 30, 30), "<b>丹\x1b[31m": (30, 30, 220)}
QUICK = ["--model", "tiny", "--size", "8", "--lr", "0.05"]


def tiny(weights=None, num_classes=5):
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, num_classes)
    model = nn.Sequential(*layers)
    if weights:
        model.load_state_dict(danlu.load(weights))
    return model


@pytest.fixture(autouse=True)
def small_model(monkeypatch):
    monkeypatch.setattr(tiny, "__module__", "danlu.vision.models.tiny")
    monkeypatch.setitem(_api._BUILDERS, "tiny", tiny)


@pytest.fixture
def folder(tmp_path):
    noise = np.random.default_rng(0)
    for name, colour in CLASSES.items():
        (tmp_path / "pictures" / name).mkdir(parents=True)
        for index in range(10):
            pixels = np.uint8(colour + noise.integers(-30, 30, (12, 16, 3)))
            Image.fromarray(pixels).save(tmp_path / "pictures" / name / f"{index}.PNG")
    return tmp_path / "pictures"


def call(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)))
    assert result.exception is None or isinstance(result.exception, SystemExit), result.exception
    assert "\x1b" not in result.output
    return result


def train(folder, *options, out="run"):
    return call("train", folder, "--out", folder.parent / out, *QUICK, "--no-pretrained", *options)


def test_an_untidy_folder_becomes_a_classifier_with_a_report(folder):
    red, blue = (folder / name for name in CLASSES)
    (red / "<i>cut.jpg").write_bytes(b"\xff\xd8\xff")
    (red / "._0.png").write_bytes(b"")
    (red / "notes.txt").write_text("")
    (red / "loop").symlink_to(folder)
    (folder / "empty").mkdir()
    for thumbnails in (folder / "@eaDir", folder / "$RECYCLE.BIN", red / "@eaDir"):
        shutil.copytree(blue, thumbnails)
    result, run = train(folder, "--epochs", 4), folder.parent / "run"
    assert (result.exit_code, result.stdout.startswith("Validation accuracy 100.0%")) == (0, True)
    assert re.findall(r"Skipped: \S*/(\S+)", result.stderr) == ["<i>cut.jpg", "empty"]
    page = (run / "report.html").read_text("utf-8")
    assert ("&lt;b&gt;丹\\x1b[31m" in page, "&lt;i&gt;cut" in page, "<i>" in page, "http:" in page) == (1, 1, 0, 0)
    rows = list(csv.DictReader((run / "validation.csv").read_text("utf-8").splitlines()))
    assert {row["predicted"] for row in rows} == {"'=1+1", blue.name}

    result = call(
        "predict", run, red / "0.PNG", red / "absent.png", red / "<i>cut.jpg", folder / rows[0]["path"], "--json"
    )
    answers = [json.loads(line) for line in result.stdout.splitlines()]
    assert [(answer["path"], answer["label"]) for answer in answers[:1]] == [(str(red / "0.PNG"), red.name)]
    assert (answers[1]["label"], answers[1]["probability"]) == (
        blue.name,
        pytest.approx(float(rows[0]["probability"]), 1e-4),
    )
    assert (result.exit_code, len(result.stderr.splitlines())) == (1, 2)
    assert call("predict", run, blue / "0.PNG").stdout.split("\t")[1] == "<b>丹\\x1b[31m"


def test_the_worst_mistakes_are_shown_inside_the_page(folder):
    for path in folder.glob("*/*"):
        Image.new("RGB", (9, 9)).save(path)
    train(folder, "--epochs", 1)
    assert (folder.parent / "run" / "report.html").read_text("utf-8").count('src="data:image/jpeg;base64,') == 2


def test_the_same_command_resumes_with_the_same_bits_and_then_changes_nothing(folder, monkeypatch):
    def interrupt(self, state):
        if state.step == 6:
            raise KeyboardInterrupt

    train(folder, "--epochs", 3, out="whole")
    with monkeypatch.context() as patch:
        patch.setattr(training._Keeper, "on_step_end", interrupt)
        assert train(folder, "--epochs", 3).exit_code == 130
    assert "Resuming" in call("train", folder, "--out", folder.parent / "run").stderr
    assert "has finished epoch 3" in train(folder).stderr
    found, expected = (load_classifier(folder.parent / name).model.state_dict() for name in ("run", "whole"))
    danlu.testing.assert_close(found, expected, rtol=0, atol=0)
    assert "epoch 4/4" in train(folder, "--epochs", 4).stderr


def test_resuming_something_else_is_refused_with_the_difference(folder):
    train(folder, "--epochs", 1)
    before = (folder.parent / "run" / "checkpoint.pt").read_bytes()
    assert "model was tiny and is now resnet18" in train(folder, "--model", "ResNet18").stderr
    shutil.copytree(folder / "=1+1", folder / "more")
    result = train(folder)
    assert (result.exit_code, "new classes 'more'" in result.stderr) == (1, True)
    assert (folder.parent / "run" / "checkpoint.pt").read_bytes() == before
    assert train(folder, "--epochs", 1, "--overwrite").exit_code == 0
    assert len(load_classifier(folder.parent / "run").classes) == 3


def test_fine_tuning_starts_from_the_weights_with_a_new_last_layer(folder, tmp_path):
    danlu.save((source := tiny()).state_dict(), tmp_path / "tiny.pt")
    options = ["--weights", tmp_path / "tiny.pt", "--lr", 1e-9, "--epochs", 1]
    assert call("train", folder, "--out", tmp_path / "run", *QUICK, *options).exit_code == 0
    model = load_classifier(tmp_path / "run").model
    danlu.testing.assert_close(model[0].weight, source[0].weight)
    assert (model[4].weight.shape, model.training) == ((2, 4), False)


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        ([], "no class with a readable image"),
        (["a.png"], "no class with a readable image"),
        (["cats/a.png", "cats/b.png"], "only the class 'cats'"),
        (["cats/a.png", "dogs/a.png"], "one image for each class"),
        (["train/cats/a.png", "train/dogs/a.png", "val/cats/a.png"], "splits rather than classes"),
    ],
)
def test_a_folder_that_cannot_be_learnt_gets_one_sentence(tmp_path, paths, message):
    (folder := tmp_path / "pictures").mkdir()
    for path in paths:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8)).save(folder / path)
    result = train(folder)
    assert (result.exit_code, message in result.stderr, result.output.count("\n")) == (1, True, 1)
    assert not (tmp_path / "run").exists()


def test_a_run_that_cannot_be_used_gets_one_sentence(folder):
    run = folder.parent / "run"
    assert "Did you mean resnet18" in train(folder, "--model", "resnet1").stderr
    assert "is not a run" in call("predict", folder, "a.png").stderr
    train(folder, "--epochs", 1)
    (run / "model.pt").write_bytes((run / "model.pt").read_bytes()[:200])
    result = call("predict", run, "a.png")
    assert (result.exit_code, "is cut short" in result.stderr, result.output.count("\n")) == (1, True, 1)


def test_a_class_is_not_taken_for_the_run(folder):
    result = call("train", folder, "--out", folder / "=1+1", *QUICK, "--no-pretrained")
    assert (result.exit_code, "cannot be the run" in result.stderr) == (1, True)


def test_a_model_that_has_diverged_gives_no_answer(folder):
    train(folder, "--epochs", 1)
    weights = danlu.load(path := folder.parent / "run" / "model.pt")
    danlu.save(weights | {"4.bias": danlu.full((2,), danlu.nan)}, path)
    result = call("predict", path.parent, folder / "=1+1" / "0.PNG", "--json")
    assert (result.exit_code, result.stdout, "not finite" in result.stderr) == (1, "", True)


def test_weights_that_an_epochs_last_step_spoilt_are_not_kept(folder):
    result = train(folder, "--lr", "inf", "--batch-size", 16)
    assert "is not finite after step 1" in result.stderr and not (folder.parent / "run" / "model.pt").exists()


def test_weights_of_another_model_get_one_line(folder, tmp_path):
    danlu.save({f"layer{n}.weight": danlu.ones(1) for n in range(200)}, tmp_path / "other.pt")
    result = call("train", folder, "--out", tmp_path / "run", *QUICK, "--weights", tmp_path / "other.pt")
    assert (result.exit_code, "\\n" in result.stderr, len(result.stderr) < 900) == (1, False, True)


def test_a_picture_is_read_as_a_person_sees_it(tmp_path):
    (exif := Image.Exif())[0x0112] = 6
    for name in ("turned.jpg", "turned.png", "turned.tif"):
        Image.new("RGB", (4, 2)).save(tmp_path / name, exif=exif)
        assert read_picture(tmp_path / name).size == (2, 4)
    Image.new("RGBA", (1, 1)).save(tmp_path / "clear.png")
    Image.fromarray(np.full((1, 1), 0x8000, np.uint16)).save(tmp_path / "deep.png")
    assert [read_picture(tmp_path / name).getpixel((0, 0)) for name in ("clear.png", "deep.png")] == [
        (255,) * 3,
        (128,) * 3,
    ]
