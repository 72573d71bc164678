"""What each thread has switched on."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from danlu._native import blocks

if TYPE_CHECKING:
    from typing_extensions import Self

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

    def convert(self, whole: Tensor, relabel: Iterator[None]) -> bool:
        """Defer the conversion of a private storage to its reported order, and exhaust `relabel` in the same step.
        False if the caller must convert it now."""


class Mode:
    __slots__ = (
        "autocast",
        "batching",
        "deferred",
        "devices",
        "function_modes",
        "grad",
        "inference",
        "inspector",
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
        self.autocast: Any = None  # its settings, once it has been used
        self.batching: tuple[Any, ...] = ()  # the tapes of the open `autobatch` blocks
        # Runs what `autobatch` has deferred, if it reads this storage; for None, whatever it reads.
        self.deferred: Callable[[Any], None] | None = None
        self.observers: tuple[Callable[[Node], None], ...] = ()  # see every new graph node
        # Takes over each node's step, as (node, grads, needs) -> gradients, for anomaly detection and the profiler.
        self.inspector: Callable[..., Sequence[Tensor | None]] | None = None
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


class Block:
    """A `with` block that sets fields of this thread's mode. Whatever ends it, Ctrl-C included, they are put back.

    One instance may be open several times, and in several threads.
    """

    # A method (mode, the error or None) that runs just before the fields are put back.
    _leaving: Any = None

    def _mode_changes(self, mode: Mode) -> dict[str, Any]:
        """The new value of each field."""
        raise NotImplementedError

    if TYPE_CHECKING:  # see `native/bindings/blocks.cpp`

        def __enter__(self) -> Self: ...
        def __exit__(self, *_: object) -> None: ...


blocks.add_methods(Block, local)


class switched(Block):
    """Sets the fields that it is given."""

    def __init__(self, **fields: Any) -> None:
        self._fields = fields

    def _mode_changes(self, mode: Mode) -> dict[str, Any]:
        return self._fields
