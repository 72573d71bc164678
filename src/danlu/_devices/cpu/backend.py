"""Chooses between a native kernel and NumPy, and brings operands into the form that the kernel wants."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from danlu import _native
from danlu._core.primitive import BACKENDS, Call, Primitive, Runner
from danlu._core.primitives import Copy, Fill
from danlu._core.private_layout import PrivateLayout
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor, allocate
from danlu._devices import array
from danlu._devices.cpu.packed_weights import Packed, packed_memory


@dataclass(frozen=True)
class Step:
    """A rule's answer: one kernel, which is given the inputs and then the outputs.

    `inputs` are the specs in which the kernel reads them. One that differs from the call's is copied first, and copied
    back if the primitive writes it; None, or no `inputs`, takes them as they are.

    `outputs` are the specs that it writes; by default the call's. `spec.stored_as(strides)` keeps one in a private
    layout. One that differs in another way, such as float32 for bfloat16, is copied into the call's afterwards.

    The other fields are for the few kernels that need more than that.
    """

    kernel: _native.Kernel
    inputs: Sequence[Spec | None] | None = None
    outputs: Sequence[Spec] | None = None
    packed: Packed | None = None  # a faster kernel for when the second input has been packed
    absent: int = 0  # how many further inputs the kernel takes, which are None
    stored: tuple[int, Spec] | None = None  # the position of a number that is read from a tensor, and that one's spec
    updates_copy: bool = False  # the output starts as the first input, and the kernel changes a part of it
    in_step: tuple[int, ...] = ()  # inputs that the first output may lie on, where it has their layout
    then: Call | None = None  # the kernel's output is the only input of this call, which gives the result


# None leaves the call to NumPy. A rule may return a runner of its own, but the graph modes must then call Python.
Rule = Callable[[Call], Step | Runner | None]
R = TypeVar("R", bound=Rule)
RULES: dict[type[Primitive], Rule] = {}


def rule(*primitives: type[Primitive]) -> Callable[[R], R]:
    """Register how these primitives run on native kernels."""

    def register(function: R) -> R:
        RULES.update(dict.fromkeys(primitives, function))
        return function

    return register


class Cpu:
    def plan(self, call: Call) -> Runner:
        choice = choice_for(call)
        if choice is None:
            return array.plan(call)
        return runner(call, choice) if isinstance(choice, Step) else choice

    def empty(self, spec: Spec) -> Tensor:
        return allocate(spec)

    def copy(self, x: Tensor, like: Spec) -> Tensor:
        return copier(x._spec, like)(x)


BACKENDS["cpu"] = _cpu = Cpu()


def choice_for(call: Call) -> Step | Runner | None:
    """What the call's rule answers. It is asked once."""
    if "choice" not in call.notes:
        choose = RULES.get(type(call.primitive))
        call.notes["choice"] = choose(call) if choose is not None and _suits_kernels(call) else None
    return call.notes["choice"]  # type: ignore[no-any-return]


def _suits_kernels(call: Call) -> bool:
    """Kernels know neither complex Python numbers nor 8-bit floats."""
    specs = [spec for spec in (*call.inputs, *call.outputs) if isinstance(spec, Spec)]
    return not any(spec.dtype._code < 0 or (spec.is_number and spec.dtype.is_complex) for spec in specs)


@lru_cache(maxsize=1024)
def writing(source: Spec, target: Spec) -> Call:
    """The call that writes a tensor or a number over a tensor."""
    return Call(Fill() if source.is_number else Copy(), (source,), {"like": target}, (target,), single=True, into=True)


@lru_cache(maxsize=1024)
def _writer(source: Spec, target: Spec) -> Runner:
    return _cpu.plan(writing(source, target))


def copier(source: Spec, like: Spec) -> Callable[[Tensor], Tensor]:
    """A function that copies a tensor of spec `source` into a new one with exactly the dtype and strides of `like`."""
    like = like.viewed(like.shape, like.strides)
    write = _writer(source, like)

    def copy(x: Tensor) -> Tensor:
        write((x,), result := allocate(like))
        return result

    return copy


def lies_as(a: Spec, b: Spec) -> bool:
    if a is b:
        return True
    same_strides = a.shape == b.shape and all(
        n == 1 or i == j for n, i, j in zip(a.shape, a.strides, b.strides, strict=True)
    )
    return same_strides and a.dtype is b.dtype


class Conversions(NamedTuple):
    """How a step's operands differ from its call's."""

    copies: dict[int, Spec]  # the inputs that are copied first, by position
    produced: list[Spec]  # the outputs as the kernel writes them
    private: list[int]  # those that stay so, in a private layout
    converted: list[int]  # those that are copied afterwards


