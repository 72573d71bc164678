"""The open `autobatch` block of a thread: what it defers, and when it runs that."""

from __future__ import annotations

import os
import threading
from typing import Any

from danlu._core.dispatch import bind
from danlu._core.modes import local, switched
from danlu._core.plans import Inputs, Params, plain_inputs, spec_of
from danlu._core.primitive import Kind, Primitive
from danlu._core.primitives import clone
from danlu._core.storage import Storage
from danlu._core.tensor import Tensor, alias
from danlu._core.writes import bind_into
from danlu._graph.autobatch import running, signatures
from danlu._graph.autobatch.pending import Pending, computed
from danlu._native.autobatch import Tape

_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
_WORTH_COPYING = 1 << 16  # bytes of exposed memory, above which a call that reads it runs at once


class Recording:
    """The calls on a tape between two runs. Their pending tensors refer to it, and any thread may run it."""

    failure = "an interruption."

    def __init__(self, tape: Tape, lock: threading.RLock) -> None:
        self.tape, self.lock = tape, lock
        self.stage = tape.record

    def run(self, *, last: bool = False) -> None:
        with self.lock:
            if self.tape.recording is not self:
                return
            try:
                agenda = self.tape.take(None if last else Recording(self.tape, self.lock))
                with switched(
                    grad=False, interceptors=(), packers=(), observers=(), overrides=False, function_modes=()
                ):
                    running.run(agenda)
            except BaseException as error:
                self.failure = f"{type(error).__name__}: {error}"
                raise


class _Open(threading.local):
    def __init__(self) -> None:
        self.blocks: list[Tape | None] = []  # None for one that has joined the block round it


_open = _Open()


def enter() -> None:
    mode = local.mode
    if any(isinstance(getattr(stage, "__self__", None), Tape) for stage in mode.interceptors):
        _open.blocks.append(None)
        return
    tape = Tape(mode, signatures.known, signatures.describe, _otherwise, alias, _PACKAGE)
    tape.take(recording := Recording(tape, threading.RLock()))
    _open.blocks.append(tape)
    mode.interceptors, mode.deferred = (*mode.interceptors, recording.stage), _run_readers


def leave(error: BaseException | None) -> None:
    """After Ctrl-C what is pending is dropped. After any other error it runs, as eager code would have run it."""
    tape, outer = _open.blocks[-1], _open.blocks[:-1]
    try:
        _close(tape, outer)
    except KeyboardInterrupt:  # a block that is left half open would defer all later calls
        _close(tape, outer)
        raise
    if tape is None:
        return
    with tape.recording.lock:
        if error is None or isinstance(error, Exception):
            tape.recording.run(last=True)
        else:
            tape.recording.failure = f"{type(error).__name__}."
            tape.take(None)


def _close(tape: Tape | None, outer: list[Tape | None]) -> None:
    _open.blocks = outer
    if tape is not None:
        mode = local.mode
        mode.interceptors = tuple(stage for stage in mode.interceptors if getattr(stage, "__self__", None) is not tape)
        mode.deferred = _run_readers if any(outer) else None


def _run_readers(storage: Storage | None) -> None:
    for tape in _open.blocks:
        if tape is not None and (storage is None or tape.reads(storage)):
            tape.recording.run()


def _otherwise(
    recording: Recording | None, primitive: type[Primitive], inputs: Inputs, params: Params, into: Tensor | None
) -> Any:
    """A call that the tape did not take as it is."""
    mode = local.mode
    if recording is not None and into is None and not (mode.packers or mode.observers):
        # The other stages, such as autocast, decide what a call is. Their calls then come back here.
        if mode.interceptors:
            with switched(interceptors=(recording.stage, *mode.interceptors)):
                return bind(primitive, inputs, params)
        if (plain := _deferrable(primitive, inputs)) is not inputs:
            return recording.stage(primitive, plain, params, None)
    for x in (*inputs, into):
        if type(x) is Pending:
            computed(x)
    if into is not None:
        _run_readers(into._storage)
        return bind_into(into, primitive, inputs, params)
    if signatures.may_write(primitive):
        for position in primitive().written(
            *map(spec_of, inputs), **dict(zip(primitive.param_names, params, strict=True))
        ):
            _run_readers(inputs[position]._storage)
    return bind(primitive, inputs, params)


def _deferrable(primitive: type[Primitive], inputs: Inputs) -> Inputs:
    """`inputs`, with Python's numbers for NumPy's, and copies of the small tensors whose memory can change unseen."""
    inputs = plain_inputs(inputs)
    exposed = [isinstance(x, Tensor) and type(x) is not Pending and x._storage.exposed for x in inputs]
    if not any(exposed) or primitive.kind is Kind.VIEW or signatures.may_write(primitive):
        return inputs
    pairs = list(zip(inputs, exposed, strict=True))
    if any(flag and (x.nbytes > _WORTH_COPYING or not signatures.is_ordinary(x._spec)) for x, flag in pairs):
        return inputs
    return tuple(clone(x) if flag else x for x, flag in pairs)
