"""The tensor: a typed, strided window on a storage, with its place in the autograd graph.

Only what reads metadata is here. `_ops` attaches every other method, and `_stubs/methods.pyi` lists them.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, overload

from danlu import _native
from danlu._core import devices, overrides
from danlu._core.devices import CPU, META
from danlu._core.geometry import Size, wrap_dim
from danlu._core.spec import Spec
from danlu._core.storage import Clock, Storage

if TYPE_CHECKING:
    import builtins

    from danlu._core import dtypes
    from danlu._core.nodes import Edge
    from danlu._stubs.methods import TensorMethods
else:
    TensorMethods = object

T = TypeVar("T", bound="Tensor")


class Tensor(TensorMethods):
    """An n-dimensional array that can record its history for differentiation."""

    __slots__ = (
        "__dict__", "__weakref__", "_clock", "_edge", "_grad", "_offset", "_origin", "_resting", "_spec", "_storage",
    )  # fmt: skip

    _storage: Storage
    _spec: Spec
    _offset: builtins.int  # of the first element, in bytes
    _clock: Clock
    _edge: Edge | None  # where its gradient goes; None when it needs none. Read it through `_history()`.
    _origin: tuple[Tensor, Edge | None] | None  # for a view: its base, and the base's edge when `_edge` was derived
    _grad: Tensor | None
    _resting: Edge  # set only once a leaf has been frozen: the edge that it had

    _refresh_history: ClassVar[Callable[[Tensor], None]]  # set by `history`
    __array_priority__ = 1000  # NumPy's operators defer to ours

    if TYPE_CHECKING:

        def __init__(self, *args: Any, **kwargs: Any) -> None: ...
        def __hash__(self) -> builtins.int: ...

    def _history(self) -> Edge | None:
        origin = self._origin
        if origin is not None and origin[0]._edge is not origin[1]:
            self._refresh_history()
        return self._edge

    def _adopt(self, source: Tensor) -> None:
        """Look at the memory that `source` looks at."""
        self._storage, self._spec, self._offset = source._storage, source._spec, source._offset
        if (layout := source._storage.private) is not None:
            layout.track(self)

    @classmethod
    def _blank(cls: builtins.type[T], source: Tensor) -> T:
        """An instance of this class on the memory of `source`, without history."""
        self = object.__new__(cls)
        self._adopt(source)
        self._clock = source._clock
        self._edge = self._origin = self._grad = None
        if cls is not Tensor:
            overrides.notice(cls)
        return self

    @staticmethod
    def _make_subclass(cls: builtins.type[T], data: Tensor, require_grad: builtins.bool = False) -> T:
        self = cls._blank(data)
        if require_grad:
            self.requires_grad = True
        return self

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        """Run `func` as for plain tensors, and give its results this class."""
        if not all(issubclass(cls, other) for other in types):
            return NotImplemented
        return overrides.call_as(cls, Tensor, func, args, kwargs or {})

    @property
    def shape(self) -> Size:
        """The size of each dimension."""
        return self._spec.size

    @overload
    def size(self, dim: None = None) -> Size: ...
    @overload
    def size(self, dim: builtins.int) -> builtins.int: ...
    def size(self, dim: builtins.int | None = None) -> Size | builtins.int:
        """The shape, or the size of one dimension."""
        return self._spec.size if dim is None else _entry(self._spec.shape, dim)

    @overload
    def stride(self, dim: None = None) -> tuple[builtins.int, ...]: ...
    @overload
    def stride(self, dim: builtins.int) -> builtins.int: ...
    def stride(self, dim: builtins.int | None = None) -> tuple[builtins.int, ...] | builtins.int:
        """How many elements lie between neighbours along each dimension, or along one."""
        strides = self._spec.public.strides
        return strides if dim is None else _entry(strides, dim)

    def storage_offset(self) -> builtins.int:
        """How many elements of the storage lie before this tensor's first."""
        return self._public_offset() // self._spec.dtype.itemsize

    def _public_offset(self) -> builtins.int:
        layout = self._storage.private
        return self._offset if layout is None else layout.public_offset(self._offset)

    def is_contiguous(self, memory_format: devices.memory_format = devices.contiguous_format) -> builtins.bool:
        """Whether the elements lie without gaps, in the order that `memory_format` names."""
        spec = self._spec.public
        if memory_format is devices.channels_last or memory_format is devices.channels_last_3d:
            return spec.ndim == (4 if memory_format is devices.channels_last else 5) and spec.is_channels_last
        return spec.is_contiguous

    @property
    def dtype(self) -> dtypes.dtype:
        """The type of the elements."""
        return self._spec.dtype

    @property
    def device(self) -> devices.device:
        """Where the elements are."""
        return self._spec.device._shown

    @property
    def layout(self) -> devices.layout:
        """`strided`, or `sparse_coo`."""
        return devices.sparse_coo if self._spec.is_sparse else devices.strided

    @property
    def is_sparse(self) -> builtins.bool:
        return self._spec.is_sparse

    @property
    def ndim(self) -> builtins.int:
        """The number of dimensions."""
        return self._spec.ndim

    def dim(self) -> builtins.int:
        """The number of dimensions."""
        return self._spec.ndim

    def numel(self) -> builtins.int:
        """The number of elements."""
        return self._spec.numel

    def element_size(self) -> builtins.int:
        """The bytes of one element."""
        return self._spec.dtype.itemsize

    ndimension, nelement = dim, numel

    @property
    def itemsize(self) -> builtins.int:
        """The bytes of one element."""
        return self._spec.dtype.itemsize

    @property
    def nbytes(self) -> builtins.int:
        """The bytes of all elements."""
        return self._spec.nbytes

    def __len__(self) -> builtins.int:
        if not self._spec.ndim:
            raise TypeError("len() of a tensor without dimensions. Use .item() for its value.")
        return self._spec.shape[0]

    @property
    def is_cpu(self) -> builtins.bool:
        return self.device is CPU

    @property
    def is_meta(self) -> builtins.bool:
        return self.device is META

    @property
    def is_cuda(self) -> builtins.bool:
        return self.device.type == "cuda"

    is_sparse_csr = is_nested = is_quantized = is_mkldnn = is_mps = is_xpu = is_xla = False

    volatile = False  # old scripts read it; `no_grad` has taken its place

    @property
    def _version(self) -> builtins.int:
        return self._clock.version

    @property
    def _base(self) -> Tensor | None:
        return None if self._origin is None else self._origin[0]


def _entry(values: tuple[int, ...], dim: int) -> int:
    if not values:
        raise IndexError(f"dimension {dim} was asked of a tensor without dimensions.")
    return values[wrap_dim(dim, len(values))]


_native.register_types(Tensor, Storage)
allocate: Callable[[Spec], Tensor] = _native.allocate  # uninitialised, on the CPU
wrap: Callable[[Storage, Spec, int, Clock], Tensor] = _native.wrap
alias: Callable[[Tensor], Tensor] = _native.alias  # a plain tensor on the same memory and clock, without history

Tensor.__module__ = "danlu"
