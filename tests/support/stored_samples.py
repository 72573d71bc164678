"""Makes the samples in `tests/stability/samples/`: `python -m support.stored_samples`, in `tests/`.

Each is a folder with the files that danlu wrote, and `expected.json` with what they held or led to at that time. A
folder that exists is never made again, so a new version of a format needs a new function here.
"""

import contextlib
import json
import pickle
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from click.testing import CliRunner
from PIL import Image

import danlu
from danlu import _cli, nn, optim
from danlu.utils.data import DataLoader, TensorDataset
from danlu.vision import models

SAMPLES = Path(__file__).parent.parent / "stability" / "samples"
DTYPES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64 float8_e4m3fn".split()
MAKERS = {}


def sample(make):
    MAKERS[make.__name__] = make
    return make


def plain(value):
    """A structure of tensors as JSON holds it, with every value exact."""
    if isinstance(value, danlu.Tensor):
        dense = value.detach().to_dense() if value.is_sparse else value.detach()
        dense = danlu.view_as_real(dense) if dense.is_complex() else dense
        numbers = (dense.double() if dense.is_floating_point() else dense).flatten().tolist()
        kind = f"{type(value).__name__} {value.dtype} {value.layout} {tuple(value.shape)} {value.requires_grad}"
        return {"tensor": kind, "values": numbers}
    if isinstance(value, dict):
        return {str(key): plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [plain(entry) for entry in value]
    return value if isinstance(value, bool | int | float | str | None) else repr(value)


def waves(*shape):
    """Inputs that depend on no generator."""
    return danlu.tensor(np.sin(np.arange(np.prod(shape)) * 0.7).reshape(shape), dtype=danlu.float32)


def network():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(16, 3))


def answers(model, *shape):
    with danlu.no_grad():
        result = model.eval()(waves(*shape))
    return (result[0] if isinstance(result, tuple) else result).tolist()


def trainee():
    model = nn.Linear(3, 2)
    optimizer = optim.AdamW(model.parameters(), lr=0.1)
    return {"model": model, "optimizer": optimizer, "scheduler": optim.lr_scheduler.MultiStepLR(optimizer, [1, 3])}


def weights_after_two_steps(model, optimizer, scheduler):
    for _ in range(2):
        optimizer.zero_grad()
        model(waves(4, 3)).square().sum().backward()
        optimizer.step()
        scheduler.step()
    return model.weight.tolist()


@sample
def checkpoint(folder):
    base, parts = waves(3, 4), trainee()
    weights_after_two_steps(**parts)
    state = {name: part.state_dict() for name, part in parts.items()} | {
        "dtypes": {name: danlu.arange(4).to(getattr(danlu, name)) for name in DTYPES},
        "views": [base, base.T, base[1:, ::2]],
        "others": [nn.Parameter(waves(2)), danlu.eye(3).to_sparse(), danlu.zeros(0, 2), danlu.tensor(7)],
        "plain": [danlu.Size([2, 3]), danlu.bfloat16, danlu.device("cpu"), "丹炉", b"\xff", None, 2**70],
    }
    danlu.save(state, folder / "zip.pt")
    danlu.save(state, folder / "legacy.pt", _use_new_zipfile_serialization=False)
    return {"contents": plain(state), "later": weights_after_two_steps(**parts)}


@sample
def safetensors(folder):
    """danlu only reads this format, so its makers' library writes the sample."""
    from safetensors.numpy import save_file

    tensors = {name: waves(2, 3).mul(9).abs().to(getattr(danlu, name)) for name in DTYPES[:10]}
    save_file({name: x.numpy() for name, x in tensors.items()}, folder / "model.safetensors", {"format": "pt"})
    return plain(tensors)


def draws():
    dropped = nn.functional.dropout(danlu.ones(32))
    return [danlu.randn(1).tolist(), danlu.randint(2**31, (4,)).tolist(), dropped.tolist()]


@sample
def generator(folder):
    draws()
    (folder / "state.bin").write_bytes(danlu.get_rng_state().numpy().tobytes())
    return draws()


@sample
def modules(folder):
    normed = nn.utils.weight_norm(nn.Linear(2, 2))
    layers = [nn.TransformerEncoderLayer(2, 1, 2), normed, nn.GELU(), nn.LSTM(2, 2, bidirectional=True)]
    whole = [network(), nn.Sequential(*layers)]
    whole[0](waves(2, 3, 4, 4))
    expected = [answers(whole[0], 2, 3, 4, 4), answers(whole[1], 3, 1, 2)]
    danlu.save(whole, folder / "saved.pt")
    (folder / "pickled.pkl").write_bytes(pickle.dumps(whole, 4))
    return {"states": plain([module.state_dict() for module in whole]), "answers": expected}


class Stopper(danlu.training.Callback):
    def __init__(self, step):
        self.step = step

    def on_step_end(self, state):
        if state.step == self.step:
            raise KeyboardInterrupt


def fitted(run, stop_at=None):
    """Start or resume the run of `fit`, with shuffling, dropout, a schedule and callbacks."""
    model = nn.Sequential(nn.Linear(3, 4), nn.Dropout(0.25), nn.Linear(4, 2))
    data = TensorDataset(waves(8, 3), danlu.arange(8) % 2)
    training = danlu.training
    history = danlu.fit(
        model,
        DataLoader(data, 2, shuffle=True),
        epochs=3,
        validation=data,
        metrics=["accuracy"],
        scheduler=optim.lr_scheduler.StepLR(optim.Adam(model.parameters(), lr=0.1), 1, 0.5),
        callbacks=[
            training.EarlyStopping(patience=5),
            training.BestCheckpoint(),
            training.CSVLogger(),
            Stopper(stop_at),
        ],
        run=run,
        resume=True,
        save_every=1,
        progress=False,
    )
    return {"weights": model[0].weight.tolist(), "loss": list(history["loss"]), "val_loss": list(history["val_loss"])}


