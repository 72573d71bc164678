"""What a batch means: which part goes into the model, which is the target, and what the loss is."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np

import danlu
import danlu.nn.functional as F
from danlu import Tensor, nn
from danlu.utils._pytree import tree_leaves, tree_map

Loss = Callable[[Any, Any], Tensor]


class Batch(NamedTuple):
    inputs: tuple[Any, ...]
    target: Any  # None where the model computes its own loss
    size: int

    def through(self, model: Callable[..., Any]) -> Any:
        if len(self.inputs) == 1 and isinstance(self.inputs[0], Mapping):
            return model(**self.inputs[0])
        return model(*self.inputs)


class Feeder:
    """Puts batches where the model is, and runs it in the precision that was asked for."""

    def __init__(self, model: nn.Module, autocast: bool | danlu.dtype = False) -> None:
        if not isinstance(autocast, bool) and autocast not in (danlu.bfloat16, danlu.float16):
            raise ValueError(f"autocast must be True, False, bfloat16 or float16, but it is {autocast!r}.")
        tensors = list(itertools.chain(model.parameters(), model.buffers()))
        self.device = tensors[0].device if tensors else None
        self.floats = next((x.dtype for x in tensors if x.dtype.is_floating_point), None)
        self.device_type = self.device.type if self.device else "cpu"
        self.narrow = danlu.bfloat16 if autocast is True else autocast or None

    def precision(self) -> AbstractContextManager[Any]:
        return nullcontext() if self.narrow is None else danlu.autocast(self.device_type, self.narrow)

    def batch(self, raw: Any, has_target: bool = True) -> Batch:
        """The last of several parts is the target."""
        parts = tuple(map(self.placed, raw if isinstance(raw, (tuple, list)) else [raw]))
        inputs, target = (parts[:-1], parts[-1]) if has_target and len(parts) > 1 else (parts, None)
        rows = (len(x) for x in tree_leaves((target, inputs)) if isinstance(x, Tensor) and x.ndim)
        return Batch(inputs, target, next(rows, 1))

    def placed(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            if value.dtype.kind in "OSU":  # text and objects are for the model or the loss to make sense of
                return value
            value = danlu.tensor(value)
        if not isinstance(value, Tensor):
            if isinstance(value, Mapping):
                return {key: self.placed(part) for key, part in value.items()}
            return tree_map(lambda x: self.placed(x) if isinstance(x, (Tensor, np.ndarray)) else x, value)
        if value.dtype is danlu.float64 and self.floats is not None:  # NumPy's default is seldom the model's
            value = value.to(self.floats)
        return value if self.device in (None, value.device) else value.to(self.device)


def loss_of(output: Any, batch: Batch, loss: Loss | None) -> Tensor:
    if batch.target is not None:
        value = (loss or _usual_loss)(output, batch.target)
    elif loss is None:
        value = _own_loss(output)
    else:
        raise ValueError("the loss needs a target, but a batch has only one part. Give (inputs, target).")
    if not isinstance(value, Tensor) or value.numel() != 1:
        found = f"has shape {tuple(value.shape)}" if isinstance(value, Tensor) else f"is a {type(value).__name__}"
        advice = "" if batch.target is not None else " A batch with no target needs a model that returns its loss."
        raise ValueError(f"the loss must be a tensor of one number, but it {found}.{advice}")
    return value


def _own_loss(output: Any) -> Any:
    if not isinstance(output, Mapping):
        return getattr(output, "loss", output)
    return output["loss"] if "loss" in output else sum(output.values())


def scores_in(output: Any, target: Any) -> Tensor:
    scores = getattr(output, "logits", output)
    if isinstance(target, np.ndarray | list | tuple) and len(target) and isinstance(target[0], str):
        raise TypeError(
            f"the targets are text, such as {str(target[0])!r}, but the built-in losses and metrics need numbers. "
            "Number the classes, as numpy.unique(labels, return_inverse=True) does."
        )
    if not isinstance(scores, Tensor) or not isinstance(target, Tensor):
        kinds = f"the output is a {type(output).__name__} and the target a {type(target).__name__}"
        raise TypeError(f"the built-in losses and metrics compare two tensors, but {kinds}. Give a function.")
    return scores


def aligned(target: Tensor, scores: Tensor) -> Tensor:
    """The target in the shape of the output, since (N,) against (N, 1) would broadcast to (N, N)."""
    if target.squeeze().shape != scores.squeeze().shape:
        raise ValueError(f"the output has shape {tuple(scores.shape)}, but the target has {tuple(target.shape)}.")
    return target.reshape(scores.shape).to(danlu.promote_types(scores.dtype, target.dtype))


def are_logits(scores: Tensor, target: Tensor) -> bool:
    """Whether there is one score for each target, rather than one for each class."""
    return scores.numel() == target.numel()


def class_numbers(target: Tensor, scores: Tensor) -> Tensor:
    return (target.squeeze(1) if target.ndim == scores.ndim else target).long()


def _usual_loss(output: Any, target: Any) -> Tensor:
    scores = scores_in(output, target)
    if target.dtype.is_floating_point:
        return F.mse_loss(scores, aligned(target, scores))
    if not are_logits(scores, target):
        return F.cross_entropy(scores, class_numbers(target, scores))
    if target.dtype is not danlu.bool and ((target < 0) | (target > 1)).any():
        raise ValueError(
            "one output for each integer target means yes or no, but the targets are not all 0 or 1. "
            "For a regression give floating-point targets, or name a loss."
        )
    return F.binary_cross_entropy_with_logits(scores, aligned(target, scores))
