"""The part of a checkpoint that no one rank holds, in a model with a `ShardedEmbedding`.

It is a new folder each time, which `checkpoint.pt` names. The older one goes only once that has been replaced.
"""

from __future__ import annotations

import uuid
from collections.abc import Mapping
from typing import Any

from danlu import serialization
from danlu.distributed import checkpoint
from danlu.training._optimizers import members_of
from danlu.training._ranks import Ranks
from danlu.training._run_folder import SHARDS, RunError, RunFolder

SPLIT_PARTS = ("model", "optimizer")


def _state(parts: Mapping[str, Any]) -> dict[str, Any]:
    optimizers = members_of(parts["optimizer"])
    return {"model": parts["model"], **{f"optimizer{n or ''}": each for n, each in enumerate(optimizers)}}


def save(folder: RunFolder, ranks: Ranks, parts: Mapping[str, Any], callbacks: Mapping[str, Any]) -> str:
    """Returns the name of the new folder. Each rank keeps its own callbacks' states, which may hold its rows."""
    name = ranks.on_first(lambda: f"shards-{uuid.uuid4().hex[:12]}")
    checkpoint.save(_state(parts), checkpoint_id=folder.path / name, process_group=ranks.group)
    ranks.on_each(lambda: serialization.save(callbacks, folder.path / name / f"callbacks{ranks.rank}.pt"))
    return name


def load(folder: RunFolder, ranks: Ranks, parts: Mapping[str, Any], name: Any) -> Any:
    """Returns the states of this rank's callbacks."""
    if not isinstance(name, str) or not SHARDS.fullmatch(name):
        raise RunError(f"fit: cannot resume {folder.path}: its checkpoint names no folder with the tables' rows.")
    checkpoint.load(_state(parts), checkpoint_id=folder.path / name, process_group=ranks.group)
    return ranks.on_each(lambda: folder.read(f"{name}/callbacks{ranks.rank}.pt"))
