# Tensors, storages and specs are `Any` here, because this layer lies below the one that defines them.
from typing import Any, TypedDict, final, type_check_only

isa: str
"""The instruction set in use: "baseline", "avx2", "avx512" or "dotprod"."""

available_isas: tuple[str, ...]
"""The instruction sets that this build holds and this machine runs, from slowest to fastest."""

sanitizer: str
"""What this module is instrumented for: "address", "thread", or "" in an ordinary build."""

@final
class Memory:
    """Writable bytes. `Memory(nbytes)` is uninitialised and aligned to 64."""

    def __new__(cls, nbytes: int) -> Memory: ...
    @staticmethod
    def borrow(owner: object, address: int, nbytes: int, /) -> Memory:
        """Bytes that belong to `owner`, which stays alive as long as the result."""

    @property
    def address(self) -> int: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def owner(self) -> Any:
        """None unless the bytes are borrowed."""

    def __buffer__(self, flags: int, /) -> memoryview: ...

@final
class Kernel:
    """A loop with all its sizes and strides chosen. Each family's functions make them."""

    @property
    def cost(self) -> int:
        """Roughly the scalar operations of one call."""

    def __call__(self, *arguments: object) -> None:
        """Run on the inputs, then the outputs: tensors, `Memory`, real numbers or None."""

@final
class Launch:
    """A kernel and the specs of its outputs."""

    def __new__(cls, kernel: Kernel, specs: tuple[Any, ...]) -> Launch: ...
    @property
    def kernel(self) -> Kernel: ...
    @property
    def specs(self) -> tuple[Any, ...]: ...
    def __call__(self, inputs: tuple[Any, ...], out: Any = None, /) -> Any:
        """Run into new tensors, or into `out`. Returns a tensor, a tuple of several, or None if there is no spec."""

def register_types(tensor: type, storage: type, /) -> None:
    """Learn where the two classes keep their slots."""

def wrap(storage: Any, spec: Any, offset: Any, clock: Any, /) -> Any:
    """A tensor without history on `storage`, starting `offset` bytes in."""

def allocate(spec: Any, /) -> Any:
    """An uninitialised tensor on a new storage of `spec.nbytes`."""

def signature(primitive: object, params: object, inputs: tuple[Any, ...], /) -> tuple[Any, ...]:
    """The primitive and its params, then each input's spec, or its type if it is no tensor."""

def edges(inputs: tuple[Any, ...], /) -> tuple[Any, ...] | None:
    """Each input's edge in the graph, or None if none has one. Stale views refresh their history first."""

def alias(tensor: Any, /) -> Any:
    """A plain tensor on the same memory and clock, without history."""

def readings(values: tuple[Any, ...], /) -> list[tuple[Any, int]]:
    """The clock and the version of each value, up to the first that is no tensor."""

def thread_count() -> int: ...
def set_thread_count(count: int, /) -> None: ...

@type_check_only
class _MemoryStats(TypedDict):
    current: int
    peak: int
    cached: int

def memory_stats() -> _MemoryStats:
    """Bytes in use, the most in use since `reset_peak_memory`, and bytes held for reuse."""

def reset_peak_memory() -> None: ...
def empty_cache() -> None:
    """Return to the system the memory that is held for reuse."""

def fail_allocation(number: int, /) -> int:
    """For tests: make the coming allocation with this number fail, from 1. Returns what was left of the last count."""

def set_cache_limit(nbytes: int, /) -> int:
    """Bound the memory held for reuse, and return the previous bound."""
