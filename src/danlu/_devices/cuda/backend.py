"""Chooses how a call runs on a GPU: as a transfer, by a rule, on CuPy's arrays, or through the host."""

from __future__ import annotations

from collections.abc import Sequence

from danlu._core.devices import CPU, device
from danlu._core.primitive import Call, Runner
from danlu._core.primitives import Copy
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor
from danlu._core.watching import surroundings
from danlu._devices.cuda import (  # noqa: F401  (most of them register rules)
    array,
    attention,
    convolution,
    detection,
    dropout,
    elementwise,
    normalization,
    products,
    softmax,
    transfers,
    updates,
)
from danlu._devices.cuda.driver import cupy, has_started
from danlu._devices.cuda.memory import allocate, allocate_pinned, working_on
from danlu._devices.cuda.rules import RULES, OnDevice, writer
from danlu._ops.indexing import Index, IndexPut
from danlu._ops.linalg.ldl import LdlFactor, LdlSolve
from danlu._ops.random import Draw
from danlu._ops.updates import Update

# "cuda" in a hybridized function means the current GPU, so a replay holds for that one only.
surroundings.append(lambda: has_started() and cupy.cuda.runtime.getDevice())


class Cuda:
    def plan(self, call: Call) -> Runner:
        """The graph modes ask again for the calls that they have recorded."""
        if "cuda" not in call.notes:
            call.notes["cuda"] = self._choose(call)
        runner: Runner = call.notes["cuda"]
        return runner

    def _choose(self, call: Call) -> Runner:
        primitive = call.primitive
        if isinstance(primitive, Copy) and call.inputs[0].device is not call.outputs[0].device:
            source = call.inputs[0]
            if source.device is not CPU or source.ndim or source.dtype._code < 0:  # one number needs no transfer
                return transfers.plan(source, call.outputs[0])
        if isinstance(primitive, Draw):  # the Mersenne Twister is sequential
            return array.through_host(call)
        specs = [spec for spec in (*call.inputs, *call.outputs) if isinstance(spec, Spec)]
        place = next(spec.device for spec in specs if spec.device is not CPU)
        _check_operands(call, specs, place)
        if isinstance(primitive, (LdlFactor, LdlSolve)):  # which CuPy lacks
            return array.through_host(call)
        choose = next((RULES[kind] for kind in type(primitive).__mro__ if kind in RULES), None)
        with working_on(place):
            chosen = choose(call) if choose is not None and all(spec.numel for spec in specs) else None
        return OnDevice(chosen or array.plan(call, place), place, chosen is not None)

    def empty(self, spec: Spec) -> Tensor:
        with cupy.cuda.Device(spec.device.index):
            return allocate(spec)

    def copy(self, x: Tensor, like: Spec) -> Tensor:
        """Either end may be the host."""
        if like.device is CPU:
            result: Tensor = transfers.plan(x._spec, like)((x,))
        else:
            writer(x._spec, like)((x,), result := self.empty(like))
        return result

    empty_pinned = staticmethod(allocate_pinned)


def _check_operands(call: Call, specs: Sequence[Spec], place: device) -> None:
    primitive = call.primitive
    for position, spec in enumerate(call.inputs):
        if spec is None or spec.device is not CPU:
            continue
        if isinstance(primitive, Update) and not spec.is_number:
            allowed = 2 <= (position - primitive.numbers()) // call.params["count"] < 2 + primitive.scalar_lists
        elif isinstance(primitive, (Index, IndexPut)) and position >= len(primitive.input_names) - 1:
            allowed = True
        else:
            allowed = not spec.ndim and position not in call.written
        if not allowed:
            raise RuntimeError(f"the tensors are on '{place}' and on 'cpu'. Move them with .to(device).")
    for spec in specs:
        if spec.dtype._code < 0:
            raise NotImplementedError(
                f"on '{place}', {spec.dtype} can only be stored and moved. Convert it on the CPU."
            )
