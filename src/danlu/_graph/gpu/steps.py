"""One operation of a program that uses a GPU, and the buffers on which it runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from danlu._core.devices import CPU, device
from danlu._core.modes import switched
from danlu._core.primitive import BACKENDS, Runner
from danlu._core.storage import Storage
from danlu._core.tensor import Tensor, wrap
from danlu._devices.cpu.backend import lies_as, writing
from danlu._devices.cuda.driver import cupy
from danlu._devices.cuda.memory import DeviceMemory, from_pool, pointer_to, working_on
from danlu._devices.cuda.rules import OnDevice, Prepared, Staged
from danlu._graph.gpu.forms import Empty
from danlu._graph.program import Op, Operand, Program, Window
from danlu._graph.prologue import Sources
from danlu._native import Memory
from danlu._ops.fused import Chain

Home = tuple[Storage, int]  # of a buffer: a storage that no tape has claimed, and where windows count from


def new_memory(nbytes: int, place: device) -> Any:
    """From the pool, even while `malloc` is served by another."""
    if place is CPU:
        return Memory(nbytes)
    with cupy.cuda.Device(place.index):
        return DeviceMemory(from_pool(nbytes), nbytes)


def home_on(memory: Any, place: device, shift: int = 0) -> Home:
    storage = Storage(memory)
    storage.device = place
    return storage, shift


class Frame:
    """The buffers of one run. Those that are neither `fixed` nor among the sources get memory when they need it."""

    def __init__(
        self, program: Program, sources: Sources, numbers: Sequence[Any], fixed: Mapping[int, Home] | None = None
    ) -> None:
        self.buffers, self.sources, self.numbers = program.buffers, sources, numbers
        self.homes = dict(fixed or {})

    def tensor(self, x: Window) -> Tensor:
        if x.buffer not in self.homes:
            if x.buffer in self.sources:
                original, memory, shift = self.sources[x.buffer]
                self.homes[x.buffer] = home = home_on(memory, x.spec.device, shift)
                home[0].pinned = original.pinned
            else:
                memory = new_memory(self.buffers[x.buffer].nbytes, x.spec.device)
                self.homes[x.buffer] = home_on(memory, x.spec.device)
        storage, shift = self.homes[x.buffer]
        return wrap(storage, x.spec, shift + x.offset, storage)

    def memory(self, buffer: int) -> Any:
        """Of an output. One that no step has used is an `empty` of the CPU."""
        return self.homes[buffer][0].memory if buffer in self.homes else Memory(self.buffers[buffer].nbytes)

    def value(self, x: Operand) -> Any:
        return self.tensor(x) if isinstance(x, Window) else x and self.numbers[x.slot]

    def deliver(self, y: Tensor, x: Window) -> None:
        """Make a runner's new result the contents of a window."""
        place, alike = x.spec.device, lies_as(y._spec, x.spec)
        if x.buffer not in self.homes and alike and not (y._offset or x.offset):
            self.homes[x.buffer] = home_on(y._storage.memory, place)
            return
        target = self.tensor(x)
        if place is CPU or not alike:
            BACKENDS[place._backend].plan(writing(y._spec, x.spec))((y,), target)
        elif pointer_to(y).ptr != pointer_to(target).ptr:
            with working_on(place):
                pointer_to(target).copy_from_device_async(pointer_to(y), x.spec.nbytes)


class Step:
    def __init__(self, op: Op) -> None:
        self.op, call = op, op.call
        self.windows = [*op.reads(), *op.outputs]
        self.fills = call.into or op.primitive in (Chain, Empty)  # it is given its outputs
        self.dying: list[int] = []  # the temporaries that no later step needs
        places = {x.spec.device for x in self.windows}
        self._run: Runner
        if op.primitive is Empty:
            self._run = OnDevice(lambda inputs, into: into, places.copy().pop(), by_rule=True)
        else:
            self._run = BACKENDS["cpu" if places <= {CPU} else "cuda"].plan(call)
        inner = self._run.run if isinstance(self._run, OnDevice) else None
        self.staged = inner if isinstance(inner, Staged) else None
        self.needs_host = self.staged is None and (inner is None or CPU in places)  # for more than to queue kernels

    def prepare(self, frame: Frame) -> Prepared:
        """The host's half of a staged step. It may have effects, so it is done once in a run."""
        assert self.staged is not None
        inputs = [None if type(x) is Window and x.spec.device is not CPU else frame.value(x) for x in self.op.inputs]
        return self.staged.prepare(tuple(inputs))

    def perform(self, frame: Frame, prepared: Prepared | None = None, table: Any = None) -> None:
        op, run = self.op, self._run
        if prepared is not None:
            assert isinstance(run, OnDevice) and self.staged is not None
            run = replace(run, run=partial(self.staged.launch, prepared, table))
        inputs = tuple(map(frame.value, op.inputs))
        with switched(non_blocking="non_blocking" in op.call.notes):
            if not self.fills:
                results = run(inputs)
                for y, x in zip([results] if op.call.single else results, op.outputs, strict=True):
                    frame.deliver(y, x)
            elif op.outputs == op.inputs[:1]:
                run(inputs, inputs[0])
            else:
                run(inputs, *map(frame.tensor, op.outputs))
