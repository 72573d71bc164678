"""Seeding, saving and restoring the default generator."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from danlu._core.devices import as_device, device
from danlu._core.generator import default_generator as default_generator
from danlu._core.generator import gpu_generators
from danlu._ops.seeds import get_rng_state, initial_seed, manual_seed, seed, set_rng_state

__all__ = ["fork_rng", "get_rng_state", "initial_seed", "manual_seed", "seed", "set_rng_state"]


@contextmanager
def fork_rng(
    devices: Iterable[int | str | device] | None = None, enabled: bool = True, *, device_type: str | None = None
) -> Iterator[None]:
    """Put the random state back as it was when the block ends. `devices` lists GPUs; by default, all."""
    gpus = enabled and device_type not in ("cpu", "meta")
    listed = list(devices or ()) if gpus else []
    try:
        places = [as_device(device(device_type or "cuda", x) if isinstance(x, int) else x) for x in listed]
    except RuntimeError:
        raise RuntimeError(
            f"fork_rng: there is no generator on the {device_type or 'cuda'} devices {listed}. Pass devices=[]."
        ) from None
    saved = get_rng_state() if enabled else None
    on_gpus = {place: gpu_generators[place].get_state() for place in places}
    on_all = gpu_generators.snapshot() if gpus and devices is None else None
    later_seed = gpu_generators.seed
    try:
        yield
    finally:
        if saved is not None:
            set_rng_state(saved)
        for place, state in on_gpus.items():
            gpu_generators[place].set_state(state)
        if on_all is not None:
            gpu_generators.seed = later_seed
            gpu_generators.restore(on_all)
