"""Seeding the default generators, and saving their state."""

from __future__ import annotations

from danlu._core.generator import Generator, default_generator, gpu_generators
from danlu._core.tensor import Tensor
from danlu._ops.registry import DANLU, operator


@operator(DANLU)
def manual_seed(seed: int) -> Generator:
    """Restart the default generators of all devices from `seed`, and return the CPU's."""
    gpu_generators.seed_all(default_generator.manual_seed(int(seed)).initial_seed())
    return default_generator


@operator(DANLU)
def seed() -> int:
    """Restart the default generators from an unpredictable seed, and return that."""
    gpu_generators.seed_all(default_generator.seed())
    return default_generator.initial_seed()


@operator(DANLU)
def initial_seed() -> int:
    """The seed from which the default generator started."""
    return default_generator.initial_seed()


@operator(DANLU)
def get_rng_state() -> Tensor:
    """The state of the default generator, as a uint8 tensor."""
    return default_generator.get_state()


@operator(DANLU)
def set_rng_state(new_state: Tensor) -> None:
    """Restore what `get_rng_state` returned."""
    default_generator.set_state(new_state)
