"""One forward pass, seen as the modules that it calls and the primitives inside them."""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import danlu
from danlu import Tensor, nn
from danlu._core.dispatch import bind
from danlu._core.modes import local, switched
from danlu._core.plans import describe
from danlu._core.primitive import Primitive
from danlu._core.writes import bind_into
from danlu.random import fork_rng
from danlu.utils._pytree import tree_leaves

Shape = tuple[int, ...]


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Evaluation mode. Afterwards each layer is in the mode that it had."""
    modes = [(layer, layer.training) for layer in model.modules()]
    model.eval()
    try:
        yield
    finally:
        model.train(modes[0][1])  # Some modules do more there than set a flag.
        for layer, training in modes:
            if layer.training != training:
                layer.training = training


@dataclass
class ModuleCall:
    path: str  # as in `named_modules`
    module: nn.Module
    scope: tuple[str, ...]  # a name for each call that this one is inside, and its own
    flops: int = 0  # with those of the calls inside
    shapes: list[Shape] = field(default_factory=list)
    nbytes: int = 0


@dataclass
class Operation:
    """A primitive, an input, a parameter, a buffer, a constant or an output."""

    name: str  # its scope and a name that is unique there, joined by slashes
    kind: str
    inputs: list[tuple[Operation, int]]
    shapes: list[Shape]
    attributes: dict[str, Any]


def tensors_in(value: Any) -> list[Tensor]:
    found: list[Tensor] = []
    for leaf in tree_leaves(value):
        if isinstance(leaf, Tensor):
            found.append(leaf)
        elif isinstance(leaf, (Mapping, tuple)):  # of a class that is not registered as a node
            found += tensors_in(list(leaf.values() if isinstance(leaf, Mapping) else leaf))
    return found


class Trace:
    """Runs `model` on `inputs`: a tensor, a tuple or list of arguments, or a dictionary of keywords.

    It runs in evaluation mode, and leaves the statistics and the random state as they were.
    """

    def __init__(self, model: nn.Module, inputs: Any) -> None:
        self.calls: list[ModuleCall] = []
        self.operations: list[Operation] = []
        self._open: list[ModuleCall] = []
        self._paths = {id(layer): path for path, layer in model.named_modules()}
        self._taken: Counter[tuple[str, ...]] = Counter()
        self._makers: dict[int, tuple[weakref.ref[Tensor], Operation, int]] = {}
        self._state = {id(x): (name, "Buffer") for name, x in model.named_buffers()}
        self._state |= {id(x): (name, "Parameter") for name, x in model.named_parameters()}
        for x in tensors_in(inputs):
            self._add((), "input", "Input", [], [x])
        with danlu.no_grad(), ExitStack() as stack:
            stack.enter_context(fork_rng())
            stack.enter_context(evaluating(model))
            for layer in model.modules():
                stack.callback(layer.register_forward_pre_hook(self._enter, prepend=True).remove)
                stack.callback(layer.register_forward_hook(self._leave, always_call=True).remove)
            stack.enter_context(switched(interceptors=(self._operation, *local.mode.interceptors)))
            if isinstance(inputs, Mapping):
                output = model(**inputs)
            else:
                output = model(*inputs) if isinstance(inputs, (tuple, list)) else model(inputs)
        for x in tensors_in(output):
            self._add((), "output", "Output", [x], [])

    def _unique(self, scope: tuple[str, ...], name: str) -> tuple[str, ...]:
        count = self._taken[(*scope, name)]
        self._taken[(*scope, name)] += 1
        return (*scope, f"{name}_{count}" if count else name)

    def _enter(self, module: nn.Module, args: Any) -> None:
        path, kind, outer = self._paths[id(module)], type(module).__name__, self._open[-1] if self._open else None
        name = f"{kind}[{path.removeprefix(f'{outer.path}.')}]" if outer else kind
        self._open.append(ModuleCall(path, module, self._unique(outer.scope if outer else (), name.replace("/", "_"))))
        self.calls.append(self._open[-1])

    def _leave(self, module: nn.Module, args: Any, output: Any) -> None:
        call, outputs = self._open.pop(), tensors_in(output)
        call.shapes = [tuple(x.shape) for x in outputs]
        call.nbytes = sum(x.numel() * x.element_size() for x in outputs)

    def _operation(
        self, primitive: type[Primitive], inputs: tuple[Any, ...], params: tuple[Any, ...], into: Tensor | None
    ) -> Any:
        result = bind(primitive, inputs, params) if into is None else bind_into(into, primitive, inputs, params)
        if primitive.flops is not Primitive.flops:
            described, _ = describe(primitive, inputs, params)
            for call in self._open:
                call.flops += described.primitive.flops(described)
        scope = self._open[-1].scope if self._open else ()
        attributes = dict(zip(primitive.param_names, params, strict=True))
        self._add(scope, primitive.name, primitive.name, tensors_in(inputs), tensors_in(result), attributes)
        if into is not None and into._base is not None:  # A write to a part changes the whole.
            self._add(scope, "write", "write", [into._base, into], [into._base])
        return result

    def _add(
        self,
        scope: tuple[str, ...],
        name: str,
        kind: str,
        inputs: list[Tensor],
        outputs: list[Tensor],
        attributes: dict[str, Any] | None = None,
    ) -> None:
        sources, shapes = [self._maker(scope, x) for x in inputs], [tuple(x.shape) for x in outputs]
        operation = Operation("/".join(self._unique(scope, name)), kind, sources, shapes, attributes or {})
        self.operations.append(operation)
        for position, x in enumerate(outputs):
            self._makers[id(x)] = weakref.ref(x), operation, position

    def _maker(self, scope: tuple[str, ...], x: Tensor) -> tuple[Operation, int]:
        if id(x) not in self._makers or self._makers[id(x)][0]() is not x:
            path, kind = self._state.get(id(x), ("constant", "Constant"))
            self._add(scope, path.rpartition(".")[2], kind, [], [x])
        return self._makers[id(x)][1:]
