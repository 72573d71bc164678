"""Summaries that other libraries build for themselves."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from danlu import Tensor
from danlu.utils.tensorboard._events import library

__all__ = ["hparams"]


def hparams(
    hparam_dict: Mapping[str, Any],
    metric_dict: Mapping[str, Any],
    hparam_domain_discrete: Mapping[str, Sequence[Any]] | None = None,
) -> tuple[Any, Any, Any]:
    """The three summaries of a trial: the experiment, its start and its end. A domain lists a setting's values."""
    settings = {name: x.item() if isinstance(x, (Tensor, np.generic)) else x for name, x in hparam_dict.items()}
    for name, value in settings.items():
        if not isinstance(value, (bool, int, float, str, type(None))):
            raise ValueError(f"hparams: {name!r} must be a number, a string or a tensor, not a {type(value).__name__}.")
    experiment, start, end = library("summary").hparams(settings, metric_dict)
    plugin = experiment.value[0].metadata.plugin_data
    content = library("proto.plugin_hparams_pb2").HParamsPluginData.FromString(plugin.content)
    for setting in content.experiment.hparam_infos:
        if domain := (hparam_domain_discrete or {}).get(setting.name):
            setting.domain_discrete.extend(domain)
    plugin.content = content.SerializeToString()
    return experiment, start, end
