"""Trains a small model on the answers of a large one."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any, TypeVar

import danlu
import danlu.nn.functional as F
from danlu import Tensor, nn
from danlu.compress._examples import REPORTED_BATCHES, checked
from danlu.compress._report import compare
from danlu.training import fit
from danlu.training._batches import Feeder, class_numbers
from danlu.training._ranks import Ranks
from danlu.training._sources import Source

M = TypeVar("M", bound=nn.Module)


def distill(
    teacher: nn.Module, student: M, data: Any, *, temperature: float = 4.0, label_weight: float = 0.1, **options: Any
) -> M:
    """Train `student` in place to give the class probabilities of `teacher`, and return it.

    The loss is (1 - label_weight) T² KL(softmax(teacher / T) ‖ softmax(student / T)) + label_weight · cross-entropy, or
    the divergence alone for data without labels. `data` and `options` are those of `danlu.fit`.
    """
    checked("distill", teacher, "teacher")
    learner = checked("distill", student, "student")
    if not 0 < temperature < math.inf:
        raise ValueError(f"distill: temperature must be a positive number, not {temperature!r}.")
    if not 0 <= label_weight <= 1:
        raise ValueError(f"distill: label_weight must lie between 0 and 1, not {label_weight!r}.")
    if "loss" in options:
        raise TypeError("distill: it brings its own loss. For another one, use danlu.fit.")
    if set(teacher.modules()) & set(learner.modules()):
        raise ValueError("distill: the teacher and the student share a module. Train a copy.deepcopy of it.")
    held_out = options.get("validation")
    first, data = _first_batches(learner, data, options.get("batch_size"))
    if held_out is not None:
        reported, options["validation"] = _first_batches(learner, held_out, options.get("batch_size"))
    labelled, taught = first[0].target is not None, list[Tensor]()

    def ask_teacher(_: nn.Module, args: Any, kwargs: Any) -> None:
        with danlu.no_grad():
            taught[:] = [_logits(teacher(*args, **kwargs))]

    def divergence(output: Any) -> Tensor:
        ours, theirs = _logits(output), taught[0]
        if ours.shape != theirs.shape:
            raise ValueError(f"distill: the student gives {tuple(ours.shape)}, but the teacher {tuple(theirs.shape)}.")
        ours, theirs = (F.log_softmax(_rows(x).float() / temperature, 1) for x in (ours, theirs))
        return F.kl_div(ours, theirs, reduction="batchmean", log_target=True) * temperature**2

    def loss(output: Any, target: Tensor) -> Tensor:
        scores = _rows(_logits(output))
        labels = _rows(target) if target.is_floating_point() else class_numbers(target, _logits(output)).flatten()
        return (1 - label_weight) * divergence(output) + label_weight * F.cross_entropy(scores, labels)

    hooks = [learner.register_forward_pre_hook(ask_teacher, with_kwargs=True)]
    if not labelled:
        hooks.append(learner.register_forward_hook(lambda module, args, output: divergence(output)))
    modes = {module: module.training for module in teacher.modules()}
    try:
        teacher.eval()
        fit(student, data, loss if labelled else None, **options)
    finally:
        for hook in hooks:
            hook.remove()
        for module, training in modes.items():
            module.training = training
    vars(student)["compression_report"] = compare(teacher, student, first if held_out is None else reported)
    return student


def _first_batches(model: nn.Module, data: Any, batch_size: int | None) -> tuple[list[Any], Any]:
    """Those, and data that still has them."""
    source = iter(Source("distill: data", data, Ranks(model), batch_size, 0))
    if not (first := list(itertools.islice(source, REPORTED_BATCHES))):
        raise ValueError("distill: the data gave no batch.")
    return list(map(Feeder(model).batch, first)), itertools.chain(first, data) if isinstance(data, Iterator) else data


def _logits(output: Any) -> Tensor:
    scores = getattr(output, "logits", output)
    if not isinstance(scores, Tensor) or scores.ndim < 2 or _rows(scores).shape[1] < 2:
        found = (
            f"has the shape {tuple(scores.shape)}" if isinstance(scores, Tensor) else f"is a {type(output).__name__}"
        )
        raise ValueError(f"distill: both models must give scores for two classes or more, but an output {found}.")
    return scores


def _rows(scores: Tensor) -> Tensor:
    """The classes are dimension 1 of images and volumes, and otherwise the last."""
    return (scores.movedim(1, -1) if scores.ndim > 3 else scores).flatten(0, -2)
