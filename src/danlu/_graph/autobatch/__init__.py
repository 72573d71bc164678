"""`autobatch`: code that is written for one example runs as batches.

`recording` defers each call and answers with `pending` tensors. When a value is needed, the native agenda groups the
calls by their `signatures`, and `running` binds each group once, by a batch rule. `rows` moves examples between
batches, and `nodes` does so for their gradients.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, wraps
from typing import Any, TypeVar, overload

from danlu._graph.autobatch import recording

F = TypeVar("F", bound=Callable[..., Any])


class _Block(recording.Batching):
    """What `autobatch()` returns: a context manager that is also a decorator."""

    def __call__(self, target: F) -> F:
        if not callable(target):
            raise TypeError(f"autobatch: expected a function or a module, but got a {type(target).__name__}.")
        if hasattr(target, "state_dict") and not isinstance(target, type):
            kind: type = type(target)
            twin: Any = object.__new__(_batching_class(kind))
            twin.__dict__ = target.__dict__
            return twin  # type: ignore[no-any-return]

        @wraps(target)
        def batched(*args: Any, **kwargs: Any) -> Any:
            with self:
                return target(*args, **kwargs)

        return batched  # type: ignore[return-value]


@cache
def _batching_class(plain: type) -> type:
    """A module's class, but called under `autobatch`. An instance shares all attributes with the module it wraps."""

    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        with _Block():
            return plain.__call__(self, *args, **kwargs)

    def reduce(self: Any, protocol: int) -> tuple[Any, ...]:
        module: Any = object.__new__(plain)
        module.__dict__ = self.__dict__
        return autobatch, (module,)

    if "_autobatched" in vars(plain):
        return plain
    return type(plain.__name__, (plain,), {"__call__": call, "__reduce_ex__": reduce, "_autobatched": True})


@overload
def autobatch(target: None = None, /) -> _Block: ...
@overload
def autobatch(target: F, /) -> F: ...
def autobatch(target: Any = None, /) -> Any:
    """Defer operations on single examples, and run those of one kind and shape as a batch; the backward pass too.

    Use it as `with autobatch():` round a loop over examples, or wrap a function or a module that holds such a loop.
    Results and gradients equal eager ones to rounding. Reading a value runs what is pending.
    """
    return _Block() if target is None else _Block()(target)
