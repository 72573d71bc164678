"""One pass over a loader: in this process, or through workers."""

from __future__ import annotations

import itertools
import warnings
from collections import deque
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import danlu
from danlu.utils._pytree import tree_map
from danlu.utils.data._utils.fetch import EndOfStream, Recipe
from danlu.utils.data._utils.worker import BATCH, ENDED, FAILED
from danlu.utils.data.dataset import IterableDataset
from danlu.utils.data.sampler import BatchSampler, RandomSampler, SequentialSampler, _draw_seed

if TYPE_CHECKING:
    from danlu.utils.data._utils.pool import Worker
    from danlu.utils.data.dataloader import DataLoader

# How far one worker may run ahead, where it may go beyond `prefetch_factor`: the least of these three.
_AHEAD_BATCHES, _AHEAD_BYTES, _AHEAD_SECONDS = 64, 2**21, 0.02


def _pinned(batch: Any) -> Any:
    """`batch`, with `pin_memory()` applied to whatever in it has that method."""

    def can_pin(value: Any) -> bool:
        return hasattr(value, "pin_memory")

    return tree_map(lambda value: value.pin_memory() if can_pin(value) else value, batch, is_leaf=can_pin)


class _BaseDataLoaderIter(Iterator[Any]):
    def __init__(self, loader: DataLoader[Any]) -> None:
        iterable = isinstance(loader.dataset, IterableDataset)
        self._recipe = Recipe(loader.dataset, iterable, loader._auto_collation, loader.drop_last, loader.collate_fn)
        self._index_sampler = loader._index_sampler
        self._sampler_iter = iter(self._index_sampler)
        self._base_seed = _draw_seed(loader.generator)  # drawn without workers too, as the random stream expects
        self._pins = loader.pin_memory and danlu.cuda.is_available()
        self._num_yielded = 0
        self._promised = loader._IterableDataset_len_called

    def _next_data(self) -> Any:
        raise NotImplementedError

    def __next__(self) -> Any:
        batch = self._next_data()
        self._num_yielded += 1
        if self._promised is not None and self._num_yielded == self._promised + 1:
            warnings.warn(
                f"DataLoader: the iterable data set gave its length as {self._promised}, and has now yielded more. "
                "Each worker iterates over a whole copy, unless __iter__ divides the work with get_worker_info().",
                stacklevel=2,
            )
        return _pinned(batch) if self._pins else batch

    def next(self) -> Any:
        """The spelling of `next(iterator)` in older programs."""
        return next(self)

    def __len__(self) -> int:
        return len(self._index_sampler)

    def __reduce__(self) -> Any:
        raise NotImplementedError("A DataLoader's iterator cannot be pickled or copied. Pickle the loader.")


class _SingleProcessDataLoaderIter(_BaseDataLoaderIter):
    def __init__(self, loader: DataLoader[Any]) -> None:
        if loader.timeout:
            raise AssertionError("DataLoader: only a worker can be timed out. Set num_workers, or leave timeout at 0.")
        super().__init__(loader)
        self._fetch = self._recipe.start_epoch()

    def _next_data(self) -> Any:
        try:
            return self._fetch(next(self._sampler_iter))
        except EndOfStream:
            raise StopIteration from None


