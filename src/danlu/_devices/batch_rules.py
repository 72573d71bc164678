"""How one call on a whole batch stands for a call on each example. Most rules follow from a primitive's kind."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from danlu._core.dispatch import bind
from danlu._core.primitive import Call, Elementwise, Kind, Primitive
from danlu._core.primitives import Cast, Copy, Fill, StridedScatter, SumToShape, cast
from danlu._core.spec import contiguous
from danlu._core.tensor import Tensor
from danlu._ops.attention import Attention
from danlu._ops.convolution import Convolution, ConvolutionTranspose
from danlu._ops.cross_entropy import CrossEntropy, NllLoss
from danlu._ops.embedding import Embedding, SparselyTrainedEmbedding
from danlu._ops.entries import IndexSelect
from danlu._ops.indexing import Index
from danlu._ops.joining import Stack
from danlu._ops.norm_primitives import GroupNorm, LayerNorm
from danlu._ops.pooling import AveragePool, MaxPool
from danlu._ops.products import Linear, Matmul, OuterSum
from danlu._ops.regression_losses import HuberLoss, MseLoss, SmoothL1Loss


@dataclass
class Batch:
    """A call whose `mapped` inputs have a leading dimension of `size` examples."""

    call: Call
    inputs: Sequence[Any]
    mapped: Sequence[bool]
    size: int

    def bind(self, inputs: Sequence[Any], **changed: Any) -> Any:
        return bind(type(self.call.primitive), tuple(inputs), tuple((self.call.params | changed).values()))

    def aligned(self, position: int, ndim: int) -> Any:
        """An input that broadcasts against batches of `ndim`-dimensional examples."""
        x = self.inputs[position]
        if not self.mapped[position] or x.ndim > ndim:
            return x
        return x.reshape(self.size, *[1] * (ndim + 1 - x.ndim), *x.shape[1:])

    def expanded(self) -> list[Any]:
        """Every tensor with the batch dimension."""
        pairs = zip(self.inputs, self.mapped, strict=True)
        return [x.expand(self.size, *x.shape) if isinstance(x, Tensor) and not mapped else x for x, mapped in pairs]


# The outputs, each with the examples first and otherwise in any shape of the right order; None asks for a loop.
Rule = Callable[[Batch], Any]


def _elementwise(batch: Batch) -> Any:
    # An example without dimensions promotes weakly, but a batch of them would not: cast before that can show.
    inputs = [batch.aligned(position, batch.call.outputs[0].ndim) for position in range(len(batch.inputs))]
    kinds = batch.call.operand_dtypes
    return batch.bind(
        [cast(x, kind) if isinstance(x, Tensor) and kind else x for x, kind in zip(inputs, kinds, strict=True)]
    )


def _copy(batch: Batch) -> Any:
    like = batch.call.outputs[0]
    return batch.bind(
        [batch.aligned(0, like.ndim)], like=contiguous((batch.size, *like.shape), like.dtype, like.device._shown)
    )


def _has_dimensions(batch: Batch) -> bool:
    return bool(batch.call.inputs[0].ndim)


def _reduction(batch: Batch) -> Any:
    dims = tuple(dim + 1 for dim in batch.call.params["dims"])
    return batch.bind(batch.expanded(), dims=dims) if dims and _has_dimensions(batch) else None


def _along(batch: Batch) -> Any:
    ranks = {spec.ndim for spec in batch.call.inputs if spec is not None and not spec.is_number}
    fits = len(ranks) == 1 and (_has_dimensions(batch) or type(batch.call.primitive) is Stack)
    return batch.bind(batch.expanded(), dim=batch.call.params["dim"] + 1) if fits else None


def _sum_to_shape(batch: Batch) -> Any:
    shape = batch.call.params["shape"]
    return batch.bind(batch.inputs, shape=(batch.size, *[1] * (batch.call.inputs[0].ndim - len(shape)), *shape))


def _strided_scatter(batch: Batch) -> Any:
    params = batch.call.params
    return batch.bind(batch.expanded(), strides=(params["size"], *params["strides"]), size=batch.size * params["size"])


def _matmul(batch: Batch) -> Any:
    ndim = max(spec.ndim for spec in batch.call.inputs)
    a, b = batch.aligned(0, ndim), batch.aligned(1, ndim)
    if not batch.mapped[0] and a.ndim == 2:  # one product with the shared matrix, whose rows are all the columns of b
        return (b.mT @ a.mT).mT
    return a @ b


def _linear(batch: Batch) -> Any:
    if not any(batch.mapped[1:]):
        return batch.bind(batch.inputs)
    ndim = max(batch.call.inputs[0].ndim, 2)
    product = batch.aligned(0, ndim) @ batch.aligned(1, ndim).mT
    return product if batch.inputs[2] is None else product + batch.aligned(2, ndim)


def _outer_sum(batch: Batch) -> Any:
    a, b = (x.reshape(batch.size, x.shape[1:-1].numel(), x.shape[-1]) for x in batch.expanded())
    return a.mT @ b


def _over_samples(batch: Batch) -> Any:
    """For a primitive that treats the entries of its first input's first dimension apart."""
    return None if any(batch.mapped[1:]) else batch.bind([batch.inputs[0].flatten(0, 1), *batch.inputs[1:]])


