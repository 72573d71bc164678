"""`load`: tells the formats apart, and puts storages where they are wanted."""

import functools
import io
import os
import pickle
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, Any

from danlu._core import arrays
from danlu._core.devices import CPU, META, as_device, device
from danlu._core.storage import Storage
from danlu._ops.memory import bytes_of
from danlu._ops.storages import TypedStorage, UntypedStorage
from danlu.serialization import _safetensors_format
from danlu.serialization._bounded_pickle import cause_of, check_nesting
from danlu.serialization._errors import (
    EmptyCheckpointError,
    NotTheFile,
    UndecodableCheckpointError,
    Unreadable,
    damaged,
    foreign,
)
from danlu.serialization._expansion import allowance
from danlu.serialization._legacy_format import LegacyCheckpoint
from danlu.serialization._safe_globals import admitted_by_user, always_admitted
from danlu.serialization._save import FileLike
from danlu.serialization._signatures import is_count
from danlu.serialization._source import Source, blank
from danlu.serialization._unpickler import Refused, RestrictedUnpickler, Survey, unpickle_freely
from danlu.serialization._zip_format import ZipCheckpoint

MapLocation = Callable[[UntypedStorage, str], UntypedStorage | None] | device | str | Mapping[str, str] | None
Checkpoint = ZipCheckpoint | LegacyCheckpoint


def load(
    f: FileLike,
    map_location: MapLocation = None,
    pickle_module: Any = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
    **pickle_load_args: Any,
) -> Any:
    """Read what `save` wrote, here or in PyTorch, or a safetensors file.

    Only tensors and plain data are rebuilt, and what `safe_globals` admits. `weights_only=False` rebuilds anything,
    which lets the file run code. `map_location` is a device, a mapping between the names of devices, or a function of
    a storage and the name of its device. With `mmap`, tensors read the file when they are used, and writes to them
    stay in memory.
    """
    if weights_only and pickle_module is not None:
        raise RuntimeError("load: weights_only=True uses an unpickler of its own, so it cannot take a pickle_module.")
    if mmap and not isinstance(f, str | os.PathLike):
        raise ValueError(f"load: mmap=True needs a path, but got a {type(f).__name__}.")
    if not (callable(map_location) or isinstance(map_location, device | str | Mapping | None)):
        raise TypeError(f"load: map_location must be a device, a mapping or a function, but is {map_location!r}.")
    restricted = pickle_module is None if weights_only is None else weights_only
    options = {"encoding": "utf-8"} | pickle_load_args
    with _opened(f, bool(mmap)) as source:
        place = functools.partial(_place, map_location, f"a tensor in {source.name}")
        if _safetensors_format.recognizes(source.head):
            return _safetensors_format.read(source, place)
        checkpoint = _checkpoint_in(source)
        resolve = functools.partial(_resolve, checkpoint, place, {})
        if restricted:
            room = allowance(source.end - source.start)
            result = _load_restricted(checkpoint, RestrictedUnpickler(checkpoint.pickle(), resolve, room, options))
        else:
            result = unpickle_freely(checkpoint.pickle(), resolve, pickle_module or pickle, options)
        checkpoint.finish()
        return result


def get_unsafe_globals_in_checkpoint(f: FileLike) -> list[str]:
    """The classes and functions that a checkpoint names and `load` does not admit. Nothing in it is run."""
    with _opened(f, mapped=False) as source:
        return [] if _safetensors_format.recognizes(source.head) else _unadmitted(_checkpoint_in(source))


def default_restore_location(storage: UntypedStorage, location: str) -> UntypedStorage:
    """`storage` on the device named `location`, for use in a `map_location` function."""
    return UntypedStorage._of(_place(None, "a tensor", lambda: storage._storage, storage.nbytes(), location))


@contextmanager
def _opened(f: FileLike, mapped: bool) -> Iterator[Source]:
    """Open `f`, and put its name on what turns out to be wrong with it."""
    with ExitStack() as stack:
        file: IO[bytes] = stack.enter_context(open(f, "rb")) if isinstance(f, str | os.PathLike) else f
        if not hasattr(file, "read") or isinstance(file, io.TextIOBase):
            raise TypeError(f"load needs a path or a file opened with 'rb', but got a {type(f).__name__}.")
        name = repr(os.fspath(file.name)) if isinstance(getattr(file, "name", None), str | os.PathLike) else "the file"
        if not (hasattr(file, "readinto") and file.seekable()):
            file, mapped = io.BytesIO(file.read()), False
        source = Source(file, name, mapped)
        if not source.head:
            advice = (
                "has nothing after the position from which it is read. Call seek(0) first"
                if source.start
                else "is empty"
            )
            raise EmptyCheckpointError(f"load: {name} {advice}.")
        try:
            yield source
        except Unreadable as reason:
            raise reason.kind(f"load: {name} {reason}.") from None
        except NotTheFile as carrier:
            error: Any = carrier.__cause__
            raise error from error.__cause__


