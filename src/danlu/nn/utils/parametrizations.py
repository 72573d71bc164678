"""Ready-made parametrizations: orthogonal matrices, weight norm and spectral norm."""

from __future__ import annotations

from typing import Any, TypeVar

import danlu
from danlu import linalg
from danlu._core.tensor import Tensor
from danlu._ops.renorm import _weight_norm, norm_except_dim
from danlu.nn import functional as F
from danlu.nn.modules.module import Module
from danlu.nn.utils import _norms
from danlu.nn.utils.parametrize import register_parametrization

__all__ = ["orthogonal", "spectral_norm", "weight_norm"]

_M = TypeVar("_M", bound=Module)
_MAPS = ("matrix_exp", "cayley", "householder")
_WARM_UP_ITERATIONS = 15


def _identity(size: int, like: Tensor) -> Tensor:
    return danlu.eye(size, dtype=like.dtype, device=like.device)


def _orthonormalised(tall: Tensor) -> Tensor:
    """The Q of a QR factorisation whose R has a positive diagonal."""
    factors: tuple[Tensor, Tensor] = linalg.qr(tall)
    q, r = factors
    return q * r.diagonal(0, -2, -1).sgn().unsqueeze(-2)


def _has_orthonormal_columns(tall: Tensor) -> bool:
    tolerance = 10 * tall.shape[-2] * danlu.finfo(tall.dtype).eps
    return danlu.allclose(tall.mH @ tall, _identity(tall.shape[-1], tall), atol=tolerance)


class _Orthogonal(Module):
    """Maps the lower triangle of a tall matrix to orthonormal columns; a wide matrix is transposed there and back.

    With a trivialization the result is multiplied by the orthogonal matrix `base`, so training starts where the map is
    best conditioned.
    """

    base: Tensor | None

    def __init__(self, weight: Tensor, orthogonal_map: str, *, use_trivialization: bool = True) -> None:
        super().__init__()
        if orthogonal_map == "householder" and weight.is_complex():
            raise ValueError("orthogonal: the householder map cannot make complex matrices. Use 'matrix_exp'.")
        self.shape, self.orthogonal_map = weight.shape, orthogonal_map
        if use_trivialization:
            self.register_buffer("base", None)

    def _turned(self, matrix: Tensor) -> Tensor:
        return matrix.mT if self.shape[-2] < self.shape[-1] else matrix

    def forward(self, X: Tensor) -> Tensor:
        tall = self._turned(X)
        q = self._from_reflections(tall) if self.orthogonal_map == "householder" else self._from_skew(tall)
        base = self._buffers.get("base")
        return self._turned(q if base is None else base @ q)

    def _from_reflections(self, tall: Tensor) -> Tensor:
        vectors = tall.tril(-1)
        q = linalg.householder_product(vectors, 2 / (1 + vectors.square().sum(-2)))
        return q * tall.diagonal(0, -2, -1).int().unsqueeze(-2)  # the diagonal holds signs, and is not trained

    def _from_skew(self, tall: Tensor) -> Tensor:
        rows, columns = tall.shape[-2:]
        lower = F.pad(tall.tril(), (0, rows - columns))
        skew = lower - lower.mH
        if self.orthogonal_map == "matrix_exp":
            return linalg.matrix_exp(skew)[..., :columns]
        identity = _identity(rows, skew)
        return linalg.solve(identity - skew / 2, identity + skew / 2)[..., :columns]

    def right_inverse(self, Q: Tensor) -> Tensor:
        if Q.shape != self.shape:
            raise ValueError(f"orthogonal: the matrix must stay {tuple(self.shape)}, but {tuple(Q.shape)} was given.")
        tall = self._turned(Q)
        if "base" not in self._buffers:
            return self._turned(self._reflections_of(tall))
        rows, columns = tall.shape[-2:]
        if rows > columns:
            filling = danlu.randn(*tall.shape[:-1], rows - columns, dtype=Q.dtype, device=Q.device)
            self.base = _orthonormalised(danlu.cat([tall, filling], -1))
        else:
            self.base = tall.clone() if _has_orthonormal_columns(tall) else _orthonormalised(tall)
        start = danlu.zeros_like(Q)
        start.diagonal(0, -2, -1).fill_(-1)  # every map takes this to the identity
        return start

    def _reflections_of(self, tall: Tensor) -> Tensor:
        if self.orthogonal_map != "householder":
            raise NotImplementedError(f"orthogonal: {self.orthogonal_map} can be assigned only with a trivialization.")
        factors: tuple[Tensor, Tensor] = danlu.geqrf(tall)
        vectors, scales = factors
        diagonal = vectors.diagonal(0, -2, -1)
        # Where the factorisation needed no reflection, `_from_reflections` still makes one.
        diagonal.copy_(danlu.where(scales == 0, -diagonal.sign(), diagonal.sign()))
        return vectors


