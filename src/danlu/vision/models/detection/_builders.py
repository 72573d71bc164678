"""The functions such as `fasterrcnn_resnet50_fpn`: what they share in choosing weights, norms and frozen stages."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeVar

from danlu import nn
from danlu.vision.models._api import WeightsEnum, get_model, get_model_weights, register_model
from danlu.vision.models._builders import WeightsLike, choose, state_of
from danlu.vision.models.detection._published import COCO_CATEGORIES
from danlu.vision.models.detection._utils import overwrite_eps
from danlu.vision.ops import FrozenBatchNorm2d

_M = TypeVar("_M", bound=nn.Module)
_M_co = TypeVar("_M_co", bound=nn.Module, covariant=True)


class Builder(Protocol[_M_co]):
    def __call__(
        self,
        weights: WeightsLike = None,
        progress: bool = True,
        num_classes: int | None = None,
        weights_backbone: WeightsLike = ...,
        trainable_backbone_layers: int | None = None,
        *,
        pretrained: bool = False,
        pretrained_backbone: bool | None = None,
        **kwargs: Any,
    ) -> _M_co: ...


class Backbone(NamedTuple):
    name: str
    stages: int
    weights: str | None  # by default
    freezes_norms: bool  # where it starts from any weights


RESNET = Backbone("resnet50", 5, "IMAGENET1K_V1", True)
RESNET_V2 = Backbone("resnet50", 5, None, False)
MOBILENET = Backbone("mobilenet_v3_large", 6, "IMAGENET1K_V1", True)


def _classes(name: str, state: dict[str, Any] | None, asked: int | None) -> int:
    saved = (state or {}).get("roi_heads.box_predictor.cls_score.bias")
    if saved is None:
        return len(COCO_CATEGORIES) if asked is None else asked
    if asked not in (None, len(saved)):
        raise ValueError(
            f"{name}: the weights are for {len(saved)} classes, but num_classes is {asked}. "
            "Leave num_classes out, then replace the model's roi_heads.box_predictor."
        )
    return len(saved)


def builder(
    name: str, assemble: Callable[..., _M], published: type[WeightsEnum], base: Backbone, *, eps: float | None = None
) -> Builder[_M]:
    """Register the function `name`, which calls `assemble(classifier, trainable stages, classes, **kwargs)`.

    `eps` is that of the frozen norms with which the published weights were trained, if it is not the usual one.
    """
    usual = get_model_weights(base.name)[base.weights] if base.weights else None

    def build(
        weights: WeightsLike = None,
        progress: bool = True,
        num_classes: int | None = None,
        weights_backbone: WeightsLike = usual,
        trainable_backbone_layers: int | None = None,
        *,
        pretrained: bool = False,
        pretrained_backbone: bool | None = None,
        **kwargs: Any,
    ) -> _M:
        chosen = choose(published, weights, pretrained)
        state = None if chosen is None else state_of(chosen, progress)
        start = weights_backbone if pretrained_backbone is None else pretrained_backbone
        trained = chosen is not None or start not in (None, False)
        trainable = (3 if trainable_backbone_layers is None else trainable_backbone_layers) if trained else base.stages
        if trainable_backbone_layers not in (None, trainable):
            warnings.warn(f"{name}: without weights all {trainable} stages of the backbone must learn.", stacklevel=2)
        classes = _classes(name, state, num_classes)
        norm = FrozenBatchNorm2d if trained and base.freezes_norms else nn.BatchNorm2d
        classifier = get_model(base.name, weights=None if state else start, progress=progress, norm_layer=norm)
        model = assemble(classifier, trainable, classes, **kwargs)
        if state is not None:
            model.load_state_dict(state)
        if eps is not None and isinstance(chosen, published):
            overwrite_eps(model, eps)
        return model

    build.__name__ = build.__qualname__ = name
    build.__module__ = assemble.__module__
    build.__doc__ = (
        f"Build {name}. `weights` are the whole model's: a member of `{published.__name__}` or its name, a URL, a "
        f"repository or a file. Without them, `weights_backbone` are those of its {base.name}, of which the last "
        "`trainable_backbone_layers` stages learn (3 by default). `num_classes` counts the background."
    )
    return register_model(name, published)(build)
