"""An embedding table that is too large for one process."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import danlu
from danlu._core.arrays import Array
from danlu._core.tensor import Tensor
from danlu.autograd.function import Function, once_differentiable
from danlu.distributed import _transfers
from danlu.distributed._groups import ProcessGroup, is_initialized, membership
from danlu.distributed._operands import Operands, spread
from danlu.nn import functional as F
from danlu.nn.modules.module import Module
from danlu.nn.parameter import Parameter

# What a tensor that holds a part of a table has as its attribute `_shard`: (rows of the table, i, n) for the rows
# i, i + n, i + 2n, ... It is a plain tuple, so that `load` reads it back.
Shard = tuple[int, int, int]

_CHUNK = 1 << 16  # elements that are drawn at a time


def shard_of(tensor: Any) -> Shard | None:
    return getattr(tensor, "_shard", None) if isinstance(tensor, Tensor) else None


def marked(tensor: Tensor, shard: Shard) -> Tensor:
    vars(tensor)["_shard"] = shard
    return tensor


def _normal(seed: int, positions: Array) -> Array:
    """A standard normal number for each position, which depends on nothing else: SplitMix64, then Box and Muller."""
    bits = positions * np.uint64(0x9E3779B97F4A7C15) + np.uint64(seed)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    bits ^= bits >> np.uint64(31)
    uniform = ((bits.view(np.uint32) >> 8) + 1).astype(np.float32) * np.float32(2**-24)
    return np.sqrt(-2 * np.log(uniform[..., ::2])) * np.cos(np.float32(2 * math.pi) * uniform[..., 1::2])


def _moved(group: ProcessGroup, rows: Tensor, sent: Sequence[int], expected: Sequence[int], label: str) -> Tensor:
    """The rows that come when every rank sends each other rank its number of `rows`."""
    result, width = rows.new_empty((sum(expected), *rows.shape[1:])), math.prod(rows.shape[1:]) * rows.itemsize
    operands = Operands(label)
    room, lengths = ([count * width for count in counts] for counts in (expected, sent))
    steps = _transfers.all_to_all(group._comm, [operands.write(result)], [operands.read(rows)], room, lengths)
    operands.collective(group, "", steps, async_op=False)
    return result


class _Fetch(Function):
    """Rows go from their owners to the ranks that have asked for them. Gradients go back, as a mean over the ranks."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, group: ProcessGroup, served: list[int], asked: list[int], name: str) -> Tensor:
        ctx.way_back = group, asked, served, f"{name}: gradients"
        return _moved(group, rows, served, asked, f"{name}: rows")

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, g: Tensor) -> tuple[Tensor | None, ...]:
        group, *route = ctx.way_back
        return _moved(group, g, *route).div_(group.size()), None, None, None, None