def orthogonal(
    module: _M, name: str = "weight", orthogonal_map: str | None = None, *, use_trivialization: bool = True
) -> _M:
    """Keep the rows or columns of a matrix, whichever are fewer, orthonormal.

    The map is "matrix_exp" (the default for square or complex matrices), "cayley" or "householder" (for the rest).
    """
    weight = _norms.shaped_tensor(module, name)
    if weight.ndim < 2:
        raise ValueError(f"orthogonal: needs a matrix or a batch of them, but {name} is {tuple(weight.shape)}.")
    if orthogonal_map is None:
        orthogonal_map = "householder" if weight.shape[-2] != weight.shape[-1] and not weight.is_complex() else _MAPS[0]
    if orthogonal_map not in _MAPS:
        raise ValueError(f"orthogonal: orthogonal_map must be one of {_MAPS}, but is {orthogonal_map!r}.")
    function = _Orthogonal(weight, orthogonal_map, use_trivialization=use_trivialization)
    return register_parametrization(module, name, function, unsafe=True)


class _WeightNorm(Module):
    def __init__(self, dim: int | None = 0) -> None:
        super().__init__()
        self.dim = -1 if dim is None else dim

    def forward(self, weight_g: Tensor, weight_v: Tensor) -> Tensor:
        return _weight_norm(weight_v, weight_g, self.dim)

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return norm_except_dim(weight, 2, self.dim), weight


def weight_norm(module: _M, name: str = "weight", dim: int | None = 0) -> _M:
    """Train the tensor as g · v / |v|, with one norm g for each slice along `dim`, or one in all for None.

    The module also loads what the older `nn.utils.weight_norm` saved.
    """

    def rename_older_keys(state: dict[str, Any], prefix: str, *_: Any) -> None:
        for number, part in enumerate("gv"):
            if (older := f"{prefix}{name}_{part}") in state:
                state[f"{prefix}parametrizations.{name}.original{number}"] = state.pop(older)

    register_parametrization(module, name, _WeightNorm(dim), unsafe=True)
    module._register_load_state_dict_pre_hook(rename_older_keys)
    return module


class _SpectralNorm(Module):
    def __init__(self, weight: Tensor, n_power_iterations: int = 1, dim: int = 0, eps: float = 1e-12) -> None:
        super().__init__()
        _norms.check_iterations(n_power_iterations)
        if not -weight.ndim <= dim < weight.ndim:
            raise IndexError(f"spectral_norm: a tensor of shape {tuple(weight.shape)} has no dimension {dim}.")
        self.n_power_iterations, self.dim, self.eps = n_power_iterations, dim % weight.ndim, eps
        if weight.ndim > 1:
            matrix = _norms.as_matrix(weight, self.dim)
            for name, vector in zip(("_u", "_v"), _norms.random_singular_vectors(matrix, eps), strict=True):
                self.register_buffer(name, vector)
            _norms.power_method(matrix, self._u, self._v, _WARM_UP_ITERATIONS, eps)

    def forward(self, weight: Tensor) -> Tensor:
        if weight.ndim == 1:
            return F.normalize(weight, dim=0, eps=self.eps)
        matrix = _norms.as_matrix(weight, self.dim)
        _norms.power_method(matrix, self._u, self._v, self.n_power_iterations if self.training else 0, self.eps)
        return weight / _norms.largest_singular_value(matrix, self._u, self._v)

    def right_inverse(self, value: Tensor) -> Tensor:
        return value


def spectral_norm(
    module: _M, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> _M:
    """Divide the tensor by its largest singular value, as a matrix whose rows run along `dim`.

    Each read in training refines the estimate by `n_power_iterations` steps of the power method.
    """
    rows = _norms.output_dim(module) if dim is None else dim
    function = _SpectralNorm(_norms.shaped_tensor(module, name), n_power_iterations, rows, eps)
    return register_parametrization(module, name, function)
