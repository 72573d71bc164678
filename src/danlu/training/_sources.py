"""Arrays, data sets, loaders and generators, all as one thing: a source of batches, pass after pass."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

import danlu
from danlu import Tensor, nn
from danlu.training._randomness import OwnStream
from danlu.training._ranks import Ranks
from danlu.utils import data as loading
from danlu.utils._pytree import tree_leaves, tree_map

_BATCH_SIZE = 32
# These draw all that they need when a pass begins, or from a generator of their own.
_SETTLED_SAMPLERS = (
    loading.SequentialSampler,
    loading.RandomSampler,
    loading.SubsetRandomSampler,
    loading.WeightedRandomSampler,
    loading.DistributedSampler,
)


class Source:
    """`name` is the argument that the data came in, for errors. Only `training` data is shuffled."""

    def __init__(
        self, name: str, data: Any, ranks: Ranks, batch_size: int | None, num_workers: int, training: bool = False
    ) -> None:
        self.name, self.holds_arrays = name, _is_arrays(data)
        if isinstance(data, (str, bytes, os.PathLike)) or data is None:
            raise TypeError(f"{name} must be arrays, a data set, a loader or a generator, but it is {data!r}.")
        self.is_batched = not (self.holds_arrays or isinstance(data, loading.Dataset) or _is_indexable(data))
        if self.is_batched and not (isinstance(data, Iterable) or callable(data)):
            raise TypeError(
                f"{name} must be arrays, a data set, a loader or a generator, but it is a {type(data).__name__}."
            )
        if not self.is_batched:
            dataset = _Rows(name, data) if self.holds_arrays else data
            data = _loader(name, dataset, ranks, batch_size or _BATCH_SIZE, num_workers, training)
        self.batches = data
        self.rewinds = not isinstance(data, Iterator)

    @property
    def length(self) -> int | None:
        """The batches in a pass, if that is known for certain."""
        if isinstance(self.dataset, loading.IterableDataset):
            return None
        try:
            return len(self.batches)
        except TypeError:
            return None

    @property
    def dataset(self) -> Any:
        return getattr(self.batches, "dataset", None)

    @property
    def classes(self) -> list[str] | None:
        """The class names of the data set, or of the one that it is a subset of."""
        dataset = self.dataset
        while isinstance(dataset, loading.Subset):
            dataset = dataset.dataset
        names = getattr(dataset, "classes", None)
        return [str(name) for name in names] if isinstance(names, (list, tuple)) else None

    def make_repeatable(self) -> None:
        """Let a pass depend only on the random state at its start: its workers are new, and answer in order."""
        loader = self.batches
        if isinstance(loader, loading.DataLoader) and (loader.persistent_workers or not loader.in_order):
            self.batches = copy.copy(loader)
            vars(self.batches).update(persistent_workers=False, in_order=True, _iterator=None)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.batches if isinstance(self.batches, Iterable) else self.batches())

    def epoch(self, number: int) -> Iterator[Any]:
        """A pass for training, which gives the same batches whatever random numbers the model draws meanwhile."""
        sampler = getattr(self.batches, "_index_sampler", None)
        inner = getattr(sampler, "sampler", None)
        for owner in (self.batches, self.dataset, sampler, inner):
            if set_epoch := getattr(owner, "set_epoch", None):
                set_epoch(number)
        settled = type(inner if type(sampler) is loading.BatchSampler else sampler) in _SETTLED_SAMPLERS
        return iter(self) if settled or not self.rewinds else OwnStream(lambda: self)


def is_array(value: object) -> bool:
    return isinstance(value, Tensor) or (hasattr(value, "__array__") and not isinstance(value, np.generic))


def _is_arrays(data: object) -> bool:
    if isinstance(data, list) and data and all(map(is_array, data)):  # [x, y], which could not be samples
        return len({np.shape(array)[:1] for array in data}) == 1 < len({np.shape(array) for array in data})
    return is_array(data) or isinstance(data, (tuple, Mapping))


def _is_indexable(data: object) -> bool:
    return hasattr(data, "__getitem__") and hasattr(data, "__len__")


class _Rows(loading.Dataset[Any]):
    """Arrays of equal length. A batch is one lookup in each, so a mapped file is read a batch at a time."""

    def __init__(self, name: str, arrays: Any) -> None:
        def whole(value: object) -> bool:
            return not isinstance(value, (tuple, dict))

        if isinstance(arrays, (list, Mapping)):
            arrays = tuple(arrays) if isinstance(arrays, list) else dict(arrays)
        self.arrays = tree_map(lambda x: x.detach() if isinstance(x, Tensor) else np.asarray(x), arrays, is_leaf=whole)
        shapes = [tuple(array.shape) for array in tree_leaves(self.arrays)]
        if len({shape[:1] for shape in shapes}) != 1 or not shapes[0]:
            raise ValueError(f"{name}: the arrays need one row for each sample, but their shapes are {shapes}.")
        self.count: int = shapes[0][0]

    def __len__(self) -> int:
        return self.count

    def __getitems__(self, rows: list[int]) -> Any:
        index = np.array(rows)
        return tree_map(lambda x: x[danlu.from_numpy(index) if isinstance(x, Tensor) else index], self.arrays)


def _as_it_is(batch: Any) -> Any:
    return batch


def _has_batch_norm(model: nn.Module) -> bool:
    return any(isinstance(layer, nn.modules.batchnorm._BatchNorm) for layer in model.modules())


def _loader(
    name: str, dataset: Any, ranks: Ranks, batch_size: int, num_workers: int, training: bool
) -> loading.DataLoader[Any]:
    sampler: Any = None
    drop_last = False
    if not isinstance(dataset, loading.IterableDataset):
        if not len(dataset):
            raise ValueError(f"{name} has no samples.")
        if len(set(lengths := ranks.gathered(len(dataset)))) > 1:
            raise ValueError(
                f"{name} has {lengths} samples on the ranks. Give each all of them, or a loader of its own."
            )
        if training and ranks.size > 1:
            sampler = loading.DistributedSampler(dataset, ranks.size, ranks.rank)
        elif training:
            sampler = loading.RandomSampler(dataset)
        else:
            sampler = range(ranks.rank, len(dataset), ranks.size)  # not padded, so that each sample counts once
        # Batch norm cannot train on one sample. Shuffling leaves another one out in each epoch.
        drop_last = training and len(sampler) % batch_size == 1 < len(sampler) and _has_batch_norm(ranks.module)
    collate = _as_it_is if isinstance(dataset, _Rows) else None
    return loading.DataLoader(
        dataset, int(batch_size), sampler=sampler, num_workers=num_workers, collate_fn=collate, drop_last=drop_last
    )
