"""A tensor whose call has been deferred. It has a spec; asking for anything else runs what is pending."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from danlu._core.dispatch import bind
from danlu._core.modes import switched
from danlu._core.overrides import disabled_torch_function
from danlu._core.primitive import View
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor
from danlu._native.autobatch import register_classes

_recording_of: Callable[[Tensor], Any] = vars(Tensor)["_grad"].__get__  # the tape keeps it in this slot


class Detach(View):
    """`detach` as a call that can be deferred."""

    def infer(self, x: Spec) -> Spec:
        return x


def computed(x: Tensor) -> Tensor:
    """`x`, once it is an ordinary tensor."""
    recording = _recording_of(x)
    if type(x) is Pending:
        recording.run()
        if type(x) is Pending:
            raise RuntimeError(f"this tensor has no values: autobatch was stopped by {recording.failure}")
    return x


def _slot(name: str) -> Any:
    return property(lambda x: getattr(computed(x), name), lambda x, value: setattr(computed(x), name, value))


def _method(name: str) -> Any:
    return lambda x, *args, **kwargs: getattr(computed(x), name)(*args, **kwargs)


def _requires_grad(x: Tensor) -> bool:
    try:
        return _recording_of(x).tape.requires_grad(x)  # type: ignore[no-any-return]
    except (KeyError, AttributeError):  # it has left the tape
        pass
    return computed(x).requires_grad


class Pending(Tensor):
    """Its class becomes `Tensor` when it has been computed, so only the tensors of an open block pay for this one."""

    __slots__ = ()
    __torch_function__: Any = disabled_torch_function

    _storage, _offset, _clock, _edge, _origin, _grad = map(
        _slot, ["_storage", "_offset", "_clock", "_edge", "_origin", "_grad"]
    )
    # These would look at the class first.
    __deepcopy__, __format__, __reduce_ex__, __repr__, share_memory_ = map(
        _method, ["__deepcopy__", "__format__", "__reduce_ex__", "__repr__", "share_memory_"]
    )
    requires_grad: Any = property(_requires_grad, _slot("requires_grad").fset)

    @property
    def is_leaf(self) -> bool:
        return not self.requires_grad

    def detach(self) -> Tensor:
        with switched(grad=False):
            result = bind(Detach, (self,))
        return result if type(result) is Pending else Tensor.detach(self)


Pending.__name__ = Pending.__qualname__ = "Tensor"  # for messages
register_classes(Tensor, Pending)
