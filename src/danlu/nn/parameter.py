"""Tensors that a module registers when they are assigned to it."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, SupportsIndex, TypeVar, cast

import danlu
from danlu._core.overrides import disabled_torch_function, watching
from danlu._core.tensor import Tensor
from danlu._ops.pickling import attributes_of

__all__ = [
    "Buffer",
    "Parameter",
    "UninitializedBuffer",
    "UninitializedParameter",
    "UninitializedTensorMixin",
    "is_lazy",
]

_T = TypeVar("_T", bound=Tensor)


class _ParameterMeta(type):
    """Lets a user's subclass of Tensor count as a Parameter and keep its own class."""

    def __instancecheck__(cls, instance: object) -> bool:
        return type.__instancecheck__(cls, instance) or (cls is Parameter and _is_marked(instance, "_is_param"))


class _BufferMeta(type):
    """A buffer is an ordinary tensor with a mark, so that it computes, prints and pickles like one."""

    def __instancecheck__(cls, instance: object) -> bool:
        return type.__instancecheck__(cls, instance) or (cls is Buffer and _is_marked(instance, "_is_buffer"))


def _is_marked(value: object, mark: str) -> bool:
    return isinstance(value, Tensor) and bool(getattr(value, mark, False))


def _checked(data: Tensor | None, kind: str) -> Tensor:
    if data is None:
        return danlu.empty(0)
    if not isinstance(data, Tensor):
        raise TypeError(f"{kind}: expected a tensor, found {type(data).__name__}. Convert it with danlu.tensor().")
    data._history()  # if autobatch has deferred it, it is a plain tensor from here on
    return data


class Parameter(Tensor, metaclass=_ParameterMeta):
    """A tensor that a module trains. It shares memory with `data`, and operations on it give plain tensors."""

    __torch_function__: Any = disabled_torch_function

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Parameter:
        data = _checked(data, "Parameter")
        parameter: Any
        getattr(data, "_offset", None)  # under autobatch, this gives a pending tensor its values and its class
        if type(data) in (Tensor, Parameter) or cls is not Parameter:
            parameter = Tensor._make_subclass(cls, data, requires_grad)
        else:
            parameter = data.detach().requires_grad_(requires_grad)
            if type(parameter) is not type(data):
                raise RuntimeError(
                    f"Parameter: detach() turns a {type(data).__name__} into a {type(parameter).__name__}, "
                    "so the parameter would lose its class. Make detach() keep it, or pass a plain tensor."
                )
            vars(parameter)["_is_param"] = True
        return parameter  # type: ignore[no-any-return]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """`__new__` has used the arguments."""

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"

    def __deepcopy__(self, memo: dict[int, Any]) -> Parameter:
        twin = memo[id(self)] = type(self)(self.detach().clone(), self.requires_grad)
        vars(twin).update(copy.deepcopy(attributes_of(self), memo))
        return twin


class Buffer(Tensor, metaclass=_BufferMeta):
    """Marks `data` as state that a module keeps but does not train. `persistent` puts it in the state dict."""

    persistent: bool

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Buffer:
        data = _checked(data, "Buffer")
        buffer: Any = data.detach().requires_grad_(data.requires_grad)
        vars(buffer).update(persistent=persistent, _is_buffer=True)
        return buffer  # type: ignore[no-any-return]


# What makes sense without a shape: asking for the type, and changing it or the device.
_SHAPELESS = frozenset(
    {"to", "cpu", "cuda", "type", "float", "double", "half", "bfloat16", "char", "short", "int", "long"}
    | {"is_floating_point", "is_complex", "get_device", "size", "copy_", "requires_grad_"}
)


class UninitializedTensorMixin:
    """A tensor whose shape is not known yet. `materialize` turns it into an ordinary one, in place."""

    cls_to_become: ClassVar[type[Tensor]]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """`__new__` has used the arguments."""

    def materialize(
        self: Any, shape: int | Sequence[int], device: Any = None, dtype: danlu.dtype | None = None
    ) -> None:
        """Give the tensor uninitialised memory of this shape."""
        self.data = danlu.empty(shape, device=self.device if device is None else device, dtype=dtype or self.dtype)
        self.__class__ = self.cls_to_become
        watching.discard(id(self))

    @classmethod
    def _refuse(cls, operation: str, kind: type[Exception] = RuntimeError) -> Exception:
        return kind(
            f"{operation}: an {cls.__name__} has no shape or values yet. "
            "Run the lazy module on one batch, or load a state dict into it, first."
        )

    @property
    def shape(self) -> Any:
        raise self._refuse("shape")

    def share_memory_(self) -> Any:
        raise self._refuse("share_memory_")

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"

    def __reduce_ex__(self: Any, protocol: SupportsIndex) -> Any:
        return type(self), (self.requires_grad, self.device, self.dtype), attributes_of(self) or None

    def __deepcopy__(self: Any, memo: dict[int, Any]) -> Any:
        twin = type(self)(self.requires_grad, self.device, self.dtype)
        vars(twin).update(attributes_of(self))
        return twin

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name = getattr(func, "__name__", repr(func))
        if name not in _SHAPELESS:
            raise cls._refuse(name, ValueError)
        return disabled_torch_function(func, types, args, kwargs or {})


def _placeholder(cls: type[_T], requires_grad: bool, device: Any, dtype: Any) -> _T:
    """Operators look out for overrides only while a placeholder exists, so a lazy model later runs at full speed."""
    tensor: Any = Tensor._make_subclass(Tensor, danlu.empty(0, device=device, dtype=dtype), requires_grad)
    tensor.__class__ = cls
    watching.add(id(tensor))
    weakref.finalize(tensor, watching.discard, id(tensor))
    return cast(_T, tensor)


class UninitializedParameter(UninitializedTensorMixin, Parameter):
    """A parameter of a lazy module, before the module has seen an input."""

    cls_to_become = Parameter

    def __new__(cls, requires_grad: bool = True, device: Any = None, dtype: Any = None) -> UninitializedParameter:
        return _placeholder(cls, requires_grad, device, dtype)


class UninitializedBuffer(UninitializedTensorMixin, Tensor):
    """A buffer of a lazy module, before the module has seen an input."""

    cls_to_become = Tensor

    def __new__(
        cls, requires_grad: bool = False, device: Any = None, dtype: Any = None, persistent: bool = True
    ) -> UninitializedBuffer:
        buffer = _placeholder(cls, requires_grad, device, dtype)
        vars(buffer).update(persistent=persistent, _is_buffer=True)
        return buffer


def is_lazy(param: object) -> bool:
    """Whether `param` still waits for its shape."""
    return isinstance(param, UninitializedTensorMixin)
