"""Storages as users see them, and the methods that point a tensor at one."""

from __future__ import annotations

import mmap
import os
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import numpy as np

from danlu._core import arrays, devices, dispatch, dtypes, geometry
from danlu._core.devices import DeviceLike, as_device
from danlu._core.geometry import as_size, as_sizes
from danlu._core.private_layout import publish as publish_layout
from danlu._core.spec import Spec, contiguous
from danlu._core.storage import Clock, Storage
from danlu._core.tensor import Tensor, wrap
from danlu._ops.from_data import tensor
from danlu._ops.host_values import exported
from danlu._ops.memory import bytes_of, check_inside, grow, resize_storage, retarget
from danlu._ops.operands import given_size
from danlu._ops.registry import DANLU, METHOD, method, operator


class UntypedStorage:
    """The bytes under a tensor. Made from a count, or from a sequence of their values."""

    dtype: dtypes.dtype = dtypes.uint8
    _storage: Storage

    def __init__(self, size: Any = 0, *, device: DeviceLike = None) -> None:
        if isinstance(size, int):
            made = dispatch.empty(contiguous((size,), self.dtype, as_device(device)))
        else:
            made = tensor(list(size), dtype=self.dtype, device=device)
        self._storage = made._storage

    @staticmethod
    def _of(storage: Storage) -> UntypedStorage:
        self = object.__new__(UntypedStorage)
        self._storage = storage
        return self

    def _on(self, storage: Storage) -> Any:
        other = object.__new__(type(self))
        other.__dict__.update(self.__dict__, _storage=storage)
        return other

    def _elements(self) -> Tensor:
        return wrap(self._storage, contiguous((self.size(),), self.dtype, self.device), 0, Clock())

    @classmethod
    def from_file(cls, filename: str | os.PathLike[str], shared: bool = False, nbytes: int = 0) -> UntypedStorage:
        """The first `nbytes` of a file, mapped. Writes reach the file only if it is `shared`."""
        with open(filename, "a+b" if shared else "rb") as file:
            if (length := os.fstat(file.fileno()).st_size) < nbytes:
                if not shared:
                    raise RuntimeError(f"from_file: {filename} has {length} bytes, fewer than the {nbytes} asked for.")
                file.truncate(nbytes)
            if not nbytes:
                return UntypedStorage()
            mapped = mmap.mmap(file.fileno(), nbytes, access=mmap.ACCESS_WRITE if shared else mmap.ACCESS_COPY)
        return cls._of(arrays.share(np.frombuffer(mapped, np.uint8), foreign=True)._storage)

    @property
    def device(self) -> devices.device:
        return self._storage.device

    @property
    def _cdata(self) -> int:
        """Equal for two objects that stand for one storage."""
        return id(self._storage)

    def nbytes(self) -> int:
        return int(self._storage.nbytes)

    def size(self) -> int:
        return self.nbytes() // self.dtype.itemsize

    __len__ = size

    def element_size(self) -> int:
        return self.dtype.itemsize

    def data_ptr(self) -> int:
        return self._elements().data_ptr()

    def untyped(self) -> UntypedStorage:
        return UntypedStorage._of(self._storage)

    def tolist(self) -> list[Any]:
        return list(self._elements().tolist())

    def __iter__(self) -> Iterator[Any]:
        return iter(self.tolist())

    def __getitem__(self, index: int | slice) -> Any:
        part = self._elements()[index]
        if not isinstance(index, slice):
            return part.item()
        if not part.is_contiguous():
            raise RuntimeError("a storage cannot be sliced with a step.")
        return self._on(arrays.share(exported(part), foreign=True)._storage)

    def __setitem__(self, index: int | slice, value: Any) -> None:
        self._elements()[index] = value

    def fill_(self, value: Any) -> UntypedStorage:
        self._elements().fill_(value)
        return self

    def copy_(self, source: UntypedStorage, non_blocking: bool = False) -> UntypedStorage:
        self._elements().copy_(source._elements(), non_blocking)
        return self

    def clone(self) -> Any:
        return self._on(bytes_of(self._storage).clone()._storage)

    def cpu(self) -> Any:
        return self._on(bytes_of(self._storage).cpu()._storage)

    def cuda(self, device: DeviceLike = None, non_blocking: bool = False) -> Any:
        return self._on(bytes_of(self._storage).cuda(device, non_blocking)._storage)

    def resize_(self, size: int) -> UntypedStorage:
        """Grow to `size` elements. Shrinking would leave tensors pointing past the end, so it raises."""
        if size < self.size():
            raise NotImplementedError("resize_: a storage can only grow. Drop its tensors to free it.")
        grow(self._storage, size * self.dtype.itemsize)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self)._of_tensor, (self._elements(),)

    @classmethod
    def _of_tensor(cls, x: Tensor) -> Any:
        self = object.__new__(cls)
        self._storage, self.dtype = x._storage, x.dtype
        return self

    def __repr__(self) -> str:
        return f"[{type(self).__name__}(dtype={self.dtype}, device={self.device}) of size {self.size()}]"