class ShardedEmbedding(Module):
    """An `Embedding` whose row i lives on rank i mod n alone. `weight` holds this rank's rows.

    A call fetches each distinct row of the batch once, and the backward pass sends its gradient back, so every rank
    must make both. The gradient is the mean over the ranks, as `DistributedDataParallel` gives it, and is `sparse` by
    default: for `SGD`, `Adagrad` or `SparseAdam`. Rows start as N(0, `std`²), the same for any number of ranks.
    Without a process group it holds the whole table.
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        sparse: bool = True,
        std: float = 1.0,
        process_group: ProcessGroup | None = None,
        device: Any = None,
        dtype: danlu.dtype | None = None,
    ) -> None:
        super().__init__()
        if num_embeddings < 1 or embedding_dim < 1:
            raise ValueError(f"ShardedEmbedding: a table of {num_embeddings} by {embedding_dim} holds nothing.")
        if padding_idx is not None and not -num_embeddings <= padding_idx < num_embeddings:
            raise ValueError(
                f"ShardedEmbedding: padding_idx={padding_idx} is not a row of a table of {num_embeddings}."
            )
        self.num_embeddings, self.embedding_dim, self.sparse, self.std = num_embeddings, embedding_dim, sparse, std
        self.padding_idx = None if padding_idx is None else padding_idx % num_embeddings
        self.process_group = group = (
            membership(process_group) if process_group is not None or is_initialized() else None
        )
        self._part: Shard = (num_embeddings, group.rank(), group.size()) if group else (num_embeddings, 0, 1)
        rows = len(range(self._part[1], num_embeddings, self._part[2]))
        self.weight = Parameter(danlu.empty(rows, embedding_dim, device=device, dtype=dtype))
        marked(self.weight, self._part)
        if group is not None:
            group._run("ShardedEmbedding", details=f"{self.extra_repr()}, {self.weight.dtype}")
        self.reset_parameters()

    @danlu.no_grad()
    def reset_parameters(self) -> None:
        """Draw the rows again, from the generator of the group's first rank. Every rank must call this."""
        seed = danlu.randint(2**62, (), device="cpu")
        if self.process_group is not None:
            spread(self.process_group, [seed], 0, "ShardedEmbedding's seed")
        if self.weight.is_meta:
            return
        (_, first, step), width = self._part, self.embedding_dim
        columns, length = np.arange(width, dtype=np.uint64), max(1, _CHUNK // width)
        for start in range(0, len(self.weight), length):
            block = self.weight[start : start + length]
            rows = np.arange(start, start + len(block), dtype=np.uint64) * np.uint64(step) + np.uint64(first)
            block.copy_(danlu.from_numpy(_normal(int(seed), rows[:, None] * np.uint64(width) + columns) * self.std))
        if (padding := self._own_padding()) is not None:
            self.weight[padding].zero_()

    def _own_padding(self) -> int | None:
        _, first, step = self._part
        return self.padding_idx // step if self.padding_idx is not None and self.padding_idx % step == first else None

    def forward(self, input: Tensor) -> Tensor:
        """From row numbers of any shape to (..., embedding_dim)."""
        group = self.process_group
        if group is None or group.size() == 1:
            return F.embedding(input, self.weight, self.padding_idx, sparse=self.sparse)
        if not isinstance(input, Tensor) or input.dtype not in (danlu.int32, danlu.int64):
            found = input.dtype if isinstance(input, Tensor) else type(input).__name__
            raise RuntimeError(f"ShardedEmbedding: the input must be a tensor of int64 or int32, but is {found}.")
        numbers = Operands("ShardedEmbedding").read(input).astype(np.int64).reshape(-1)
        if len(strays := numbers[(numbers < 0) | (numbers >= self.num_embeddings)]):
            raise IndexError(
                f"ShardedEmbedding: rank {group._roster.rank} asks for row {strays[0]} of {self.num_embeddings} rows."
            )
        places, owners = np.divmod(numbers, group.size())
        # One sort finds the distinct rows and orders them by owner.
        height = self.num_embeddings // group.size() + 1
        distinct, inverse = np.unique(owners * height + places, return_inverse=True)
        asked = np.bincount(distinct // height, minlength=group.size()).tolist()
        name = f"ShardedEmbedding({self.num_embeddings}, {self.embedding_dim})"
        served = group._run(f"{name}: counts", _transfers.exchanged_counts(group._comm, asked))
        device = self.weight.device
        wanted = _moved(group, danlu.tensor(distinct % height, device=device), asked, served, f"{name}: row numbers")
        own = F.embedding(wanted, self.weight, self._own_padding(), sparse=self.sparse)
        return F.embedding(
            danlu.tensor(inverse, device=device).view(input.shape), _Fetch.apply(own, group, served, asked, name)
        )

    def extra_repr(self) -> str:
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx}"
        return f"{self.num_embeddings}, {self.embedding_dim}{padding}, sparse={self.sparse}, ranks={self._part[2]}"

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        marked(self.weight, self._part)

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        result = super()._apply(*args, **kwargs)
        marked(self.weight, self._part)
        return result

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        marked(destination[f"{prefix}weight"], self._part)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        """Takes this rank's own rows, or picks them from a whole table."""
        rows, first, step = self._part
        given = state_dict.get(key := f"{prefix}weight")
        if isinstance(given, Tensor) and given.ndim and len(given) == rows:
            state_dict[key] = given[first::step]
        elif (shard := shard_of(given)) not in (None, self._part) and shard is not None:
            raise RuntimeError(
                f"{key} holds the rows of rank {shard[1]} of {shard[2]}, but this is rank {first} of {step}. Save and "
                "load a model with a ShardedEmbedding through danlu.distributed.checkpoint."
            )
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
        marked(self.weight, self._part)
