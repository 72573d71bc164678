"""The constructors from before dtypes: `Tensor(2, 3)`, `LongTensor([1])`, `x.new(...)` and `x.type(...)`."""

from __future__ import annotations

from numbers import Integral
from typing import Any

from danlu._core import devices, dispatch, dtypes
from danlu._core.devices import DeviceLike
from danlu._core.geometry import Size
from danlu._core.tensor import Tensor
from danlu._ops.creation import new_spec
from danlu._ops.from_data import as_tensor, tensor
from danlu._ops.registry import DANLU, METHOD, attach, operator
from danlu._ops.storages import LEGACY_NAMES, UntypedStorage


def _construct(dtype: dtypes.dtype, args: tuple[Any, ...], device: DeviceLike, size: Any = None) -> Tensor:
    """Integers and a `Size` are a shape, left uninitialised; any other single argument is data."""
    if size is not None or (len(args) == 1 and isinstance(args[0], Size)):
        return dispatch.empty(new_spec(args[0] if size is None else size, dtype, device))
    if len(args) != 1 or isinstance(args[0], Integral):
        return dispatch.empty(new_spec(args or (0,), dtype, device))
    data = args[0]
    if isinstance(data, UntypedStorage):
        return dispatch.empty(new_spec((0,), dtype, data.device)).set_(data)
    if isinstance(data, Tensor):
        if data.dtype is not dtype:
            raise TypeError(f"expected a tensor of {dtype}, but got {data.dtype}. Convert it with .to(dtype).")
        return data[...]
    if isinstance(data, (float, complex)):
        raise TypeError(f"expected sizes or a sequence of values, but got {data}. Use torch.tensor() for one number.")
    return (as_tensor if hasattr(data, "__array_interface__") else tensor)(data, dtype=dtype, device=device)


def _new_tensor(cls: type[Tensor], *args: Any, device: DeviceLike = None, size: Any = None) -> Tensor:
    given = args[0] if len(args) == 1 and isinstance(args[0], Tensor) else None
    made = _construct(dtypes.get_default_dtype() if given is None else given.dtype, args, device, size)
    return made if cls is Tensor else made.as_subclass(cls)


attach("__new__", staticmethod(_new_tensor))


@operator(METHOD)
def new(input: Tensor, *args: Any, device: DeviceLike = None, size: Any = None) -> Tensor:
    """A tensor of this one's dtype and device: uninitialised from sizes, or from a sequence of values."""
    return _construct(input.dtype, args, input.device if device is None else device, size)


@operator(METHOD)
def resize(input: Tensor, *sizes: int) -> Tensor:
    """A retired spelling of `reshape`."""
    return input.reshape(*sizes)


@operator(METHOD)
def resize_as(input: Tensor, tensor: Tensor) -> Tensor:
    """A retired spelling of `reshape_as`."""
    return input.reshape(tensor.shape)


class TensorType(type):
    """`FloatTensor` and its kin: they construct, and `isinstance` asks them about a tensor's dtype."""

    dtype: dtypes.dtype
    layout = devices.strided
    is_cuda = is_sparse = False

    def __call__(cls, *args: Any, device: DeviceLike = None, size: Any = None) -> Tensor:
        return _construct(cls.dtype, args, ("cuda" if cls.is_cuda else "cpu") if device is None else device, size)

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, Tensor) and (instance.dtype, instance.is_cuda) == (cls.dtype, cls.is_cuda)


def tensor_types(module: str, is_cuda: bool) -> dict[str, TensorType]:
    def made(name: str, dtype: dtypes.dtype) -> TensorType:
        about = f"Makes a {dtype._name} tensor from data or sizes, and tests for one under `isinstance`."
        return TensorType(name, (), {"dtype": dtype, "is_cuda": is_cuda, "__module__": module, "__doc__": about})

    return {f"{name}Tensor": made(f"{name}Tensor", dtype) for name, dtype in LEGACY_NAMES.items()}


TENSOR_TYPES = tensor_types("danlu", is_cuda=False)


def _read_type(kind: Any) -> tuple[str, dtypes.dtype]:
    """The device and dtype that a tensor type, or its name, stands for."""
    if kind is Tensor or kind == "torch.Tensor":
        return "cpu", dtypes.get_default_dtype()
    if isinstance(kind, TensorType):
        return "cuda" if kind.is_cuda else "cpu", kind.dtype
    if isinstance(kind, str) and (found := TENSOR_TYPES.get(kind.rpartition(".")[2])):
        return "cuda" if ".cuda." in kind else "cpu", found.dtype
    raise ValueError(f"{kind!r} is no tensor type. Expected a dtype, or a name such as 'torch.FloatTensor'.")


@operator(METHOD, name="type")
def _type(input: Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
    """The tensor cast to a dtype or a tensor type; with neither, the name of its type."""
    if dtype is None:
        name = next((name for name, kind in LEGACY_NAMES.items() if kind is input.dtype), input.dtype._name.title())
        return f"torch.{'' if input.is_cpu else input.device.type + '.'}{name}Tensor"
    return input.to(*((dtype,) if isinstance(dtype, dtypes.dtype) else _read_type(dtype)), non_blocking=non_blocking)


@operator(DANLU)
def set_default_tensor_type(t: Any) -> None:
    """The old spelling of `set_default_dtype`."""
    place, dtype = _read_type(t)
    devices.as_device(place)
    dtypes.set_default_dtype(dtype)


@operator(DANLU)
def typename(obj: Any) -> str:
    """The name of a tensor's type, or of any other object's class."""
    if isinstance(obj, Tensor):
        return str(obj.type())
    named = obj if hasattr(obj, "__qualname__") else type(obj)
    return str(named.__qualname__ if named.__module__ == "builtins" else f"{named.__module__}.{named.__qualname__}")
