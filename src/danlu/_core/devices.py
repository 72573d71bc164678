"""Where a tensor lives, and the names for how it is laid out."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

from danlu._core.modes import Block, Mode, local

__all__ = [
    "channels_last",
    "channels_last_3d",
    "contiguous_format",
    "device",
    "get_default_device",
    "layout",
    "legacy_contiguous_format",
    "memory_format",
    "preserve_format",
    "set_default_device",
    "sparse_coo",
    "strided",
]

_TYPES = ("cpu", "cuda", "meta", "mps", "xpu", "xla", "hpu", "mtia", "privateuseone")


class device(Block):
    """A place for tensors: `device("cpu")`, `device("cuda", 0)`. As a context, it is the factories' default."""

    _known: ClassVar[dict[tuple[str, int | None], device]] = {}
    type: str
    index: int | None
    _backend: str  # its key in `BACKENDS`
    _shown: device  # what its tensors report: itself, except under `vmap`

    def __new__(cls, type: str | int | device, index: int | None = None) -> device:
        if isinstance(type, device):
            return type
        if isinstance(type, int):
            return cls("cuda", type)
        if not isinstance(type, str):
            raise TypeError(f"device: expected a name such as 'cpu' or 'cuda:0', not {type!r}.")
        if (known := cls._known.get((type, index))) is not None:
            return known
        name, colon, number = type.partition(":")
        if name not in _TYPES or (colon and (index is not None or not number.isdigit())) or (index or 0) < 0:
            raise RuntimeError(
                f"device: {type!r} is no device. Expected one of {', '.join(_TYPES[:3])}, as in 'cuda:0'."
            )
        made = super().__new__(cls)
        made.type, made.index = name, int(number) if colon else index
        made._backend, made._shown = name, made
        return cls._known.setdefault((made.type, made.index), made)

    def _joined(self, other: device) -> device | None:
        """Where an operation on tensors from both places runs; None if it cannot."""
        return self if other is self else None if other._shown is other else other._joined(self)

    def _settle(self, g: Any, place: device) -> Any:
        """Bring a gradient that was computed here to the tensor at `place` that it belongs to."""
        crosses = "cuda" in (self.type, place.type) and META not in (self, place) and place._shown is place
        return g.to(place) if crosses else g

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        return f"device(type='{self.type}'" + (")" if self.index is None else f", index={self.index})")

    def __reduce__(self) -> tuple[Any, ...]:
        return device, (self.type,) if self.index is None else (self.type, self.index)

    def _mode_changes(self, mode: Mode) -> dict[str, Any]:
        return {"devices": (*mode.devices, self)}


CPU = device("cpu")
META = device("meta")
DeviceLike = str | int | device | None
RESOLVERS: dict[str, Callable[[device], device]] = {}  # by type; each checks that a device exists, and adds its index


def get_default_device() -> device:
    """Where the factories put a tensor when they are not told."""
    devices = local.mode.devices
    return as_device(devices[-1]) if devices else CPU


def set_default_device(device: DeviceLike) -> None:
    """Choose where this thread's factories put their tensors."""
    local.mode.devices = () if device is None else (as_device(device),)


def as_device(value: DeviceLike) -> device:
    """Read a `device=` argument."""
    if value is None:
        value = get_default_device()
        if value is CPU:
            return CPU
    place = value if type(value) is device else device(value)
    if place._shown is not place:
        return place
    if place.type == "cpu":
        return CPU
    if place.type == "meta":
        return META
    if place.type in RESOLVERS:
        return RESOLVERS[place.type](place)
    raise RuntimeError(f"the device '{place}' is not available: danlu has 'cpu', 'cuda' and 'meta'.")


class _Named:
    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return f"torch.{self._name}"

    def __reduce__(self) -> str:
        return self._name


class memory_format(_Named):
    """An order of a tensor's dimensions in memory."""


class layout(_Named):
    """Whether a tensor is dense or sparse."""


contiguous_format = memory_format("contiguous_format")
legacy_contiguous_format = contiguous_format
channels_last = memory_format("channels_last")
channels_last_3d = memory_format("channels_last_3d")
preserve_format = memory_format("preserve_format")
strided = layout("strided")
sparse_coo = layout("sparse_coo")

device.__module__ = memory_format.__module__ = layout.__module__ = "danlu"  # pickles name the public place
