"""An event file. tensorboardX encodes the messages; its own writer can return from `flush` with events in a queue."""

from __future__ import annotations

import functools
import os
import socket
import struct
import sys
import time
from typing import Any

from danlu._core.extras import import_extra


@functools.cache
def library(module: str) -> Any:
    """A module of tensorboardX, which would import any PyTorch that it finds for the sake of one annotation."""
    hidden = "torch" not in sys.modules and "tensorboardX" not in sys.modules
    if hidden:
        sys.modules["torch"] = None  # type: ignore[assignment]
    try:
        return import_extra(f"tensorboardX.{module}", "tensorboard")
    finally:
        if hidden:
            del sys.modules["torch"]


class EventFile:
    """Each event goes to the system in one write, so a process that is killed loses none."""

    def __init__(self, folder: str, suffix: str) -> None:
        self._event, self._checksum = library("proto.event_pb2").Event, library("record_writer").masked_crc32c
        os.makedirs(folder, exist_ok=True)
        seconds, rest = divmod(time.time_ns(), 10**9)  # TensorBoard reads the files in the order of their names.
        name = f"events.out.tfevents.{seconds:010}.{rest:09}.{socket.gethostname()}.{os.getpid()}{suffix}"
        self._file = open(os.path.join(folder, name), "xb")  # noqa: SIM115
        self.write(file_version="brain.Event:2")

    def write(self, step: Any = None, walltime: float | None = None, **content: Any) -> None:
        when = time.time() if walltime is None else walltime
        data = self._event(wall_time=when, step=None if step is None else int(step), **content).SerializeToString()
        length = struct.pack("<Q", len(data))
        self._file.write(b"".join(part + struct.pack("<I", self._checksum(part)) for part in (length, data)))
        self._file.flush()

    def add_summary(self, summary: Any, global_step: Any = None, walltime: float | None = None) -> None:
        """`summary` may be a message of TensorBoard's own classes."""
        message = library("proto.summary_pb2").Summary.FromString(summary.SerializeToString())
        self.write(global_step, walltime, summary=message)

    def flush(self) -> None:
        os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()
