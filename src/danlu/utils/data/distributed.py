"""A sampler that gives each of several processes its own share of a data set."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import danlu
from danlu.utils.data.sampler import Sampler, _batch_count

__all__ = ["DistributedSampler"]


class DistributedSampler(Sampler[int]):
    """Every `num_replicas`-th index from `rank` on, of an order that all processes agree on.

    Shares are made equal by repeating the first indices, or with `drop_last` by leaving out the last. Call
    `set_epoch` before each epoch, or they will all be shuffled alike.
    """

    def __init__(
        self,
        dataset: Any,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        if num_replicas is None or rank is None:
            from danlu import distributed

            if not distributed.is_initialized():
                raise ValueError(
                    "DistributedSampler: there is no process group to ask. Call init_process_group first, or give "
                    "num_replicas and rank."
                )
            num_replicas = distributed.get_world_size() if num_replicas is None else num_replicas
            rank = distributed.get_rank() if rank is None else rank
        if not 0 <= rank < num_replicas:
            raise ValueError(f"DistributedSampler: rank {rank} is not among the {num_replicas} replicas.")
        self.dataset = dataset
        self.num_replicas = num_replicas
        self.rank = rank
        self.shuffle = shuffle
        self.seed = seed
        self.drop_last = drop_last
        self.epoch = 0
        self.num_samples = _batch_count(dataset, num_replicas, drop_last)
        self.total_size = self.num_samples * num_replicas

    def __iter__(self) -> Iterator[int]:
        order = range(len(self.dataset))
        if self.shuffle:
            generator = danlu.Generator().manual_seed(self.seed + self.epoch)
            order = danlu.randperm(len(order), generator=generator, device="cpu").tolist()
        return itertools.islice(itertools.cycle(order), self.rank, self.total_size, self.num_replicas)

    def __len__(self) -> int:
        return self.num_samples

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch
