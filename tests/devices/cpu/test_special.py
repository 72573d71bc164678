import math

import numpy as np
import pytest
from support.calls import assert_kernel_matches, on_kernel
from support.paths import insisting, rules_replaced

import danlu
from danlu._ops.binary import Logaddexp
from danlu._ops.probability_losses import BinaryCrossEntropy
from danlu._ops.special.gamma import Digamma, Lgamma, Polygamma
from danlu._ops.special.logarithms import Xlogy
from danlu._ops.special.normal import Erfc, Erfinv

TINY = np.logspace(-18, -1, 101)
EDGES = [0.0, -0.0, 1.0, -1.0, 2.0, -3.0, math.inf, -math.inf, math.nan]
LINE = np.concatenate([np.linspace(-9.01, 9, 999), TINY, -TINY, np.logspace(1, 30, 50), EDGES])
UNIT = np.concatenate([np.linspace(-0.999, 0.999, 999), TINY, 1 - TINY, EDGES])

# primitive: (function, arguments, the absolute error that cancellation near a root allows, in units of the tolerance)
CASES = {
    Erfc: (danlu.erfc, LINE, 1e-30),
    Erfinv: (danlu.erfinv, UNIT, 0),
    Lgamma: (danlu.lgamma, LINE, 1),
    Digamma: (danlu.digamma, LINE, 1),
    Polygamma: (lambda x: x.polygamma(1), LINE[(LINE > 0) | (LINE < -0.01)], 0),
    Logaddexp: (lambda x: x[::9, None].logaddexp(x[-200:]), LINE, 1),
}


@pytest.mark.parametrize(("dtype", "tolerance"), [(danlu.float32, 1e-6), (danlu.float64, 1e-13)])
@pytest.mark.parametrize("primitive", CASES, ids=lambda primitive: primitive.name)
def test_the_loops_agree_with_the_series_on_arrays(primitive, dtype, tolerance):
    function, arguments, floor = CASES[primitive]
    x = danlu.tensor(arguments).to(dtype)
    with rules_replaced([primitive], insisting):
        native = function(x).numpy()
    with rules_replaced([primitive], lambda rule: lambda call: None):
        np.testing.assert_allclose(native, function(x).numpy(), rtol=tolerance, atol=floor * tolerance)


def test_the_logarithms_of_the_losses_agree_with_arrays_at_their_edges():
    x, p = danlu.tensor([*EDGES, 0.3, 7.0]), danlu.tensor([0, 1, 1e-30, 1e-7, 1 - 1e-7, 0.2, 0.5])
    assert_kernel_matches(Xlogy, (x[:, None], x))
    assert_kernel_matches(BinaryCrossEntropy, (p[:, None], p))


@pytest.mark.parametrize("value", [-0.5, 1.5, math.nan])
def test_a_value_that_is_no_probability_is_named(value):
    good, bad = danlu.full((19,), 0.5), danlu.tensor([0.5] * 18 + [value])
    for name, inputs in (("input", (bad, good)), ("target", (good, bad))):
        with pytest.raises(RuntimeError, match=f"the {name} must hold probabilities from 0 to 1, but holds {value}"):
            on_kernel(BinaryCrossEntropy, inputs)
