"""The profiler's controls."""

from __future__ import annotations

import gzip
import os
import socket
import time
from collections.abc import Callable, Iterable
from contextlib import ContextDecorator
from enum import Enum
from pathlib import Path

from danlu.profiler._events import Event, EventList
from danlu.profiler._recording import Options, Recording

__all__ = [
    "ProfilerAction",
    "ProfilerActivity",
    "profile",
    "record_function",
    "schedule",
    "supported_activities",
    "tensorboard_trace_handler",
]

ProfilerActivity = Enum("ProfilerActivity", ["CPU", "CUDA", "XPU"])
ProfilerAction = Enum("ProfilerAction", ["NONE", "WARMUP", "RECORD", "RECORD_AND_SAVE"])
_RECORDING = (ProfilerAction.RECORD, ProfilerAction.RECORD_AND_SAVE)


def supported_activities() -> set[ProfilerActivity]:
    """What the profiler can record."""
    return {ProfilerActivity.CPU}


def schedule(
    *, wait: int, warmup: int, active: int, repeat: int = 0, skip_first: int = 0, skip_first_wait: int = 0
) -> Callable[[int], ProfilerAction]:
    """After `skip_first` steps, cycles of `wait` idle, `warmup` discarded and `active` recorded steps.

    There are `repeat` cycles, or with 0 no end to them. `skip_first_wait` leaves out the first cycle's waiting.
    """
    if min(wait, warmup, repeat, skip_first) < 0 or active < 1:
        raise ValueError("schedule: `active` must be positive, and no other count can be negative.")
    actions = [ProfilerAction.NONE] * wait + [ProfilerAction.WARMUP] * warmup + [ProfilerAction.RECORD] * active
    actions[-1] = ProfilerAction.RECORD_AND_SAVE

    def action(step: int) -> ProfilerAction:
        cycle, position = divmod(step - skip_first + (wait if skip_first_wait else 0), len(actions))
        return ProfilerAction.NONE if step < skip_first or 0 < repeat <= cycle else actions[position]

    return action


class record_function(ContextDecorator):
    """Gives a stretch of code its own row in a profile. `args` is added to its name."""

    def __init__(self, name: str, args: str | None = None) -> None:
        self.name = name if args is None else f"{name}({args})"
        self._open: list[tuple[Recording, Event] | None] = []

    def __enter__(self) -> record_function:
        recording = Recording.current
        self._open.append(None if recording is None else (recording, recording.begin(self.name, "range")))
        return self

    def __exit__(self, *_: object) -> None:
        if (entry := self._open.pop()) is not None:
            entry[0].end(entry[1])


class profile:
    """Records every operation inside its `with` block, or in the steps that a `schedule` picks.

    Unlike PyTorch's, it counts arithmetic and follows modules unless told not to.
    """

    def __init__(
        self,
        *,
        activities: Iterable[ProfilerActivity] | None = None,
        schedule: Callable[[int], ProfilerAction] | None = None,
        on_trace_ready: Callable[[profile], object] | None = None,
        record_shapes: bool = False,
        profile_memory: bool = False,
        with_stack: bool = False,
        with_flops: bool = True,
        with_modules: bool = True,
        acc_events: bool = False,
    ) -> None:
        self.activities = supported_activities() & set(ProfilerActivity if activities is None else activities)
        if not self.activities:
            raise ValueError("profile: only the CPU is timed, so the activities must include ProfilerActivity.CPU.")
        self.schedule, self.on_trace_ready, self.acc_events = schedule, on_trace_ready, acc_events
        self.step_num = 0
        self._options = Options(record_shapes, profile_memory, with_stack, with_flops, with_modules)
        self._recording: Recording | None = None
        self._events = EventList()

    def __enter__(self) -> profile:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def current_action(self) -> ProfilerAction:
        return ProfilerAction.RECORD if self.schedule is None else self.schedule(self.step_num)

    def start(self) -> None:
        if self._recording is None and self.current_action in _RECORDING:
            recording = Recording(self._options)
            recording.start()
            self._recording = recording

    def stop(self) -> None:
        if self._recording is not None:
            self._recording.stop()
            self._events = EventList([*(self._events if self.acc_events else ()), *self._recording.events])
            self._recording = None
            if self.on_trace_ready is not None:
                self.on_trace_ready(self)

    def step(self) -> None:
        """Tell the schedule that the next step begins."""
        ended = self.current_action is ProfilerAction.RECORD_AND_SAVE
        self.step_num += 1
        if ended or self.current_action not in _RECORDING:
            self.stop()
        self.start()

    def events(self) -> EventList:
        """Every event of the last recording, in the order in which they began."""
        return self._events

    def key_averages(self, group_by_input_shape: bool = False, group_by_stack_n: int = 0) -> EventList:
        """The events summed by name."""
        return self._events.key_averages(group_by_input_shape, group_by_stack_n)

    def module_averages(self) -> EventList:
        """The events summed by the module that caused them, forward and backward."""
        return self._events.module_averages()

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Write a file for Perfetto or chrome://tracing; compressed if its name ends in .gz."""
        data = self._events.trace().encode()
        Path(path).write_bytes(gzip.compress(data) if os.fspath(path).endswith(".gz") else data)


def tensorboard_trace_handler(
    dir_name: str | os.PathLike[str], worker_name: str | None = None, use_gzip: bool = False
) -> Callable[[profile], None]:
    """An `on_trace_ready` that writes each recording's trace into a folder."""

    def write(profiler: profile) -> None:
        Path(dir_name).mkdir(parents=True, exist_ok=True)
        worker = worker_name or f"{socket.gethostname()}_{os.getpid()}"
        profiler.export_chrome_trace(Path(dir_name, f"{worker}.{time.time_ns()}.pt.trace.json{'.gz' * use_gzip}"))

    return write
