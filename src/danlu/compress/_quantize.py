"""Calibrated int8."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from danlu import Tensor, nn
from danlu._ops.int8_weights import rounded
from danlu.compress._calibration import Calibration, Use
from danlu.compress._examples import (
    REPORTED_BATCHES,
    batches_for,
    checked,
    copy_of,
    require_float32_on_cpu,
    run,
    skipped,
)
from danlu.compress._quantized_model import QuantizedModel
from danlu.compress._report import compare
from danlu.compress._stages import intercepting


def quantize(model: nn.Module, batches: Any, *, skip: str | Sequence[str] = ()) -> QuantizedModel:
    """An int8 copy of `model`, calibrated on `batches`: a loader, a list of batches or one tensor.

    Weights get a scale for each output channel. `skip` names modules or weights that stay in float32.
    """
    model = checked("quantize", model)
    if any(isinstance(module, QuantizedModel) for module in model.modules()):
        raise ValueError("quantize: this model is int8 already.")
    result = copy_of(model).eval()
    weights = _candidates(result, skip)
    calibration, kept = Calibration(weights.items()), list[Any]()
    for batch in batches_for("quantize", model, batches):
        with intercepting(calibration):
            run(result, batch)
        kept += [batch][: REPORTED_BATCHES - len(kept)]
    uses = {name: calibration.uses[x._storage] for name, x in weights.items() if x._storage in calibration.uses}
    if not uses:
        raise ValueError("quantize: the batches met no convolution and no linear layer with a weight of its own.")
    quantized = QuantizedModel(result, {name: _parts(name, weights[name], use) for name, use in uses.items()})
    quantized.compression_report = compare(model, quantized, kept)
    return quantized


def _candidates(model: nn.Module, skip: str | Sequence[str]) -> dict[str, Tensor]:
    spared = skipped("quantize", model, skip)
    floats = [(name, x) for name, x in model.named_parameters() if x.is_floating_point() and id(x) not in spared]
    weights: dict[str, Tensor] = {name: x for name, x in floats if x.ndim > 1 and x.numel()}
    for name, weight in weights.items():
        require_float32_on_cpu("quantize", name, weight)
    return weights


def _parts(name: str, weight: Tensor, use: Use) -> dict[str, Tensor]:
    turned = use.outputs_last
    weight = weight.detach().t() if turned else weight.detach()
    codes, scale = rounded(weight, f"quantize: {name}", use.sliding)
    shift = use.mean_response(weight - codes * scale)  # what rounding takes from the output, on average
    codes, scale = (x.t().contiguous() if turned else x for x in (codes, scale))
    parts = {"codes": codes, "scale": scale, "shift": shift, "input_grid": use.inputs.grid()}
    return parts if use.terms is None else parts | {"term_grid": use.terms.grid()}