def _checkpoint_in(source: Source) -> Checkpoint:
    for kind in (ZipCheckpoint, LegacyCheckpoint):
        if kind.recognizes(source.head):
            return kind(source)
    raise foreign(source.head)


def _unadmitted(checkpoint: Checkpoint) -> list[str]:
    survey = Survey(checkpoint.pickle())
    with _blaming_the_pickle():
        survey.load()
    return sorted(survey.names - always_admitted().keys() - admitted_by_user().keys())


@contextmanager
def _blaming_the_pickle() -> Iterator[None]:
    try:
        yield
    except (Unreadable, NotTheFile, Refused, MemoryError):
        raise
    except NotImplementedError as error:
        raise Unreadable(f"holds what danlu does not have: {cause_of(error)}", NotImplementedError) from None
    except UnicodeDecodeError as error:
        raise Unreadable(
            f"has text that is not {error.encoding}. If Python 2 wrote it, pass encoding='latin1'",
            UndecodableCheckpointError,
        ) from None
    except Exception as error:  # A damaged pickle can fail in almost any way.
        raise damaged(f"its pickle cannot be rebuilt ({cause_of(error)})") from None


def _load_restricted(checkpoint: Checkpoint, unpickler: RestrictedUnpickler) -> Any:
    try:
        with _blaming_the_pickle():
            check_nesting(result := unpickler.load())
        return result
    except Refused as refusal:
        names = {str(refusal)}
        with suppress(Unreadable):  # The other names are only a courtesy.
            names.update(_unadmitted(checkpoint))
        raise Unreadable(
            f"needs {', '.join(sorted(names)[:100])}, but weights_only admits only tensors and plain data. "
            "If you trust the file, admit those with danlu.serialization.safe_globals([...]), or pass "
            "weights_only=False, which lets the file run any code",
            pickle.UnpicklingError,
        ) from None


def _resolve(
    checkpoint: Checkpoint, place: _safetensors_format.Placer, loaded: dict[str, Storage], identity: Any
) -> Any:
    """The object for one persistent id of the pickle. Each storage is read once, so that shared ones stay shared."""
    match identity:
        case ("module", kind, *_):  # The older format keeps the source code of a module's class beside it.
            return kind
        case ("storage", type() as kind, str(key), str(location), length, *view) if (
            issubclass(kind, UntypedStorage) and is_count(length) and 0 <= length < 2**58 and len(view) < 2
        ):
            pass
        case _:
            raise damaged("it refers to something outside its pickle that is no storage")
    itemsize = kind.dtype.itemsize

    def read() -> Storage:
        storage = checkpoint.storage(key, length * itemsize, itemsize)
        if checkpoint.byteorder != sys.byteorder:
            arrays.window(bytes_of(storage)).view(f"u{kind.dtype.to_real().itemsize}").byteswap(inplace=True)
        return storage

    if key not in loaded:
        try:
            loaded[key] = place(read, length * itemsize, location)
        except Unreadable:
            raise
        except Exception as error:
            raise NotTheFile from error
    whole = UntypedStorage._of(loaded[key])
    result = whole if kind is UntypedStorage else TypedStorage(dtype=kind.dtype, wrap_storage=whole)
    if view and view[0] is not None:  # Before PyTorch 1.0, a storage could be a part of another.
        _, start, count = view[0] if type(view[0]) is tuple else (None,) * 3
        if not (is_count(start) and is_count(count) and 0 <= start <= start + count <= len(result)):
            raise damaged(f"it refers to a part of its storage {key} that is not there")
        return result[start : start + count]
    return result


def _place(map_location: MapLocation, subject: str, read: Callable[[], Storage], nbytes: int, location: str) -> Storage:
    """Read a storage that was saved from `location`, onto the device that `map_location` chooses."""
    if callable(map_location):
        storage = read()
        if (moved := map_location(UntypedStorage._of(storage), location)) is not None:
            return moved._storage
        map_location, read = None, lambda: storage
    wanted = map_location.get(location, location) if isinstance(map_location, Mapping) else map_location or location
    try:
        target = as_device(wanted)
    except (RuntimeError, ValueError):
        raise RuntimeError(
            f"load: {subject}, saved from '{location}', is to go to '{wanted}', which is not available. "
            "Pass map_location='cpu'."
        ) from None
    if target is META:
        return blank(nbytes, META)
    return read() if target is CPU else bytes_of(read()).to(target)._storage
