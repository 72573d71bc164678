"""A trained classifier, as `predict`, `export` and `serve` read it from its run."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import danlu
from danlu import Tensor, nn
from danlu.training._run_folder import MANIFEST, MODEL, RunError, read_manifest
from danlu.vision import models

METADATA_KEY, _METADATA_VERSION = "danlu.classifier", 1
_LARGEST_SIZE = 8192


@dataclass(frozen=True)
class Preprocessing:
    """Resize the whole RGB picture to `size` by `size` (Pillow's bilinear filter), then (x / 255 - mean) / std."""

    size: int
    mean: Sequence[float]
    std: Sequence[float]

    def resized(self, picture: Image.Image) -> Image.Image:
        return picture.resize((self.size, self.size), Image.Resampling.BILINEAR)

    def __call__(self, picture: Image.Image) -> Tensor:
        pixels = np.asarray(self.resized(picture), np.float32)
        scaled = (pixels / 255 - np.array(self.mean, np.float32)) / np.array(self.std, np.float32)
        return danlu.tensor(np.ascontiguousarray(scaled.transpose(2, 0, 1)))


@dataclass(frozen=True)
class Classifier:
    """`model`, in evaluation mode, maps a batch of preprocessed pictures to a logit for each of `classes`."""

    model: nn.Module
    preprocessing: Preprocessing
    classes: list[str]

    def probabilities(self, pictures: Iterable[Image.Image]) -> Tensor:
        """(N, classes), for pictures from `read_picture` or `decode_picture`."""
        with danlu.no_grad():
            logits: Tensor = self.model(danlu.stack([self.preprocessing(picture) for picture in pictures]))
        if not logits.isfinite().all():
            raise FloatingPointError("the model's scores are not finite. Train it again, with a lower --lr.")
        return logits.softmax(1)


def described(classifier: Classifier) -> dict[str, str]:
    """What an exported file needs beside the weights, as its metadata."""
    details = {
        "version": _METADATA_VERSION,
        "classes": classifier.classes,
        "preprocessing": asdict(classifier.preprocessing),
    }
    return {METADATA_KEY: json.dumps(details)}


def _parts_of(details: Any) -> tuple[Preprocessing, list[str]]:
    """The preprocessing and the classes, from JSON. Raises LookupError, TypeError or ValueError."""
    preprocessing, classes = Preprocessing(**details["preprocessing"]), details["classes"]
    if type(preprocessing.size) is not int or not 0 < preprocessing.size <= _LARGEST_SIZE:
        raise ValueError(f"its size must be from 1 to {_LARGEST_SIZE}")
    for numbers in (preprocessing.mean, preprocessing.std):
        if len(numbers) not in (1, 3) or not all(abs(number) < 1e30 for number in numbers):
            raise ValueError("its mean and std must each be three numbers")
    if not all(preprocessing.std):
        raise ValueError("its std has a zero")
    if not isinstance(classes, list) or not classes:
        raise ValueError("its classes must be a list of names")
    return preprocessing, [str(name) for name in classes]


def read_description(text: str, name: object) -> tuple[Preprocessing, list[str]]:
    """The inverse of `described`. `name` is for errors."""
    try:
        details = json.loads(text)
        if details["version"] <= _METADATA_VERSION:
            return _parts_of(details)
    except (LookupError, TypeError, ValueError, RecursionError) as error:
        raise RunError(
            f"the metadata '{METADATA_KEY}' of {name} does not describe a classifier ({error!r})."
        ) from error
    raise RunError(f"{name} was exported by a newer danlu. Upgrade this one.")


def load_classifier(run: str | os.PathLike[str]) -> Classifier:
    """The model of a run's last finished epoch. It needs no network, and raises `RunError` with a whole sentence."""
    folder = Path(run).expanduser()
    if (details := read_manifest(folder).get("classifier")) is None:
        raise RunError(
            f"{folder} was made by danlu.fit, not by danlu train, so it does not say how to build its model."
        )
    if not (folder / MODEL).exists():
        raise RunError(f"{folder} has no {MODEL}: it has not finished an epoch. Run danlu train again to go on.")
    try:
        preprocessing, classes = _parts_of(details)
        with danlu.device("meta"):
            model = models.get_model(details["model"], num_classes=len(classes))
    except (AttributeError, LookupError, TypeError, ValueError, RecursionError) as error:
        raise RunError(f"{folder / MANIFEST} does not describe a classifier ({error!r}).") from error
    try:
        model.load_state_dict(danlu.load(folder / MODEL, map_location="cpu"), assign=True)
    except Exception as error:
        reason = " ".join(str(error).split())[:300]
        raise RunError(f"{folder / MODEL} does not hold this run's weights: {reason}") from error
    return Classifier(model.eval(), preprocessing, classes)
