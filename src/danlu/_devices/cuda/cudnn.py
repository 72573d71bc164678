"""A graph of cuDNN's front end, with one node, as a function of tensors."""

from __future__ import annotations

import importlib
import threading
import warnings
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from danlu._core import dtypes
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor
from danlu._devices.cuda.driver import cupy
from danlu._devices.cuda.memory import allocate, malloc, pointer_to
from danlu._devices.cuda.rules import laid_out, seen

DATA_TYPES = {dtypes.float32: "FLOAT", dtypes.float16: "HALF", dtypes.bfloat16: "BFLOAT16"}
_ALIGNMENT = 16  # bytes, which the front end promises to cuDNN for every tensor

Graph = Callable[..., list[Tensor]]


@cache
def library() -> Any:
    """None, after one warning, if it does not load."""
    try:
        return importlib.import_module("cudnn")
    except (ImportError, OSError, RuntimeError) as error:
        warnings.warn(
            f"cuDNN does not load ({error}), so convolutions, norms and attention will be slow. "
            "Run: pip install 'danlu[cuda]'",
            stacklevel=2,
        )
        return None


class _Handles(threading.local):
    def __init__(self) -> None:
        self.by_device: dict[int, Any] = {}


_handles = _Handles()


def _handle(index: int) -> Any:
    """This thread's handle for the current device, set to the current stream."""
    if index not in _handles.by_device:
        _handles.by_device[index] = library().create_handle()
    library().set_stream(_handles.by_device[index], cupy.cuda.get_current_stream().ptr)
    return _handles.by_device[index]


def graph_of(node: Callable[..., Any], inputs: Sequence[Spec | None], outputs: Sequence[Spec]) -> Graph | None:
    """`node(graph, *inputs)` as a function from tensors to new ones; None if cuDNN has no engine for it.

    All specs are dense, and the tensors must lie as they say. None among the inputs stands for a Python number.
    """
    main = outputs[0]
    if main.dtype not in DATA_TYPES or (cudnn := library()) is None:
        return None
    kinds, index = {dtype: getattr(cudnn.data_type, name) for dtype, name in DATA_TYPES.items()}, main.device.index or 0
    single = kinds[dtypes.float32]
    graph = cudnn.pygraph(
        io_data_type=kinds[main.dtype], intermediate_data_type=single, compute_data_type=single, handle=_handle(index)
    )
    sources = [
        graph.tensor(dim=[1] * 4, stride=[1] * 4, data_type=single, is_pass_by_value=True)
        if spec is None
        else graph.tensor(dim=list(spec.shape), stride=list(spec.strides), data_type=kinds[spec.dtype])
        for spec in inputs
    ]
    made = node(graph, *sources)
    sinks = made if isinstance(made, (list, tuple)) else [made]
    for sink, spec in zip(sinks, outputs, strict=True):
        sink.set_output(True).set_dim(list(spec.shape)).set_stride(list(spec.strides)).set_data_type(kinds[spec.dtype])
    try:
        graph.validate()
        graph.build_operation_graph()
        graph.create_execution_plans([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
        if main.dtype is dtypes.float32:  # no TF32: float32 work is never done in less precision
            graph.deselect_numeric_notes([cudnn.numerical_note.TENSOR_CORE, cudnn.numerical_note.DOWN_CONVERT_INPUTS])
        graph.check_support()
        graph.build_plans()
    except cudnn.cudnnGraphNotSupportedError:
        return None
    scratch = max(graph.get_workspace_size(), 1)

    def run(*values: Any) -> list[Tensor]:
        given = [
            np.array(value, np.float32) if spec is None else laid_out(seen(value, spec), spec, _ALIGNMENT)
            for value, spec in zip(values, inputs, strict=True)
        ]
        results, workspace = list(map(allocate, outputs)), malloc(scratch)
        addresses = [pointer_to(x).ptr if isinstance(x, Tensor) else x.ctypes.data for x in (*given, *results)]
        graph.execute(dict(zip((*sources, *sinks), addresses, strict=True)), workspace.ptr, handle=_handle(index))
        return results

    return run
