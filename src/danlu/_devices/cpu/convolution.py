"""Convolutions on the native kernels: the layouts and dtypes in which each method reads and writes."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import replace

from danlu._core import dtypes
from danlu._core.geometry import Shape
from danlu._core.primitive import Call
from danlu._core.spec import Spec
from danlu._devices.cpu.backend import Step, rule
from danlu._devices.cpu.channel_layout import kernel_dtype
from danlu._devices.cpu.convolution_methods import FEW_CHANNELS, MOST_PHASES, Problem, choose_method
from danlu._devices.cpu.packed_weights import with_packed_weight
from danlu._devices.cpu.products import in_dtype
from danlu._native import convolution as native
from danlu._native.convolution import Method, Role
from danlu._native.products import MatrixProduct
from danlu._ops.convolution import Convolution, ConvolutionTranspose, ConvolutionWeight

_ROLES = {Convolution: Role.OUTPUT, ConvolutionTranspose: Role.INPUT, ConvolutionWeight: Role.WEIGHT}


def _read_as(spec: Spec, problem: Problem, method: Method) -> Spec:
    """The spec in which a method reads these images."""
    if method is Method.SCATTER:
        dense = spec.like(dtype=problem.dtype)
        return dense if spec.is_contiguous else dense.channels_last()
    if method is Method.PLANES:
        return spec.like(dtype=dtypes.float32)
    few = spec is problem.source and method is Method.DIRECT and spec.shape[1] <= FEW_CHANNELS // 2
    if spec.dtype is problem.dtype and (method is Method.PLANAR or few or spec.strides[1] == 1):
        return spec
    converted = spec.like(dtype=problem.dtype)
    return converted if method is Method.PLANAR else converted.channels_last()


def _source_of(problem: Problem, method: Method) -> Spec:
    """The spec in which a method reads the source. The direct method reads each pixel once for every tap, so bfloat16
    that it cannot multiply where it lies is widened once, beforehand."""
    spec = _read_as(problem.source, problem, method)
    if problem.dtype is not dtypes.bfloat16 or method is not Method.DIRECT:
        return spec
    channels, dense = spec.shape[1] // problem.sliding.groups, spec.like().channels_last()
    if problem.pointwise:
        return dense
    if problem.role is Role.WEIGHT and channels >= problem.lanes:
        return spec if spec.strides[1] == 1 else dense
    if problem.role is not Role.WEIGHT and problem.paired and channels % 2 == 0:
        return dense
    return _read_as(problem.source, replace(problem, dtype=dtypes.float32), method)


def _written_as(result: Spec, problem: Problem, method: Method) -> Spec:
    """The spec in which a method writes images. Planar ones stay so unless a wide channels-last tensor came in."""
    if method in (Method.SCATTER, Method.PLANES):
        strides = result.like().strides
    elif method is Method.PLANAR and (problem.source.strides[1] != 1 or result.shape[1] <= FEW_CHANNELS):
        strides = result.strides
    else:
        strides = result.channels_last().strides
    if result.dtype is problem.dtype:
        return result.stored_as(strides)
    return Spec(result.shape, strides, problem.dtype, result.device)


def _in_three_dimensions(problem: Problem, input: Spec, output: Spec) -> native.Convolution:
    missing, sliding = 5 - input.ndim, problem.sliding

    def images(spec: Spec) -> tuple[Shape, Shape]:
        shape, strides = spec.shape, spec.strides
        return (*shape[:2], *(1,) * missing, *shape[2:]), (*strides[:2], *(0,) * missing, *strides[2:])

    kernel, stride, dilation = ((1,) * missing + sizes for sizes in (problem.kernel, sliding.stride, sliding.dilation))
    padding = (0,) * missing + sliding.before
    widened = input.dtype is not output.dtype
    shapes = (*images(input), *images(output), kernel, stride, padding, dilation)
    return native.Convolution(problem.dtype._code, *shapes, sliding.groups, widened)


def _as_matrix_product(problem: Problem) -> MatrixProduct:
    """A pointwise convolution of dense channels-last images, whose pixels are the rows."""
    outputs, inputs = problem.weight.shape[:2]
    pixels = problem.input.shape[0] * math.prod(problem.input.shape[2:])
    m, n, k, a_strides, b_strides = {
        Role.OUTPUT: (pixels, outputs, inputs, (inputs, 1), (1, inputs)),
        Role.INPUT: (pixels, inputs, outputs, (outputs, 1), (inputs, 1)),
        Role.WEIGHT: (outputs, inputs, pixels, (1, outputs), (inputs, 1)),
    }[problem.role]
    return MatrixProduct(problem.dtype._code, (), m, n, k, a_strides, b_strides)


def _reads_planes(problem: Problem) -> bool:
    """Whether a pointwise convolution should transpose its planes in the cache, and pack the weight for each image."""
    source = problem.source
    large = source.shape[1] > FEW_CHANNELS and math.prod(source.shape[2:]) >= 192
    return problem.pointwise and large and source.is_contiguous and source.dtype is problem.dtype


def _product_of_planes(problem: Problem) -> MatrixProduct:
    (batch, k, *size), n, inputs = problem.source.shape, problem.target.shape[1], problem.weight.shape[1]
    m, b_strides = math.prod(size), (0, 1, inputs) if problem.role is Role.OUTPUT else (0, inputs, 1)
    return MatrixProduct(problem.dtype._code, (batch,), m, n, k, (m * k, 1, m), b_strides)


def _weight_step(problem: Problem, method: Method) -> Step:
    if method is Method.MIRRORED:
        output = in_dtype(problem.output, dtypes.widened(problem.dtype))
        input = _read_as(problem.input, problem, method)
    else:
        output, input = _read_as(problem.output, problem, method), _source_of(problem, method)
        # For few input channels the gradient is packed anyway, which transposes long rows in the cache.
        few, planes = problem.group[0] <= FEW_CHANNELS // 2, problem.output
        wide = planes.dtype is dtypes.float32 and planes.is_contiguous and planes.shape[-1] >= 2 * problem.lanes
        output = planes if method is Method.DIRECT and few and wide else output
    if method is Method.DIRECT and problem.pointwise and input.is_channels_last and output.is_channels_last:
        kernel = _as_matrix_product(problem).kernel()
    else:
        kernel = _in_three_dimensions(problem, input, output).kernel(Role.WEIGHT, method)
    return Step(kernel, (output, input), (problem.weight.like(dtype=problem.dtype),))


def _images_step(call: Call, problem: Problem, method: Method) -> Step:
    role, (_, weight, bias) = problem.role, call.inputs
    use: Hashable
    source, target = _source_of(problem, method), _written_as(problem.target, problem, method)
    if method is Method.DIRECT and _reads_planes(problem):
        source = problem.source
        kernel, packed, use = _product_of_planes(problem).kernel(), None, None
    elif method is Method.DIRECT and problem.pointwise and source.is_channels_last:
        product = _as_matrix_product(problem)
        kernel, packed, use = product.kernel(), product.packed(), (role, 0, source.dtype)
    else:
        convolution = _in_three_dimensions(problem, *((target, source) if role is Role.INPUT else (source, target)))
        kernel, packed = convolution.kernel(role, method), convolution.packed(role, method)
        # Winograd's blocks follow from the number of tiles.
        use = (role, problem.sliding.groups, source.dtype, target.shape if method is Method.WINOGRAD else None)
    if weight.dtype is not problem.dtype or not weight.is_contiguous:
        weight = weight.like(dtype=problem.dtype)
    step = Step(kernel, (source, weight, bias and bias.like(dtype=problem.dtype)), (target,))
    return with_packed_weight(call, step, packed, use)


@rule(*_ROLES)
def _convolution(call: Call) -> Step | None:
    role, (first, second, *_), (result,) = _ROLES[type(call.primitive)], call.inputs, call.outputs
    dtype, sliding = kernel_dtype(first.dtype), call.params["sliding"]
    if dtype is None or (role is Role.INPUT and max(map(min, sliding.stride, result.shape[2:])) > MOST_PHASES):
        return None
    input, weight, output = {
        Role.OUTPUT: (first, second, result),
        Role.INPUT: (result, second, first),
        Role.WEIGHT: (second, result, first),
    }[role]
    problem = Problem(role, input, weight, output, sliding, dtype)
    method = choose_method(problem)
    if method is Method.PLANES:
        problem = replace(problem, dtype=dtypes.float32)
    return _weight_step(problem, method) if role is Role.WEIGHT else _images_step(call, problem, method)
