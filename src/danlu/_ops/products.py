"""Products of vectors and matrices."""

from __future__ import annotations

import math

from danlu._core import dtypes, geometry
from danlu._core.arrays import Array, ArrayModule
from danlu._core.dispatch import bind
from danlu._core.primitive import INTEGRAL, NUMERIC, Call, Primitive, require
from danlu._core.primitives import cast
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor
from danlu._ops.arithmetic import add, mul
from danlu._ops.operands import conjugate
from danlu._ops.registry import DANLU, FUNCTIONAL, LINALG, METHOD, Number, operator, python_operator
from danlu._ops.selection import where
from danlu._ops.view_primitives import Squeeze, Unsqueeze
from danlu._ops.views import reshape, squeeze, transpose, unsqueeze


def require_one_dtype(**operands: Spec | None) -> None:
    """Products never promote: all operands are tensors of one numeric dtype."""
    present = [(name, spec) for name, spec in operands.items() if spec is not None]
    first_name, first = present[0]
    for name, spec in present:
        if spec.is_number:
            raise TypeError(f"the {name} must be a tensor, not a number.")
        if spec.dtype is not first.dtype:
            raise RuntimeError(
                f"the {first_name} is {first.dtype}, but the {name} is {spec.dtype}. "
                "They must have the same dtype: convert one with .to(dtype)."
            )
    require(first.dtype, NUMERIC)


class Matmul(Primitive):
    """y[..., i, j] = sum over k of a[..., i, k] b[..., k, j]. Batches broadcast; beside one matrix, a may be a row."""

    node_name = "MmBackward0"

    def infer(self, a: Spec, b: Spec) -> Spec:
        require_one_dtype(input=a, other=b)
        if a.shape[-1] != b.shape[-2]:
            raise RuntimeError(
                f"the shapes {a.shape} and {b.shape} cannot be multiplied: "
                f"the first has {a.shape[-1]} columns, but the second has {b.shape[-2]} rows."
            )
        return a.like((*geometry.broadcast(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], b.shape[-1]))

    def compute(self, xp: ArrayModule, a: Array, b: Array) -> Array:
        return xp.matmul(a, b)

    def flops(self, call: Call) -> int:
        return int(2 * call.outputs[0].numel * call.inputs[0].shape[-1])

    def gradient_a(self, g: Tensor, b: Tensor) -> Tensor:
        return _times(g, transpose(conjugate(b), -1, -2))

    def gradient_b(self, g: Tensor, a: Tensor, b_spec: Spec) -> Tensor:
        if b_spec.ndim > 2:
            return _times(transpose(conjugate(a), -1, -2), g)
        if b_spec.strides[0] < b_spec.strides[1]:  # b is a transposed weight, whose gradient should be contiguous
            return transpose(_outer_sum(g, conjugate(a)), 0, 1)
        return _outer_sum(conjugate(a), g)


class Linear(Primitive):
    """y[..., j] = sum over k of x[..., k] weight[j, k] + bias[j]."""

    node_name = "AddmmBackward0"

    def infer(self, x: Spec, weight: Spec, bias: Spec | None) -> Spec:
        require_one_dtype(input=x, weight=weight, bias=bias)
        if x.ndim == 0:
            raise RuntimeError("the input needs at least one dimension, but is a scalar.")
        outputs, features = weight.shape
        if x.shape[-1] != features:
            raise RuntimeError(
                f"the input {x.shape} has {x.shape[-1]} features, but the weight {weight.shape} takes {features}. "
                f"Set in_features={x.shape[-1]}, or use nn.LazyLinear({outputs})."
            )
        return x.like((*x.shape[:-1], outputs))

    def compute(self, xp: ArrayModule, x: Array, weight: Array, bias: Array | None) -> Array:
        y = xp.matmul(x, weight.T)
        return y if bias is None else y + bias

    def flops(self, call: Call) -> int:
        return int(2 * call.outputs[0].numel * call.inputs[0].shape[-1])

    def gradient_x(self, g: Tensor, weight: Tensor) -> Tensor:
        return _times(g, conjugate(weight))

    def gradient_weight(self, g: Tensor, x: Tensor) -> Tensor:
        return _outer_sum(g, conjugate(x))

    def gradient_bias(self, g: Tensor) -> Tensor:
        return g


class OuterSum(Primitive):
    """y[i, j] = sum over all leading positions of a[..., i] b[..., j]: the gradient of a weight."""

    node_name = "MmBackward0"

    def infer(self, a: Spec, b: Spec) -> Spec:
        return a.like((a.shape[-1], b.shape[-1]))

    def compute(self, xp: ArrayModule, a: Array, b: Array) -> Array:
        rows = math.prod(a.shape[:-1])
        return xp.matmul(a.reshape(rows, a.shape[-1]).T, b.reshape(rows, b.shape[-1]))

    def flops(self, call: Call) -> int:
        return int(2 * call.inputs[0].numel * call.inputs[1].shape[-1])

    def gradient_a(self, g: Tensor, b: Tensor) -> Tensor:
        return linear(conjugate(b), g)

    def gradient_b(self, g: Tensor, a: Tensor) -> Tensor:
        return _times(conjugate(a), g)


