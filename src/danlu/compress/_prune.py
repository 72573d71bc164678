"""Pruning by magnitude and by channel."""

from __future__ import annotations

import itertools
import numbers
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Literal, TypeVar, cast

import numpy as np

import danlu
from danlu import Tensor, nn
from danlu.compress._channels import FIXED, Channels
from danlu.compress._examples import REPORTED_BATCHES, batches_for, checked, copy_of, run, skipped, tensors_in
from danlu.compress._quantized_model import QuantizedModel
from danlu.compress._report import compare
from danlu.compress._resizing import resize
from danlu.compress._stages import intercepting
from danlu.training._batches import Batch
from danlu.utils._module_calls import evaluating

M = TypeVar("M", bound=nn.Module)
_TABLES = (nn.Embedding, nn.EmbeddingBag)


def prune(
    model: M,
    amount: float,
    batches: Any = None,
    *,
    by: Literal["magnitude", "channel"] = "magnitude",
    skip: str | Sequence[str] = (),
) -> M:
    """A copy of `model` without the share `amount` of its weights or of its channels. Train it again afterwards.

    By magnitude, the least important weights become zero. By channel, whole channels go and the layers shrink; that
    needs `batches`, to see how the layers are connected. `skip` names modules or weights whose outputs are left alone.
    """
    original = checked("prune", model)
    if isinstance(amount, bool) or not isinstance(amount, numbers.Real) or not 0 <= amount < 1:
        raise ValueError(f"prune: amount is the share that goes, from 0 to under 1, not {amount!r}.")
    if by not in ("magnitude", "channel"):
        raise ValueError(f"prune: by must be 'magnitude' or 'channel', not {by!r}.")
    if by == "channel" and batches is None:
        raise ValueError("prune: by='channel' needs batches. One is enough.")
    if any(isinstance(module, QuantizedModel) for module in original.modules()):
        raise ValueError("prune: this model is int8. Prune first, and quantize the result.")
    kept = [] if batches is None else [*itertools.islice(batches_for("prune", original, batches), REPORTED_BATCHES)]
    result = _by_channel(original, amount, kept, skip) if by == "channel" else _by_magnitude(original, amount, skip)
    vars(result)["compression_report"] = compare(original, result, kept)
    return cast(M, result)


def _by_magnitude(model: nn.Module, amount: float, skip: str | Sequence[str]) -> nn.Module:
    """One threshold serves all layers, on w² / (the sum of w² over that layer's weights that are no smaller).

    That score does not depend on a layer's scale, and is 1 for its largest weight, so no layer is emptied.
    """
    result = copy_of(model)
    spared = skipped("prune", result, skip)
    weights = [x for x in _layer_weights(result) if x.ndim > 1 and id(x) not in spared]
    if not weights:
        raise ValueError("prune: the model has no weight with two dimensions or more.")
    scores = []
    for weight in weights:
        squares = weight.detach().cpu().double().square().numpy().ravel()
        order, score = np.argsort(squares), np.empty(len(squares), np.float32)
        score[order] = squares[order] / np.maximum(np.cumsum(squares[order][::-1])[::-1], 1e-300)
        scores.append(score)
    every = np.concatenate(scores)
    goes, count = np.zeros(len(every), bool), int(amount * len(every))
    goes[np.argpartition(every, count)[:count]] = True
    for weight, mask in zip(weights, np.split(goes, np.cumsum([len(score) for score in scores])[:-1]), strict=True):
        weight.detach().masked_fill_(danlu.tensor(mask.reshape(weight.shape), device=weight.device), 0)
    return result


def _layer_weights(model: nn.Module) -> list[Tensor]:
    """Without tables, tokens and biases. An imported model knows its own, since a file's names need not tell."""
    is_weight = {id(x): "weight" in name.rpartition(".")[2] for name, x in model.named_parameters()}
    for module in model.modules():
        if isinstance(module, _TABLES):
            is_weight[id(module.weight)] = False
        elif (listed := getattr(module, "_layer_weights", None)) is not None:
            is_weight |= {id(x): name in listed for name, x in module.named_parameters()}
    return [x for x in model.parameters() if is_weight[id(x)]]


def _by_channel(model: nn.Module, amount: float, batches: list[Batch], skip: str | Sequence[str]) -> nn.Module:
    for through_reshapes in (True, False):  # `view(-1, 400)` names a size, and then its channels must stay
        result = copy_of(model)
        channels, shapes = Channels(result, through_reshapes), []
        with evaluating(result), danlu.no_grad():
            for batch in batches:
                with intercepting(channels):
                    outputs = tensors_in(run(result, batch))
                shapes.append([x.shape for x in outputs])
                for x in outputs:
                    channels.fix(x)
            channels.finish()
            _remove(result, channels, _weakest(channels, amount, skipped("prune", result, skip)))
            try:
                if shapes == [[x.shape for x in tensors_in(run(result, batch))] for batch in batches]:
                    return result
                cause = "Its outputs have other shapes."
            except (RuntimeError, ValueError, AssertionError, IndexError) as error:
                cause = str(error)
    raise RuntimeError(f"prune: the model's code relies on a number of channels. Name that layer in skip. {cause}")


def _weakest(channels: Channels, amount: float, spared: set[int]) -> list[int]:
    """Sets that the same layers make compete, by the norms of all the weights that make and that read them."""
    makers: dict[int, set[int]] = defaultdict(set)
    for key, made in channels.made.items():
        for root in channels.roots(made).tolist():
            makers[root].add(key)
    scores: dict[int, float] = defaultdict(float)
    for (key, dim), along in channels.axes.items():
        if (weight := channels.weights.get(key)) is not None:
            norms = weight.detach().transpose(0, dim).flatten(1).double().norm(dim=1).cpu().numpy()
            shares = norms / (norms.sum() or 1) * len(norms)
            for root, share in zip(channels.roots(along).tolist(), shares, strict=True):
                scores[root] += share
    rivals: dict[frozenset[int], list[int]] = defaultdict(list)
    for root, keys in makers.items():
        if root != FIXED and not keys & spared:
            rivals[frozenset(keys)].append(root)
    if not rivals:
        raise ValueError("prune: no channel of this model can go, since all reach an output or an unknown operation.")
    return [root for own in rivals.values() for root in sorted(own, key=scores.__getitem__)[: int(amount * len(own))]]


def _remove(model: nn.Module, channels: Channels, roots: list[int]) -> None:
    stored, values = {id(x): x for x in (*model.parameters(), *model.buffers())}, dict[int, Tensor]()
    for (key, dim), along in channels.axes.items():
        if not (stays := ~np.isin(channels.roots(along), roots)).all():
            x = values.get(key, stored[key].detach())
            values[key] = x.index_select(dim, danlu.tensor(np.flatnonzero(stays), device=x.device))
    resize(model, values)
