"""Batch normalisation, and the statistics that it shares with instance normalisation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import danlu
from danlu._core.tensor import Tensor
from danlu.nn import functional as F
from danlu.nn.modules._printing import settings
from danlu.nn.modules._weights import blank, reset_to_identity
from danlu.nn.modules.lazy import LazyModuleMixin
from danlu.nn.modules.module import Module
from danlu.nn.parameter import Parameter, UninitializedBuffer, UninitializedParameter, is_lazy

__all__ = [
    "BatchNorm1d", "BatchNorm2d", "BatchNorm3d", "LazyBatchNorm1d", "LazyBatchNorm2d", "LazyBatchNorm3d",
    "SyncBatchNorm",
]  # fmt: skip

_PER_CHANNEL = ("weight", "bias", "running_mean", "running_var")


class _NormBase(Module):
    """A scale and a shift per channel, and running estimates of each channel's mean and variance."""

    _version = 2  # the first had no num_batches_tracked
    _ranks: ClassVar[Sequence[int]]  # the numbers of dimensions that an input may have

    weight: Parameter | None
    bias: Parameter | None
    running_mean: Tensor | None
    running_var: Tensor | None
    num_batches_tracked: Tensor | None

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Any = None,
        dtype: danlu.dtype | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        for name, wanted in (("weight", affine), ("bias", affine and bias)):
            self.register_parameter(name, blank((num_features,), device, dtype) if wanted else None)
        statistics = (
            ("running_mean", danlu.zeros(num_features, device=device, dtype=dtype)),
            ("running_var", danlu.ones(num_features, device=device, dtype=dtype)),
            ("num_batches_tracked", danlu.zeros((), device=device, dtype=danlu.int64)),
        )
        for name, start in statistics:
            self.register_buffer(name, start if track_running_stats else None)
        self.reset_parameters()

    def reset_running_stats(self) -> None:
        """Forget the batches seen so far."""
        for statistic, start in ((self.running_mean, 0), (self.running_var, 1), (self.num_batches_tracked, 0)):
            if statistic is not None and self.track_running_stats and not is_lazy(statistic):
                statistic.fill_(start)

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        reset_to_identity(self.weight, self.bias)

    def _check_input_dim(self, input: Tensor) -> None:
        if input.ndim not in self._ranks:
            raise ValueError(
                f"{self._get_name()}: the input must have {' or '.join(map(str, self._ranks))} dimensions, "
                f"but its shape is {tuple(input.shape)}."
            )

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, local_metadata: dict[str, Any], *args: Any, **kwargs: Any
    ) -> None:
        count = self.num_batches_tracked
        if (local_metadata.get("version") or 1) < 2 and self.track_running_stats and count is not None:
            kept = danlu.zeros((), dtype=danlu.int64, device="cpu") if count.is_meta else count
            state_dict.setdefault(f"{prefix}num_batches_tracked", kept)
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *args, **kwargs)

    def extra_repr(self) -> str:
        text = f"{self.num_features}, {settings(self, 'eps', 'momentum', 'affine')}, bias={self.bias is not None}"
        return f"{text}, {settings(self, 'track_running_stats')}"


class _BatchNorm(_NormBase):
    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        mean, variance, momentum, training = self.running_mean, self.running_var, self.momentum, self.training
        if training and not self.track_running_stats:
            mean = variance = None
        elif training and (count := self.num_batches_tracked) is not None:
            count.add_(1)
            if momentum is None:  # every batch weighs the same
                momentum = 1 / float(count)
        from_batch = training or mean is None
        return self._normalize(input, mean, variance, from_batch, momentum or 0.0)

    def _normalize(
        self, input: Tensor, mean: Tensor | None, variance: Tensor | None, from_batch: bool, momentum: float
    ) -> Tensor:
        return F.batch_norm(input, mean, variance, self.weight, self.bias, from_batch, momentum, self.eps)


