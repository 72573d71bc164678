"""Collecting events. Nothing here costs anything while no profile runs."""

from __future__ import annotations

import sys
import threading
import traceback
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from time import perf_counter_ns
from typing import Any

from danlu import _native, nn
from danlu._core import plans
from danlu._core.lines import PACKAGE
from danlu._core.modes import local
from danlu._core.nodes import Gradients, Node
from danlu._core.primitive import Call, Runner
from danlu._core.tensor import Tensor
from danlu.profiler._events import Event, EventList

_STACK_DEPTH = 16


@dataclass(frozen=True)
class Options:
    record_shapes: bool
    profile_memory: bool
    with_stack: bool
    with_flops: bool
    with_modules: bool


class _Open(threading.local):
    def __init__(self) -> None:
        self.events: list[Event] = []
        self.names: list[dict[int, str]] = []  # for each running module, the paths of the modules below the outermost


class Recording:
    """Operators are seen on every thread; backward nodes on the thread that started it."""

    current: Recording | None = None

    def __init__(self, options: Options) -> None:
        self.options, self.events, self._open = options, EventList(), _Open()

    def start(self) -> None:
        if Recording.current is not None:
            raise RuntimeError("profile: another profile is running. They cannot be nested.")
        Recording.current = self
        plans.instrument(self._timed)
        self._inner, local.mode.inspector = local.mode.inspector, self._backward_step
        self._handles = []
        if self.options.with_modules:
            local.mode.observers += (self._note_module,)
            self._handles = [
                nn.modules.module.register_module_forward_pre_hook(self._enter_module),
                nn.modules.module.register_module_forward_hook(self._leave_module, always_call=True),
            ]

    def stop(self) -> None:
        Recording.current = None
        plans.instrument(None)
        local.mode.inspector = self._inner
        local.mode.observers = tuple(other for other in local.mode.observers if other != self._note_module)
        for handle in self._handles:
            handle.remove()
        while self._open.events:
            self.end(self._open.events[-1])

    def begin(self, name: str, kind: str, module: str | None = None) -> Event:
        stack = self._open.events
        parent = stack[-1] if stack else None
        event = Event(name, kind, module or (parent.module if parent else ""), thread=threading.get_native_id())
        event.cpu_parent = parent
        if self.options.with_stack:
            frames = ((f.f_code, line) for f, line in traceback.walk_stack(sys._getframe()))
            places = (f"{code.co_filename}({line}): {code.co_name}" for code, line in frames)
            event.stack = list(islice((place for place in places if not place.startswith(PACKAGE)), _STACK_DEPTH))
        self.events.append(event)
        stack.append(event)
        event.cpu_memory_usage = self._memory()
        event.start = perf_counter_ns() / 1e3
        return event

    def end(self, event: Event) -> None:
        now, stack = perf_counter_ns() / 1e3, self._open.events
        if not any(other is event for other in reversed(stack)):
            return
        stack[:] = [other for other in stack if other is not event]
        event.cpu_time_total, event.cpu_memory_usage = now - event.start, self._memory() - event.cpu_memory_usage
        event.self_cpu_time_total += event.cpu_time_total
        event.self_cpu_memory_usage += event.cpu_memory_usage
        if event.cpu_parent is not None:
            event.cpu_parent.self_cpu_time_total -= event.cpu_time_total
            event.cpu_parent.self_cpu_memory_usage -= event.cpu_memory_usage

    def _memory(self) -> int:
        return _native.memory_stats()["current"] if self.options.profile_memory else 0

    def _timed(self, call: Call, run: Runner) -> Runner:
        def timed(*arguments: Any) -> Any:
            event = self.begin(call.primitive.name, "operator")
            try:
                return run(*arguments)
            finally:
                self.end(event)
                if self.options.record_shapes:
                    event.input_shapes = [list(spec.shape) if spec else [] for spec in call.inputs]
                if self.options.with_flops:
                    event.flops = call.primitive.flops(call)

        return timed

    def _backward_step(self, node: Node, grads: Gradients, needs: Sequence[bool] | None) -> Sequence[Tensor | None]:
        event = self.begin(node._label(), "backward", vars(node).get("_module_path"))
        try:
            return node._backward(grads, needs) if self._inner is None else self._inner(node, grads, needs)
        finally:
            self.end(event)

    def _note_module(self, node: Node) -> None:
        if self._open.events:
            vars(node)["_module_path"] = self._open.events[-1].module

    def _enter_module(self, module: nn.Module, args: Any) -> None:
        names, kind = self._open.names, type(module).__name__
        if names and id(module) in names[-1]:
            names.append(names[-1])
        else:
            root = f"{self._open.events[-1].module}.{kind}" if names else kind
            names.append({id(part): path for path, part in module.named_modules(prefix=root)})
        self.begin(f"nn.Module: {kind}", "module", names[-1][id(module)])

    def _leave_module(self, module: nn.Module, args: Any, output: Any) -> None:
        if self._open.names:
            self._open.names.pop()
            self.end(next(event for event in reversed(self._open.events) if event.kind == "module"))
