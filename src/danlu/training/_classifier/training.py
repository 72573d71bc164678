"""From a folder of images to a run."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from PIL import Image

import danlu
from danlu import Tensor, nn, optim
from danlu.training import _run_folder
from danlu.training._callbacks import Callback, CSVLogger, State
from danlu.training._classifier import recipe
from danlu.training._classifier.pictures import PictureFolder, Sample, read_picture
from danlu.training._classifier.report import write_report
from danlu.training._classifier.saved import Preprocessing
from danlu.training._run_folder import RunError, RunFolder, differences, read_manifest
from danlu.utils.data import DataLoader, Dataset

_SMALLEST_CROP = 0.6  # of the area
_HEAD_FACTOR, _WARM_UP, _WEIGHT_DECAY = 10, 0.15, 0.02


def train(root: Path, out: Path, given: dict[str, Any], overwrite: bool, note: Callable[[str], None]) -> float:
    """Start the run in `out`, or go on with it. Returns the validation accuracy."""
    root, out = root.expanduser(), out.expanduser()  # A shell leaves the tilde in --out=~/run.
    saved = None if overwrite else _saved_details(out)
    given["model"], given["weights"] = recipe.chosen_model(given["model"], given["weights"])
    if given["weights"] is not None and given["pretrained"] is False:
        raise ValueError("--no-pretrained starts from scratch, so it takes no weights.")
    given = {name: value for name, value in given.items() if value is not None}
    known = (saved["settings"] if saved else {}) | given
    folder = PictureFolder(root, out, math.ceil(1.25 * max(known.get("size", 0), recipe.PHOTO_SIZE)), note)
    training, validation = folder.split(known.get("seed", 0))
    known |= {"batch_size": min(known["batch_size"], len(training))} if "batch_size" in known else {}
    settings = known if saved else recipe.new_settings(given, training)
    facts = {"classes": folder.classes, "images": folder.fingerprint()}
    if saved:
        before = {name: saved[name] for name in facts} | saved["settings"] | {"epochs": settings["epochs"]}
        if found := differences(before, facts | settings):
            raise RunError(f"cannot resume {out}: {found}. Choose another --out, or start again with --overwrite.")
    numbers = saved["preprocessing"] if saved else {"size": settings["size"], **recipe.normalisation(settings)}
    details = {"model": settings["model"], "preprocessing": numbers, **facts, "settings": settings}

    danlu.manual_seed(settings["seed"])
    resuming = bool(saved) and (out / _run_folder.CHECKPOINT).exists()
    model = recipe.new_model(settings, len(folder.classes), load_weights=not resuming)
    start = f"from {settings['weights']}" if settings["pretrained"] else "from scratch"
    note(
        f"{len(folder.classes)} classes, {len(training)} images to train on and {len(validation)} to validate with; "
        f"{settings['model']} {start}, {settings['size']} pixels, to epoch {settings['epochs']}."
    )
    preprocessing, size, workers = Preprocessing(**numbers), settings["batch_size"], settings["workers"]
    batches = DataLoader(
        _Augmented(training, preprocessing, settings["flip"]), size, True, num_workers=workers, drop_last=True
    )
    held_out = DataLoader(_Plain(validation, preprocessing), size, num_workers=workers)
    history = danlu.fit(
        model,
        batches,
        nn.CrossEntropyLoss(),
        epochs=settings["epochs"],
        validation=held_out,
        metrics=["accuracy"],
        scheduler=_schedule(model, settings, settings["epochs"] * len(batches)),
        schedule_by="step",
        callbacks=[CSVLogger(), _Keeper(note), *([] if settings["pretrained"] else [_QuickStatistics()])],
        run=RunFolder(out, {"classifier": details}),
        resume=not overwrite,
        overwrite=overwrite,
        distributed=False,
    )
    write_report(out, folder, settings, history, validation, danlu.predict(model, held_out).softmax(1))
    return history["val_accuracy"][-1]


def _saved_details(out: Path) -> dict[str, Any] | None:
    if not (out / _run_folder.MANIFEST).exists():
        return None
    details = read_manifest(out).get("classifier")
    if not isinstance(details, dict) or not {"settings", "classes", "images", "preprocessing"} <= details.keys():
        raise RunError(f"{out} holds a run that danlu train did not make. Choose another --out, or add --overwrite.")
    return details


def _schedule(model: nn.Module, settings: dict[str, Any], steps: int) -> optim.lr_scheduler.LRScheduler:
    """AdamW, warmed up and then lowered along a cosine. A new output layer on a trained body learns faster."""
    head, rate = recipe.head_of(model), settings["lr"]
    groups: dict[tuple[bool, bool], list[Tensor]] = {}
    for name, parameter in model.named_parameters():
        groups.setdefault((settings["pretrained"] and name.startswith(head), parameter.ndim > 1), []).append(parameter)
    optimizer = optim.AdamW(
        {"params": members, "lr": rate * (_HEAD_FACTOR if is_new else 1), "weight_decay": _WEIGHT_DECAY * decays}
        for (is_new, decays), members in groups.items()
    )
    return optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min(1, (step + 1) / (_WARM_UP * steps)) * (1 + math.cos(math.pi * step / steps)) / 2
    )


class _Augmented(Dataset[tuple[Tensor, int]]):
    """A random part of each picture, of nearly its own proportions, since preprocessing keeps the whole."""

    def __init__(self, samples: Sequence[Sample], preprocessing: Preprocessing, flip: bool) -> None:
        self.samples, self.preprocessing, self.flip = samples, preprocessing, flip

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        picture, size = self.samples[index].reduced(), self.preprocessing.size
        area, stretch, across, down, mirror = danlu.rand(5).tolist()
        side, aspect = math.sqrt(1 - (1 - _SMALLEST_CROP) * area), (4 / 3) ** (stretch - 0.5)
        width, height = min(1, side * aspect) * picture.width, min(1, side / aspect) * picture.height
        left, top = across * (picture.width - width), down * (picture.height - height)
        box = left, top, min(left + width, picture.width), min(top + height, picture.height)
        part = picture.resize((size, size), Image.Resampling.BILINEAR, box)
        part = part.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if self.flip and mirror < 0.5 else part
        return self.preprocessing(part), self.samples[index].label


class _Plain(Dataset[tuple[Tensor, int]]):
    """Each picture exactly as `danlu predict` would see it."""

    def __init__(self, samples: Sequence[Sample], preprocessing: Preprocessing) -> None:
        self.samples, self.preprocessing = samples, preprocessing

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.preprocessing(read_picture(self.samples[index].path)), self.samples[index].label


class _Keeper(Callback):
    """Keeps the weights alone, a third of the size of the checkpoint."""

    def __init__(self, note: Callable[[str], None]) -> None:
        self.note = note

    def on_fit_begin(self, state: State) -> None:
        if state.epoch >= state.epochs:
            self.note(f"{state.run} has finished epoch {state.epoch}. Ask for more --epochs, or add --overwrite.")
        elif state.step:
            self.note(f"Resuming {state.run} in epoch {state.epoch + 1}, after step {state.step}.")

    def on_epoch_end(self, state: State) -> None:
        assert state.run is not None
        weights = state.model.state_dict()
        if all(x.isfinite().all() for x in weights.values()):  # Otherwise the checkpoint is about to stop the run.
            danlu.save(weights, state.run / _run_folder.MODEL)


class _QuickStatistics(Callback):
    """Lets batch norm forget its initial statistics at once, which would otherwise spoil a short run."""

    def on_fit_begin(self, state: State) -> None:
        self._momenta = {layer: layer.momentum for layer in state.model.modules() if isinstance(layer, nn.BatchNorm2d)}
        self.on_step_end(state)

    def on_step_end(self, state: State) -> None:
        for layer, momentum in self._momenta.items():
            layer.momentum = max(momentum or 0, min(1, 4 / (state.step + 1)))
