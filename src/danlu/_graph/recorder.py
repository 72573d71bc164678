"""The stage of `bind` below autograd that defers operations. Views, versions and history are still made at once."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeVar

from danlu._core.concurrency import after_fork
from danlu._core.devices import CPU, META
from danlu._core.lines import current_line
from danlu._core.modes import local
from danlu._core.plans import Plan, make_plan
from danlu._core.primitive import BACKENDS
from danlu._core.spec import Spec
from danlu._core.storage import Storage
from danlu._core.tensor import Tensor
from danlu._core.watching import watchers
from danlu._devices.cpu.backend import writing
from danlu._devices.cuda.memory import DeviceMemory
from danlu._graph.forms import VIEW, Form, form_of
from danlu._graph.gpu import forms as gpu
from danlu._graph.pending import run_claims
from danlu._graph.repairs import Repairs
from danlu._graph.tape import Key, Tape
from danlu._native import Memory, claims

if TYPE_CHECKING:
    from danlu._graph.runnable import Runnable
    from danlu._graph.watcher import CallWatcher

T = TypeVar("T")

MOST_OPERATIONS = 20_000  # on one tape; a longer call runs in parts
# Exposed memory can change behind the recorder. Up to these sizes a read takes a copy, and above them it runs at once.
# The copies of a watched call are larger, because a replay needs none and cannot be made from a call that ran in parts.
_LARGEST_COPY, _LARGEST_WATCHED_COPY = 4 << 20, 1 << 30
_CLOSED, _CONVERTED = -1, -2  # answers of `claims.append`

_under_way: dict[Recorder, None] = {}  # in all threads


class Recorder:
    """Serves one call of a compiled function."""

    def __init__(
        self, compiler: Callable[[Key], Runnable], arguments: set[Storage], watcher: CallWatcher | None = None
    ) -> None:
        self._compiler, self._arguments, self.watcher = compiler, arguments, watcher
        self.tape = Tape(compiler, set(arguments), watcher is not None)
        self.repairs = Repairs()

    def call(self, function: Callable[..., T], args: tuple[Any, ...], kwargs: dict[str, Any]) -> T:
        """Call `function` with its operations deferred. They have run when this returns or raises."""
        try:
            _under_way[self] = None
            return self._call(function, args, kwargs)
        except BaseException:
            try:
                self.tape.finish()  # Ctrl-C may have come just before that
            finally:
                self.repairs.make()
            raise
        finally:
            del _under_way[self]

    def _call(self, function: Callable[..., T], args: tuple[Any, ...], kwargs: dict[str, Any]) -> T:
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
        form, tape = plan.form, self.tape
        if form is VIEW:
            return plan.run(inputs)
        if type(form) is Form and not form.pinned and self.watcher is None and len(tape.log) < MOST_OPERATIONS:
            result = claims.append(tape, form, inputs, into)
            if type(result) is not int:
                return result
        if form is None:
            plan.form = gpu.form_of(plan) or form_of(plan)
            return self.run(plan, inputs, into)
        if type(form) is gpu.GpuForm and local.mode.non_blocking:
            form = form.without_waiting
        if isinstance(form, Form):
            return self._append_with_care(plan, form, inputs, into)
        return self._run_now(plan, inputs, into)

    def _append_with_care(self, plan: Plan, form: Form, inputs: tuple[Any, ...], into: Tensor | None) -> Any:
        if len(self.tape.log) >= MOST_OPERATIONS:
            self.cut(f"has more than {MOST_OPERATIONS:,} operations")
        while True:
            tape = self.tape
            tape.lines[len(tape.log)] = current_line()
            if (generator := form.generator) is not None:
                if generator._pending not in (None, tape.finish):
                    generator._pending()
                tape.generators.add(generator)
                generator._pending = tape.finish
            if type(form) is gpu.GpuForm:
                result = gpu.append(tape, form, inputs, into)
            else:
                result = claims.append(tape, form, inputs, into)
            if type(result) is not int:
                break
            if result == _CLOSED:
                self._renew()
            elif result == _CONVERTED:
                return self.run(_planned_again(plan, inputs, into), inputs, into)
            elif result in form.numbers:
                return self._run_now(plan, inputs, into)
            else:
                inputs = self._clear_way(form, inputs, into, result)
        if self.watcher is not None:
            targets = [inputs[place] for place in form.written] + ([] if into is None else [into])
            self.watcher.written += [(x._clock, x._storage) for x in targets if getattr(x._storage, "held", None)]
        if tape.urgent:
            self.cut("writes memory that is shared with NumPy, a file or another process, or reads very much of it")
        return result

    def _clear_way(self, form: Form, inputs: tuple[Any, ...], into: Any, place: int) -> tuple[Any, ...]:
        """Deal with an operand that the tape cannot claim as it is, and return the inputs to try next."""
        x, writes = (inputs[place], place in form.written) if place < len(inputs) else (into, True)
        storage = x._storage
        run_claims(storage, but=self.tape)
        if not storage.claimed and not isinstance(storage.memory, (Memory, DeviceMemory)):  # Failed raises
            raise RuntimeError("a kernel was given a tensor that has no memory.")
        if storage.exposed:
            low, high = x._spec.byte_reach
            if not writes and high - low <= (_LARGEST_COPY if self.watcher is None else _LARGEST_WATCHED_COPY):
                return (*inputs[:place], self.tape.copy_of(x), *inputs[place + 1 :])
            self.tape.urgent = True
        return inputs

    def _run_now(self, plan: Plan, inputs: tuple[Any, ...], into: Tensor | None) -> Any:
        places = {spec.device for spec in plan.call.outputs if isinstance(spec, Spec)}
        through_bind = places and all(place is META or place._backend == "batched" for place in places)
        if self.watcher is not None and not through_bind:
            self.watcher.obstruct(f"calls {plan.call.primitive.name} in a way that cannot be deferred")
        return plan.run(inputs) if into is None else plan.run(inputs, into)

    def cut(self, action: str) -> None:
        """Run what is pending, because the call does `action`."""
        if self.watcher is not None:
            self.watcher.obstruct(action)
        self.tape.finish()

    def _renew(self) -> None:
        self.tape.finish()  # waits for the thread that runs it
        error, self.tape = self.tape.error, Tape(self._compiler, set(self._arguments), self.watcher is not None)
        if error is not None:
            raise error
        if self.watcher is not None:
            self.watcher.obstruct("shares a tensor with another thread")

    def empty(self, spec: Spec) -> Tensor:
        promised: Tensor | None = (
            claims.promise(self.tape, spec) if spec.device is CPU else gpu.promise(self.tape, spec)
        )
        return BACKENDS[spec.device._backend].empty(spec) if promised is None else promised

    def convert(self, whole: Tensor, relabel: Iterator[None]) -> bool:
        return whole._spec.device is CPU and self.tape.convert(whole, _conversion(whole._spec), relabel)


@lru_cache(maxsize=1024)
def _conversion(private: Spec) -> Form:
    return Form(writing(private, private.public))


def _planned_again(plan: Plan, inputs: tuple[Any, ...], into: Tensor | None) -> Plan:
    """For operands that another thread has just taken out of a private layout."""
    call = plan.call
    return make_plan(type(call.primitive), inputs, tuple(call.params.values()), None if into is None else into._spec)


@after_fork
def _end_recordings() -> None:
    """A loader's worker never returns to the call in which it was forked, and other threads' calls are cut short."""
    local.mode.recorder = local.mode.watcher = None
    watchers.clear()
    for recorder in list(_under_way):
        recorder.repairs.make()
