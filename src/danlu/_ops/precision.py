"""The public functions that autocast treats as a whole.

Autocast narrows the inputs of products and convolutions primitive by primitive. That is not enough for a function that
is composed of several, or that checks its dtypes first. Those listed here have all of their floating-point arguments
cast, and then run with autocast off.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum, auto
from functools import wraps
from typing import Any

from danlu._core.modes import Interceptor, local


class Precision(Enum):
    NARROW = auto()  # autocast's 16-bit type
    SINGLE = auto()  # float32
    WIDEST = auto()  # the type to which the arguments promote
    GIVEN = auto()  # no cast


_NAMES = {
    Precision.NARROW: "addmm addbmm baddbmm prelu vecdot",
    Precision.SINGLE: """
        binary_cross_entropy binary_cross_entropy_with_logits cosine_embedding_loss cross_entropy ctc_loss
        hinge_embedding_loss huber_loss kl_div l1_loss margin_ranking_loss mse_loss multi_margin_loss
        multilabel_margin_loss nll_loss poisson_nll_loss smooth_l1_loss soft_margin_loss triplet_margin_loss
        adaptive_avg_pool3d adaptive_max_pool3d avg_pool3d max_pool3d grid_sample
        cdist nanquantile polar prod quantile trace view_as_complex
        fft fft2 fftn hfft ifft ifft2 ifftn ihfft irfft irfft2 irfftn rfft rfft2 rfftn stft
        cholesky cholesky_ex cholesky_inverse cholesky_solve cond det eig eigh eigvals eigvalsh householder_product inv
        inv_ex inverse logdet lstsq lu_solve matrix_exp matrix_rank pinv pinverse qr slogdet solve solve_ex
        solve_triangular svd svdvals tensorinv tensorsolve triangular_solve
    """,
    Precision.WIDEST: "addmv bilinear dot index_copy mv vdot",
    Precision.GIVEN: "addmm_ addbmm_ addmv_ baddbmm_",
}
PRECISIONS = {name: precision for precision, names in _NAMES.items() for name in names.split()}


def following_autocast(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    """`function` itself, unless `name` is listed: then an interceptor that has a `whole_call` gets to make the call."""
    if (precision := PRECISIONS.get(name)) is None:
        return function

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not local.mode.interceptors:
            return function(*args, **kwargs)
        return call_as_whole(precision, function, args, kwargs)

    return call


def call_as_whole(precision: Precision, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """`function` of these arguments, which autocast casts to `precision` if it is on."""
    for stage in local.mode.interceptors:
        if (whole_call := getattr(stage, "whole_call", None)) is not None:
            return whole_call(precision, function, args, kwargs)
    return function(*args, **kwargs)


def without_autocast() -> tuple[Interceptor, ...]:
    """This thread's other interceptors."""
    return tuple(stage for stage in local.mode.interceptors if not hasattr(stage, "whole_call"))
