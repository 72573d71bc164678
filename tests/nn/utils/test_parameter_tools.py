import math

import pytest
from support.twins import agree, noise

import danlu
from danlu import nn
from danlu.nn.utils.stateless import functional_call


@pytest.mark.parametrize(
    "call",
    ["clip_grad_norm_(p, 0.5)", "clip_grad_norm_(p, 99, 1)", "clip_grad_norm(p, 1, 'inf')", "clip_grad_value_(p, 0.5)",
     "clip_grad_norm_([], 1)", "get_total_norm(p, 3)", "vector_to_parameters(parameters_to_vector(p) * 2, p)"],
)  # fmt: skip
def test_clipping_and_vectors_agree(call):
    def program(library):
        layer = library.nn.Linear(3, 2)
        layer(noise(library, 4, 3)).square().sum().backward()
        p = [*layer.parameters(), library.nn.Parameter(library.ones(1))]
        return eval(call, vars(library.nn.utils) | {"p": p}), p, [parameter.grad for parameter in p]

    agree(program)


def test_a_norm_that_is_not_finite_can_be_an_error():
    parameter = nn.Parameter(danlu.ones(1))
    parameter.grad = danlu.tensor([math.inf])
    with pytest.raises(RuntimeError, match="is inf"):
        nn.utils.clip_grad_norm_(parameter, 1, error_if_nonfinite=True)


def test_a_short_vector_changes_no_parameter():
    layer = nn.Linear(2, 2)
    with pytest.raises(RuntimeError, match="5 values, but 6"):
        nn.utils.vector_to_parameters(danlu.zeros(5), layer.parameters())
    assert layer.weight.any()


def test_skip_init_draws_nothing():
    agree(lambda library: library.nn.utils.skip_init(library.nn.Conv2d, 2, 3, 1).weight.device.type)


@pytest.mark.parametrize("kind", ["Conv1d", "ConvTranspose1d", "Linear"])
def test_a_fused_layer_computes_what_the_pair_did(kind):
    layer = nn.Linear(3, 4, bias=False) if kind == "Linear" else getattr(nn, kind)(3, 4, 2)
    norm, x = nn.BatchNorm1d(4), danlu.randn(5, 3) if kind == "Linear" else danlu.randn(5, 3, 6)
    for parameter in norm.parameters():
        nn.init.normal_(parameter)
    norm(layer(x))
    pair = layer.eval(), norm.eval()
    fused = (
        nn.utils.fuse_linear_bn_eval(*pair) if kind == "Linear" else nn.utils.fuse_conv_bn_eval(*pair, layer.transposed)
    )
    assert danlu.allclose(fused(x), norm(layer(x)), atol=1e-5)


def test_only_convolution_weights_change_their_layout():
    layer = nn.utils.convert_conv2d_weight_memory_format(nn.Conv2d(2, 2, 3), danlu.channels_last)
    assert layer.weight.is_contiguous(memory_format=danlu.channels_last)


def tied():
    model = nn.Sequential(nn.Linear(1, 1, bias=False), nn.Linear(1, 1, bias=False))
    model[1].weight = nn.init.ones_(model[0].weight)
    return model


def test_functional_call_follows_ties_and_restores_the_module():
    model, weight = tied(), danlu.full((1, 1), 3.0, requires_grad=True)
    own = model[0].weight
    functional_call(model, {"1.weight": weight}, danlu.ones(1), strict=True).backward()
    assert weight.grad.item() == 6 and own.grad is None and model[0].weight is model[1].weight is own
    assert functional_call(model, {"1.weight": weight}, danlu.ones(1), tie_weights=False).item() == 3


def test_functional_call_refuses_bad_keys_and_restores_after_an_error():
    model, weight = tied(), danlu.ones(1, 1)
    with pytest.raises(ValueError, match="tied"):
        functional_call(model, {"0.weight": weight, "1.weight": weight + 1}, weight)
    with pytest.raises(RuntimeError, match=r"missing keys are \['0.weight', '1.weight'\]"):
        functional_call(model, {}, weight, strict=True)
    with pytest.raises(AttributeError):
        functional_call(model, {"0.weight": weight, "7.weight": weight}, weight)
    assert type(model[0].weight) is nn.Parameter
