import copy

import pytest
from support.twins import agree, noise, trained_once

import danlu
from danlu import nn
from danlu.nn.utils import parametrize

WRAPPED = [
    "weight_norm(nn.Conv1d(4, 3, 2))", "weight_norm(nn.Linear(4, 3), dim=None)", "weight_norm(nn.Linear(4, 3), 'bias')",
    "remove_weight_norm(weight_norm(nn.Linear(4, 3), dim=1))", "weight_norm(nn.GRU(4, 3), 'weight_hh_l0')",
    "spectral_norm(nn.Linear(4, 3), n_power_iterations=2)", "spectral_norm(nn.ConvTranspose1d(4, 3, 2))",
    "remove_spectral_norm(spectral_norm(nn.Linear(4, 3)))", "parametrizations.weight_norm(nn.Conv1d(4, 3, 2))",
    "parametrizations.spectral_norm(nn.Conv1d(4, 3, 2))", "parametrizations.spectral_norm(nn.Linear(4, 3), 'bias')",
    "parametrizations.orthogonal(nn.Linear(4, 4))", "parametrizations.orthogonal(nn.Linear(4, 2))",
    "parametrizations.orthogonal(nn.Linear(4, 6), orthogonal_map='cayley')",
    "parametrizations.orthogonal(nn.Linear(4, 6), use_trivialization=False)",
    "parametrizations.orthogonal(nn.Linear(4, 4), orthogonal_map='householder', use_trivialization=False)",
    "parametrize.remove_parametrizations(parametrizations.weight_norm(nn.Linear(4, 3)), 'weight')",
    "prune.identity(nn.Linear(4, 3), 'bias')", "prune.random_unstructured(nn.Linear(4, 3), 'weight', 0.4)",
    "prune.ln_structured(prune.l1_unstructured(nn.Conv1d(4, 5, 2), 'weight', 7), 'weight', 0.4, 1, 0)",
    "prune.random_structured(prune.random_structured(nn.Linear(4, 3), 'weight', 1, 1), 'weight', 1, 1)",
    "prune.remove(prune.l1_unstructured(prune.l1_unstructured(nn.Linear(4, 6), 'bias', 0.5), 'bias', 0.5), 'bias')",
]  # fmt: skip


@pytest.mark.parametrize("text", WRAPPED)
def test_a_reparametrised_layer_prints_trains_and_saves_as_pytorchs_does(text):
    def program(library):
        layer, x = eval(text, vars(library.nn.utils) | {"nn": library.nn}), noise(library, 2, 4, 4)
        result = trained_once(library, layer, x)
        return repr(layer), result, result["state"]._metadata, layer.eval()(x)

    agree(program)


def test_global_pruning_agrees():
    def program(library):
        prune, model = library.nn.utils.prune, library.nn.Sequential(library.nn.Linear(4, 3), library.nn.Linear(3, 9))
        for _ in range(2):
            prune.global_unstructured([(layer, "weight") for layer in model], prune.L1Unstructured, amount=0.3)
        return model.state_dict(), prune.is_pruned(model)

    agree(program)


def test_failed_pruning_leaves_the_module_as_it_was():
    layer = nn.Linear(2, 2)
    with pytest.raises(ValueError, match="only 4"):
        nn.utils.prune.l1_unstructured(layer, "weight", 5)
    assert list(layer.state_dict()) == ["weight", "bias"] and not nn.utils.prune.is_pruned(layer)


def test_spectral_norm_allows_two_calls_before_backward():
    layer = nn.utils.spectral_norm(nn.Linear(3, 3))
    (layer(danlu.ones(3)) - layer(danlu.zeros(3))).sum().backward()
    assert layer.weight_orig.grad.any()


def test_spectral_norm_loads_the_layout_that_has_no_right_vector():
    saved, fresh = (nn.utils.spectral_norm(nn.Linear(3, 2)) for _ in range(2))
    expected = saved(danlu.ones(3))
    state = saved.state_dict() | {"weight": saved.weight.detach()}
    del state["weight_v"]
    fresh.load_state_dict(state)
    assert fresh.eval()(danlu.ones(3)).allclose(expected)


def test_the_newer_weight_norm_loads_the_older_ones_state():
    older, newer = nn.utils.weight_norm(nn.Linear(2, 2)), nn.utils.parametrizations.weight_norm(nn.Linear(2, 2))
    newer.load_state_dict(older.state_dict())
    assert newer.weight.equal(older.weight)


class Doubled(nn.Module):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return 2 * x

    def right_inverse(self, y):
        return y / 2


def test_a_parametrization_keeps_the_parameter_object_from_start_to_end():
    layer = nn.Linear(1, 1)
    weight, value = layer.weight, layer.weight.item()
    for _ in range(2):
        parametrize.register_parametrization(layer, "weight", Doubled())
    assert layer.parametrizations.weight.original is weight and layer.weight.item() == 2 * value
    layer.weight = danlu.full((1, 1), 8.0)
    assert weight.item() == 2 and parametrize.type_before_parametrizations(layer) is nn.Linear
    parametrize.remove_parametrizations(layer, "weight")
    assert layer.weight is weight and weight.item() == 8 and type(layer) is nn.Linear


def test_removing_from_a_copy_leaves_the_original_parametrised():
    layer = parametrize.register_parametrization(nn.Linear(1, 1), "weight", Doubled())
    twin = parametrize.remove_parametrizations(copy.deepcopy(layer), "weight", leave_parametrized=False)
    assert layer.weight.item() == 2 * twin.weight.item()


def test_a_cached_tensor_is_computed_once():
    function = Doubled()
    layer = parametrize.register_parametrization(nn.Linear(1, 1), "weight", function, unsafe=True)
    with parametrize.cached():
        assert layer.weight is layer.weight and function.calls == 1
    assert layer.weight is not layer.weight


def test_parametrizations_can_be_transferred():
    source = parametrize.register_parametrization(nn.Linear(1, 1), "weight", Doubled())
    target = parametrize.transfer_parametrizations_and_params(source, nn.Linear(1, 1))
    assert target.weight.equal(source.weight) and list(target.state_dict()) == list(source.state_dict())


def test_a_parametrization_that_changes_the_shape_is_refused_and_nothing_is_lost():
    layer = nn.Linear(2, 2)
    with pytest.raises(ValueError, match="unsafe=True"):
        parametrize.register_parametrization(layer, "weight", nn.Flatten(0))
    assert type(layer) is nn.Linear and layer.weight.shape == (2, 2)
