"""Copies between the host and a GPU, and between GPUs. Only dense bytes travel; either end may convert."""

from __future__ import annotations

from typing import Any

from danlu._core.devices import CPU, device
from danlu._core.modes import local
from danlu._core.primitive import BACKENDS, Runner
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor
from danlu._devices.cpu.backend import lies_as, writing
from danlu._devices.cuda.driver import cupy
from danlu._devices.cuda.memory import allocate_pinned, keep_until_done, pointer_to


def moved(spec: Spec, place: device) -> Spec:
    return Spec(spec.shape, spec.strides, spec.dtype, place)


def plan(source: Spec, target: Spec) -> Runner:
    """A runner that copies a tensor of spec `source` to another device, broadcast and cast as `target` says."""
    here, there = BACKENDS[source.device._backend], BACKENDS[target.device._backend]
    if target.device is CPU and target.is_dense:  # the GPU converts, so that the host has nothing to wait for
        packed = moved(target, source.device)
    else:
        packed = moved(source if source.is_dense else source.like(), source.device)
    arrived = moved(packed, target.device)
    pack = None if lies_as(source, packed) else here.plan(writing(source, packed))
    unpack = None if lies_as(arrived, target) else there.plan(writing(arrived, target))
    send = _upload if source.device is CPU else _download if target.device is CPU else _between_gpus

    def run(inputs: tuple[Any, ...], into: Tensor | None = None) -> Tensor:
        if into is None:
            hasty = target.device is CPU and local.mode.non_blocking
            into = allocate_pinned(target) if hasty else there.empty(target)
        if not target.numel:
            return into
        x = inputs[0]
        if pack is not None:
            pack(inputs, x := here.empty(packed))
        if unpack is None:
            send(x, into)
        else:
            send(x, staged := there.empty(arrived))
            unpack((staged,), into)
        return into

    return run


def _upload(x: Tensor, into: Tensor) -> None:
    with cupy.cuda.Device(into._spec.device.index):
        stream = cupy.cuda.get_current_stream()
        pointer_to(into).copy_from_host_async(x._storage.memory.address + x._offset, x.nbytes, stream)
        if x._storage.pinned:  # other memory has been read by the time that the call returns
            _finish(stream, x)


def _download(x: Tensor, into: Tensor) -> None:
    with cupy.cuda.Device(x._spec.device.index):
        stream = cupy.cuda.get_current_stream()
        pointer_to(x).copy_to_host_async(into._storage.memory.address + into._offset, x.nbytes, stream)
        _finish(stream, into)


def _finish(stream: Any, host: Tensor) -> None:
    if host._storage.pinned and local.mode.non_blocking:
        keep_until_done(stream, host._storage.memory)
    else:
        stream.synchronize()


def _between_gpus(x: Tensor, into: Tensor) -> None:
    """On the source's stream, between two fences against the target's."""
    here, there = x._spec.device.index, into._spec.device.index
    with cupy.cuda.Device(there):
        receiver = cupy.cuda.get_current_stream()
        vacant = receiver.record(cupy.cuda.Event(disable_timing=True))
    with cupy.cuda.Device(here):
        sender = cupy.cuda.get_current_stream()
        sender.wait_event(vacant)
        cupy.cuda.runtime.memcpyPeerAsync(pointer_to(into).ptr, there, pointer_to(x).ptr, here, x.nbytes, sender.ptr)
        sent = sender.record(cupy.cuda.Event(disable_timing=True))
    with cupy.cuda.Device(there):
        receiver.wait_event(sent)
