"""What each thread has switched on."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from danlu._core.devices import device
    from danlu._core.nodes import Node, Packer
    from danlu._core.plans import Plan
    from danlu._core.spec import Spec
    from danlu._core.tensor import Tensor
    from danlu._core.watching import Watcher

# (primitive, inputs, params, into) -> result. While one runs, it and those above it are off, so it can bind again.
Interceptor = Callable[[Any, tuple[Any, ...], tuple[Any, ...], Any], "Tensor"]


class Recorder(Protocol):
    """The stage below autograd. It runs plans later, in place of `plan.run`."""

    repairs: Any  # what must be undone if the call fails: see `_graph/repairs.py`

    def run(self, plan: Plan, inputs: tuple[Any, ...], into: Tensor | None = None) -> Any: ...

    def cut(self, action: str) -> None:
        """Run what is pending."""

    def empty(self, spec: Spec) -> Tensor: ...

    def convert(self, whole: Tensor) -> bool:
        """Defer the conversion of a private storage to its reported order. False if the caller must do it now."""


class Mode:
    __slots__ = (
        "deferred",
        "devices",
        "function_modes",
        "grad",
        "inference",
        "interceptors",
        "non_blocking",
        "observers",
        "overrides",
        "packers",
        "recorder",
        "watcher",
    )

    def __init__(self) -> None:
        self.grad = True
        self.inference = False
        self.interceptors: tuple[Interceptor, ...] = ()  # the stages above autograd; the last runs first
        # Runs what `autobatch` has deferred, if it reads this storage; for None, whatever it reads.
        self.deferred: Callable[[Any], None] | None = None
        self.observers: tuple[Callable[[Node], None], ...] = ()  # see every new graph node
        self.packers: tuple[Packer, ...] = ()  # the last one stores what nodes save
        self.devices: tuple[device, ...] = ()  # the last one is the factories' default
        self.non_blocking = False  # a copy between a GPU and pinned memory need not have ended when it returns
        self.overrides = True  # whether the `__torch_function__` of subclasses is honoured
        self.function_modes: tuple[Any, ...] = ()
        self.recorder: Recorder | None = None
        self.watcher: Watcher | None = None


class _Local(threading.local):
    def __init__(self) -> None:
        self.mode = Mode()


local = _Local()


class switched:
    """Set fields of this thread's mode for the length of a `with` block."""

    __slots__ = ("_before", "_fields")

    def __init__(self, **fields: Any) -> None:
        self._fields = fields

    def __enter__(self) -> None:
        mode = local.mode
        self._before = [(name, getattr(mode, name)) for name in self._fields]
        for name, value in self._fields.items():
            setattr(mode, name, value)

    def __exit__(self, *_: object) -> None:
        mode = local.mode
        for name, value in self._before:
            setattr(mode, name, value)
