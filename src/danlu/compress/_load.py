"""Brings the state of a compressed model together with the code of the original."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import danlu
from danlu import Tensor, nn
from danlu.ao.quantization import quantize_dynamic
from danlu.compress._examples import checked, copy_of
from danlu.compress._folding import PARTS
from danlu.compress._quantized_model import VERSION_KEY, QuantizedModel, check_version
from danlu.compress._resizing import resize


def load(model: nn.Module, state: Any) -> nn.Module:
    """The quantized or pruned model whose `state_dict` is given, as a dictionary or as a file of `danlu.save`.

    `model` is a float model of the original's architecture. Its weights do not matter, and it is left as it is.
    """
    result = copy_of(checked("load", model))
    state = state if isinstance(state, Mapping) else danlu.load(state)
    if not isinstance(state, Mapping):
        raise TypeError(f"load: expected a state dict, but the file holds a {type(state).__name__}.")
    if is_int8 := VERSION_KEY in state and any(key.startswith("model.") for key in state):
        check_version(state[VERSION_KEY])
    prefix, blanks, weights = "model." if is_int8 else "", {}, {}
    marked = [path for path, _ in result.named_modules() if f"{prefix}{path}{path and '.'}{VERSION_KEY}" in state]
    if dynamic := [path for path in marked if VERSION_KEY not in result.get_submodule(path)._buffers]:
        result = quantize_dynamic(result, dynamic)
    for name, own in result.state_dict(keep_vars=True).items():
        parts = {part: state[key] for part in PARTS if (key := f"{prefix}{name}_{part}") in state} if is_int8 else {}
        if parts and (missing := [part for part in PARTS[:-1] if part not in parts]):
            raise RuntimeError(f"load: the state lacks {prefix}{name}_{missing[0]}.")
        if parts:
            weights[name] = {part: danlu.empty_like(x) for part, x in parts.items()}
        stored = parts.get("codes", state.get(prefix + name))
        if isinstance(stored, Tensor) and stored.shape != own.shape:
            if stored.ndim != own.ndim or any(a > b for a, b in zip(stored.shape, own.shape, strict=True)):
                shapes = f"{tuple(stored.shape)}, which is no part of the model's {tuple(own.shape)}"
                raise RuntimeError(f"load: {name} was saved as {shapes}. Pass the original's architecture.")
            blanks[id(own)] = own.new_empty(stored.shape)
    resize(result, blanks)
    result = QuantizedModel(result, weights) if is_int8 else result
    result.load_state_dict(state)
    return result
