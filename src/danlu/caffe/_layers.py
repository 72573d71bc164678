"""The layers that hold no arrays, and the table of all types."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import danlu
from danlu import Tensor, nn
from danlu.caffe._files import MOST_DIMENSIONS
from danlu.caffe._schema import choice, optional
from danlu.caffe._weighted import BatchNorm, Convolution, InnerProduct, PReLU, Scale, window
from danlu.nn import functional


class Formula(nn.Module):
    """A function of the inputs and of fixed settings."""

    def __init__(self, function: Callable[..., Any], **settings: Any) -> None:
        super().__init__()
        self.function, self.settings = function, settings

    def forward(self, *inputs: Tensor) -> Any:
        return self.function(*inputs, **self.settings)

    def extra_repr(self) -> str:
        return ", ".join(
            [self.function.__name__.lstrip("_"), *(f"{key}={value}" for key, value in self.settings.items())]
        )


def _pooling(layer: Any) -> nn.Module:
    settings = layer.pooling_param
    kind, padding, stride = choice(settings, "pool"), window(settings, "pad", 0), window(settings, "stride", 1)
    if settings.global_pooling:
        if settings.kernel_size or settings.kernel_h or (padding, stride) != ((0, 0), (1, 1)):
            raise ValueError("global_pooling takes no kernel, pad or stride.")
        return nn.AdaptiveMaxPool2d(1) if kind == "MAX" else nn.AdaptiveAvgPool2d(1)
    pool = nn.MaxPool2d if kind == "MAX" else nn.AvgPool2d
    return pool(
        window(settings, "kernel_size", None), stride, padding, ceil_mode=choice(settings, "round_mode") == "CEIL"
    )


def _lrn(layer: Any) -> nn.Module:
    settings = layer.lrn_param
    if settings.local_size % 2 == 0:
        raise ValueError(f"its local_size must be odd, but is {settings.local_size}.")
    if choice(settings, "norm_region") == "ACROSS_CHANNELS":
        return nn.LocalResponseNorm(settings.local_size, settings.alpha, settings.beta, settings.k)
    return Formula(_norm_within_channel, size=settings.local_size, alpha=settings.alpha, beta=settings.beta)


def _norm_within_channel(x: Tensor, size: int, alpha: float, beta: float) -> Tensor:
    return x * (1 + alpha * functional.avg_pool2d(x.square(), size, 1, size // 2)) ** -beta


def _eltwise(layer: Any) -> nn.Module:
    operation, factors = choice(layer.eltwise_param, "operation"), list(layer.eltwise_param.coeff)
    if factors and (operation != "SUM" or len(factors) != len(layer.bottom)):
        raise ValueError("coeff is for a SUM, and needs one number for each bottom.")
    return Formula(_combine, operation=operation, factors=factors)


def _combine(*inputs: Tensor, operation: str, factors: list[float]) -> Tensor:
    if any(x.shape != inputs[0].shape for x in inputs):
        raise RuntimeError(f"its bottoms must have one shape, but have {[tuple(x.shape) for x in inputs]}.")
    terms = [x * factor for x, factor in zip(inputs, factors, strict=True)] if factors else inputs
    return functools.reduce({"SUM": Tensor.add, "PROD": Tensor.mul, "MAX": Tensor.maximum}[operation], terms)


def _concat(*inputs: Tensor, axis: int) -> Tensor:
    return danlu.cat(inputs, axis)


def _slicing(layer: Any) -> nn.Module:
    settings, parts = layer.slice_param, len(layer.top)
    if settings.slice_point and len(settings.slice_point) != parts - 1:
        raise ValueError(f"its {parts} tops need {parts - 1} slice points, not {len(settings.slice_point)}.")
    return Formula(
        _slice, axis=optional(settings, "slice_dim", settings.axis), points=[*settings.slice_point], parts=parts
    )


def _slice(x: Tensor, axis: int, points: list[int], parts: int) -> tuple[Tensor, ...]:
    size = x.shape[axis]
    sizes = [b - a for a, b in itertools.pairwise([0, *points, size])] if points else [size // parts] * parts
    if min(sizes) <= 0 or sum(sizes) != size:
        raise RuntimeError(
            f"an axis of {size} cannot be cut {f'at {points}' if points else f'into {parts} equal parts'}."
        )
    return tuple(x.split(sizes, axis))


def _reshape(x: Tensor, shape: list[int], axis: int, num_axes: int) -> Tensor:
    """`shape` replaces `num_axes` dimensions from `axis` on. A 0 keeps a size."""
    if len(shape) > MOST_DIMENSIONS:
        raise RuntimeError(f"its shape has more than {MOST_DIMENSIONS} dimensions.")
    start = axis if axis >= 0 else x.ndim + 1 + axis
    middle = [size or x.shape[start + place] for place, size in enumerate(shape)]
    return x.reshape(*x.shape[:start], *middle, *(x.shape[start + num_axes :] if num_axes >= 0 else ()))


def _power(x: Tensor, power: float, scale: float, shift: float) -> Tensor:
    return (x * scale + shift) ** power


def _split(x: Tensor, parts: int) -> tuple[Tensor, ...]:
    return (x,) * parts


def _silence(*inputs: Tensor) -> tuple[()]:
    return ()


def _by_class(scores: Tensor, labels: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """Scores as (places, classes) and labels as (places,). Labels may be floats, in any shape of that size."""
    rows = scores.movedim(axis, -1).reshape(-1, scores.shape[axis])
    if labels.numel() != len(rows):
        raise RuntimeError(f"the scores {tuple(scores.shape)} need {len(rows)} labels, but got {tuple(labels.shape)}.")
    return rows, labels.detach().reshape(-1).long()


def _accuracy(scores: Tensor, labels: Tensor, axis: int, top_k: int, ignore: int | None) -> Tensor:
    """The share of places where at most `top_k` classes score as high as the right one."""
    rows, classes = _by_class(scores.detach(), labels, axis)
    counted = danlu.ones_like(classes, dtype=danlu.bool) if ignore is None else classes != ignore
    right = rows.gather(1, classes.where(counted, 0)[:, None])
    hits = ((rows >= right).sum(1) <= top_k) & counted & ~right[:, 0].isnan()
    return (hits.sum() / counted.sum().clamp(min=1)).to(scores.dtype)


def _loss_settings(layer: Any, usual: str) -> dict[str, Any]:
    settings = layer.loss_param
    if settings.HasField("normalize"):
        usual = "VALID" if settings.normalize else "BATCH_SIZE"
    divisor = choice(settings, "normalization") if settings.HasField("normalization") else usual
    return {"divisor": divisor, "ignore": optional(settings, "ignore_label")}


def _averaged(total: Tensor, labels: Tensor, batch: int, divisor: str, ignore: int | None) -> Tensor:
    if divisor == "VALID" and ignore is not None:
        return total / (labels != ignore).sum().clamp(min=1)
    return total / max({"NONE": 1, "BATCH_SIZE": batch}.get(divisor, labels.numel()), 1)


def _softmax_loss(scores: Tensor, labels: Tensor, axis: int, divisor: str, ignore: int | None) -> Tensor:
    rows, classes = _by_class(scores, labels, axis)
    total = functional.cross_entropy(
        rows, classes, reduction="sum", ignore_index=-(2**31) if ignore is None else ignore
    )
    return _averaged(total, classes, math.prod(scores.shape[:axis]), divisor, ignore)


def _sigmoid_loss(scores: Tensor, targets: Tensor, divisor: str, ignore: int | None) -> Tensor:
    targets = targets.reshape(scores.shape).to(scores.dtype)
    losses = functional.binary_cross_entropy_with_logits(scores, targets, reduction="none")
    total = (losses if ignore is None else losses.where(targets != ignore, 0)).sum()
    return _averaged(total, targets, len(scores), divisor, ignore)


def _euclidean_loss(a: Tensor, b: Tensor) -> Tensor:
    return (a - b.reshape(a.shape)).square().sum() / (2 * len(a))


class Kind(NamedTuple):
    """How to make a type of layer, and the least and most bottoms and tops that it has."""

    make: Callable[[Any], nn.Module]
    bottoms: tuple[int, float] = (1, 1)
    tops: tuple[int, float] = (1, 1)
    is_loss: bool = False


_MANY, _PAIR = (1, math.inf), (2, 2)
SOURCES = ("Input", "Data")
KINDS = {
    "Convolution": Kind(Convolution),
    "Deconvolution": Kind(Convolution),
    "InnerProduct": Kind(InnerProduct),
    "BatchNorm": Kind(BatchNorm),
    "Scale": Kind(Scale, (1, 2)),
    "PReLU": Kind(PReLU),
    "Pooling": Kind(_pooling),
    "LRN": Kind(_lrn),
    "ReLU": Kind(lambda layer: nn.LeakyReLU(slope) if (slope := layer.relu_param.negative_slope) else nn.ReLU()),
    "ELU": Kind(lambda layer: nn.ELU(layer.elu_param.alpha)),
    "Sigmoid": Kind(lambda layer: nn.Sigmoid()),
    "TanH": Kind(lambda layer: nn.Tanh()),
    "AbsVal": Kind(lambda layer: Formula(danlu.abs)),
    "Power": Kind(lambda layer: Formula(_power, power=(s := layer.power_param).power, scale=s.scale, shift=s.shift)),
    "Softmax": Kind(lambda layer: nn.Softmax(layer.softmax_param.axis)),
    "Dropout": Kind(lambda layer: nn.Dropout(layer.dropout_param.dropout_ratio)),
    "Eltwise": Kind(_eltwise, (2, math.inf)),
    "Concat": Kind(
        lambda layer: Formula(_concat, axis=optional(layer.concat_param, "concat_dim", layer.concat_param.axis)), _MANY
    ),
    "Slice": Kind(_slicing, tops=_MANY),
    "Split": Kind(lambda layer: Formula(_split, parts=len(layer.top)), tops=_MANY),
    "Silence": Kind(lambda layer: Formula(_silence), _MANY, (0, 0)),
    "Flatten": Kind(lambda layer: nn.Flatten(layer.flatten_param.axis, layer.flatten_param.end_axis)),
    "Reshape": Kind(
        lambda layer: Formula(_reshape, shape=[*(s := layer.reshape_param).shape.dim], axis=s.axis, num_axes=s.num_axes)
    ),
    "Accuracy": Kind(
        lambda layer: Formula(
            _accuracy, axis=(s := layer.accuracy_param).axis, top_k=s.top_k, ignore=optional(s, "ignore_label")
        ),
        _PAIR,
    ),
    "SoftmaxWithLoss": Kind(
        lambda layer: Formula(_softmax_loss, axis=layer.softmax_param.axis, **_loss_settings(layer, "VALID")),
        _PAIR,
        is_loss=True,
    ),
    "SigmoidCrossEntropyLoss": Kind(
        lambda layer: Formula(_sigmoid_loss, **_loss_settings(layer, "BATCH_SIZE")), _PAIR, is_loss=True
    ),
    "EuclideanLoss": Kind(lambda layer: Formula(_euclidean_loss), _PAIR, is_loss=True),
}
