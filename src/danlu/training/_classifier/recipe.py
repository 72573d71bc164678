"""The settings of a run: those that were given, those that it was started with, and defaults from the images."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from typing import Any

import danlu
from danlu import nn
from danlu.training._classifier.pictures import Sample
from danlu.vision import models

PHOTO_SIZE = 224
_DEFAULT_MODEL = "resnet18"
_HUB_WEIGHTS = {"resnet18": "timm/resnet18.a1_in1k", "resnet50": "timm/resnet50.a1_in1k"}
_IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}


def chosen_model(name: str | None, weights: str | None) -> tuple[str | None, str | None]:
    """`name` may also be a hub repository, which says what model it holds."""
    if name is None or "/" not in name:
        return name and models.get_model_builder(name).__name__, weights
    if weights is not None:
        raise ValueError(f"--model {name} names weights already, so it takes no --weights.")
    return models.get_model_builder(str(models.get_weight(name).meta["architecture"])).__name__, name


def new_settings(given: dict[str, Any], training: Sequence[Sample]) -> dict[str, Any]:
    name, pretrained = given.get("model", _DEFAULT_MODEL), given.get("pretrained", True)
    if name not in models.list_models(models):
        raise ValueError(f"{name} is not an image classifier.")
    batch_size = min(given.get("batch_size", min(32, max(4, len(training) // 6))), len(training))
    # Enough steps to converge in a small folder, and a few passes over a large one.
    steps, fewest, most = (200, 4, 20) if pretrained else (1500, 15, 60)
    defaults = {
        "model": name,
        "pretrained": pretrained,
        "weights": _HUB_WEIGHTS.get(name, "DEFAULT") if pretrained else None,
        "size": _size(name, training, pretrained),
        "epochs": min(most, max(fewest, math.ceil(steps / (len(training) // batch_size)))),
        "lr": _rate(name, given.get("weights"), pretrained),
        "flip": True,
        "seed": 0,
        "workers": min(8, danlu.get_num_threads() // 4),
    }
    return defaults | given | {"batch_size": batch_size}


def _size(name: str, training: Sequence[Sample], pretrained: bool) -> int:
    """Pretrained filters expect large objects, so a small picture is enlarged threefold."""
    with danlu.device("meta"):
        fixed = getattr(models.get_model(name), "image_size", None)
    side = statistics.median(sample.side for sample in training) * (3 if pretrained else 1)
    return fixed or min(PHOTO_SIZE, max(96 if pretrained else 64, 32 * round(side / 32)))


def _rate(name: str, weights: str | None, pretrained: bool) -> float:
    """Adam's steps do not scale with the weights, and those of the default ResNets are unusually large."""
    return 1e-3 if not pretrained or (name in _HUB_WEIGHTS and weights in (None, _HUB_WEIGHTS[name])) else 1e-4


def normalisation(settings: dict[str, Any]) -> dict[str, Any]:
    """That of the pretrained weights, where they say it; otherwise ImageNet's."""
    published = getattr(_published(settings), "transforms", None)
    return _IMAGENET if published is None else {key: list(getattr(published(), key)) for key in _IMAGENET}


def _published(settings: dict[str, Any]) -> Any:
    name, weights = settings["model"], settings["weights"]
    if weights is None or weights == _HUB_WEIGHTS.get(name):
        return None
    try:
        return models.get_weight(weights) if "/" in weights else models.get_model_weights(name).verify(weights)
    except (OSError, ValueError, KeyError):  # a bare file or a URL; if it is not there, loading it will say so
        return None


def head_of(model: nn.Module) -> str:
    """The start of the names of the output layer's parameters, which come last."""
    *_, (last, _) = model.named_parameters()
    return last.rpartition(".")[0] + "."


def new_model(settings: dict[str, Any], classes: int, load_weights: bool) -> nn.Module:
    name, size = settings["model"], settings["size"]
    model = models.get_model(name, num_classes=classes)
    try:
        shapes = danlu.summary(model, danlu.zeros(1, 3, size, size), display=False).layers[0].shapes
    except (RuntimeError, ValueError, AssertionError) as error:
        reason = str(error).partition("\n")[0]
        raise ValueError(f"{name} cannot take colour pictures of --size {size}: {reason}") from error
    if shapes != [(1, classes)]:
        raise ValueError(f"{name} is not an image classifier.")
    if load_weights and settings["weights"] is not None:
        state, head = models.get_model(name, weights=settings["weights"]).state_dict(), head_of(model)
        model.load_state_dict({key: x if key.startswith(head) else state[key] for key, x in model.state_dict().items()})
    return model
