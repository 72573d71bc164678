"""The arguments with which a checkpoint may call what `load` always admits: those that writers produce.

Others are a way to take any amount of memory, as `bytearray(2**40)` and `FloatStorage(2**40)` do.
"""

import functools
from collections import Counter, OrderedDict
from typing import Any

from danlu import _utils
from danlu._core import devices, dtypes
from danlu._core.geometry import Size
from danlu._core.tensor import Tensor
from danlu._ops.storages import UntypedStorage
from danlu.nn.parameter import Parameter
from danlu.serialization._names import _get_layout
from danlu.serialization._safe_globals import latin1_bytes

_MOST_DIMENSIONS = 64


def is_count(value: Any) -> bool:
    return type(value) is int and -(2**63) <= value < 2**63


def is_shape(value: Any) -> bool:
    return isinstance(value, tuple | list) and len(value) <= _MOST_DIMENSIONS and all(map(is_count, value))


def _is_pairs(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(x, list | tuple) and len(x) == 2 for x in value)


def _is_latin1(value: Any) -> bool:
    return type(value) is str and value in ("latin1", "latin-1")


def _is_sparse(value: Any) -> bool:
    return type(value) is tuple and len(value) >= 3 and _fit(value, (Tensor, Tensor, is_shape, (bool, type(None))))


@functools.cache
def _signatures() -> dict[int, tuple[Any, ...]]:
    """By the callable's id. For each argument: its types, or a test."""
    window, flags, state = (UntypedStorage, is_count, is_shape, is_shape), (dict, type(None)), (dict, tuple, type(None))
    table = {
        _utils._rebuild_tensor: window,
        _utils._rebuild_tensor_v2: (*window, int, object, flags),
        _utils._rebuild_tensor_v3: (*window, int, object, dtypes.dtype, flags),
        _utils._rebuild_meta_tensor_no_storage: (dtypes.dtype, is_shape, is_shape, bool),
        _utils._rebuild_sparse_tensor: (devices.layout, _is_sparse),
        _utils._rebuild_parameter: (Tensor, int, object),
        _utils._rebuild_parameter_with_state: (Tensor, int, object, state),
        _utils._rebuild_from_type_v2: (callable, type, tuple, object),
        Parameter: (Tensor, int),
        Size: (lambda sizes: isinstance(sizes, tuple | list) and all(map(is_count, sizes)),),
        devices.device: (str, is_count),
        _get_layout: (str,),
        OrderedDict: (_is_pairs,),
        Counter: (dict,),
        set: ((list, tuple),),
        frozenset: ((list, tuple),),
        complex: ((float, int), (float, int)),
        bytes: (),
        bytearray: ((bytes, str), _is_latin1),
        latin1_bytes: (str, _is_latin1),
    }
    return {id(function): signature for function, signature in table.items()}


def _fit(arguments: tuple[Any, ...], signature: tuple[Any, ...]) -> bool:
    if len(arguments) > len(signature):
        return False
    for value, rule in zip(arguments, signature, strict=False):
        if not (isinstance(value, rule) if isinstance(rule, type | tuple) else rule(value)):
            return False
    return True


def has_signature(function: Any) -> bool:
    return id(function) in _signatures()


def accepts(function: Any, arguments: tuple[Any, ...]) -> bool:
    return has_signature(function) and _fit(arguments, _signatures()[id(function)])
