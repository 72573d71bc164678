"""int8 for linear and recurrent layers, with no calibration."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Collection, Mapping
from typing import Any, TypeVar

from danlu import nn
from danlu.ao.nn.quantized import dynamic

__all__ = ["default_dynamic_qconfig", "per_channel_dynamic_qconfig", "quantize_dynamic"]

_M = TypeVar("_M", bound=nn.Module)
_LAYERS: dict[type, Any] = {getattr(nn, name): getattr(dynamic, name) for name in dynamic.__all__}


class _Choice:
    """Names the one scheme that there is. It is no dtype of a tensor."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return f"torch.{self._name}"

    def __reduce__(self) -> str:
        return self._name.rpartition(".")[2]


qint8 = _Choice("qint8")
default_dynamic_qconfig = per_channel_dynamic_qconfig = _Choice("ao.quantization.default_dynamic_qconfig")


def quantize_dynamic(
    model: _M,
    qconfig_spec: Collection[type | str] | Mapping[type | str, Any] | None = None,
    dtype: Any = qint8,
    mapping: Mapping[type, Any] | None = None,
    inplace: bool = False,
) -> _M:
    """`model` in evaluation mode, with int8 layers in place of its linear and recurrent ones.

    `qconfig_spec` chooses layers by their types, or by the names or types of modules that hold them; as a dictionary,
    it leaves those with None alone. `mapping` gives, for a float layer's type, a class with `from_float`.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"quantize_dynamic: model must be a Module, but is a {type(model).__name__}.")
    if dtype is not qint8:
        raise NotImplementedError(f"quantize_dynamic: the only dtype is torch.qint8, not {dtype}.")
    layers = _LAYERS if mapping is None else mapping
    chosen = _chosen(model, set(layers) if qconfig_spec is None else qconfig_spec)
    made = {
        module: layers[type(module)].from_float(module)
        for path, module in model.named_modules()
        if type(module) in layers and _is_chosen(model, path, chosen)
    }
    if not made:
        warnings.warn(
            "quantize_dynamic: the model has none of the chosen layers, so it stays in float32. "
            "danlu.compress.quantize also finds products outside such layers, as in an imported model.",
            stacklevel=2,
        )
    if not inplace:
        model = copy.deepcopy(model, {id(old): new for old, new in made.items()})
    elif model in made:
        raise ValueError("quantize_dynamic: a single layer cannot be replaced in place. Use the result instead.")
    else:
        for parent in list(model.modules()):
            for name, child in list(parent._modules.items()):
                if child in made:
                    setattr(parent, name, made[child])
    vars(model).pop("compression_report", None)  # of an earlier step
    return model.eval()


def _chosen(model: nn.Module, spec: Any) -> dict[type | str, bool]:
    configs = spec if isinstance(spec, Mapping) else dict.fromkeys(spec, default_dynamic_qconfig)
    paths = dict(model.named_modules(remove_duplicate=False))
    for key, config in configs.items():
        if config not in (None, default_dynamic_qconfig):
            raise NotImplementedError(f"quantize_dynamic: {key} can have default_dynamic_qconfig or None only.")
        if not isinstance(key, type) and key not in paths:
            raise ValueError(f"quantize_dynamic: qconfig_spec names {key!r}, but the model has no such module.")
    return {key: config is not None for key, config in configs.items()}


def _is_chosen(model: nn.Module, path: str, chosen: Mapping[type | str, bool]) -> bool:
    """The innermost module that is mentioned decides, and its name counts before its type."""
    while True:
        for key in (path, type(model.get_submodule(path))):
            if key in chosen:
                return chosen[key]
        if not path:
            return False
        path = path.rpartition(".")[0]
