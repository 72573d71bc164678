"""Casts of weights that outlive an `autocast` block, so that inference neither casts nor packs them in every call.

A cast is kept from the second time that it is made with no write in between, so training keeps nothing. It goes with
its weight's storage, or when that is next cast after a write.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from danlu._core import dtypes
from danlu._core.modes import local
from danlu._core.primitives import cast
from danlu._core.spec import Spec
from danlu._core.storage import Storage
from danlu._core.tensor import Tensor
from danlu.nn.parameter import Parameter

LIMIT_BYTES = 256 << 20  # Further weights are cast anew. Evicting would not help: a model uses its weights in a cycle.
_MOST_WINDOWS = 64  # of one storage


@dataclass
class _Casts:
    """What one storage has been cast to since its last write. None stands for a cast that was made only once."""

    writes: int
    windows: dict[tuple[int, Spec, dtypes.dtype], Tensor | None] = field(default_factory=dict)
    nbytes: int = 0
    refused: bool = False  # by the limit, which is not asked again


_casts: WeakKeyDictionary[Storage, _Casts] = WeakKeyDictionary()


def held_bytes() -> int:
    """The size of all kept casts."""
    entries = (_casts.get(storage) for reference in _casts.keyrefs() if (storage := reference()) is not None)
    return sum(casts.nbytes for casts in entries if casts is not None)


def forget() -> None:
    _casts.clear()


def kept_cast(x: Tensor, dtype: dtypes.dtype) -> Tensor:
    """`x` in `dtype`: a cast from before, if `x` is an unchanged parameter and the cast needs no history."""
    mode = local.mode
    if not isinstance(x, Parameter) or dtype.itemsize != 2 or mode.deferred is not None:
        return cast(x, dtype)
    casts = _casts.get(storage := x._storage)
    if storage.exposed or (mode.grad and x.requires_grad):
        if casts is not None and (storage.exposed or casts.writes != storage.writes):
            _casts.pop(storage, None)
        return cast(x, dtype)
    if casts is None or casts.writes != storage.writes:
        casts = _casts[storage] = _Casts(storage.writes)
    key, windows = (x._offset, x._spec, dtype), casts.windows
    if (known := windows.get(key)) is not None:
        return known
    result = cast(x, dtype)
    if key not in windows:
        if len(windows) < _MOST_WINDOWS:
            windows[key] = None
    elif casts.refused or held_bytes() + result.nbytes > LIMIT_BYTES:
        casts.refused = True
    else:
        windows[key] = result
        casts.nbytes += result.nbytes
    return result