def _times(a: Tensor, b: Tensor) -> Tensor:
    return bind(Matmul, (a, b))


def _outer_sum(a: Tensor, b: Tensor) -> Tensor:
    return bind(OuterSum, (a, b))


def _require_ranks(expected: str, *operands: tuple[Tensor, int]) -> None:
    for x, rank in operands:
        if x.ndim != rank:
            shapes = " and ".join(str(tuple(x.shape)) for x, _ in operands)
            raise RuntimeError(f"expected {expected}, but the shapes are {shapes}.")


@operator(DANLU | METHOD | LINALG)
def matmul(input: Tensor, other: Tensor) -> Tensor:
    """The matrix product over the last two dimensions; the others broadcast. A vector is a row on the left and a
    column on the right, and that dimension is dropped from the result."""
    left, right = input.ndim, other.ndim
    if left == 0 or right == 0:
        raise RuntimeError(
            f"both operands need a dimension, but the shapes are {tuple(input.shape)} and {tuple(other.shape)}. "
            "Use * to scale."
        )
    if right == 1:
        if input.shape[-1] != other.shape[0]:
            raise RuntimeError(
                f"the shapes {tuple(input.shape)} and {tuple(other.shape)} cannot be multiplied: "
                f"their last sizes, {input.shape[-1]} and {other.shape[0]}, differ."
            )
        return squeeze(_times(input, unsqueeze(other, 1)), -1)
    if left == 1 and right > 2:
        return squeeze(_times(unsqueeze(input, 0), other), -2)
    return _times(input, other)


python_operator("matmul", matmul, inplace=False)


@operator()
def mm(input: Tensor, mat2: Tensor) -> Tensor:
    """The product of two matrices: (m, k) and (k, n) give (m, n)."""
    _require_ranks("two matrices", (input, 2), (mat2, 2))
    return _times(input, mat2)


@operator()
def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    """The products of two batches of matrices: (b, m, k) and (b, k, n) give (b, m, n)."""
    _require_ranks("two batches of matrices", (input, 3), (mat2, 3))
    if input.shape[0] != mat2.shape[0]:
        raise RuntimeError(
            f"the batches {tuple(input.shape)} and {tuple(mat2.shape)} differ in length. Use matmul to broadcast."
        )
    return _times(input, mat2)


@operator()
def mv(input: Tensor, vec: Tensor) -> Tensor:
    """The product of a matrix (m, k) and a vector (k,)."""
    _require_ranks("a matrix and a vector", (input, 2), (vec, 1))
    return matmul(input, vec)


@operator()
def dot(input: Tensor, tensor: Tensor) -> Tensor:
    """The sum of the products of two vectors' elements."""
    if input._spec is tensor._spec and input._spec.ndim == 1:
        return bind(Squeeze, (_times(input, bind(Unsqueeze, (tensor,), (1,))),), ((0,),))
    _require_ranks("two vectors", (input, 1), (tensor, 1))
    return matmul(input, tensor)


@operator()
def vdot(input: Tensor, other: Tensor) -> Tensor:
    """`dot` with the first vector conjugated."""
    return dot(conjugate(input), other)


@operator()
def inner(input: Tensor, other: Tensor) -> Tensor:
    """The dot products along the last dimensions: (*a, k) and (*b, k) give (*a, *b). A scalar multiplies."""
    if input.ndim == 0 or other.ndim == 0:
        return mul(input, other)
    if input.shape[-1] != other.shape[-1]:
        raise RuntimeError(f"the last sizes of the shapes {tuple(input.shape)} and {tuple(other.shape)} differ.")
    rows = reshape(other, math.prod(other.shape[:-1]), other.shape[-1])
    return reshape(_times(input, transpose(rows, 0, 1)), (*input.shape[:-1], *other.shape[:-1]))


@operator(aliases=["ger"])
def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """y[i, j] = input[i] vec2[j]."""
    _require_ranks("two vectors", (input, 1), (vec2, 1))
    return mul(unsqueeze(input, 1), vec2)


def _require_addend(addend: Tensor, product: Tensor) -> None:
    if not geometry.expands_to(addend.shape, product.shape):
        raise RuntimeError(
            f"the shape {tuple(addend.shape)} does not broadcast to that of the product, {tuple(product.shape)}."
        )