class TypedStorage(UntypedStorage):
    """A storage read as elements of one dtype. `FloatStorage` and its kin fix that dtype."""

    _KINDS: ClassVar[dict[str, type[TypedStorage]]] = {}
    dtype = dtypes.float32

    def __init__(
        self,
        size: Any = 0,
        *,
        device: DeviceLike = None,
        dtype: dtypes.dtype | None = None,
        wrap_storage: UntypedStorage | None = None,
    ) -> None:
        self.dtype = dtype or self.dtype
        if wrap_storage is None:
            super().__init__(size, device=device)
        else:
            self._storage = wrap_storage._storage


LEGACY_NAMES = {
    "Bool": dtypes.bool,
    "Byte": dtypes.uint8,
    "Char": dtypes.int8,
    "Short": dtypes.int16,
    "Int": dtypes.int32,
    "Long": dtypes.int64,
    "Half": dtypes.float16,
    "BFloat16": dtypes.bfloat16,
    "Float": dtypes.float32,
    "Double": dtypes.float64,
    "ComplexFloat": dtypes.complex64,
    "ComplexDouble": dtypes.complex128,
}
for _name, _dtype in LEGACY_NAMES.items():
    _members = {"dtype": _dtype, "__module__": "danlu"}
    TypedStorage._KINDS[f"{_name}Storage"] = type(f"{_name}Storage", (TypedStorage,), _members)
UntypedStorage.__module__ = TypedStorage.__module__ = "danlu"


@method
def untyped_storage(self: Tensor) -> UntypedStorage:
    """The bytes that this tensor and its views share."""
    publish_layout(self)
    return UntypedStorage._of(self._storage)


@method
def storage(self: Tensor) -> TypedStorage:
    """`untyped_storage`, read as elements of this tensor's dtype."""
    return TypedStorage(dtype=self.dtype, wrap_storage=self.untyped_storage())


@operator(DANLU)
def is_storage(obj: Any) -> bool:
    """Whether `obj` is a storage."""
    return isinstance(obj, UntypedStorage)


@operator(METHOD)
def set_(
    input: Tensor,
    source: Tensor | UntypedStorage | None = None,
    storage_offset: int = 0,
    size: Sequence[int] | None = None,
    stride: Sequence[int] | None = None,
) -> Tensor:
    """Points the tensor at the memory of another, or at a window on a storage; with no source, at nothing."""
    if source is None:
        source = input.new_empty(0)
    if isinstance(source, (Tensor, TypedStorage)) and source.dtype is not input.dtype:
        raise RuntimeError(f"a tensor of {input.dtype} cannot take the memory of {source.dtype}.")
    if source.device is not input.device:
        raise RuntimeError(f"a tensor on '{input.device}' cannot take memory on '{source.device}'.")
    if not input.is_leaf:
        raise RuntimeError("a tensor with a history cannot be pointed at other memory.")
    if isinstance(source, UntypedStorage) or size is not None:
        memory = source._storage
        start = as_size(storage_offset) * input.itemsize
        if isinstance(source, Tensor):
            publish_layout(source)
            start += source._offset
        shape = (memory.nbytes // input.itemsize,) if size is None else as_sizes(size)
        strides = as_sizes(stride) if stride else geometry.dense_strides(shape)
        if len(strides) != len(shape):
            raise RuntimeError(f"the shape {shape} and the strides {strides} differ in length.")
        spec = Spec(shape, strides, input.dtype, memory.device)
        check_inside(memory, spec, start)
        source = wrap(memory, spec, start, memory)
    retarget(input, source)
    input._clock.version += 1
    return input


@operator(METHOD)
def is_set_to(input: Tensor, tensor: Tensor) -> bool:
    """Whether both show the same memory in the same way."""
    return input._storage is tensor._storage and input._spec is tensor._spec and input._offset == tensor._offset


@operator(METHOD)
def resize_(
    input: Tensor,
    *sizes: int | Sequence[int],
    size: Sequence[int] | None = None,
    memory_format: devices.memory_format = devices.contiguous_format,
) -> Tensor:
    """Gives the tensor another shape over the same memory, which grows if it must. New elements are uninitialised."""
    shape = given_size(sizes, size)
    if shape != input.shape or memory_format is not devices.contiguous_format:
        resize_storage(input, input._spec.like(shape).formatted(memory_format))
    return input


@operator(METHOD | DANLU)
def resize_as_(
    input: Tensor, the_template: Tensor, *, memory_format: devices.memory_format = devices.contiguous_format
) -> Tensor:
    """`resize_` to the shape of another tensor."""
    return resize_(input, the_template.shape, memory_format=memory_format)