def _on_first(batch: Batch) -> Any:
    """For a primitive that takes any leading dimensions of its first input."""
    return None if any(batch.mapped[1:]) else batch.bind(batch.inputs)


def _pooling(batch: Batch) -> Any:
    x, rank = batch.inputs[0], batch.call.params["windows"].rank
    return batch.bind([x.flatten(0, -rank - 2) if x.ndim > rank + 2 else x])


def _attention(batch: Batch) -> Any:
    mask = batch.inputs[3]
    if mask is not None and (batch.mapped[3] or (mask.ndim == 4 and mask.shape[0] > 1)):
        return None
    return batch.bind([*[x.flatten(0, 1) for x in batch.expanded()[:3]], *batch.inputs[3:]])


def _lookup(batch: Batch) -> Any:
    """Rows of one table."""
    params = batch.call.params
    if batch.mapped[0] or len(batch.inputs) != 2 or params.get("dim") or params.get("by_frequency"):
        return None
    table, index = batch.inputs
    return batch.bind([table, index.flatten() if "dim" in params else index]) if table.ndim else None


def _class_loss(batch: Batch) -> Any:
    options, weight = batch.call.params["options"], batch.inputs[2]
    if batch.mapped[2]:
        return None
    x, labels = (x.flatten(0, 1) for x in batch.expanded()[:2])
    answer = batch.bind([x, labels, weight], options=options._replace(reduction="none"))
    losses, *rest = (answer,) if batch.call.single else answer
    if options.reduction != "none":
        losses = losses.view(batch.size, -1).sum(1) if labels.numel() > batch.size else losses
    if options.reduction == "mean":
        counted = labels != options.ignore_index
        shares = counted if weight is None else weight[labels.long() * counted] * counted
        losses = losses / (shares.view(batch.size, -1).sum(1) if labels.numel() > batch.size else shares)
    return losses if batch.call.single else (losses, *rest)


def _error_loss(batch: Batch) -> Any:
    reduction = batch.call.params["reduction"]
    if batch.inputs[0].dtype is not batch.inputs[1].dtype or batch.inputs[0].dtype._narrow:
        return None
    terms = batch.bind(batch.expanded(), reduction="none")
    if reduction == "none":
        return terms
    return terms.reshape(batch.size, -1).mean(1) if reduction == "mean" else terms.reshape(batch.size, -1).sum(1)


# The positions of the inputs that a rule wants all examples to share.
WEIGHTS: dict[type[Primitive], tuple[int, ...]] = {
    **dict.fromkeys([Linear, Convolution, ConvolutionTranspose, LayerNorm, GroupNorm], (1, 2)),
    **dict.fromkeys([Embedding, SparselyTrainedEmbedding, Index, IndexSelect], (0,)),
}

_RULES: dict[type[Primitive], Rule] = {
    **dict.fromkeys([Copy, Cast, Fill], _copy),
    **dict.fromkeys([Convolution, ConvolutionTranspose, GroupNorm], _over_samples),
    **dict.fromkeys([MaxPool, AveragePool], _pooling),
    **dict.fromkeys([Embedding, SparselyTrainedEmbedding, Index, IndexSelect], _lookup),
    **dict.fromkeys([NllLoss, CrossEntropy], _class_loss),
    **dict.fromkeys([MseLoss, HuberLoss, SmoothL1Loss], _error_loss),
    LayerNorm: _on_first,
    Attention: _attention,
    SumToShape: _sum_to_shape,
    StridedScatter: _strided_scatter,
    Stack: _along,
    Matmul: _matmul,
    Linear: _linear,
    OuterSum: _outer_sum,
}


def rule_for(call: Call) -> Rule | None:
    primitive = call.primitive
    if type(primitive) in (NllLoss, CrossEntropy, MseLoss, HuberLoss, SmoothL1Loss) and not call.inputs[0].numel:
        return None
    if type(primitive) in _RULES:
        return _RULES[type(primitive)]
    if isinstance(primitive, Elementwise):
        return _elementwise
    if any(isinstance(value, tuple) for name, value in call.params.items() if name != "dims"):
        return None  # such a param describes the shape of one example
    if primitive.kind is Kind.REDUCTION and "dims" in call.params:
        return _reduction
    return _along if primitive.kind is Kind.ALONG and "dim" in call.params else None


class Draws:
    """Gives the examples of a loop their random numbers: different ones along the axes that are flagged `different`."""

    def __init__(self, call: Call, different: Sequence[bool]) -> None:
        self.different, self.generator = different, call.params.get("generator")
        self.key = call.primitive.input_names.index("key") if self.generator is None else None
        self.streams: dict[tuple[int, ...], Any] = {}

    def prepare(self, index: tuple[int, ...], inputs: list[Any]) -> None:
        """Set the generator, or the key among `inputs`, for one example."""
        stream = tuple(position * different for position, different in zip(index, self.different, strict=True))
        if self.key is not None:  # the backward pass must find the same key, so it follows from the position alone
            inputs[self.key] ^= hash(stream) if any(stream) else 0
        elif self.generator is not None and not all(self.different):
            self.generator.set_state(self.streams.setdefault(stream, self.generator.get_state()))
