"""Data sets, and ways to join and split them."""

from __future__ import annotations

import bisect
import itertools
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import danlu
from danlu._core.tensor import Tensor

__all__ = [
    "ChainDataset",
    "ConcatDataset",
    "Dataset",
    "IterableDataset",
    "StackDataset",
    "Subset",
    "TensorDataset",
    "random_split",
]

_T_co = TypeVar("_T_co", covariant=True)


def _size(dataset: Any) -> int:
    """`len` for a data set, whose base class does not promise one."""
    return len(dataset)


def _samples(dataset: Any, indices: Any) -> list[Any]:
    """Several samples, in one call where the data set offers `__getitems__`."""
    if several := getattr(dataset, "__getitems__", None):
        return several(indices)  # type: ignore[no-any-return]
    # Ours is looked up on the type: a wrapper that forwards unknown attributes must not lose its own `__getitem__`.
    # Its name is one that no subclass has by accident.
    if several := getattr(type(dataset), "_danlu_samples", None):
        return several(dataset, indices)  # type: ignore[no-any-return]
    return [dataset[index] for index in indices]


class Dataset(Generic[_T_co]):
    """Maps keys to samples. Define `__getitem__` and `__len__`, and `__getitems__(keys)` to read a batch at once."""

    def __getitem__(self, index: Any) -> _T_co:
        raise NotImplementedError(f"{type(self).__name__} does not define __getitem__.")

    def __add__(self, other: Dataset[_T_co]) -> Dataset[_T_co]:
        return ConcatDataset([self, other])


class IterableDataset(Dataset[_T_co], Iterable[_T_co]):
    """A stream of samples. Every worker iterates over its own copy: divide the work with `get_worker_info()`."""

    def __add__(self, other: Dataset[_T_co]) -> Dataset[_T_co]:
        return ChainDataset([self, other])


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """Sample i is row i of each tensor."""

    def __init__(self, *tensors: Tensor) -> None:
        rows = [len(tensor) for tensor in tensors]
        if len(set(rows)) > 1:
            raise AssertionError(f"TensorDataset: the tensors must have equally many rows, but they have {rows}.")
        self.tensors = tensors

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple([tensor[index] for tensor in self.tensors])

    def __len__(self) -> int:
        return len(self.tensors[0])


class StackDataset(Dataset[Any]):
    """Data sets of one length side by side: a sample is a tuple, or a dict if they are given by keyword."""

    def __init__(self, *args: Dataset[Any], **kwargs: Dataset[Any]) -> None:
        if bool(args) == bool(kwargs):
            raise ValueError("StackDataset: give at least one data set, all by position or all by keyword.")
        self.datasets = args or kwargs
        lengths = [_size(part) for part in self._parts()]
        if len(set(lengths)) > 1:
            raise ValueError(f"StackDataset: the data sets must have one length, but they have {lengths}.")
        self._length = lengths[0]

    def _parts(self) -> Iterable[Dataset[Any]]:
        return self.datasets.values() if isinstance(self.datasets, dict) else self.datasets

    def _joined(self, fields: Iterable[Any]) -> Any:
        return dict(zip(self.datasets, fields, strict=True)) if isinstance(self.datasets, dict) else tuple(fields)

    def __getitem__(self, index: Any) -> Any:
        return self._joined(part[index] for part in self._parts())

    def __getitems__(self, indices: list[Any]) -> list[Any]:
        columns = [_samples(part, indices) for part in self._parts()]
        if any(len(column) != len(indices) for column in columns):
            found = [len(column) for column in columns]
            raise ValueError(f"StackDataset: asked each data set for {len(indices)} samples, but got {found}.")
        return [self._joined(fields) for fields in zip(*columns, strict=True)]

    def __len__(self) -> int:
        return self._length


