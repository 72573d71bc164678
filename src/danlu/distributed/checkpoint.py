"""Checkpoints in which every rank writes its own part, and which load on any number of ranks.

A checkpoint is a folder that all ranks can reach. `index.json` names the format's version and one file for each rank,
in `danlu.save`'s format. A file holds the rank's `parts` by their paths in the state. The first also holds `state`,
with a reference in place of each part. The index is replaced last, so a save that fails leaves the one before it.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import danlu
from danlu.distributed._checkpoint_parts import Restorer, Splitter
from danlu.distributed._errors import DistError
from danlu.distributed._groups import ProcessGroup, is_initialized, membership
from danlu.distributed._objects import objects_of

__all__ = ["CheckpointException", "load", "save"]

_FORMAT, _VERSION, _INDEX = "danlu sharded checkpoint", 1, "index.json"
_FILE = re.compile(r"rank\d+-[0-9a-f]{12}\.pt")


class CheckpointException(DistError):
    """Another rank could not save or load its part."""


def _group(process_group: ProcessGroup | None, no_dist: bool) -> ProcessGroup | None:
    return None if no_dist or (process_group is None and not is_initialized()) else membership(process_group)


@contextlib.contextmanager
def _together(group: ProcessGroup | None, label: str) -> Iterator[None]:
    """Wait for all ranks at the end of the block. If it fails on one, all raise."""
    try:
        yield
    except Exception as error:
        if group is not None:
            objects_of(group, f"rank {group._roster.rank}: {error}", label)
        raise
    if group is not None and (failures := list(filter(None, objects_of(group, None, label)))):
        raise CheckpointException(f"{label} failed on {failures[0]}")


def _write_durably(path: Path, write: Callable[[Any], object]) -> None:
    with open(path, "wb") as file:
        write(file)
        file.flush()
        os.fsync(file.fileno())


def _checked(name: str, state_dict: Any, checkpoint_id: Any) -> Path:
    if not isinstance(state_dict, dict):
        raise TypeError(f"{name}: expected a dict, such as {{'model': model}}, but got a {type(state_dict).__name__}.")
    if checkpoint_id is None:
        raise ValueError(f"{name}: name the checkpoint's folder with checkpoint_id.")
    return Path(checkpoint_id)


def save(
    state_dict: dict[str, Any],
    *,
    checkpoint_id: str | os.PathLike[str] | None = None,
    process_group: ProcessGroup | None = None,
    no_dist: bool = False,
) -> None:
    """Save a dict of modules, optimizers, tensors and plain values in the folder `checkpoint_id`. All ranks call this.

    Each writes its rows of a `ShardedEmbedding` and its share of an optimizer's state. All else is the first rank's.
    """
    folder, group = _checked("checkpoint.save", state_dict, checkpoint_id), _group(process_group, no_dist)
    rank, size, token = group.rank() if group else 0, group.size() if group else 1, uuid.uuid4().hex[:12]
    token = objects_of(group, token, f"checkpoint.save of {sorted(map(str, state_dict))}")[0] if group else token
    names, splitter = [f"rank{number}-{token}.pt" for number in range(size)], Splitter()
    try:
        with _together(group, "checkpoint.save"):
            state = splitter.split(state_dict, "")
            splitter.check()
            folder.mkdir(parents=True, exist_ok=True)
            if (folder / _INDEX).exists():
                _listed_files(folder)  # somebody else's index.json is not ours to replace
            content = {"parts": splitter.parts, "state": state if rank == 0 else None}
            _write_durably(folder / names[rank], lambda file: danlu.save(content, file))
    except BaseException:
        with contextlib.suppress(OSError):
            (folder / names[rank]).unlink()
        raise
    with _together(group, "checkpoint.save"):
        if rank == 0:
            _commit(folder, names)


def _commit(folder: Path, names: list[str]) -> None:
    if missing := [name for name in names if not (folder / name).exists()]:
        raise FileNotFoundError(f"the first rank cannot see {folder / missing[0]}. All ranks must share the folder.")
    index, draft = json.dumps({"format": _FORMAT, "version": _VERSION, "files": names}), folder / f".{_INDEX}.draft"
    _write_durably(draft, lambda file: file.write(index.encode()))
    draft.replace(folder / _INDEX)
    for old in folder.iterdir():
        if _FILE.fullmatch(old.name) and old.name not in names:
            old.unlink()


def _listed_files(folder: Path) -> list[Path]:
    try:
        index = json.loads((folder / _INDEX).read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        raise FileNotFoundError(f"there is no sharded checkpoint in {folder}: it has no {_INDEX}.") from None
    except (ValueError, RecursionError):
        index = None
    if not isinstance(index, dict) or index.get("format") != _FORMAT:
        raise ValueError(f"{folder / _INDEX} is not the index of a sharded checkpoint.")
    if index.get("version") != _VERSION:
        raise ValueError(f"{folder} has version {index.get('version')} of the format. Upgrade danlu to read it.")
    names = index.get("files")
    listed = isinstance(names, list) and all(isinstance(name, str) and _FILE.fullmatch(name) for name in names)
    if not (listed and names and len(set(names)) == len(names)):
        raise ValueError(f"{folder / _INDEX} is damaged: it does not list one file for each rank.")
    return [folder / name for name in names]


def _read_part(path: Path) -> dict[str, Any]:
    content = danlu.load(path, map_location="cpu", mmap=True)
    if not (isinstance(content, dict) and isinstance(content.get("parts"), dict) and "state" in content):
        raise ValueError(f"{path} is not a part of a sharded checkpoint.")
    return content


def load(
    state_dict: dict[str, Any],
    *,
    checkpoint_id: str | os.PathLike[str] | None = None,
    process_group: ProcessGroup | None = None,
    no_dist: bool = False,
) -> None:
    """Restore the entries of `state_dict` from the folder `checkpoint_id`, in place. All ranks call this.

    Modules, optimizers and tensors take the saved values, and plain values are replaced in the dict. The number of
    ranks may differ from that which saved, and an `Embedding` can stand for a `ShardedEmbedding`.
    """
    folder = _checked("checkpoint.load", state_dict, checkpoint_id)
    with _together(_group(process_group, no_dist), "checkpoint.load"):
        restorer = Restorer([_read_part(path) for path in _listed_files(folder)])
        restorer.restore(state_dict, restorer.files[0]["state"], "")
        for action in restorer.actions:
            action()
