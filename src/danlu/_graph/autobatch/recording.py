"""The open `autobatch` block of a thread: what it defers, and when it runs that."""

from __future__ import annotations

from functools import partial
from typing import Any

from danlu._core.concurrency import Locks, forks
from danlu._core.dispatch import bind
from danlu._core.lines import PACKAGE
from danlu._core.modes import Block, Mode, local, switched
from danlu._core.plans import Inputs, Params, plain_inputs, spec_of
from danlu._core.primitive import Kind, Primitive
from danlu._core.primitives import clone
from danlu._core.storage import Storage
from danlu._core.tensor import Tensor, alias
from danlu._core.writes import bind_into
from danlu._graph.autobatch import running, signatures
from danlu._graph.autobatch.pending import Pending, computed
from danlu._native.autobatch import Tape

_WORTH_COPYING = 1 << 16  # bytes of exposed memory, above which a call that reads it runs at once


class Recording:
    """The calls on a tape between two runs. Their pending tensors refer to it, and any thread may run it."""

    failure = "an interruption."

    def __init__(self, tape: Tape, mode: Mode, locks: Locks, own: signatures.Signatures) -> None:
        self.tape, self.mode, self.locks, self.signatures = tape, mode, locks, own
        self.stage = tape.record

    def run(self, *, last: bool = False) -> None:
        with self.locks[forks[0]]:
            if self.tape.recording is not self:
                return
            if self.tape not in self.mode.batching:  # Ctrl-C ended the block, and the inputs may have changed since
                self.tape.take(None)
                return
            try:
                agenda = self.tape.take(None if last else Recording(self.tape, self.mode, self.locks, self.signatures))
                self.signatures.clear()
                with switched(
                    grad=False, interceptors=(), packers=(), observers=(), overrides=False, function_modes=()
                ):
                    running.run(agenda)
            except BaseException as error:
                self.failure = f"{type(error).__name__}: {error}"
                raise


class Batching(Block):
    """A block inside another joins it, and has None for a tape."""

    def _mode_changes(self, mode: Mode) -> dict[str, Any]:
        owners = [getattr(stage, "__self__", None) for stage in mode.interceptors]
        if any(tape is not None and tape in owners for tape in mode.batching):
            return {"batching": (*mode.batching, None)}
        own: signatures.Signatures = {}
        tape = Tape(mode, own, partial(signatures.describe, own), _otherwise, alias, PACKAGE)
        tape.take(recording := Recording(tape, mode, Locks(), own))
        stages = (*mode.interceptors, recording.stage)
        return {"batching": (*mode.batching, tape), "interceptors": stages, "deferred": _run_readers}

    def _leaving(self, mode: Mode, error: BaseException | None) -> None:
        """After Ctrl-C what is pending is dropped. After any other error it runs, as eager code would have run it."""
        if not mode.batching or (tape := mode.batching[-1]) is None or tape.recording is None:
            return
        with tape.recording.locks[forks[0]]:
            if error is None or isinstance(error, Exception):
                tape.recording.run(last=True)
            else:
                tape.recording.failure = f"{type(error).__name__}."
                tape.take(None)


def _run_readers(storage: Storage | None) -> None:
    for tape in local.mode.batching:
        if tape is not None and (storage is None or tape.reads(storage)) and (own := tape.recording) is not None:
            own.run()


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
