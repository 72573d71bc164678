"""Trading time for memory: a function's activations are dropped, and computed again in the backward pass."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

import danlu
from danlu._core.engine import running
from danlu._core.generator import gpu_generators
from danlu._core.modes import switched
from danlu._core.nodes import Packer
from danlu._core.tensor import Tensor
from danlu.amp import autocast_mode
from danlu.autograd import Function
from danlu.autograd.graph import saved_tensors_hooks

__all__ = ["CheckpointError", "checkpoint", "checkpoint_sequential", "detach_variable", "noop_context_fn"]

Contexts = tuple[AbstractContextManager[Any], AbstractContextManager[Any]]


class CheckpointError(RuntimeError):
    """The second run of a function differed from its first."""


class _Surroundings:
    """The random state and the autocast setting of the first run, for the second."""

    def __init__(self, preserve_rng_state: bool) -> None:
        self.random = danlu.get_rng_state() if preserve_rng_state else None
        self.on_gpus = gpu_generators.snapshot() if preserve_rng_state else {}
        self.autocast, self.gpu_autocast = autocast_mode.current(), autocast_mode.current("cuda")

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        now = None if self.random is None else danlu.get_rng_state()
        on_gpus = {} if now is None else gpu_generators.snapshot()
        try:
            if self.random is not None:
                danlu.set_rng_state(self.random)
                gpu_generators.restore(self.on_gpus)
            with switched(grad=True, overrides=True), self.autocast, self.gpu_autocast:
                return function(*args)
        finally:
            if now is not None:
                danlu.set_rng_state(now)
                gpu_generators.restore(on_gpus)


def detach_variable(inputs: Sequence[Any]) -> tuple[Any, ...]:
    """Each tensor as a new leaf that requires grad if it did."""
    return tuple(x.detach().requires_grad_(x.requires_grad) if isinstance(x, Tensor) else x for x in inputs)


def noop_context_fn() -> Contexts:
    return nullcontext(), nullcontext()


class _Reentrant(Function):
    """One node for the whole function. Its backward runs the function again, and a pass of its own through that."""

    @staticmethod
    def forward(ctx: Any, function: Callable[..., Any], surroundings: _Surroundings, *args: Any) -> Any:
        ctx.function, ctx.surroundings = function, surroundings
        ctx.others = [None if isinstance(x, Tensor) else x for x in args]
        ctx.save_for_backward(*[x if isinstance(x, Tensor) else None for x in args])
        return function(*args)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        if running.passes[-1].targets is not None:
            raise RuntimeError("checkpoint: use_reentrant=True supports neither grad() nor inputs=. Pass False.")
        args = detach_variable(
            [other if x is None else x for x, other in zip(ctx.saved_tensors, ctx.others, strict=True)]
        )
        result = ctx.surroundings.call(ctx.function, *args)
        pairs = zip(result if isinstance(result, tuple) else (result,), grads, strict=True)
        live = [(y, g) for y, g in pairs if isinstance(y, Tensor) and y.requires_grad]
        danlu.autograd.backward([y for y, _ in live], [g for _, g in live])
        return None, None, *[getattr(x, "grad", None) if isinstance(x, Tensor) else None for x in args]


class _Enough(Exception):
    """The second run has made everything that the first one saved."""


class _Recomputation:
    """The graph of the first run stays, but saves numbers in the place of tensors. A second run supplies those."""

    def __init__(self, run: Callable[[], Any], inputs: Sequence[Any], checked: bool, early_stop: bool) -> None:
        self.run, self.checked, self.early_stop = run, checked, early_stop
        self.versions = [(x, x._version) for x in inputs if isinstance(x, Tensor)]
        self.kinds: list[tuple[Any, ...]] = []
        self.tensors: dict[int, Tensor] = {}

    def pack(self, x: Tensor) -> int:
        self.kinds.append((tuple(x.shape), x.dtype))
        return len(self.kinds) - 1

    def unpack(self, number: int) -> Tensor:
        if number not in self.tensors:
            self.tensors = dict(enumerate(self.again()))
        return self.tensors.pop(number)

    def again(self) -> list[Tensor]:
        if any(x._version != version for x, version in self.versions):
            raise RuntimeError("checkpoint: an input was modified by an inplace operation before the backward pass.")
        made: list[Tensor] = []

        def keep(x: Tensor) -> Tensor:
            made.append(x.detach())
            if self.early_stop and len(made) == len(self.kinds):
                raise _Enough
            return made[-1]

        with suppress(_Enough), switched(packers=(Packer(keep, lambda x: x),)):
            self.run()
        if len(made) != len(self.kinds) or (self.checked and [(tuple(x.shape), x.dtype) for x in made] != self.kinds):
            raise CheckpointError(
                "checkpoint: the function saved other tensors when it ran again. It must do the same each time."
            )
        return made


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    context_fn: Callable[[], Contexts] = noop_context_fn,
    determinism_check: str = "default",
    debug: bool = False,
    early_stop: bool = True,
    preserve_rng_state: bool = True,
    **kwargs: Any,
) -> Any:
    """`function(*args, **kwargs)`, without keeping what its backward pass needs.

    `use_reentrant=True` gives PyTorch's older behaviour, in which the first run records nothing.
    """
    if debug:
        raise NotImplementedError("checkpoint: debug=True is not supported.")
    if determinism_check not in ("default", "none"):
        raise ValueError(f"checkpoint: determinism_check must be 'default' or 'none', not {determinism_check!r}.")
    if not danlu.is_grad_enabled():
        return function(*args, **kwargs)
    surroundings = _Surroundings(preserve_rng_state)
    if use_reentrant:
        if kwargs or context_fn is not noop_context_fn:
            raise ValueError("checkpoint: keyword arguments and context_fn need use_reentrant=False.")
        return _Reentrant.apply(function, surroundings, *args)
    first, second = context_fn()

    def run() -> None:
        with second:
            function(*args, **kwargs)

    recomputation = _Recomputation(lambda: surroundings.call(run), args, determinism_check == "default", early_stop)
    with saved_tensors_hooks(recomputation.pack, recomputation.unpack), first:
        return function(*args, **kwargs)


def checkpoint_sequential(
    functions: Any, segments: int, input: Any, use_reentrant: bool | None = None, **kwargs: Any
) -> Any:
    """Run `functions` one after the other, in `segments` runs of which all but the last are checkpointed."""
    steps = list(functions)
    if not 1 <= segments <= len(steps):
        raise ValueError(f"checkpoint_sequential: {len(steps)} functions cannot form {segments} segments.")
    length = len(steps) // segments

    def through(x: Any, start: int, end: int | None) -> Any:
        for step in steps[start:end]:
            x = step(x)
        return x

    for start in range(0, length * (segments - 1), length):
        input = checkpoint(through, input, start, start + length, use_reentrant=use_reentrant, **kwargs)
    return through(input, length * (segments - 1), None)
