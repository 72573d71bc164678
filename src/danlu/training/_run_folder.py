"""The folder of a run: its manifest, its lock and its checkpoint. docs/training.md gives the format."""

from __future__ import annotations

import errno
import json
import os
import re
import shutil
import sys
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from danlu import serialization
from danlu.training._files import write_text

FORMAT, VERSION = "danlu-run", 1
MANIFEST, CHECKPOINT, BEST, MODEL = "run.json", "checkpoint.pt", "best.pt", "model.pt"
REPORT, HISTORY, PREDICTIONS = "report.html", "history.csv", "validation.csv"
EVENTS, BEST_SHARDS = "tensorboard", "best"
SHARDS = re.compile(r"shards-[0-9a-f]{12}")
_FILES = (CHECKPOINT, BEST, MODEL, REPORT, HISTORY, PREDICTIONS)
_SHOWN = 6  # differences in one message


class RunError(ValueError):
    """A folder is no run, or not the run that was asked for."""


def read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
    if not path.is_file():
        raise RunError(f"{folder} is not a run: {f'it has no {MANIFEST}' if folder.is_dir() else 'it is no folder'}.")
    try:
        manifest = json.loads(path.read_bytes())
    except RecursionError:
        raise RunError(f"{path} is damaged: it is nested too deeply.") from None
    except ValueError as error:
        raise RunError(f"{path} is damaged: {error}.") from None
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise RunError(f"{folder} is not a run: its {MANIFEST} was written by something else.")
    if manifest.get("version") != VERSION:
        raise RunError(
            f"{folder} has format version {manifest.get('version')!r}, but this danlu reads {VERSION}. Upgrade danlu."
        )
    return manifest


def differences(saved: Mapping[str, Any], current: Mapping[str, Any]) -> str:
    """What differs, in words; empty if nothing does."""
    found = []
    for name in {**saved, **current}:
        theirs, ours = saved.get(name), current.get(name)
        if theirs == ours:
            continue
        if name == "classes" and theirs and ours and set(theirs) != set(ours):
            sides = {"new": set(ours) - set(theirs), "missing": set(theirs) - set(ours)}
            found += [f"{word} classes {_some([*map(repr, sorted(x))], ', ')}" for word, x in sides.items() if x]
        else:
            found.append(f"{name} was {_spelt(theirs)} and is now {_spelt(ours)}")
    return _some(found, "; ")


def _spelt(value: object) -> object:
    return "absent" if value is None else value


def _some(items: list[str], separator: str) -> str:
    return separator.join(items[:_SHOWN]) + (f" and {len(items) - _SHOWN} more" if len(items) > _SHOWN else "")


class RunFolder:
    """`details` go into the manifest of a new run, and replace those of a resumed one when it next saves."""

    def __init__(self, path: str | os.PathLike[str], details: Mapping[str, Any] | None = None) -> None:
        self.path, self._details = Path(path).expanduser(), details
        self._lock: IO[bytes] | None = None
        self._has_saved = False

    def __fspath__(self) -> str:
        return str(self.path)

    def open(self, resume: bool, overwrite: bool) -> dict[str, Any] | None:
        """Take the folder for this process. Returns the checkpoint to go on from, if there is one."""
        if self.path.exists() and not self.path.is_dir():
            raise NotADirectoryError(f"{self.path} is a file, but a run needs a folder.")
        self.path.mkdir(parents=True, exist_ok=True)
        self._take_lock()
        present = [name for name in (MANIFEST, *_FILES) if (self.path / name).exists()]
        if present and not (overwrite or resume):
            raise FileExistsError(
                f"{self.path} holds a run already. Pass resume=True to go on with it, or overwrite=True to replace it."
            )
        if overwrite:
            for path in [*(self.path / name for name in _FILES), *self.path.glob(f"{EVENTS}/events.out.tfevents.*")]:
                path.unlink(missing_ok=True)
            self._remove_shards()
            for path in [*self.path.glob(f"{BEST_SHARDS}/rank*-*.pt"), *self.path.glob(f"{BEST_SHARDS}/index.json")]:
                path.unlink()
        elif present and MANIFEST not in present:
            raise FileExistsError(f"{self.path} is not a run, and one would replace its {present[0]}.")
        elif present:
            read_manifest(self.path)
        for leftover in self.path.glob(f".{'[0-9a-f]' * 16}.partial"):  # of a save that was killed
            leftover.unlink()
        if overwrite or not present:
            self._write_manifest()
        if not (self.path / CHECKPOINT).exists():
            return None
        checkpoint = self.read(CHECKPOINT)
        if not isinstance(checkpoint, dict) or not {"settings", "layers", "ranks"} <= checkpoint.keys():
            raise RunError(f"{self.path / CHECKPOINT} was not written by fit, so the run cannot go on from it.")
        return checkpoint

    def read(self, name: str) -> Any:
        with serialization.safe_globals(_numpy_globals()):
            return serialization.load(self.path / name, map_location="cpu")

    def save(self, checkpoint: dict[str, Any]) -> None:
        path = self.path / CHECKPOINT
        try:
            if self._details is not None:
                self._write_manifest()
            serialization.save(checkpoint, path)
        except OSError as error:
            kept = "The earlier checkpoint is intact" if path.exists() else "The run has no checkpoint yet"
            raise OSError(error.errno, f"cannot save {path}: {error.strerror or error}. {kept}.") from error
        if "shards" in checkpoint:
            self._remove_shards(but=checkpoint["shards"])
        if not self._has_saved:
            self._has_saved = True
            with serialization.safe_globals(_numpy_globals()):
                if unknown := serialization.get_unsafe_globals_in_checkpoint(path):
                    advice = "Resuming will need danlu.serialization.add_safe_globals for them."
                    warnings.warn(f"fit: the checkpoint holds {', '.join(unknown)}. {advice}", stacklevel=2)

    def close(self) -> None:
        if self._lock is not None:
            self._lock.close()

    def _remove_shards(self, but: str | None = None) -> None:
        for path in self.path.iterdir():
            if SHARDS.fullmatch(path.name) and path.name != but:
                shutil.rmtree(path, ignore_errors=True)

    def _write_manifest(self) -> None:
        manifest = {"format": FORMAT, "version": VERSION, **(self._details or {})}
        write_text(self.path / MANIFEST, json.dumps(manifest, indent=2) + "\n")
        self._details = None

    def _take_lock(self) -> None:
        """A POSIX lock ends with its process, however that dies, and a loader's workers do not inherit it."""
        if sys.platform == "win32":
            return
        import fcntl

        self._lock = (self.path / ".lock").open("ab")
        try:
            fcntl.lockf(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EAGAIN):  # Other errors mean a file system without locks.
                raise RunError(f"another process is training in {self.path}.") from None


def _numpy_globals() -> list[Any]:
    """What rebuilds NumPy's numbers and arrays, which schedules and callbacks often hold."""
    makers = [np.float64(0).__reduce__()[0], np.zeros(0).__reduce__()[0], np.ndarray, np.dtype]
    return [*makers, *{type(np.dtype(code)) for code in "?bBhHiIlLqQefdFD"}]
