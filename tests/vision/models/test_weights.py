import copy
import hashlib
import io
import json
import os
import pickle
import re
import subprocess
import sys

import pytest
from support.local_server import serving

import danlu
from danlu import hub
from danlu.vision import models
from danlu.vision.models._builders import choose

STATE = models.lenet(num_classes=3).state_dict()


def saved(value):
    danlu.save(value, file := io.BytesIO())
    return file.getvalue()


def holds(model, state=STATE):
    return all(danlu.equal(value, state[key]) for key, value in model.state_dict().items())


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    with serving(monkeypatch) as server:
        yield server


@pytest.fixture
def squeezenet(server, monkeypatch):
    """Stands in for torchvision's site: the published state, and its place in the cache."""
    state = models.squeezenet1_1(num_classes=2).state_dict()
    name = f"squeezenet1_1-{hashlib.sha256(content := saved(state)).hexdigest()[:8]}.pth"
    server.files[name] = content
    monkeypatch.setattr(models.SqueezeNet1_1_Weights.DEFAULT.value, "url", server.url + name)
    return state, f"{hub.get_dir()}/checkpoints/{name}"


@pytest.mark.parametrize("wrap", [dict, lambda s: {"epoch": 1, "state_dict": {f"module.{k}": v for k, v in s.items()}}])
@pytest.mark.parametrize("source", ["权重/best.pt", "权重"])
def test_a_file_or_its_folder_gives_the_weights_and_the_number_of_classes(tmp_path, source, wrap):
    (tmp_path / "权重").mkdir()
    (tmp_path / "权重" / "._best.pt").write_text("left by a Mac")
    danlu.save(wrap(STATE), "权重/best.pt")
    assert holds(models.lenet(weights=source)) and holds(models.lenet(weights=tmp_path / source))


def test_urls_that_end_alike_are_cached_apart(server):
    other = models.lenet().state_dict()
    server.files.update({"a/net.pt": saved(STATE), "b/net.pt": saved(other)})
    for name, state in [("a", STATE), ("b", other)] * 2:
        assert holds(models.lenet(weights=f"{server.url}{name}/net.pt", progress=False), state)
    assert server.requests == ["a/net.pt", "b/net.pt"]


def test_every_spelling_of_published_weights_reads_one_download(server, squeezenet):
    for spelling in ({"pretrained": True}, {"weights": "DEFAULT"}, {"weights": models.SqueezeNet1_1_Weights.DEFAULT}):
        assert holds(models.squeezenet1_1(**spelling), squeezenet[0])
    assert len(server.requests) == 1


def test_pretrained_means_the_first_weights_and_default_the_best():
    enum = models.ResNet50_Weights
    assert choose(enum, None, pretrained=True) is choose(enum, True) is enum.IMAGENET1K_V1
    assert (
        choose(enum, "ResNet50_Weights.DEFAULT") is models.get_weight("ResNet50_Weights.DEFAULT") is enum.IMAGENET1K_V2
    )
    assert pickle.loads(pickle.dumps(enum.DEFAULT)) is copy.deepcopy(enum.DEFAULT) is enum.DEFAULT


def test_a_published_name_never_gives_other_weights(squeezenet):
    models.squeezenet1_1(pretrained=True)
    danlu.save(models.squeezenet1_1(num_classes=2).state_dict(), squeezenet[1])
    with pytest.raises(RuntimeError, match="checksum differs"):
        models.squeezenet1_1(pretrained=True)


def test_without_a_network_the_error_says_which_file_to_put_where(server, squeezenet, monkeypatch):
    def unreachable(*arguments):
        raise OSError("Network is unreachable")

    monkeypatch.setattr("socket.create_connection", unreachable)
    with pytest.raises(OSError, match=f"{re.escape(server.url)}squeezenet.*put it at {re.escape(squeezenet[1])}"):
        models.squeezenet1_1(pretrained=True)
    with open(squeezenet[1], "wb") as file:
        file.write(*server.files.values())
    assert holds(models.squeezenet1_1(pretrained=True), squeezenet[0])


