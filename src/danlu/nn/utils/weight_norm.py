"""Weight normalisation by a hook. `parametrizations.weight_norm` is the newer spelling."""

from __future__ import annotations

from typing import Any, TypeVar

from danlu._core.tensor import Tensor
from danlu._ops.renorm import _weight_norm, norm_except_dim
from danlu.nn.modules.module import Module
from danlu.nn.parameter import Parameter
from danlu.nn.utils._norms import shaped_tensor
from danlu.nn.utils._recomputed import refuse_second, take_hook

__all__ = ["WeightNorm", "remove_weight_norm", "weight_norm"]

_M = TypeVar("_M", bound=Module)


class WeightNorm:
    """The pre-hook that computes `name` from `name_g` and `name_v`."""

    def __init__(self, name: str, dim: int | None) -> None:
        self.name, self.dim = name, -1 if dim is None else dim

    @staticmethod
    def apply(module: Module, name: str, dim: int | None) -> WeightNorm:
        refuse_second(module, WeightNorm, name)
        hook, weight = WeightNorm(name, dim), shaped_tensor(module, name).detach()
        module.register_parameter(f"{name}_g", Parameter(norm_except_dim(weight, 2, hook.dim)))
        module.register_parameter(f"{name}_v", Parameter(weight))
        delattr(module, name)
        hook(module, ())
        module.register_forward_pre_hook(hook)
        return hook

    def compute_weight(self, module: Module) -> Tensor:
        return _weight_norm(getattr(module, f"{self.name}_v"), getattr(module, f"{self.name}_g"), self.dim)

    def __call__(self, module: Module, inputs: Any) -> None:
        setattr(module, self.name, self.compute_weight(module))

    def remove(self, module: Module) -> None:
        setattr(module, self.name, Parameter(self.compute_weight(module)))
        for part in "gv":
            delattr(module, f"{self.name}_{part}")


def weight_norm(module: _M, name: str = "weight", dim: int | None = 0) -> _M:
    """Train the parameter as g · v / |v|, with one norm g for each slice along `dim`, or one in all for None."""
    WeightNorm.apply(module, name, dim)
    return module


def remove_weight_norm(module: _M, name: str = "weight") -> _M:
    """Make the weight an ordinary parameter again, with its present value."""
    take_hook(module, WeightNorm, name).remove(module)
    return module