class BatchNorm1d(_BatchNorm):
    """Batch normalisation of (N, C) or (N, C, L). See `BatchNorm2d`."""

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """y = (x - mean) / √(variance + eps) · weight + bias, for each channel of (N, C, H, W).

    Training takes the statistics of the batch, and moves the running ones towards them by `momentum` (None averages
    all batches equally). Evaluation takes the running ones.
    """

    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """Batch normalisation of (N, C, D, H, W). See `BatchNorm2d`."""

    _ranks = (5,)


class SyncBatchNorm(_BatchNorm):
    """Batch normalisation of (N, C, ...) over the batches of all ranks in `process_group`, while it trains."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: Any = None,
        device: Any = None,
        dtype: danlu.dtype | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)
        self.process_group = process_group

    def _check_input_dim(self, input: Tensor) -> None:
        if input.ndim < 2:
            raise ValueError(f"SyncBatchNorm: the input must be (N, C, ...), but its shape is {tuple(input.shape)}.")

    def _normalize(
        self, input: Tensor, mean: Tensor | None, variance: Tensor | None, from_batch: bool, momentum: float
    ) -> Tensor:
        from danlu.distributed import _batch_norm, _groups

        group = _groups.membership(self.process_group) if self.training and _groups.is_initialized() else None
        if group is None or group.size() == 1:
            return super()._normalize(input, mean, variance, from_batch, momentum)
        if input.shape[1] != self.num_features:
            raise RuntimeError(f"SyncBatchNorm: the input {tuple(input.shape)} must have {self.num_features} channels.")
        arguments = self.weight, self.bias, (mean, variance), momentum, self.eps, group
        result: Tensor = _batch_norm.SharedBatchNorm.apply(input, *arguments)
        return result

    @classmethod
    def convert_sync_batchnorm(cls, module: Module, process_group: Any = None) -> Module:
        """`module` with each batch norm replaced by a `SyncBatchNorm` that shares its tensors."""
        result = module
        if isinstance(module, _BatchNorm):
            options = module.eps, module.momentum, module.affine, module.track_running_stats
            result = cls(module.num_features, *options, process_group).train(module.training)
            for name in (*_PER_CHANNEL, "num_batches_tracked"):
                setattr(result, name, getattr(module, name))
        for name, child in list(module.named_children()):
            result.add_module(name, cls.convert_sync_batchnorm(child, process_group))
        return result


class _LazyNormBase(LazyModuleMixin, _NormBase):
    def __init__(
        self,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Any = None,
        dtype: danlu.dtype | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(0, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)
        for name in _PER_CHANNEL:
            if (empty := getattr(self, name)) is not None:
                kind = UninitializedParameter if isinstance(empty, Parameter) else UninitializedBuffer
                setattr(self, name, kind(device=device, dtype=dtype))

    def _channels(self, input: Tensor) -> int:
        return input.shape[1]

    def initialize_parameters(self, input: Tensor) -> None:
        self._check_input_dim(input)
        loaded = [
            tensor for name in _PER_CHANNEL if (tensor := getattr(self, name)) is not None and not is_lazy(tensor)
        ]
        self.num_features = len(loaded[0]) if loaded else self._channels(input)
        self._materialize(**dict.fromkeys(_PER_CHANNEL, (self.num_features,)))


class LazyBatchNorm1d(_LazyNormBase, _BatchNorm):
    """A `BatchNorm1d` that takes `num_features` from its first input."""

    cls_to_become, _ranks = BatchNorm1d, BatchNorm1d._ranks


class LazyBatchNorm2d(_LazyNormBase, _BatchNorm):
    """A `BatchNorm2d` that takes `num_features` from its first input."""

    cls_to_become, _ranks = BatchNorm2d, BatchNorm2d._ranks


class LazyBatchNorm3d(_LazyNormBase, _BatchNorm):
    """A `BatchNorm3d` that takes `num_features` from its first input."""

    cls_to_become, _ranks = BatchNorm3d, BatchNorm3d._ranks