@pytest.mark.parametrize(
    ("name", "arguments", "error", "message"),
    [
        ("resnet18", {"weights": "IMAGENET1K_V2"}, KeyError, "It has IMAGENET1K_V1, DEFAULT"),
        ("resnet18", {"weights": models.ResNet34_Weights.DEFAULT}, TypeError, "one of ResNet18_Weights"),
        ("resnet18", {"weights": "DEFAULT", "pretrained": True}, ValueError, "not both"),
        ("resnet18", {"weights": "runs/lost.pt"}, FileNotFoundError, "runs/lost.pt"),
        ("lenet", {"pretrained": True}, ValueError, "no published weights"),
        ("lenet", {"weights": "a.pt", "num_classes": 7}, ValueError, "for 3 classes"),
        ("lenet", {"weights": "a.pt", "in_chans": 3}, RuntimeError, "a.pt are for another model"),
        ("lenet", {"weights": "b.pt"}, ValueError, "b.pt holds no state dict"),
        ("lenet", {"weights": "."}, ValueError, "holds a.pt, b.pt"),
    ],
)
def test_weights_that_cannot_be_meant_are_refused(name, arguments, error, message):
    danlu.save(STATE, "a.pt")
    danlu.save({"epoch": 3}, "b.pt")
    with pytest.raises(error, match=message):
        models.get_model(name, **arguments)


def test_the_older_key_names_of_the_published_files_load():
    small = {"block_config": (1, 1), "growth_rate": 2, "num_init_features": 2}
    state = models.densenet121(**small).state_dict()
    old = {re.sub(r"(layer1\.[a-z]+)(\d)", r"\1.\2", k): v for k, v in state.items() if "num_batches" not in k}
    danlu.save(old, "dense.pt")
    assert holds(models.densenet121(weights="dense.pt", **small), state)
    small = {"num_layers": 1, "num_heads": 1, "hidden_dim": 4, "mlp_dim": 4}
    state = models.vit_b_16(image_size=32, **small).state_dict()
    danlu.save(
        {k.replace("mlp.0", "mlp.linear_1").replace("mlp.3", "mlp.linear_2"): v for k, v in state.items()}, "v.pt"
    )
    assert holds(model := models.vit_b_16(weights="v.pt", **small), state) and model.image_size == 32


@pytest.fixture
def repository(monkeypatch, tmp_path):
    """Stands in for the hub's client: the files of the repository `team/net`, or the error that asking gives."""
    client = pytest.importorskip("huggingface_hub")
    files = {}

    def download(name, file, revision):
        assert (name, revision) == ("team/net", "v1")
        if isinstance(content := files.get(file, client.errors.EntryNotFoundError(file)), Exception):
            raise content
        (path := tmp_path / hashlib.sha256(content.removesuffix(b"damage")).hexdigest()).write_bytes(content)
        return str(path)

    monkeypatch.setattr(client, "hf_hub_download", download)
    return files


def test_a_hub_repository_gives_checked_weights_and_their_preprocessing(repository):
    steps = {"input_size": [3, 8, 8], "crop_pct": 0.8, "mean": [0, 0, 0], "std": [2, 2, 2], "interpolation": "bicubic"}
    repository["config.json"] = json.dumps({"pretrained_cfg": steps, "label_names": ["猫"]}).encode("utf-8-sig")
    with pytest.raises(FileNotFoundError, match=r"holds no model\.safetensors"):
        models.lenet(weights="team/net@v1")
    repository["pytorch_model.bin"] = saved(STATE)
    weights = models.get_weight("team/net@v1")
    assert holds(models.lenet(weights="team/net@v1")) and holds(models.lenet(weights=weights, progress=False))
    assert (weights.meta["categories"], weights.transforms().resize_size) == (["猫"], [10])
    danlu.testing.assert_close(weights.transforms()(danlu.ones(3, 20, 30)), danlu.full((3, 8, 8), 0.5))
    repository["pytorch_model.bin"] += b"damage"
    with pytest.raises(RuntimeError, match="checksum"):
        models.lenet(weights="team/net@v1")


def test_without_the_hub_or_its_client_the_error_says_which_file_to_put_where(repository, monkeypatch, tmp_path):
    offline = sys.modules["huggingface_hub"].errors.LocalEntryNotFoundError("offline")
    repository.update(dict.fromkeys(["model.safetensors", "pytorch_model.bin"], offline))
    place = tmp_path / "cache/hub/checkpoints/team/net@v1/model.safetensors"
    with pytest.raises(OSError, match=f"team/net/resolve/v1/model.safetensors.*{re.escape(str(place))}"):
        models.lenet(weights="team/net@v1")
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(ImportError, match=rf"danlu\[hub\].*{re.escape(str(place))}"):
        models.lenet(weights="team/net@v1")
    place.parent.mkdir(parents=True)
    place.write_bytes(saved(STATE))
    assert holds(models.lenet(weights="team/net@v1"))


def test_the_hubs_client_works_in_a_process_that_has_not_used_it(tmp_path):
    pytest.importorskip("huggingface_hub")
    program = "from danlu.vision import models; models.lenet(weights='team/net')"
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    failed = subprocess.run([sys.executable, "-c", program], env=offline, capture_output=True, text=True)
    assert "team/net is not cached" in failed.stderr
