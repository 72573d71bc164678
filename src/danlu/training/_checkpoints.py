"""What a checkpoint holds, when one is due, and whether it belongs to this run."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from danlu import Tensor, nn
from danlu.nn.parameter import is_lazy
from danlu.training import _shards
from danlu.training._callbacks import Callback, State
from danlu.training._history import History
from danlu.training._metrics import Totals
from danlu.training._optimizers import members_of
from danlu.training._randomness import generators_in, generators_of_gpus, global_generators, restore, states_of
from danlu.training._ranks import Ranks
from danlu.training._run_folder import CHECKPOINT, RunError, RunFolder, differences

_SECONDS, _COST_RATIO = 60.0, 20  # between checkpoints: a minute, or twenty times as long as saving one took


@dataclass
class Place:
    """Where one rank stands in an epoch."""

    random: dict[str, Any]  # the generators' states before the epoch's first batch
    batches: int = 0
    totals: Totals = field(default_factory=dict)


class Checkpoints:
    """`parts` have a `state_dict`, `holders` may hold generators, and `settings` must not change within a run."""

    def __init__(
        self,
        folder: RunFolder | None,
        ranks: Ranks,
        state: State,
        parts: Mapping[str, Any],
        callbacks: Sequence[Callback],
        holders: Mapping[str, object],
        settings: Mapping[str, Any],
        every: int | None,
    ) -> None:
        self.folder, self.ranks, self.state, self.every = folder, ranks, state, every
        self.parts = {name: part for name, part in parts.items() if part is not None}
        self.callbacks, self.holders = _by_name(callbacks), holders
        self.settings = {**settings, **{f"the {name}": _kind(part) for name, part in self.parts.items()}}
        self._whole = {
            name: part for name, part in self.parts.items() if not (ranks.sharded and name in _shards.SPLIT_PARTS)
        }
        self._due_at = time.monotonic() + _SECONDS
        self._saved_step: int | None = None
        self._infinite_by_design = self._not_finite() if folder else []

    def random_state(self) -> dict[str, Any]:
        return states_of(self._generators()) if self.folder else {}

    def set_random_state(self, states: dict[str, Any]) -> None:
        restore(self._generators(), states)

    def _generators(self) -> dict[str, Any]:
        return global_generators() | generators_of_gpus() | generators_in(**self.holders)

    def is_due(self) -> bool:
        if self.folder is None:
            return False
        return self.state.step % self.every == 0 if self.every else time.monotonic() >= self._due_at

    def last_good(self) -> str:
        """A sentence for an error message."""
        if self.folder is None or self._saved_step is None:
            return ""
        return f" The last good checkpoint, of step {self._saved_step}, is {self.folder.path / CHECKPOINT}."

    def save(self, place: Place | None) -> None:
        """`place` is None between epochs."""
        folder, state, started = self.folder, self.state, time.monotonic()
        if folder is None or any(map(is_lazy, state.model.state_dict(keep_vars=True).values())):
            return
        ranks = self.ranks.gathered({"random": self.random_state(), "place": place and vars(place)})
        self.ranks.on_each(self._refuse_spoilt_weights)
        shards = None
        if self.ranks.sharded:
            shards = _shards.save(folder, self.ranks, self.parts, self._callback_states())
        else:
            for member in members_of(state.optimizer):
                if hasattr(member, "consolidate_state_dict"):  # Each rank has a part of its state.
                    member.consolidate_state_dict(member.process_group._ranks[0])

        def write() -> None:
            checkpoint = {name: part.state_dict() for name, part in self._whole.items()}
            checkpoint |= {"shards": shards} if shards else {"callbacks": self._callback_states()}
            checkpoint["settings"], checkpoint["layers"] = self.settings, _layers(state.model)
            progress = {"epoch": state.epoch, "step": state.step, "stop": state.stop, "history": _rows(state.history)}
            folder.save(checkpoint | progress | {"ranks": ranks})

        self.ranks.on_first(write)
        now = time.monotonic()
        self._due_at, self._saved_step = now + max(_SECONDS, _COST_RATIO * (now - started)), state.step

    def load(self, resume: bool, overwrite: bool) -> dict[str, Any] | None:
        """Open the folder. If it has a checkpoint, restore that, and return this rank's random state and place."""
        folder, state = self.folder, self.state
        if folder is None or (checkpoint := self.ranks.on_first(lambda: folder.open(resume, overwrite))) is None:
            return None
        layers = _layers(state.model)
        shapeless = {name: checkpoint["layers"].get(name, "lazy") for name, kind in layers.items() if kind is None}
        if found := differences(checkpoint["settings"] | checkpoint["layers"], self.settings | layers | shapeless):
            raise RunError(f"fit: cannot resume {folder.path}: {found}. Use another folder, or overwrite=True.")
        if self.ranks.sharded:
            checkpoint["callbacks"] = _shards.load(folder, self.ranks, self.parts, checkpoint.get("shards"))
        for name, part in self._whole.items():
            part.load_state_dict(checkpoint[name])
        for name, callback in self.callbacks.items():
            if name in checkpoint["callbacks"]:
                callback.load_state_dict(checkpoint["callbacks"][name])
        state.epoch, state.step, state.stop = checkpoint["epoch"], checkpoint["step"], checkpoint["stop"]
        state.history.epochs[:] = checkpoint["history"]
        state.metrics = state.history.epochs[-1] if state.epoch else {}
        self._saved_step = state.step
        return checkpoint["ranks"][self.ranks.rank]  # type: ignore[no-any-return]

    def _callback_states(self) -> dict[str, Any]:
        return {name: callback.state_dict() for name, callback in self.callbacks.items()}

    def _refuse_spoilt_weights(self) -> None:
        if spoilt := [name for name in self._not_finite() if name not in self._infinite_by_design]:
            raise FloatingPointError(f"fit: {spoilt[0]} is not finite after step {self.state.step}.{self.last_good()}")

    def _not_finite(self) -> list[str]:
        tensors = self.state.model.state_dict(keep_vars=True).items()
        dense = [(name, x) for name, x in tensors if isinstance(x, Tensor) and not (is_lazy(x) or x.is_sparse)]
        return [name for name, x in dense if x.dtype.is_floating_point and not x.detach().isfinite().all()]


def _kind(part: Any) -> str:
    return " and ".join(type(member).__name__ for member in members_of(part))


def _rows(history: History) -> list[dict[str, float]]:
    return [{name: float(value) for name, value in figures.items()} for figures in history.epochs]


def _by_name(callbacks: Sequence[Callback]) -> dict[str, Callback]:
    """By class and count, so that a resumed run may gain or lose a callback."""
    kinds = [type(callback).__name__ for callback in callbacks]
    return {f"{kind}.{kinds[:index].count(kind)}": callbacks[index] for index, kind in enumerate(kinds)}


def _whole_shape(x: Tensor) -> tuple[int, ...]:
    """The ranks' parts of a table may differ by a row."""
    return (shard[0], *x.shape[1:]) if (shard := getattr(x, "_shard", None)) else tuple(x.shape)


def _layers(model: nn.Module) -> dict[str, str | None]:
    """The kind of each layer and the shape of each tensor; None for what has still to see an input."""
    layers: dict[str, str | None] = {}
    for path, layer in model.named_modules():
        if path:
            layers[f"layer {path}"] = (getattr(layer, "cls_to_become", None) or type(layer)).__name__
    for name, x in model.state_dict(keep_vars=True).items():
        if isinstance(x, Tensor):
            layers[name] = None if is_lazy(x) else f"{str(x.dtype).removeprefix('torch.')} {_whole_shape(x)}"
    return layers