def conversions(call: Call, step: Step) -> Conversions:
    produced, private, converted = list(step.outputs or call.outputs), [], []
    for number, (own, due) in enumerate(zip(produced, call.outputs, strict=True)):
        if lies_as(own, due):
            produced[number] = due
        elif own.reported is due and not call.into:
            private.append(number)
        else:
            produced[number] = own.viewed(own.shape, own.strides)
            converted.append(number)
    copies = {
        position: spec.viewed(spec.shape, spec.strides)
        for position, (given, spec) in enumerate(zip(call.inputs, step.inputs or (), strict=False))
        if spec is not None and given is not None and not given.is_number and not lies_as(given, spec)
    }
    if step.stored is not None:
        copies[step.stored[0]] = step.stored[1]
    return Conversions(copies, produced, private, converted)


def first_part(call: Call, step: Step) -> tuple[Call, Step]:
    """A step without its `then`, or else without its `updates_copy`, and the call that this remainder answers."""
    if step.then is None:
        return replace(call, into=True), replace(step, updates_copy=False)
    return replace(call, outputs=step.then.inputs, into=True), replace(step, then=None)


def runner(call: Call, step: Step) -> Runner:
    """The function that runs `step`: the native launcher itself, unless something must be converted."""
    if step.then is not None:
        first, second = runner(*first_part(call, step)), _cpu.plan(step.then)
        return lambda inputs, *into: second((first(inputs),), *into)
    if step.updates_copy:
        return _updating_copy(runner(*first_part(call, step)), call)
    if step.packed is not None:
        plain = replace(step, packed=None)
        return _packing(runner(call, plain), runner(call, replace(plain, kernel=step.packed.kernel)), step.packed)
    copies, produced, private, converted = conversions(call, step)
    run: Runner = _native.Launch(step.kernel, tuple(produced))
    if step.absent:
        run = _padding(run, (None,) * step.absent)
    if not call.single and len(produced) < 2:
        run = _as_tuple(run)
    if private or converted:
        run = _finishing(run, call, private, {n: _writer(produced[n], call.outputs[n]) for n in converted})
    if not copies:
        return run
    returns = {p: _writer(copies[p], call.inputs[p]) for p in call.written if p in copies}
    return _preparing(run, {p: copier(call.inputs[p], spec) for p, spec in copies.items()}, returns)


def _updating_copy(update: Runner, call: Call) -> Runner:
    output, copy = call.outputs[0], _writer(call.inputs[0], call.outputs[0])

    def run(inputs: tuple[Any, ...], into: Tensor | None = None) -> Any:
        target = allocate(output) if into is None else into
        if target is not inputs[0]:
            copy(inputs[:1], target)
        return update(inputs, target)

    return run


def _packing(plain: Runner, fast: Runner, packed: Packed) -> Runner:
    def run(inputs: tuple[Any, ...]) -> Any:
        storage = inputs[1]._storage
        memory = packed_memory(storage, storage.memory, inputs[1]._offset, packed)
        return plain(inputs) if memory is None else fast((inputs[0], memory, *inputs[2:]))

    return run


def _padding(launch: Runner, absent: tuple[None, ...]) -> Runner:
    return lambda inputs, *into: launch(inputs + absent, *into)


def _as_tuple(launch: Runner) -> Runner:
    return lambda inputs: () if (result := launch(inputs)) is None else (result,)


def _finishing(launch: Runner, call: Call, private: Sequence[int], converted: dict[int, Runner]) -> Runner:
    def run(inputs: tuple[Any, ...], into: Tensor | None = None) -> Any:
        results = [launch(inputs)] if call.single else list(launch(inputs))
        for number in private:
            results[number]._storage.private = PrivateLayout(results[number])
        for number, write in converted.items():
            target = allocate(call.outputs[number]) if into is None else into
            write((results[number],), target)
            results[number] = target
        return results[0] if call.single else tuple(results)

    return run


def _preparing(launch: Runner, copies: dict[int, Callable[[Tensor], Tensor]], returns: dict[int, Runner]) -> Runner:
    def run(inputs: tuple[Any, ...], *into: Tensor) -> Any:
        prepared = list(inputs)
        for position, copy in copies.items():
            prepared[position] = copy(inputs[position])
        result = launch(tuple(prepared), *into)
        for position, write in returns.items():
            write((prepared[position],), inputs[position])
        return result

    return run
