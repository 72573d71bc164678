"""Files that an earlier danlu wrote still open. When one of these fails, mend the code: a sample never changes."""

import json
import pickle
import shutil

import numpy as np
import pytest
from PIL import Image
from support import stored_samples as samples
from support.stored_samples import SAMPLES, answers, plain

import danlu
from danlu import nn, optim


def expected(name):
    return json.loads((SAMPLES / name / "expected.json").read_bytes())


def assert_close(found, stored, tolerance=1e-5):
    """Computed values may differ by rounding, since the sample may come from another instruction set."""
    np.testing.assert_allclose(found, stored, rtol=tolerance, atol=tolerance)


@pytest.fixture(autouse=True)
def another_seed():
    with danlu.random.fork_rng():
        danlu.manual_seed(99)
        yield


def test_every_maker_has_its_sample():
    assert {folder.name for folder in SAMPLES.iterdir()} == set(samples.MAKERS)


@pytest.mark.parametrize(("file", "mmap"), [("zip.pt", False), ("zip.pt", True), ("legacy.pt", False)])
def test_a_checkpoint_holds_its_values_and_training_goes_on_from_it(file, mmap):
    state, stored = danlu.load(SAMPLES / "checkpoint" / file, mmap=mmap), expected("checkpoint")
    assert plain(state) == stored["contents"]
    base, transposed, part = state["views"]
    base[1, 2] = 5
    assert transposed[2, 1] == part[0, 1] == 5
    parts = samples.trainee()
    for name, member in parts.items():
        member.load_state_dict(state[name])
    assert_close(samples.weights_after_two_steps(**parts), stored["later"])


def test_a_safetensors_file_holds_its_values():
    assert plain(danlu.load(SAMPLES / "safetensors/model.safetensors")) == expected("safetensors")


def test_a_generator_goes_on_from_its_state():
    danlu.set_rng_state(danlu.tensor(np.fromfile(SAMPLES / "generator/state.bin", np.uint8)))
    (normal, *exact), (stored_normal, *stored) = samples.draws(), expected("generator")
    assert exact == stored
    assert_close(normal, stored_normal)


@pytest.mark.parametrize("file", ["saved.pt", "pickled.pkl"])
def test_whole_modules_give_their_answers_and_train(file):
    path, stored = SAMPLES / "modules" / file, expected("modules")
    whole = danlu.load(path, weights_only=False) if file == "saved.pt" else pickle.loads(path.read_bytes())
    assert plain([module.state_dict() for module in whole]) == stored["states"]
    for module, shape, answer in zip(whole, [(2, 3, 4, 4), (3, 1, 2)], stored["answers"], strict=True):
        assert_close(answers(module, *shape), answer, 1e-4)
        module.train()(samples.waves(*shape))[0].sum().backward()
        assert all(parameter.grad is not None for parameter in module.parameters())


def test_a_run_of_fit_resumes_within_its_epoch_and_ends_as_if_never_stopped(tmp_path):
    run, stored = shutil.copytree(SAMPLES / "run_1/run", tmp_path / "run"), expected("run_1")
    assert plain(danlu.load(run / "best.pt")) == stored["best"]
    for name, values in samples.fitted(run).items():
        assert_close(values, stored["finished"][name], 1e-4)
    assert len((run / "history.csv").read_text().splitlines()) == 4


def test_a_run_of_danlu_train_predicts_and_is_extended(tmp_path):
    run, stored = shutil.copytree(SAMPLES / "classifier_1/run", tmp_path / "run"), expected("classifier_1")
    images = samples.photos(tmp_path / "photos")
    assert plain(danlu.load(run / "model.pt")) == stored["state"]
    with samples.tiny_classifier():
        assert samples.prediction(run, images) == pytest.approx(stored["prediction"], abs=1e-5)
        samples.command("train", images, "--out", run, "--epochs", 2)
        assert samples.prediction(run, images) == pytest.approx(stored["extended"], abs=1e-3)


def test_an_exported_classifier_is_served_with_its_classes_and_preprocessing(tmp_path):
    from danlu.serve._model import load

    model, stored = load(SAMPLES / "classifier_1/model.onnx"), expected("classifier_1")["prediction"]
    assert [port.name for port in model.inputs + model.outputs] == ["images", "logits"]
    assert list(model.classes) == ["cat", "狗"]
    with Image.open(samples.photos(tmp_path) / "狗/0.png") as picture:
        (logits,) = model([model.preprocessing(picture)[None].numpy()])
    assert model.classes[logits.argmax()] == stored["label"]
    assert_close(danlu.tensor(logits).softmax(1).max().item(), stored["probability"])


@pytest.mark.parametrize("name", ["quantized", "pruned", "dynamic"])
def test_an_int8_model_holds_its_codes_and_gives_its_answers(name):
    path, stored = SAMPLES / "int8_1" / f"{name}.pt", expected("int8_1")[name]
    assert plain(danlu.load(path)) == stored["state"]
    if name == "dynamic":
        model, shape = danlu.quantization.quantize_dynamic(samples.recurrent()), (2, 1, 3)
        model.load_state_dict(danlu.load(path))
    else:
        model, shape = danlu.compress.load(samples.network(), path), (2, 3, 4, 4)
    assert_close(answers(model, *shape), stored["answers"], 2e-3)


def test_a_checkpoint_of_two_ranks_loads_in_one_process_and_training_goes_on():
    net, stored = samples.clicks(nn.Embedding(5, 2, sparse=True)), expected("sharded_1")
    sparse, dense = optim.Adagrad(net.table.parameters()), optim.Adam(net.top.parameters())
    state = {"model": net, "sparse": sparse, "dense": dense, "step": 0}
    danlu.distributed.checkpoint.load(state, checkpoint_id=SAMPLES / "sharded_1/clicks")
    assert state["step"] == 1
    assert {name: layer.weight.tolist() for name, layer in net.items()} == stored["saved"]
    samples.click_step(net, sparse, dense)
    for name, layer in net.items():
        assert_close(layer.weight.tolist(), stored["later"][name])
