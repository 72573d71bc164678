"""The default generators of the GPUs. Seeding them needs no GPU, and starts none."""

from __future__ import annotations

from collections.abc import Iterable

from danlu._core.devices import DeviceLike
from danlu._core.devices import device as _device
from danlu._core.generator import Generator, gpu_generators
from danlu._core.tensor import Tensor
from danlu._devices.cuda.driver import has_started
from danlu.cuda._selection import device_count, index_of

__all__ = [
    "get_rng_state",
    "get_rng_state_all",
    "initial_seed",
    "manual_seed",
    "manual_seed_all",
    "seed",
    "seed_all",
    "set_rng_state",
    "set_rng_state_all",
]


def _generator(device: DeviceLike = None) -> Generator:
    return gpu_generators[_device("cuda", index_of(device))]


def manual_seed(seed: int) -> None:
    """Restart the current GPU's generator. Before the first use of a GPU, this seeds them all."""
    if has_started():
        _generator().manual_seed(int(seed))
    else:
        manual_seed_all(seed)


def manual_seed_all(seed: int) -> None:
    """Seed the generator of every GPU."""
    gpu_generators.seed_all(Generator().manual_seed(int(seed)).initial_seed())


def seed() -> None:
    """`manual_seed` with an unpredictable seed."""
    manual_seed(Generator().seed())


def seed_all() -> None:
    """Seed the generator of every GPU with one fresh number."""
    manual_seed_all(Generator().seed())


def initial_seed() -> int:
    """The seed of the current GPU's generator."""
    return _generator().initial_seed()


def get_rng_state(device: DeviceLike = "cuda") -> Tensor:
    """The state of a GPU's generator, as a uint8 tensor on the CPU."""
    return _generator(device).get_state()


def set_rng_state(new_state: Tensor, device: DeviceLike = "cuda") -> None:
    """Continue a GPU's generator from what `get_rng_state` returned."""
    _generator(device).set_state(new_state)


def get_rng_state_all() -> list[Tensor]:
    """The state of each GPU's generator."""
    return [get_rng_state(index) for index in range(device_count())]


def set_rng_state_all(new_states: Iterable[Tensor]) -> None:
    """Restore the states of the GPUs that this machine has."""
    for index, state in zip(range(device_count()), new_states, strict=False):
        set_rng_state(state, index)
