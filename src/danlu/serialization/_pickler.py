"""Writing the pickle of a checkpoint, with the bytes of its storages left out."""

import io
import pickle
import types
from collections import OrderedDict
from typing import Any, NamedTuple

from danlu import _utils
from danlu._core import devices, dtypes
from danlu._core.arrays import window
from danlu._core.devices import META
from danlu._core.private_layout import publish
from danlu._core.storage import Storage
from danlu._core.tensor import Tensor
from danlu._ops.memory import bytes_of
from danlu._ops.pickling import attributes_of
from danlu._ops.storages import TypedStorage, UntypedStorage
from danlu.nn.parameter import Parameter
from danlu.serialization._names import _get_layout, name_in_file

_KINDS = {kind.dtype: kind for kind in TypedStorage._KINDS.values()}


class Record(NamedTuple):
    """One storage of a checkpoint, and the type of element that the file declares for it."""

    key: str
    storage: Storage
    kind: type[UntypedStorage]

    @property
    def length(self) -> int:
        return int(self.storage.nbytes // self.kind.dtype.itemsize)

    def contents(self) -> memoryview:
        return memoryview(window(bytes_of(self.storage).cpu()))


class _TensorWriter:
    """The part of a pickler that turns tensors into references to records."""

    records: dict[int, Record]
    id_suffix: tuple[None, ...]

    def persistent_id(self, obj: Any) -> tuple[Any, ...] | None:
        if not isinstance(obj, UntypedStorage):
            return None
        if obj.device is META:
            raise RuntimeError("save: a storage on 'meta' has no bytes to save.")
        record = self._record(obj._storage, obj.dtype if isinstance(obj, TypedStorage) else None)
        return "storage", record.kind, record.key, str(obj.device), record.length, *self.id_suffix

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, devices.layout):
            return _get_layout, (repr(obj),)
        if isinstance(obj, Tensor):
            obj._offset  # noqa: B018  # under autobatch, this gives a pending tensor its values and its class
        if not isinstance(obj, Tensor) or type(obj).__reduce_ex__ is not Tensor.__reduce_ex__:
            return getattr(super(), "reducer_override", lambda _: NotImplemented)(obj)
        own_state = getattr(type(obj), "__getstate__", None) is not getattr(object, "__getstate__", None)
        state = obj.__getstate__() if own_state else attributes_of(obj)
        if type(obj) is Parameter:
            fields: tuple[Any, ...] = (obj.detach(), obj.requires_grad, OrderedDict())
            if state:
                return _utils._rebuild_parameter_with_state, (*fields, state)
            return _utils._rebuild_parameter, fields
        rebuild, arguments = self._reduce_sparse(obj) if obj.is_sparse else self._reduce_dense(obj)
        if type(obj) is Tensor and not state:
            return rebuild, arguments
        return _utils._rebuild_from_type_v2, (rebuild, type(obj), arguments, state)

    def _reduce_sparse(self, x: Tensor) -> tuple[Any, tuple[Any, ...]]:
        return _utils._rebuild_sparse_tensor, (x.layout, (x._indices(), x._values(), x.shape, x.is_coalesced()))

    def _reduce_dense(self, x: Tensor) -> tuple[Any, tuple[Any, ...]]:
        requires_grad = x.requires_grad
        publish(x)
        if min(x.stride(), default=0) < 0 or x._offset % x.itemsize:  # The format cannot describe this window.
            x = x.detach().clone(memory_format=devices.contiguous_format)
        if x.is_meta:
            return _utils._rebuild_meta_tensor_no_storage, (x.dtype, tuple(x.shape), x.stride(), requires_grad)
        kind = self._record(x._storage, x.dtype).kind
        arguments: tuple[Any, ...] = (
            x.untyped_storage(),
            x.storage_offset(),
            tuple(x.shape),
            x.stride(),
            requires_grad,
            OrderedDict(),
        )
        if kind is _KINDS.get(x.dtype):
            return _utils._rebuild_tensor_v2, arguments
        return _utils._rebuild_tensor_v3, (*arguments, x.dtype)

    def _record(self, storage: Storage, dtype: dtypes.dtype | None) -> Record:
        if id(storage) not in self.records:
            typed = dtype in _KINDS and storage.nbytes % dtype.itemsize == 0
            kind = _KINDS[dtype] if dtype and typed else UntypedStorage
            self.records[id(storage)] = Record(str(len(self.records)), storage, kind)
        return self.records[id(storage)]


class _RenamingPickler(pickle._Pickler):
    """The pickler written in Python, because the one in C will only write a name that it can import."""

    def save_global(self: Any, obj: Any, name: str | None = None) -> None:
        renamed = name_in_file(obj, name)
        if renamed is None:
            return super().save_global(obj, name)  # type: ignore[misc, no-any-return]
        self.write(pickle.GLOBAL + "{}\n{}\n".format(*renamed).encode())
        self.memoize(obj)

    dispatch = pickle._Pickler.dispatch | {types.FunctionType: save_global}


def dump(obj: object, pickle_module: Any, protocol: int, legacy: bool) -> tuple[bytes, list[Record]]:
    """The pickle of `obj`, and the storages to which it refers."""
    base = _RenamingPickler if pickle_module is pickle else pickle_module.Pickler
    stream = io.BytesIO()
    pickler = type("Pickler", (_TensorWriter, base), {})(stream, protocol=protocol)
    pickler.records, pickler.id_suffix = {}, (None,) if legacy else ()
    pickler.dump(obj)
    return stream.getvalue(), list(pickler.records.values())
