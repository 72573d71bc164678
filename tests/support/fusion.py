"""Running a function eagerly and compiled, and seeing what was fused."""

import numpy as np

import danlu
from support.compare import assert_same, flatten, values


def kernels_of(compiled):
    """The labels of the operations that the latest call ran."""
    return [op.call.primitive.label(op.call) for part in compiled._programs.latest for op in part.program.ops]


def assert_identical(found, expected):
    for a, b in zip(flatten(found), flatten(expected), strict=True):
        assert (a.shape, a.dtype, a.stride()) == (b.shape, b.dtype, b.stride())
        np.testing.assert_array_equal(values(a), values(b))


def fused(function, *inputs, exact=False, tolerance=1.0):
    """Check that `function` gives the eager results, and writes its inputs alike. Returns what ran."""

    def results(run):
        copies = [x.clone() if isinstance(x, danlu.Tensor) and x._spec.is_dense else x for x in inputs]
        return run(*copies), [x for x in copies if isinstance(x, danlu.Tensor)]

    compiled = danlu.compile(function)
    expected, found = results(function), results(compiled)
    assert_identical(found, expected) if exact else assert_same(found, expected, tolerance)
    return kernels_of(compiled)


def gradients_of(function):
    """`function`, followed by the gradients of all its inputs for a fixed gradient of its result."""

    def with_gradients(g, *inputs):
        leaves = [x.detach().requires_grad_() for x in inputs]
        y = function(*leaves)
        return y.detach(), danlu.autograd.grad(y, leaves, g)

    return with_gradients