class _MultiProcessingDataLoaderIter(_BaseDataLoaderIter):
    """Deals keys to the workers in turn. Each answers in order, so `_queue` alone says whose batch is next."""

    def __init__(self, loader: DataLoader[Any]) -> None:
        from danlu.utils.data._utils.channel import MAX_UNREAD
        from danlu.utils.data._utils.pool import Pool

        super().__init__(loader)
        self._timeout, self._in_order, self._persistent = loader.timeout, loader.in_order, loader.persistent_workers
        self._depth = min(loader.prefetch_factor or 2, MAX_UNREAD)
        self._may_run_ahead = _running_ahead_is_invisible(loader)
        self._epoch, self._aborted = 0, False
        self._queue: deque[Worker] = deque()
        self._pool = Pool(
            loader.multiprocessing_context, loader.num_workers, self._base_seed, self._recipe, loader.worker_init_fn
        )
        self._reset(loader)

    def _reset(self, loader: DataLoader[Any]) -> None:
        """Begin an epoch, after dropping what is left of one that was broken off."""
        try:
            for worker in self._pool.workers:
                while worker.owed:
                    self._pool.wait([worker], self._timeout).answer()
            self._begin_epoch(loader)
        except BaseException:
            self._abort()
            raise

    def _begin_epoch(self, loader: DataLoader[Any]) -> None:
        self._epoch += 1
        self._sampler_iter = iter(self._index_sampler)  # in the first epoch a second time, as PyTorch's stream has it
        self._num_yielded, self._promised = 0, loader._IterableDataset_len_called
        self._turns = deque(self._pool.workers)  # those whose stream has not ended, next first
        self._queue.clear()
        self._largest, self._slowest = 1, 0.0
        self._low_water = self._depth * len(self._turns)
        self._top_up()

    def _top_up(self) -> None:
        """Ask for more batches. A request wakes a worker, which costs more than a small batch: so ask for many."""
        depth = self._depth
        if self._may_run_ahead and self._slowest:
            depth = max(depth, min(_AHEAD_BATCHES, _AHEAD_BYTES // self._largest, int(_AHEAD_SECONDS / self._slowest)))
            self._largest, self._slowest = 1, 0.0
        self._low_water = max(self._depth, depth // 2) * len(self._turns)
        wanted = max(0, depth * len(self._turns) - len(self._queue))
        keys = list(itertools.islice(self._sampler_iter, wanted))
        if len(keys) < wanted:
            self._sampler_iter, self._low_water = iter(()), 0
        requests: dict[Worker, list[Any]] = {}
        for key in keys:
            worker = self._turns[0] if self._in_order else min(self._turns, key=self._queue.count)
            self._turns.rotate(-1)
            self._queue.append(worker)
            requests.setdefault(worker, []).append(key)
        for worker, its_keys in requests.items():
            worker.request(self._epoch, its_keys)

    def _next_answer(self) -> tuple[int, Any]:
        worker = self._queue[0]
        if not worker.channel.has_message():
            worker = self._pool.wait([worker] if self._in_order else list(dict.fromkeys(self._queue)), self._timeout)
        self._queue.remove(worker)
        outcome, value, seconds = worker.answer()
        if seconds > self._slowest:
            self._slowest = seconds
        if worker.channel.last_size > self._largest:
            self._largest = worker.channel.last_size
        if outcome == ENDED and worker in self._turns:
            self._turns.remove(worker)
        if len(self._queue) < self._low_water:
            self._top_up()
        return outcome, value

    def _next_data(self) -> Any:
        while self._queue:
            try:
                outcome, value = self._next_answer()
            except BaseException:
                self._abort()
                raise
            if outcome == BATCH:
                return value
            if outcome == FAILED:
                value.reraise()
        if self._aborted:
            raise RuntimeError("DataLoader: this iterator's workers were stopped by an earlier error. Iterate anew.")
        if not self._persistent:
            self._pool.stop()
        raise StopIteration

    def _abort(self) -> None:
        """After Ctrl-C or a fault on this side, nobody can say which answers are owed: no later epoch may get them."""
        self._aborted = True
        self._queue.clear()
        self._pool.stop(patience=0)

    def _shutdown_workers(self) -> None:
        self._queue.clear()
        self._pool.stop()


def _running_ahead_is_invisible(loader: DataLoader[Any]) -> bool:
    """Whether neither a sampler, a generator, a stream nor a later epoch can tell how many batches were prefetched."""
    if not loader._default_prefetch or loader.persistent_workers or not loader.in_order:
        return False
    sampler = loader._index_sampler
    if type(sampler) is BatchSampler:
        sampler = sampler.sampler
    return type(sampler) is SequentialSampler or (type(sampler) is RandomSampler and sampler.generator is None)
