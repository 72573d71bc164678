"""Names in PyTorch's absent packages that libraries do call: advice for a compiler, and simple questions."""

from typing import Any

from danlu import compiler
from danlu._hints import ignore, unchanged
from danlu._ops.conversion import asks_not_to_block, parse_to


def no(*arguments: object) -> bool:
    """The thing asked about does not exist in danlu."""
    return False


def parse_module_to(*args: Any, **kwargs: Any) -> tuple[object, ...]:
    """The (device, dtype, non_blocking, memory_format) of a call of `to`."""
    device, dtype, _, memory_format = parse_to(*args, **kwargs)
    return device, dtype, asks_not_to_block(args, kwargs), memory_format


_FOREIGN_DEVICE = {"is_available": no, "device_count": int, "manual_seed": ignore, "manual_seed_all": ignore}

HINTS: dict[str, dict[str, object]] = {
    "_C": {"_log_api_usage_once": ignore, "_get_tracing_state": ignore, "_is_tracing": no},
    "_C._nn": {"_parse_to": parse_module_to},
    "_dynamo": {
        **{name: getattr(compiler, name) for name in compiler.__all__},
        **dict.fromkeys(["graph_break", "mark_dynamic", "mark_static", "mark_static_address"], ignore),
    },
    "backends.mha": {"get_fastpath_enabled": no, "set_fastpath_enabled": ignore},
    "cuda.nvtx": {"mark": ignore, "range_pop": ignore, "range_push": ignore},
    "fx": {"wrap": unchanged},
    "fx.experimental.symbolic_shapes": dict.fromkeys(
        ["guard_or_false", "guard_or_true", "guard_size_oblivious", "statically_known_true"], bool
    ),
    "mps": _FOREIGN_DEVICE,
    "profiler": {"kineto_available": no},
    "utils._python_dispatch": {"is_traceable_wrapper_subclass": no},
    "xpu": _FOREIGN_DEVICE,
}
