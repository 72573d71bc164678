"""The tensors inside `vmap`. Each has the spec of one example, and a storage that holds the whole batch.

They count as a device, so views, writes and autograd treat them as any other tensor. This back end turns a call on them
into one call on the batch, by a rule from `batch_rules`, or else into a loop.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from danlu._core import devices
from danlu._core.concurrency import Locks, forks
from danlu._core.devices import device
from danlu._core.dispatch import bind, empty
from danlu._core.modes import local, switched
from danlu._core.nodes import Gradients, Node, next_order
from danlu._core.primitive import BACKENDS, Call, Runner
from danlu._core.private_layout import publish
from danlu._core.spec import Spec, Unknown, contiguous
from danlu._core.storage import Storage
from danlu._core.tensor import Tensor, wrap
from danlu._core.writes import assign
from danlu._devices import batch_rules
from danlu._ops.memory import check_inside

_registering = Locks()  # A weak dictionary's `setdefault` is not one step.


class Axis(NamedTuple):
    """The batch dimension of one `vmap`. A slot is used again when nothing refers to it, so that plans stay cached."""

    slot: int
    size: int


class Level:
    """One call of `vmap`. It holds its slot while it runs, and for as long as a graph leads through it."""

    by_slot: WeakValueDictionary[int, Level] = WeakValueDictionary()  # noqa: RUF012

    def __init__(self, size: int, randomness: str) -> None:
        self.randomness, self.running = randomness, True
        with _registering[forks[0]]:
            slot = next(slot for slot in itertools.count() if Level.by_slot.setdefault(slot, self) is self)
        self.axis = Axis(slot, size)


class BatchedDevice(device):
    """`_shown`, with a batch along each of `axes`."""

    axes: tuple[Axis, ...]

    def _joined(self, other: device) -> device | None:
        return place_of(self._shown, {*self.axes, *axes_of(other)}) if other._shown is self._shown else None

    def _settle(self, g: Any, place: device) -> Any:
        """A tensor that all examples shared gets the sum of their gradients, unless that `vmap` still runs: then the
        backward pass is itself being mapped, and each example keeps its own."""
        for axis in self.axes:
            level = Level.by_slot.get(axis.slot)
            if axis not in axes_of(place) and level is not None and not level.running:
                g = leave(g, level).sum(0)
        return g


def axes_of(place: device) -> tuple[Axis, ...]:
    return place.axes if isinstance(place, BatchedDevice) else ()


def place_of(shown: device, axes: set[Axis]) -> device:
    return _batched_device(shown, tuple(sorted(axes))) if axes else shown


_devices: WeakValueDictionary[tuple[device, tuple[Axis, ...]], BatchedDevice] = WeakValueDictionary()


def _batched_device(shown: device, axes: tuple[Axis, ...]) -> BatchedDevice:
    made = object.__new__(BatchedDevice)
    made.type, made.index, made._backend, made._shown, made.axes = shown.type, shown.index, "batched", shown, axes
    with _registering[forks[0]]:
        return _devices.setdefault((shown, axes), made)


@dataclass(frozen=True)
class BatchedMemory:
    """The offsets and strides of a batched tensor lead to example zero in `storage`; `steps` bytes lead to the next."""

    storage: Storage
    steps: tuple[int, ...]
    nbytes: int


def physical(x: Tensor, axes: Sequence[Axis]) -> Tensor:
    """A plain view of `x` with a leading dimension for each of `axes`, which include its own."""
    publish(x)
    spec, storage, steps = x._spec, x._storage, {}
    if isinstance(spec.device, BatchedDevice):
        storage, steps = storage.memory.storage, dict(zip(spec.device.axes, storage.memory.steps, strict=True))
    shape = (*(axis.size for axis in axes), *spec.shape)
    strides = (*(steps.get(axis, 0) // spec.dtype.itemsize for axis in axes), *spec.strides)
    whole = Spec(shape, strides, spec.dtype, spec.device._shown)
    if any(step % spec.dtype.itemsize for step in steps.values()):
        raise RuntimeError(f"under vmap, the examples do not lie whole elements of {spec.dtype} apart. Clone first.")
    check_inside(storage, whole, x._offset)  # a window that fits example zero may not fit the last
    return wrap(storage, whole, x._offset, x._clock)


def logical(batch: Tensor, axes: Sequence[Axis]) -> Tensor:
    """The inverse of `physical`."""
    publish(batch)
    spec, count = batch._spec, len(axes)
    if not count:
        return batch
    steps = tuple(step for _, step in sorted(zip(axes, spec.byte_strides, strict=False)))
    storage = Storage(BatchedMemory(batch._storage, steps, batch._storage.nbytes))
    storage.device, storage.foreign = place_of(spec.device, set(axes)), True
    example = Spec(spec.shape[count:], spec.strides[count:], spec.dtype, storage.device)
    return wrap(storage, example, batch._offset, batch._clock)


def join_storage(x: Tensor, other: Tensor) -> bool:
    """Whether two tensors lie in one batch of memory. If so they get one storage, where `logical` has made two."""
    batched = isinstance(x._spec.device, BatchedDevice) and x._spec.device is other._spec.device
    if batched and x._storage.memory == other._storage.memory:
        x._storage = other._storage
    return x._storage is other._storage


class _Crossing(Node):
    """Where a tensor enters or leaves a `vmap`. Its gradient crosses the other way."""

    def __init__(self, x: Tensor, y: Tensor, level: Level, back: Any) -> None:
        self._edges, self._outputs, self._order = (x._history(),), (y._spec,), next_order()
        self._level, self._back = level, back

    def _backward(self, grads: Gradients, needs: Sequence[bool] | None) -> Sequence[Tensor | None]:
        return (self._back(grads[0], self._level),)


def _crossed(x: Tensor, y: Tensor, level: Level, back: Any) -> Tensor:
    if local.mode.grad and x.requires_grad:
        y._edge = (_Crossing(x, y, level, back), 0)
    return y


def enter(x: Tensor, level: Level) -> Tensor:
    """`x` with its first dimension as the batch of `level`."""
    axes = axes_of(x._spec.device)
    return _crossed(x, logical(physical(x, axes), (*axes, level.axis)), level, leave)


def leave(x: Tensor, level: Level) -> Tensor:
    """`x` with the batch of `level` as its first dimension."""
    others = [axis for axis in axes_of(x._spec.device) if axis != level.axis]
    return _crossed(x, logical(physical(x, (*others, level.axis)), others), level, enter)


class Batched:
    def plan(self, call: Call) -> Runner:
        if any(isinstance(output, Unknown) for output in call.outputs):
            raise RuntimeError("the result's shape depends on values, so it cannot be mapped by vmap.")
        places = [spec.device for spec in (*call.inputs, *call.outputs) if spec is not None]
        axes = sorted({axis for place in places for axis in axes_of(place)})
        if any(axes_of(call.inputs[position].device) != tuple(axes) for position in call.written):
            raise RuntimeError("under vmap, a batched value cannot be written into a tensor that is not batched.")
        rule = None if call.written or call.primitive.draws_random else batch_rules.rule_for(call)

        def run(inputs: tuple[Any, ...], into: Tensor | None = None) -> Any:
            with switched(grad=False, interceptors=(), overrides=False):
                results = None if rule is None else _by_rule(rule, call, inputs, axes)
                if results is None:
                    results = _by_loop(call, inputs, axes)
                if into is not None:
                    assign(physical(into, axes), physical(results[0], axes))
                    return into
            return results[0] if call.single else tuple(results)

        return run

    def empty(self, spec: Spec) -> Tensor:
        axes = axes_of(spec.device)
        sizes = tuple(axis.size for axis in axes)
        whole = empty(contiguous((*sizes, spec.numel), spec.dtype, spec.device._shown))
        strides = (*whole._spec.strides[:-1], *spec.strides)
        return logical(wrap(whole._storage, whole._spec.viewed((*sizes, *spec.shape), strides), 0, whole._clock), axes)

    def copy(self, x: Tensor, like: Spec) -> Tensor:
        return assign(self.empty(like), x)


BACKENDS["batched"] = _batched = Batched()


def _by_rule(rule: batch_rules.Rule, call: Call, inputs: Sequence[Any], axes: Sequence[Axis]) -> list[Tensor] | None:
    sizes = [axis.size for axis in axes]
    mapped = [spec is not None and isinstance(spec.device, BatchedDevice) for spec in call.inputs]
    flat = [
        physical(x, axes).reshape(math.prod(sizes), *x.shape) if m else x for x, m in zip(inputs, mapped, strict=True)
    ]
    answer = rule(batch_rules.Batch(call, flat, mapped, math.prod(sizes)))
    if answer is None:
        return None
    results = []
    for batch, spec in zip((answer,) if isinstance(answer, Tensor) else answer, call.outputs, strict=True):
        result = logical(batch.reshape(*sizes, *spec.shape).detach(), axes)
        if result._spec is not spec:  # the plan has promised these strides
            result, found = _batched.empty(spec.formatted(devices.preserve_format)), result
            assign(physical(result, axes), physical(found, axes))
        results.append(result)
    return results


def _by_loop(call: Call, inputs: Sequence[Any], axes: Sequence[Axis]) -> list[Tensor]:
    results = [_batched.empty(spec.formatted(devices.preserve_format)) for spec in call.outputs]
    batches = [physical(x, axes) if isinstance(x, Tensor) else x for x in (*inputs, *results)]
    params = tuple(
        Spec(value.shape, value.strides, value.dtype, value.device._shown) if isinstance(value, Spec) else value
        for value in call.params.values()
    )
    draws = None
    if call.primitive.draws_random:
        draws = batch_rules.Draws(call, [Level.by_slot[axis.slot].randomness == "different" for axis in axes])
    for index in itertools.product(*[range(axis.size) for axis in axes]):
        operands = [x[index] if isinstance(x, Tensor) else x for x in batches]
        if draws is not None:
            draws.prepare(index, operands)
        answer = bind(type(call.primitive), tuple(operands[: len(inputs)]), params)
        for target, value in zip(operands[len(inputs) :], (answer,) if call.single else answer, strict=True):
            assign(target, value)
    return results