@sample
def run_1(folder):
    """Stopped in the middle of its second epoch. What is expected comes from a run that was never stopped."""
    with contextlib.suppress(KeyboardInterrupt):
        fitted(folder / "run", stop_at=7)
    danlu.manual_seed(0)
    with tempfile.TemporaryDirectory() as other:
        return {"best": plain(danlu.load(folder / "run/best.pt")), "finished": fitted(other)}


@contextlib.contextmanager
def tiny_classifier():
    """Put a model called `tiny` in the zoo for a while: a run of the smallest real one has megabytes."""

    def tiny(num_classes=1000):
        layers = [nn.Conv2d(3, 2, 3), nn.BatchNorm2d(2), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
        return nn.Sequential(*layers, nn.Linear(2, num_classes))

    tiny.__module__ = f"{models.__name__}.tiny"
    models._api.register_model()(tiny)
    try:
        yield
    finally:
        del models._api._BUILDERS["tiny"]


def photos(root):
    for shade, name in enumerate(["cat", "狗"]):
        (root / name).mkdir(parents=True)
        for number in range(5):
            pixels = np.arange(8 * 8 * 3).reshape(8, 8, 3) * (number + 1) % 128 + 120 * shade
            Image.fromarray(pixels.astype(np.uint8)).save(root / name / f"{number}.png")
    return root


def command(*words):
    result = CliRunner().invoke(_cli.main, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def prediction(run, images):
    answer = json.loads(command("predict", "--json", run, images / "狗/0.png"))
    return {"label": answer["label"], "probability": answer["probability"]}


@sample
def classifier_1(folder):
    """A run of `danlu train`, and its export."""
    with tempfile.TemporaryDirectory() as scratch, tiny_classifier():
        images, run, longer = photos(Path(scratch, "photos")), folder / "run", Path(scratch, "longer")
        command("train", images, "--out", run, *"--model tiny --no-pretrained --size 8 --epochs 1 --lr 0.1".split())
        (run / "report.html").unlink()  # for people: danlu never reads it
        command("export", run, folder / "model.onnx")
        command("train", images, "--out", shutil.copytree(run, longer), "--epochs", 2)
        state = plain(danlu.load(run / "model.pt"))
        return {"state": state, "prediction": prediction(run, images), "extended": prediction(longer, images)}


def recurrent():
    return nn.Sequential(nn.Linear(3, 2), nn.GRU(2, 2))


@sample
def int8_1(folder):
    model, batch = network().eval(), waves(8, 3, 4, 4)
    pruned = danlu.compress.prune(model, 0.5, batch, by="channel")
    static = {"quantized": danlu.compress.quantize(model, batch), "pruned": danlu.compress.quantize(pruned, batch)}
    expected = {}
    for name, small in (static | {"dynamic": danlu.quantization.quantize_dynamic(recurrent())}).items():
        danlu.save(small.state_dict(), folder / f"{name}.pt")
        shape = (2, 3, 4, 4) if name in static else (2, 1, 3)
        expected[name] = {"state": plain(small.state_dict()), "answers": answers(small, *shape)}
    return expected


def clicks(table):
    return nn.ModuleDict({"table": table, "top": nn.Linear(2, 1)})


def click_step(net, *optimizers):
    net.zero_grad()
    net.top(net.table(danlu.tensor([0, 1, 4, 4]))).square().sum().backward()
    for optimizer in optimizers:
        optimizer.step()


@sample
def sharded_1(folder):
    """Written by two ranks."""
    launch = [sys.executable, "-m", "danlu", "launch", "-n", "2", "-m", "support.stored_samples", folder]
    subprocess.run(launch, check=True, cwd=Path(__file__).parent.parent)
    return json.loads((folder / "expected.json").read_text())


def _as_a_rank(folder):
    from danlu import distributed as dist

    dist.init_process_group()
    danlu.manual_seed(0)
    net = clicks(dist.ShardedEmbedding(5, 2))
    sparse = optim.Adagrad(net.table.parameters(), lr=0.1)
    dense = dist.optim.ZeroRedundancyOptimizer(net.top.parameters(), optim.Adam, lr=0.1)

    def weights():
        return {"table": net.table(danlu.arange(5)).tolist(), "top": net.top.weight.tolist()}

    click_step(net, sparse, dense)
    dist.checkpoint.save({"model": net, "sparse": sparse, "dense": dense, "step": 1}, checkpoint_id=folder / "clicks")
    saved = weights()
    click_step(net, sparse, dense)
    expected = {"saved": saved, "later": weights()}
    if dist.get_rank() == 0:
        (folder / "expected.json").write_text(json.dumps(expected))
    dist.destroy_process_group()


def main():
    for name, make in MAKERS.items():
        if not (SAMPLES / name).exists():
            with tempfile.TemporaryDirectory() as scratch:
                danlu.manual_seed(0)
                expected = make(Path(scratch))
                Path(scratch, "expected.json").write_text(json.dumps(expected, separators=(",", ":")) + "\n")
                shutil.copytree(scratch, SAMPLES / name, ignore=shutil.ignore_patterns(".lock"))
            print(f"Made {name}.")


if __name__ == "__main__":
    _as_a_rank(Path(sys.argv[1])) if sys.argv[1:] else main()