def _combined(addend: Tensor, product: Tensor, beta: Number, alpha: Number) -> Tensor:
    """beta addend + alpha product. If beta is zero, not even a NaN in the addend counts."""
    _require_addend(addend, product)
    if beta == 0:
        return where(addend.new_zeros((), dtype=dtypes.bool), addend, product if alpha == 1 else mul(product, alpha))
    return add(addend if beta == 1 else mul(addend, beta), product, alpha=alpha)


def add_product(addend: Tensor, product: Tensor, beta: Number, alpha: Number) -> Tensor:
    require_one_dtype(input=addend._spec, product=product._spec)
    if not product.dtype.is_complex and (isinstance(beta, complex) or isinstance(alpha, complex)):
        raise RuntimeError(f"beta and alpha must be real for {product.dtype} tensors, but are {beta} and {alpha}.")
    if product.dtype._category in INTEGRAL:
        beta, alpha = int(beta.real), int(alpha.real)
    return _combined(addend, product, beta, alpha)


@operator(inplace=True)
def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    """beta input + alpha (mat1 @ mat2)."""
    is_layer = mat1.ndim == mat2.ndim == 2 and input.shape == mat2.shape[1:] and mat1.shape[1] == mat2.shape[0]
    if is_layer and beta == 1 and alpha == 1:
        return linear(mat1, transpose(mat2, 0, 1), input)
    return add_product(input, mm(mat1, mat2), beta, alpha)


@operator(inplace=DANLU | METHOD)
def addmv(input: Tensor, mat: Tensor, vec: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    """beta input + alpha (mat @ vec)."""
    return add_product(input, mv(mat, vec), beta, alpha)


@operator(inplace=True)
def baddbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    """beta input + alpha bmm(batch1, batch2)."""
    return add_product(input, bmm(batch1, batch2), beta, alpha)


@operator(inplace=True)
def addbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    """beta input + alpha times the sum over the batch of bmm(batch1, batch2)."""
    _require_ranks("two batches of matrices", (batch1, 3), (batch2, 3))
    if batch1.shape[::2] != batch2.shape[:2]:
        raise RuntimeError(
            f"expected the shapes (b, m, k) and (b, k, n), but got {tuple(batch1.shape)} and {tuple(batch2.shape)}."
        )
    require_one_dtype(batch1=batch1._spec, batch2=batch2._spec)
    return add_product(input, _outer_sum(transpose(batch1, 1, 2), batch2), beta, alpha)


@operator(inplace=True)
def addr(input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    """beta input + alpha outer(vec1, vec2)."""
    product = outer(vec1, vec2)
    common = dtypes.promote_types(input.dtype, product.dtype)
    for name, factor in (("beta", beta), ("alpha", alpha)):
        fractional = isinstance(factor, float) and common._category in INTEGRAL
        if fractional or (isinstance(factor, bool) and common is not dtypes.bool):
            raise RuntimeError(f"{name} is the {type(factor).__name__} {factor}, which does not suit {common} tensors.")
    if common is dtypes.bool:
        beta, alpha = bool(beta), bool(alpha)
    return _combined(cast(input, common), cast(product, common), beta, alpha)


@operator(FUNCTIONAL)
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """input @ weight.T + bias: (..., in) with the weight (out, in) gives (..., out)."""
    shape = weight._spec.shape
    if len(shape) == 2 and (bias is None or bias._spec.shape == shape[:1]):
        return bind(Linear, (input, weight, bias))
    if len(shape) not in (1, 2):
        raise RuntimeError(f"the weight must be (out_features, in_features) or a vector, but its shape is {shape}.")
    product = linear(input, weight) if len(shape) == 2 else matmul(input, weight)
    if bias is None:
        return product
    require_one_dtype(weight=weight._spec, bias=bias._spec)
    return add_product(cast(bias, product.dtype), product, 1, 1)  # autocast may have narrowed the product


@operator(DANLU | FUNCTIONAL)
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """y[..., o] = sum over i and j of input1[..., i] weight[o, i, j] input2[..., j] + bias[o]."""
    batch = input1.shape[:-1]
    if weight.ndim != 3 or input2.shape[:-1] != batch or input1.shape[-1:] + input2.shape[-1:] != weight.shape[1:]:
        raise RuntimeError(
            "expected inputs (..., in1) and (..., in2) with the same leading sizes, and a weight (out, in1, in2), "
            f"but the shapes are {tuple(input1.shape)}, {tuple(input2.shape)} and {tuple(weight.shape)}."
        )
    outputs, first, second = weight.shape
    if bias is not None and bias.shape != (outputs,):
        raise RuntimeError(f"the weight makes {outputs} features, but the bias has the shape {tuple(bias.shape)}.")
    halfway = reshape(linear(input2, reshape(weight, outputs * first, second)), *batch, outputs, first)
    product = squeeze(_times(halfway, unsqueeze(input1, -1)), -1)
    return product if bias is None else add_product(bias, product, 1, 1)
