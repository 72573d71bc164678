"""Storage in memory that processes share, and how `multiprocessing` hands it from one to another."""

from __future__ import annotations

import ctypes
import functools
import os
import weakref
from typing import Any

from danlu import _native
from danlu._core.devices import CPU
from danlu._core.dtypes import BY_NAME
from danlu._core.spec import Spec
from danlu._core.storage import Storage
from danlu._core.tensor import Tensor, wrap
from danlu._ops.memory import expose
from danlu._ops.registry import METHOD, operator

_storages: weakref.WeakValueDictionary[tuple[int, int], Storage] = weakref.WeakValueDictionary()  # by file identity


def nameless_file() -> int:
    """A descriptor of an empty file that vanishes with its last user."""
    if hasattr(os, "memfd_create"):  # not counted against /dev/shm, which containers keep small
        return os.memfd_create("danlu")
    import tempfile

    descriptor, path = tempfile.mkstemp()
    os.unlink(path)
    return descriptor


@functools.cache
def _libc() -> ctypes.CDLL:
    """Python's own `mmap` would hold a second descriptor for each storage."""
    libc = ctypes.CDLL(None, use_errno=True)
    libc.mmap.restype = ctypes.c_ssize_t
    libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64]
    libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
    return libc


class _Segment:
    """A mapped file. It takes over the descriptor, and keeps it so that the file can be sent on."""

    def __init__(self, descriptor: int, nbytes: int) -> None:
        import mmap

        self.descriptor, size = descriptor, max(nbytes, 1)
        weakref.finalize(self, os.close, descriptor).atexit = False
        os.ftruncate(descriptor, size)
        self.address = _libc().mmap(None, size, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED, descriptor, 0)
        if self.address == -1:
            raise RuntimeError(f"cannot map {nbytes} bytes of shared memory: {os.strerror(ctypes.get_errno())}.")
        weakref.finalize(self, _libc().munmap, self.address, size).atexit = False


def _identity(descriptor: int) -> tuple[int, int]:
    status = os.fstat(descriptor)
    return status.st_dev, status.st_ino


def _map(descriptor: int, nbytes: int) -> _native.Memory:
    segment = _Segment(descriptor, nbytes)
    return _native.Memory.borrow(segment, segment.address, nbytes)


@operator(METHOD)
def is_shared(input: Tensor) -> bool:
    """Whether the storage is in memory that other processes can be given."""
    return isinstance(getattr(input._storage.memory, "owner", None), _Segment)


@operator(METHOD)
def share_memory_(input: Tensor) -> Tensor:
    """Move the storage into shared memory. A process that is forked, or that is sent the tensor, then sees its writes.

    NumPy arrays that shared the old memory keep that. Each shared storage holds one file descriptor.
    """
    send_by_sharing(type(input))
    if input.device is CPU and not is_shared(input):
        expose(input)
        storage, descriptor = input._storage, nameless_file()
        memory = _map(descriptor, storage.memory.nbytes)
        memoryview(memory)[:] = memoryview(storage.memory)
        storage.memory, storage.foreign = memory, True
        _storages[_identity(descriptor)] = storage
    return input


def send_by_sharing(kind: type) -> None:
    """From now on `multiprocessing` sends tensors of this class as shared memory, not as a copy."""
    from multiprocessing.reduction import ForkingPickler

    ForkingPickler.register(Storage, _reduce_storage)
    ForkingPickler.register(kind, _reduce_tensor)


def _reduce_storage(storage: Storage) -> Any:
    from multiprocessing.reduction import DupFd

    return _rebuild_storage, (DupFd(storage.memory.owner.descriptor), storage.memory.nbytes)


def _rebuild_storage(handle: Any, nbytes: int) -> Storage:
    try:
        descriptor = handle.detach()
    except (OSError, EOFError) as error:
        raise RuntimeError(
            f"a shared tensor could not be received ({error}). Its sender must live until it has been taken from the "
            "queue; or send .numpy(), which is copied."
        ) from error
    identity = _identity(descriptor)
    if (storage := _storages.get(identity)) is not None and storage.memory.owner is not None:
        os.close(descriptor)
        return storage
    storage = _storages[identity] = Storage(_map(descriptor, nbytes))
    storage.foreign = True
    return storage


def _reduce_tensor(x: Tensor) -> Any:
    if x.requires_grad and not x.is_leaf:
        raise RuntimeError("a tensor's history cannot be sent to another process. Call .detach() on it first.")
    if x.device is not CPU or x.is_sparse:
        return x.__reduce_ex__(4)
    share_memory_(x)
    place = (x._storage, x._spec.shape, x._spec.strides, x.dtype._name, x._offset)
    return _rebuild_tensor, (type(x), *place, x.requires_grad, vars(x))


def _rebuild_tensor(
    kind: type[Tensor],
    storage: Storage,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    dtype: str,
    offset: int,
    requires_grad: bool,
    attributes: dict[str, Any],
) -> Tensor:
    send_by_sharing(kind)
    plain = wrap(storage, Spec(shape, strides, BY_NAME[dtype], CPU), offset, storage)
    result = Tensor._make_subclass(kind, plain, requires_grad)
    vars(result).update(attributes)
    return result
