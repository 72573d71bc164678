"""Taking a rank's own parts out of a state, and finding in all ranks' parts what a state needs."""

from __future__ import annotations

from collections.abc import Callable, MutableMapping
from typing import Any

from danlu._core.tensor import Tensor
from danlu.distributed._sharded_embedding import Shard, marked, shard_of
from danlu.distributed.optim import ZeroRedundancyOptimizer
from danlu.nn import Module
from danlu.optim import Optimizer

_ROWS, _UNION = "danlu.rows", "danlu.union"  # references: to the rows of a table, and to dicts that make up one dict


def _is_stateful(value: Any) -> bool:
    return hasattr(value, "state_dict") and hasattr(value, "load_state_dict")


def _numbered(optimizer: Optimizer, state_dict: dict[str, Any]) -> dict[int, Tensor]:
    numbers = [number for group in state_dict["param_groups"] for number in group["params"]]
    return dict(zip(numbers, (p for group in optimizer.param_groups for p in group["params"]), strict=False))


class Splitter:
    """Takes this rank's parts out of a state."""

    def __init__(self) -> None:
        self.parts: dict[str, Any] = {}
        self._plain_states: dict[str, Any] = {}

    def split(self, value: Any, path: str) -> Any:
        if isinstance(value, Optimizer):
            return self._split_optimizer(value, path)
        if _is_stateful(value):
            return self.split(value.state_dict(), path)
        if (shard := shard_of(value)) is not None:
            self.parts[path] = {"shard": shard, "rows": value.detach()}
            return {_ROWS: path}
        if not isinstance(value, dict):
            return value
        if value.keys() == {"state", "param_groups"}:
            self._plain_states[path] = value["state"]
        result = value.copy()  # of the same class, such as a scheduler's Counter
        for key, entry in value.items():
            result[key] = self.split(entry, f"{path}/{key}")
        return result

    def _split_optimizer(self, optimizer: Optimizer, path: str) -> dict[str, Any]:
        apart = isinstance(optimizer, ZeroRedundancyOptimizer)
        saved = (
            optimizer._own_state_dict() if isinstance(optimizer, ZeroRedundancyOptimizer) else optimizer.state_dict()
        )
        parameters, state = _numbered(optimizer, saved), {}
        for number, entries in saved["state"].items():
            if (shard := shard_of(parameters.get(number))) is not None:
                shape = parameters[number].shape
                entries = {
                    name: marked(x.detach(), shard) if isinstance(x, Tensor) and x.shape == shape else x
                    for name, x in entries.items()
                }
            state[number] = self.split(entries, f"{path}/state/{number}")
        if apart:
            self.parts[path] = state
        return saved | {"state": {_UNION: path} if apart else state}

    def check(self) -> None:
        """A plain `optimizer.state_dict()` does not say which of its tensors differ between ranks."""
        shapes = {part["rows"].shape for part in self.parts.values() if "rows" in part}
        for path, state in self._plain_states.items():
            tensors = [x for entries in state.values() for x in entries.values() if isinstance(x, Tensor)]
            if any(x.shape in shapes for x in tensors):
                raise ValueError(
                    f"{path[1:]!r} seems to hold the state of a ShardedEmbedding's rows. Pass the optimizer itself, "
                    "not its state_dict()."
                )


def _reference(value: Any, kind: str) -> str | None:
    return value.get(kind) if isinstance(value, dict) else None


