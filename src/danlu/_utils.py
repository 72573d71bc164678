"""The functions that PyTorch's checkpoints name to rebuild their tensors. Their arguments come from files."""

import inspect
from collections.abc import Sequence
from typing import Any

import danlu
from danlu._core import dtypes
from danlu._core.geometry import as_size, as_sizes
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor, wrap
from danlu._ops.memory import check_inside
from danlu._ops.storages import UntypedStorage


def _rebuild_tensor(storage: UntypedStorage, storage_offset: int, size: Sequence[int], stride: Sequence[int]) -> Tensor:
    return _rebuild_tensor_v3(storage, storage_offset, size, stride, False, None, storage.dtype)


def _rebuild_tensor_v2(
    storage: UntypedStorage,
    storage_offset: int,
    size: Sequence[int],
    stride: Sequence[int],
    requires_grad: bool,
    backward_hooks: object,
    metadata: dict[str, bool] | None = None,
) -> Tensor:
    return _rebuild_tensor_v3(
        storage, storage_offset, size, stride, requires_grad, backward_hooks, storage.dtype, metadata
    )


def _rebuild_tensor_v3(
    storage: UntypedStorage,
    storage_offset: int,
    size: Sequence[int],
    stride: Sequence[int],
    requires_grad: bool,
    backward_hooks: object,
    dtype: dtypes.dtype,
    metadata: dict[str, bool] | None = None,
) -> Tensor:
    """A window on a storage. `backward_hooks` is a field of the format that no writer fills."""
    shape, strides = as_sizes(size), as_sizes(stride)
    if not isinstance(storage, UntypedStorage) or len(shape) != len(strides):
        raise RuntimeError(f"no tensor has the shape {shape} and the strides {strides} on a {type(storage).__name__}.")
    spec, memory = Spec(shape, strides, dtypes.as_dtype(dtype), storage.device), storage._storage
    offset = as_size(storage_offset) * spec.dtype.itemsize
    check_inside(memory, spec, offset)
    result = wrap(memory, spec, offset if spec.numel else 0, memory)
    if metadata:  # PyTorch defers conjugation and negation, and saves them as flags.
        result = result.conj() if metadata.get("conj") else result
        result = result.neg() if metadata.get("neg") else result
    return result.requires_grad_(bool(requires_grad))


def _rebuild_meta_tensor_no_storage(
    dtype: dtypes.dtype, size: Sequence[int], stride: Sequence[int], requires_grad: bool
) -> Tensor:
    return danlu.empty_strided(size, stride, dtype=dtype, device="meta", requires_grad=requires_grad)


def _rebuild_sparse_tensor(layout: danlu.layout, data: tuple[Any, ...]) -> Tensor:
    if layout is not danlu.sparse_coo:
        raise NotImplementedError(f"a sparse tensor in the layout {layout} cannot be loaded.")
    indices, values, size, *coalesced = data
    result = danlu.sparse_coo_tensor(indices, values, size, check_invariants=not values.is_meta)
    return result.coalesce() if any(coalesced) and not values.is_meta else result


def _rebuild_parameter(data: Tensor, requires_grad: bool, backward_hooks: object) -> Tensor:
    from danlu.nn.parameter import Parameter

    return Parameter(data, requires_grad)


def _rebuild_parameter_with_state(data: Tensor, requires_grad: bool, backward_hooks: object, state: Any) -> Tensor:
    return _with_state(_rebuild_parameter(data, requires_grad, backward_hooks), state)


def _rebuild_from_type_v2(func: Any, new_type: type[Tensor], args: tuple[Any, ...], state: Any) -> Tensor:
    """A tensor that has attributes, or is of a subclass."""
    plain = func(*args)
    if not (isinstance(plain, Tensor) and isinstance(new_type, type) and issubclass(new_type, Tensor)):
        raise RuntimeError(f"a {type(plain).__name__} cannot become a tensor of the class {new_type!r}.")
    same = new_type is Tensor or type(plain) is new_type
    return _with_state(plain if same else Tensor._make_subclass(new_type, plain, plain.requires_grad), state)


def _with_state(x: Tensor, state: Any) -> Tensor:
    if hasattr(type(x), "__setstate__") and state:
        x.__setstate__(state)  # type: ignore[attr-defined]
        return x
    attributes, slots = state if isinstance(state, tuple) else (state, None)
    for name, value in {**(attributes or {}), **(slots or {})}.items():
        if hasattr(Tensor, name) and (name.startswith("_") or inspect.isdatadescriptor(getattr(Tensor, name))):
            raise RuntimeError(f"a checkpoint may not set the attribute {name} of a tensor.")
        setattr(x, name, value)
    return x
