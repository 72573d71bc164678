import pytest
from support.twins import agree

import danlu
from danlu.nn import init

CALLS = [
    "uniform_(t, -2, 3)", "normal_(t, 1, 2)", "constant_(t, 3)", "ones_(t)", "zeros_(t)", "xavier_uniform_(t, 2)",
    "xavier_normal_(t)", "kaiming_uniform_(t, 0.3)", "kaiming_normal_(t, mode='fan_out', nonlinearity='relu')",
    "trunc_normal_(t, std=0.02)", "trunc_normal_(t, 1, 2, -0.5, 2)", "trunc_normal_(t, a=1.0, b=3.0)",
    "orthogonal_(t, 2)", "orthogonal_(t[:, 0, :2].detach().clone())", "dirac_(t)", "dirac_(t, 3)", "eye_(t[0])",
    "sparse_(t[0], 0.5)", "xavier_uniform(t)", "normal_(t, generator=library.Generator().manual_seed(1))",
]  # fmt: skip


@pytest.mark.parametrize("call", CALLS)
def test_an_initialiser_gives_pytorchs_values_and_takes_as_many_draws(call):
    agree(lambda lib: eval(call, vars(lib.nn.init) | {"t": lib.nn.Parameter(lib.ones(6, 4, 3)), "library": lib}))


@pytest.mark.parametrize("name", ["linear", "conv_transpose2d", "sigmoid", "tanh", "relu", "leaky_relu", "selu"])
def test_gains_are_pytorchs(name):
    agree(lambda library: library.nn.init.calculate_gain(name))


def test_initialisers_pass_over_meta_and_empty_tensors():
    for fill in (init.trunc_normal_, init.orthogonal_, init.kaiming_normal_):
        for tensor in (danlu.empty(3, 3, device="meta"), danlu.empty(3, 0)):
            assert fill(tensor) is tensor


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match=r"at least 2 dimensions, but its shape is \(3,\)"):
        init.xavier_normal_(danlu.empty(3))
    with pytest.raises(ValueError, match="'swish'"):
        init.calculate_gain("swish")
    with pytest.raises(ValueError, match="a <= b"):
        init.trunc_normal_(danlu.empty(3), a=1, b=0)
