"""The mathematics of weight norm and spectral norm, which both of their spellings share."""

from __future__ import annotations

import danlu
from danlu._core.tensor import Tensor
from danlu.nn import functional as F
from danlu.nn.modules.conv import _ConvTransposeNd
from danlu.nn.modules.module import Module
from danlu.nn.parameter import is_lazy


def shaped_tensor(module: Module, name: str) -> Tensor:
    """The tensor that is about to be reparametrised."""
    tensor = getattr(module, name, None)
    if not isinstance(tensor, Tensor):
        raise ValueError(f"{module._get_name()} has no parameter or buffer {name!r}.")
    if is_lazy(tensor):
        raise ValueError(f"{module._get_name()}.{name} has no shape yet. Run the module on one batch first.")
    return tensor


def output_dim(module: Module) -> int:
    """The dimension of the module's weight that counts its outputs."""
    return 1 if isinstance(module, _ConvTransposeNd) else 0


def as_matrix(weight: Tensor, dim: int) -> Tensor:
    return weight.movedim(dim, 0).reshape(weight.shape[dim], -1)


def check_iterations(count: int) -> None:
    if count < 1:
        raise ValueError(f"spectral_norm: n_power_iterations must be positive, but is {count}.")


def random_singular_vectors(matrix: Tensor, eps: float) -> list[Tensor]:
    """Unit vectors u and v from which the power method starts."""
    with danlu.no_grad():
        return [F.normalize(matrix.new_empty(size).normal_(), dim=0, eps=eps) for size in matrix.shape]


def power_method(matrix: Tensor, left: Tensor, right: Tensor, count: int, eps: float) -> None:
    """Move both towards the first singular vectors, in place: `left` from `right`, then `right` from `left`."""
    with danlu.no_grad():
        for _ in range(count):
            left.copy_(F.normalize(matrix @ right, dim=0, eps=eps))
            right.copy_(F.normalize(left @ matrix, dim=0, eps=eps))


def largest_singular_value(matrix: Tensor, u: Tensor, v: Tensor) -> Tensor:
    # Copies, since a second forward before backward, as a GAN makes, writes to u and v again.
    return danlu.vdot(u.clone(), matrix @ v.clone())
