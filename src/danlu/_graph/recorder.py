"""The stage of `bind` below autograd that defers operations. Views, versions and history are still made at once."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeVar

from danlu._core.devices import CPU, META
from danlu._core.modes import local
from danlu._core.plans import Plan, count_write
from danlu._core.primitive import BACKENDS
from danlu._core.spec import Spec
from danlu._core.storage import Storage
from danlu._core.tensor import Tensor
from danlu._devices.cpu.backend import writing
from danlu._graph.forms import VIEW, Form, form_of
from danlu._graph.pending import Pending
from danlu._graph.tape import Busy, Key, Tape

if TYPE_CHECKING:
    from danlu._graph.executable import Executable
    from danlu._graph.watcher import CallWatcher

T = TypeVar("T")

MOST_OPERATIONS = 20_000  # on one tape; a longer call runs in parts
# Exposed memory can change behind the recorder. Up to these sizes a read takes a copy, and above them it runs at once.
# The copies of a watched call are larger, because a replay needs none and cannot be made from a call that ran in parts.
_LARGEST_COPY, _LARGEST_WATCHED_COPY = 4 << 20, 1 << 30


class Recorder:
    """Serves one call of a compiled function."""

    def __init__(
        self, compiler: Callable[[Key], Executable], arguments: set[Storage], watcher: CallWatcher | None = None
    ) -> None:
        self._settings = compiler, arguments, _LARGEST_COPY if watcher is None else _LARGEST_WATCHED_COPY
        self.watcher, self.tape = watcher, Tape(*self._settings)

    def call(self, function: Callable[..., T], args: tuple[Any, ...], kwargs: dict[str, Any]) -> T:
        """Call `function` with its operations deferred. They have run when this returns or raises."""
        mode = local.mode
        try:
            mode.recorder, mode.watcher = self, self.watcher
            return function(*args, **kwargs)
        finally:
            mode.recorder = mode.watcher = None
            if self.tape.closed:
                self._renew()
            self.tape.finish()

    def run(self, plan: Plan, inputs: tuple[Any, ...], into: Tensor | None = None) -> Any:
        form = plan.form
        if form is None:
            form = plan.form = form_of(plan)
        if form is VIEW:
            return plan.run(inputs)
        if type(form) is not Form:
            return self._run_now(plan, inputs, into)
        operands = inputs if into is None else (*inputs, into)
        if form.generator is not None and form.generator._pending not in (None, self.tape.finish):
            form.generator._pending()
        results = self._append(form, operands)
        if self.watcher is not None:
            targets = [operands[place] for place, writes in form.tensors if writes]
            self.watcher.written += [(x._clock, x._storage) for x in targets if getattr(x._storage, "held", None)]
        for place in form.written:
            count_write(inputs[place])
        if self.tape.urgent:
            self._cut("writes memory that is shared with NumPy, a file or another process, or reads very much of it")
        elif len(self.tape.log) >= MOST_OPERATIONS:
            self._cut(f"has more than {MOST_OPERATIONS:,} operations")
        return into if into is not None else results[0] if form.call.single else tuple(results)

    def _append(self, form: Form, operands: tuple[Any, ...]) -> list[Tensor]:
        while True:
            tape = self.tape
            try:
                with tape.lock:
                    if not tape.closed:
                        if form.pinned or self.watcher is not None:
                            tape.note_line()
                        return tape.append(form, operands)
                self._renew()
            except Busy as busy:  # outside our own lock, for which those tapes' threads may be waiting
                for rival in busy.args:
                    rival.finish()
                    for x in operands:
                        if isinstance(x, Tensor) and type(x._storage) is Pending:
                            rival.release(x._storage)

    def _run_now(self, plan: Plan, inputs: tuple[Any, ...], into: Tensor | None) -> Any:
        places = {spec.device for spec in plan.call.outputs if isinstance(spec, Spec)}
        through_bind = places and all(place is META or place._backend == "batched" for place in places)
        if self.watcher is not None and not through_bind:
            self.watcher.obstruct(f"calls {plan.call.primitive.name} in a way that cannot be deferred")
        return plan.run(inputs) if into is None else plan.run(inputs, into)

    def _cut(self, action: str) -> None:
        if self.watcher is not None:
            self.watcher.obstruct(action)
        self.tape.finish()

    def _renew(self) -> None:
        error, self.tape = self.tape.error, Tape(*self._settings)
        if error is not None:
            raise error
        if self.watcher is not None:
            self.watcher.obstruct("shares a tensor with another thread")

    def empty(self, spec: Spec) -> Tensor:
        if spec.device is CPU:
            with self.tape.lock:
                if not self.tape.closed:
                    return self.tape.empty(spec)
        return BACKENDS[spec.device._backend].empty(spec)

    def convert(self, whole: Tensor) -> bool:
        storage, tape = whole._storage, self.tape
        with tape.lock:
            if tape.closed or type(storage) is not Pending or storage.held is not None or storage.writer is not tape:
                return False
            copy = tape.empty(whole._spec.public)
            tape.append(_conversion(whole._spec), (whole, copy))
            tape.move(storage, copy._storage)
            return True


@lru_cache(maxsize=1024)
def _conversion(private: Spec) -> Form:
    return Form(writing(private, private.public))


def _stop_recording() -> None:
    local.mode.recorder = local.mode.watcher = None


if hasattr(os, "register_at_fork"):  # a loader's worker never returns to the call in which it was forked
    os.register_at_fork(after_in_child=_stop_recording)