class ConcatDataset(Dataset[_T_co]):
    """Indexed data sets end to end."""

    def __init__(self, datasets: Iterable[Dataset[_T_co]]) -> None:
        self.datasets = list(datasets)
        if not self.datasets:
            raise AssertionError("ConcatDataset: give at least one data set.")
        if any(isinstance(part, IterableDataset) for part in self.datasets):
            raise AssertionError("ConcatDataset: an IterableDataset has no indices. Use ChainDataset.")
        self.cumulative_sizes = self.cumsum(self.datasets)

    @staticmethod
    def cumsum(sequence: Iterable[Any]) -> list[int]:
        """The running total of the lengths."""
        return list(itertools.accumulate(map(len, sequence)))

    def __getitem__(self, idx: int) -> _T_co:
        length = len(self)
        if not -length <= idx < length:
            error = ValueError if idx < 0 else IndexError
            raise error(f"ConcatDataset: index {idx} is out of range for {length} samples.")
        idx = idx % length
        part = bisect.bisect_right(self.cumulative_sizes, idx)
        return self.datasets[part][idx - self.cumulative_sizes[part - 1] if part else idx]

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


class ChainDataset(IterableDataset[Any]):
    """Streams one after another."""

    def __init__(self, datasets: Iterable[Dataset[Any]]) -> None:
        self.datasets = datasets

    def _streams(self) -> Iterator[IterableDataset[Any]]:
        for part in self.datasets:
            if not isinstance(part, IterableDataset):
                raise AssertionError(f"ChainDataset: {type(part).__name__} is no IterableDataset. Use ConcatDataset.")
            yield part

    def __iter__(self) -> Iterator[Any]:
        return itertools.chain.from_iterable(self._streams())

    def __len__(self) -> int:
        return sum(map(_size, self._streams()))


class Subset(Dataset[_T_co]):
    """The samples of `dataset` at `indices`."""

    def __init__(self, dataset: Dataset[_T_co], indices: Sequence[int]) -> None:
        self.dataset = dataset
        self.indices = indices

    def __getitem__(self, idx: Any) -> _T_co:
        return self.dataset[[self.indices[i] for i in idx] if isinstance(idx, list) else self.indices[idx]]

    def __getitems__(self, indices: list[int]) -> list[_T_co]:
        if type(self).__getitem__ is not Subset.__getitem__:  # a subclass that transforms its samples
            return [self[index] for index in indices]
        return _samples(self.dataset, [self.indices[index] for index in indices])

    def __len__(self) -> int:
        return len(self.indices)


def random_split(
    dataset: Dataset[_T_co], lengths: Sequence[int | float], generator: danlu.Generator | None = None
) -> list[Subset[_T_co]]:
    """Disjoint random subsets, of the given sizes or of the given fractions of the whole."""
    total = _size(dataset)
    fractional = math.isclose(sum(lengths), 1) and sum(lengths) <= 1
    sizes = _sizes_from_fractions(lengths, total) if fractional else [int(length) for length in lengths]
    if sum(sizes) != total or min(sizes, default=0) < 0 or not (fractional or sizes == list(lengths)):
        raise ValueError(
            f"random_split: {list(lengths)} are neither sizes that add up to the data set's {total} samples "
            "nor fractions that add up to 1."
        )
    order = danlu.randperm(total, generator=generator).tolist()
    ends = itertools.accumulate(sizes)
    return [Subset(dataset, order[end - size : end]) for size, end in zip(sizes, ends, strict=True)]


def _sizes_from_fractions(fractions: Sequence[float], total: int) -> list[int]:
    """Each share rounded down; what is left over is dealt out from the first subset on."""
    floors = [math.floor(total * fraction) for fraction in fractions]
    each, extra = divmod(total - sum(floors), len(floors))
    sizes = [floor + each + (position < extra) for position, floor in enumerate(floors)]
    if 0 in sizes:
        warnings.warn(f"random_split: subset {sizes.index(0)} of sizes {sizes} is empty.", stacklevel=3)
    return sizes