class Restorer:
    """Finds what each target needs in the mapped files. Nothing changes until the `actions` are run."""

    def __init__(self, files: list[dict[str, Any]]) -> None:
        self.files = files
        self.actions: list[Callable[[], object]] = []

    def restore(self, targets: MutableMapping[Any, Any], saved: Any, path: str) -> None:
        for key, target in targets.items():
            self._restore_entry(targets, key, target, saved, f"{path}/{key}")

    def _restore_entry(self, targets: MutableMapping[Any, Any], key: Any, target: Any, saved: Any, path: str) -> None:
        if not isinstance(saved, dict) or key not in saved:
            present = list(saved)[:8] if isinstance(saved, dict) else f"a {type(saved).__name__}"
            raise KeyError(f"the checkpoint has no {path[1:]!r}. In that place it has {present}.")
        value = saved[key]
        if isinstance(target, Tensor):
            self._fill(target, value, path)
        elif isinstance(target, Module):
            state = target.state_dict()
            self.restore(state, value, path)
            self.actions.append(lambda: target.load_state_dict(state))
        elif isinstance(target, Optimizer):
            state = self._optimizer_state(target, value, path)
            self.actions.append(lambda: target.load_state_dict(state))
        elif _is_stateful(target):
            self.actions.append(lambda: target.load_state_dict(self._whole(value, path)))
        elif isinstance(target, dict) and target and target.keys() != {"state", "param_groups"}:
            self.restore(target, value, path)
        else:
            self.actions.append(lambda: targets.__setitem__(key, self._whole(value, path)))

    def _sources(self, value: Any, path: str) -> tuple[int, dict[int, Tensor]]:
        """A saved tensor as its number of rows, and its n parts by their first rows."""
        if (name := _reference(value, _ROWS)) is None:
            if not isinstance(value, Tensor):
                raise TypeError(f"{path[1:]!r} is a tensor here, but a {type(value).__name__} in the checkpoint.")
            return len(value) if value.ndim else 1, {0: value}
        parts = [file["parts"][name] for file in self.files if name in file["parts"]]
        if not parts:
            raise ValueError(f"the checkpoint has none of the parts of {path[1:]!r}.")
        rows, _, count = parts[0]["shard"]
        sources = {part["shard"][1]: part["rows"] for part in parts}
        if len(sources) != count:
            raise ValueError(f"the checkpoint has {len(sources)} of the {count} parts of {path[1:]!r}.")
        if (found := sum(map(len, sources.values()))) != rows:
            raise ValueError(f"the checkpoint has {found} of the {rows} rows of {path[1:]!r}.")
        return rows, sources

    def _fill(self, target: Tensor, value: Any, path: str) -> None:
        rows, sources = self._sources(value, path)
        shard = shard_of(target)
        wanted = (shard[0], *target.shape[1:]) if shard else tuple(target.shape)
        found = (rows, *sources[0].shape[1:]) if sources[0].ndim else ()
        if found != wanted:
            raise ValueError(f"{path[1:]!r} has the shape {wanted} here, but {found} in the checkpoint.")
        self.actions.append(lambda: _copy_rows(target.detach(), shard or (rows, 0, 1), sources))

    def _whole(self, value: Any, path: str, shard: Shard | None = None) -> Any:
        """`value` without references, in memory of its own. A tensor with the rows of `shard`'s table is cut to it."""
        if (name := _reference(value, _UNION)) is not None:
            return self._whole(self._united(name), path)
        if _reference(value, _ROWS) is not None or (shard and isinstance(value, Tensor) and value.ndim == 2):
            rows, sources = self._sources(value, path)
            part = shard if shard and shard[0] == rows else (rows, 0, 1)
            result = sources[0].new_empty((len(range(part[1], rows, part[2])), *sources[0].shape[1:]))
            _copy_rows(result, part, sources)
            return result
        if isinstance(value, dict):
            value = value.copy()
            for key, entry in value.items():
                value[key] = self._whole(entry, f"{path}/{key}", shard)
        return value.clone() if isinstance(value, Tensor) else value

    def _united(self, name: str) -> dict[Any, Any]:
        return {key: entry for file in self.files for key, entry in file["parts"][name].items()}

    def _optimizer_state(self, optimizer: Optimizer, saved: Any, path: str) -> dict[str, Any]:
        if not isinstance(saved, dict) or not saved.keys() >= {"state", "param_groups"}:
            raise TypeError(f"{path[1:]!r} is an optimizer here, but not in the checkpoint.")
        here, there = (
            [len(group["params"]) for group in side] for side in (optimizer.param_groups, saved["param_groups"])
        )
        if here != there:
            raise ValueError(f"the groups of {path[1:]!r} hold {here} parameters here, but {there} in the checkpoint.")
        parameters, name = _numbered(optimizer, saved), _reference(saved["state"], _UNION)
        state = saved["state"] if name is None else self._united(name)
        for number, entries in state.items():
            shard = shard_of(parameters.get(number))
            if shard or any(_reference(entry, _ROWS) for entry in entries.values()):
                state[number] = self._whole(entries, f"{path}/state/{number}", shard)
        return saved | {"state": state}


def _copy_rows(target: Tensor, shard: Shard, sources: dict[int, Tensor]) -> None:
    """Row i of `target` is row first + i·step of the table. That lies in part (first + i·step) mod n of n, so every
    n-th row of the target comes from one part, and is every step-th row there."""
    _, first, step = shard
    count = len(sources)
    if count == step == 1:
        target.copy_(sources[0])
        return
    for start in range(min(count, len(target))):
        place, part = divmod(first + start * step, count)
        target[start::count] = sources[part][place::step]
