"""Sources of random numbers."""

from __future__ import annotations

import operator
import os
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from danlu._core import arrays, dtypes
from danlu._core.devices import CPU, META, DeviceLike, as_device, device
from danlu._core.tensor import Tensor
from danlu._core.watching import obstruct
from danlu._native import sampling

_WORDS = 624  # in the Mersenne Twister's state
_FIRST_SEED = 67280421310721  # PyTorch's, for a generator that was never seeded

# PyTorch's 5056 bytes: seed, words left, "seeded", next word, the words, a field that it does not use (here the Philox
# counter), the spare normal value, and whether there is one.
_STATE = struct.Struct(f"<QiiQ{_WORDS}QQd8xi12x")


class Generator:
    """A stream of random numbers: PyTorch's Mersenne Twister, and beside it a counter for dropout's Philox stream."""

    # It needs no lock: a draw is one native call under the GIL, and each change is one step (see `concurrency.py`).
    device = CPU
    _pending: Callable[[], None] | None = None  # runs the recording whose draws come before any other use

    def __init__(self, device: DeviceLike = "cpu") -> None:
        if (place := as_device(device)) is META:
            raise RuntimeError(f"Generator: numbers are drawn on 'cpu' or 'cuda', not on '{device}'.")
        self.device = place
        self.manual_seed(_FIRST_SEED)

    def manual_seed(self, seed: int) -> Generator:
        """Restart from a seed in [-2**63, 2**64)."""
        try:
            seed = operator.index(seed)
        except TypeError:
            raise RuntimeError(f"manual_seed: the seed must be an integer, not {seed!r}.") from None
        if not -(2**63) <= seed < 2**64:
            raise ValueError(f"manual_seed: the seed {seed} does not fit in 64 bits.")
        self._catch_up()
        self._stream, self._seed, self._counter = sampling.Stream(seed % 2**32), seed % 2**64, 0
        return self

    def seed(self) -> int:
        """Restart from an unpredictable seed, and return it."""
        return self.manual_seed(int.from_bytes(os.urandom(8), "little")).initial_seed()

    def initial_seed(self) -> int:
        """The seed from which this stream started."""
        return self._seed

    def _reserve(self, count: int) -> tuple[int, int]:
        """A Philox key, and the first of `count` counters that no other caller gets. Both are unsigned 64-bit."""
        first, self._counter = self._counter, (self._counter + count) % 2**64
        return self._seed, first

    def get_state(self) -> Tensor:
        """The whole state as a uint8 tensor, which PyTorch's CPU generator also takes."""
        self._catch_up()
        stream, seed, counter = self._stream, self._seed, self._counter
        words, position, spare = stream.words, stream.position, stream.spare_normal
        packed = _STATE.pack(seed, _WORDS + 1 - position, 1, position, *words, counter, spare or 0.0, spare is not None)
        return arrays.copy_of(np.frombuffer(packed, np.uint8))

    def set_state(self, new_state: Tensor) -> Generator:
        """Continue from what `get_state` returned, here or in PyTorch."""
        if not isinstance(new_state, Tensor) or new_state.dtype is not dtypes.uint8:
            found = new_state.dtype if isinstance(new_state, Tensor) else type(new_state).__name__
            raise TypeError(f"set_state: the state must be the uint8 tensor that get_state() returns, not {found}.")
        if new_state.numel() != _STATE.size:
            raise RuntimeError(f"set_state: a state has {_STATE.size} bytes, but this has {new_state.numel()}.")
        seed, left, seeded, _, *words, counter, spare, has_spare = _STATE.unpack(arrays.window(new_state).tobytes())
        if not seeded or not 1 <= left <= _WORDS + 1 or not any(words) or max(words) >= 2**32:
            raise RuntimeError("set_state: these bytes are not the state of a generator.")
        stream = sampling.Stream(0)
        stream.words, stream.position, stream.spare_normal = words, _WORDS + 1 - left, spare if has_spare else None
        self._catch_up()
        self._stream, self._seed, self._counter = stream, seed, counter
        return self

    def clone_state(self) -> Generator:
        """A second generator that gives the same numbers from here on."""
        return Generator(self.device).set_state(self.get_state())

    def __reduce__(self) -> tuple[Any, ...]:
        return Generator, (self.device,), (self._seed, None, self.get_state())

    def __setstate__(self, state: tuple[int, None, Tensor]) -> None:
        self.set_state(state[2])

    def _draws(self) -> sampling.Stream:
        """The twister, for a draw that comes after all that have been recorded."""
        if self._pending is not None:
            self._pending()
        return self._stream

    def _catch_up(self) -> None:
        obstruct("reads or sets the state of a generator")
        if self._pending is not None:
            self._pending()


Generator.__module__ = "danlu"
default_generator = Generator()


class _GpuGenerators(dict[device, Generator]):
    """The default generator of each GPU that has drawn, so that its draws leave the CPU's stream alone."""

    seed = _FIRST_SEED  # for those that are still to come

    def __missing__(self, place: device) -> Generator:
        return self.setdefault(place, Generator(place).manual_seed(self.seed))

    def seed_all(self, seed: int) -> None:
        self.seed = seed
        for generator in self.values():
            generator.manual_seed(seed)

    def snapshot(self) -> dict[device, Tensor]:
        return {place: generator.get_state() for place, generator in self.items()}

    def restore(self, states: dict[device, Tensor]) -> None:
        """Go back to a snapshot. A generator that is younger than that starts afresh."""
        for place in self.keys() - states.keys():
            self[place].manual_seed(self.seed)
        for place, state in states.items():
            self[place].set_state(state)


gpu_generators = _GpuGenerators()


def generator_of(place: device) -> Generator:
    """The default generator for tensors at `place`."""
    return gpu_generators[place._shown] if place.type == "cuda" else default_generator
