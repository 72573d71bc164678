"""The loader: a data set, a sampler and collation, with or without worker processes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, TypeVar

import danlu
from danlu.utils.data._utils.collate import default_collate, default_convert
from danlu.utils.data._utils.iterators import (
    _BaseDataLoaderIter,
    _MultiProcessingDataLoaderIter,
    _SingleProcessDataLoaderIter,
)
from danlu.utils.data._utils.worker import get_worker_info
from danlu.utils.data.dataset import Dataset, IterableDataset
from danlu.utils.data.sampler import BatchSampler, RandomSampler, Sampler, SequentialSampler, _batch_count

__all__ = ["DataLoader", "default_collate", "default_convert", "get_worker_info"]

_T_co = TypeVar("_T_co", covariant=True)
_FIXED = {"dataset", "batch_size", "sampler", "batch_sampler", "drop_last", "persistent_workers"}


class _DatasetKind:
    Map, Iterable = range(2)


class _InfiniteConstantSampler(Sampler[None]):
    """The sampler of an iterable data set, which has no keys."""

    def __iter__(self) -> Iterator[None]:
        return itertools.repeat(None)


class DataLoader(Generic[_T_co]):
    """Iterates over `dataset` in batches.

    The order comes from `batch_sampler`, or from `sampler`, or from `shuffle` and `generator`. `collate_fn` turns a
    list of samples into a batch; with `batch_size=None` it gets single samples.

    `num_workers` processes, started by `multiprocessing_context`, make batches ahead: `prefetch_factor` each, or if
    that is not given at least two. Each is seeded for Python, NumPy and danlu, and then runs `worker_init_fn(id)`.
    They last for one epoch unless `persistent_workers`. `timeout` bounds the wait for a batch in seconds, and with
    `in_order=False` batches are delivered as they become ready. `pin_memory` pins each batch if there is a GPU.
    """

    __initialized = False  # subclasses clear it, under this very name, to replace the sampler

    def __init__(
        self,
        dataset: Dataset[_T_co],
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[list[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], object] | None = None,
        multiprocessing_context: Any = None,
        generator: danlu.Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        iterable = isinstance(dataset, IterableDataset)
        ordered = bool(shuffle) or sampler is not None
        mistakes = {
            f"num_workers cannot be negative, but it is {num_workers}": num_workers < 0,
            f"timeout cannot be negative, but it is {timeout}": timeout < 0,
            f"prefetch_factor must be at least 1, but it is {prefetch_factor}": (
                prefetch_factor is not None and prefetch_factor < 1
            ),
            "prefetch_factor and persistent_workers are about workers, but num_workers is 0": (
                num_workers == 0 and (prefetch_factor is not None or persistent_workers)
            ),
            "an IterableDataset sets its own order, so it takes no shuffle, sampler or batch_sampler": (
                iterable and (ordered or batch_sampler is not None)
            ),
            "sampler and shuffle both set the order, so give one of them": bool(shuffle) and sampler is not None,
            "batch_sampler makes whole batches, so give no batch_size, shuffle, sampler or drop_last with it": (
                batch_sampler is not None and (batch_size != 1 or ordered or drop_last)
            ),
            "with batch_size=None there is no last batch for drop_last to drop": batch_size is None and drop_last,
        }
        for mistake, made in mistakes.items():
            if made:
                raise ValueError(f"DataLoader: {mistake}.")

        if sampler is None:
            sampler = _InfiniteConstantSampler() if iterable else _default_sampler(dataset, shuffle, generator)
        if batch_sampler is not None:
            batch_size = None
        elif batch_size is not None:
            batch_sampler = BatchSampler(sampler, batch_size, drop_last)

        self.dataset = dataset
        self.batch_size = batch_size
        self.sampler = sampler
        self.batch_sampler = batch_sampler
        self.num_workers = num_workers
        self.collate_fn = collate_fn or (default_convert if batch_sampler is None else default_collate)
        self.pin_memory = pin_memory
        self.drop_last = drop_last
        self.timeout = timeout
        self.worker_init_fn = worker_init_fn
        self.multiprocessing_context = multiprocessing_context
        self.generator = generator
        self.prefetch_factor = prefetch_factor or (2 if num_workers else None)
        self.persistent_workers = persistent_workers
        self.pin_memory_device = pin_memory_device
        self.in_order = in_order
        self._default_prefetch = prefetch_factor is None
        self._dataset_kind = _DatasetKind.Iterable if iterable else _DatasetKind.Map
        self._IterableDataset_len_called: int | None = None
        self._iterator: _MultiProcessingDataLoaderIter | None = None
        self.__initialized = True

    def __setattr__(self, name: str, value: Any) -> None:
        if self.__initialized and name in _FIXED:
            raise ValueError(f"{type(self).__name__}: {name} is fixed once the loader is built. Build a new loader.")
        super().__setattr__(name, value)

    @property
    def multiprocessing_context(self) -> Any:
        return self._context

    @multiprocessing_context.setter
    def multiprocessing_context(self, context: Any) -> None:
        self._context = None if context is None else _checked_context(context, self.num_workers)

    @property
    def _auto_collation(self) -> bool:
        return self.batch_sampler is not None

    @property
    def _index_sampler(self) -> Any:
        return self.batch_sampler if self._auto_collation else self.sampler

    def _get_iterator(self) -> Any:
        return (_MultiProcessingDataLoaderIter if self.num_workers else _SingleProcessDataLoaderIter)(self)

    def __iter__(self) -> _BaseDataLoaderIter:
        if self._iterator is not None and self._iterator._pool.running:
            self._iterator._reset(self)
            return self._iterator
        iterator = self._get_iterator()
        if self.persistent_workers and self.num_workers:
            self._iterator = iterator
        return iterator  # type: ignore[no-any-return]

    def __len__(self) -> int:
        """The number of batches. For an iterable data set it is an estimate, from the data set's own length."""
        if self._dataset_kind == _DatasetKind.Map:
            return len(self._index_sampler)
        self._IterableDataset_len_called = _batch_count(self.dataset, 1, False)
        return _batch_count(self.dataset, self.batch_size or 1, self.drop_last)


def _default_sampler(dataset: Any, shuffle: bool | None, generator: danlu.Generator | None) -> Sampler[int]:
    return RandomSampler(dataset, generator=generator) if shuffle else SequentialSampler(dataset)


def _checked_context(context: Any, num_workers: int) -> Any:
    import multiprocessing.context

    if num_workers == 0:
        raise ValueError("DataLoader: multiprocessing_context starts workers, but num_workers is 0.")
    methods = multiprocessing.get_all_start_methods()
    if context in methods:
        return multiprocessing.get_context(context)
    if isinstance(context, multiprocessing.context.BaseContext):
        return context
    error = ValueError if isinstance(context, str) else TypeError
    raise error(f"DataLoader: multiprocessing_context must be a context or one of {methods}, but it is {context!r}.")
