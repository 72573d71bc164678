"""Every source of random numbers that a run can see, and its state as plain data."""

from __future__ import annotations

import random
from collections.abc import Iterator
from types import ModuleType
from typing import Any, TypeVar

import numpy as np

import danlu
from danlu import Tensor, nn
from danlu._core.generator import gpu_generators
from danlu.utils._pytree import tree_map_only

T = TypeVar("T")
Generators = dict[str, Any]

_KINDS = (danlu.Generator, np.random.Generator, np.random.RandomState, random.Random)
_DEPTH, _LONGEST = 8, 64  # of the search for generators; longer containers hold samples


def global_generators() -> Generators:
    return {"danlu": danlu.default_generator, "numpy": np.random, "python": random}


def generators_of_gpus() -> Generators:
    """None before the first use of a GPU, so that a run on the CPU starts none."""
    count = danlu.cuda.device_count() if danlu.cuda.is_initialized() else 0
    return {f"cuda:{index}": gpu_generators[danlu.device("cuda", index)] for index in range(count)}


def generators_in(**owners: object) -> Generators:
    """The generators that these objects hold, by path: a sampler's, a data set's, a transform's or a layer's."""
    found: Generators = {}
    seen: set[int] = set()
    level = list(owners.items())
    for _ in range(_DEPTH):
        below: list[tuple[str, object]] = []
        for path, value in level:
            if id(value) in seen or isinstance(value, (str, int, float, Tensor, type, ModuleType, random.SystemRandom)):
                continue
            seen.add(id(value))
            if isinstance(value, _KINDS):
                found[path] = value
            else:
                below += [(f"{path}.{name}", part) for name, part in _parts(value)]
        level = below
    return found


def _parts(value: object) -> list[tuple[Any, object]]:
    if isinstance(value, nn.Module):
        return [
            (f"{path}.{name}", part)
            for path, layer in value.named_modules()
            for name, part in vars(layer).items()
            if isinstance(part, _KINDS)
        ]
    if isinstance(value, (list, tuple, dict)):
        return [] if len(value) > _LONGEST else list(value.items() if isinstance(value, dict) else enumerate(value))
    return list(getattr(value, "__dict__", {}).items())


def states_of(generators: Generators) -> dict[str, Any]:
    return {name: _state(generator) for name, generator in generators.items()}


def restore(generators: Generators, states: dict[str, Any]) -> None:
    for name, generator in generators.items():
        if name not in states:
            continue
        if isinstance(generator, np.random.Generator):
            generator.bit_generator.state = states[name]
        elif hasattr(generator, "setstate"):
            generator.setstate(states[name])
        else:
            generator.set_state(states[name])


def _state(generator: Any) -> Any:
    if isinstance(generator, danlu.Generator):
        return generator.get_state()
    if hasattr(generator, "getstate"):
        return generator.getstate()
    modern = isinstance(generator, np.random.Generator)
    state = generator.bit_generator.state if modern else generator.get_state(legacy=False)
    return tree_map_only(np.ndarray, np.ndarray.tolist, state)


class OwnStream(Iterator[T]):
    """An iterator that draws from global generators of its own, so that it can be replayed without the model."""

    def __init__(self, start: Any) -> None:
        seed, self._generators = int(danlu.randint(2**31, ())), global_generators()
        outer = states_of(self._generators)
        try:
            danlu.default_generator.manual_seed(seed)
            np.random.seed([seed, 1])  # All three are Mersenne Twisters: one seed would give them the same bits.
            random.seed(seed + 2**33)
            self._items: Iterator[T] = iter(start())
        finally:
            self._states = self._exchange(outer)

    def __next__(self) -> T:
        outer = self._exchange(self._states)
        try:
            return next(self._items)
        finally:
            self._states = self._exchange(outer)

    def _exchange(self, states: dict[str, Any]) -> dict[str, Any]:
        current = states_of(self._generators)
        restore(self._generators, states)
        return current
