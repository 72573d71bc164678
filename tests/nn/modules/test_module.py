import copy
import gc
import io
import pickle
import weakref

import pytest
import torch
from support.twins import agree, noise

import danlu
from danlu import nn


def network(library):
    nn = library.nn
    model = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3), nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3)))
    model[2][1].weight = model[2][0].weight
    model.add_module("again", model[1])
    model.register_buffer("scratch", library.ones(1), persistent=False)
    return model


def test_walks_come_in_pytorchs_order_with_and_without_duplicates():
    def program(library):
        model = network(library)
        walks = model.named_parameters, model.named_buffers, model.named_modules
        names = [[name for name, _ in walk(prefix="m", remove_duplicate=once)] for walk in walks for once in (0, 1)]
        visited = []
        model.apply(lambda module: visited.append(type(module).__name__))
        return names, visited, list(dict(model.named_children())), list(model.parameters(recurse=False))

    agree(program)


def test_an_assigned_value_is_registered_by_its_kind():
    module = nn.Module()
    module.a, module.b, module.c, module.d = nn.Parameter(), nn.Buffer(persistent=False), nn.ReLU(), danlu.ones(1)
    assert (list(module._parameters), list(module._buffers), list(module._modules)) == (["a"], ["b"], ["c"])
    module.b = danlu.ones(2)
    assert list(module.state_dict()) == ["a"] and module.b.shape == (2,)
    module.b, module.c, module.d = nn.Parameter(), nn.Parameter(), nn.ReLU()
    assert (list(module._parameters), list(module._buffers), list(module._modules)) == (["a", "b", "c"], [], ["d"])
    module.a = None
    del module.b
    assert module.a is None and not hasattr(module, "b") and "c" in dir(module)


def test_wrong_members_are_refused_and_nothing_is_lost():
    layer = nn.Linear(1, 1)
    weight = layer.weight
    for value in (danlu.ones(1, 1), nn.ReLU()):
        with pytest.raises(TypeError, match=r"'weight' of Linear must be an nn\.Parameter"):
            layer.weight = value
    for name in ("", "a.b", "in_features"):
        with pytest.raises(KeyError):
            layer.register_buffer(name, None)
    with pytest.raises(TypeError, match="the class ReLU"):
        layer.add_module("act", nn.ReLU)
    assert layer.weight is weight


def test_a_forgotten_super_init_is_pointed_out():
    class Forgetful(nn.Module):
        def __init__(self, child):
            self.child = child

    with pytest.raises(AttributeError, match=r"super\(\).__init__"):
        Forgetful(nn.ReLU())
    with pytest.raises(AttributeError, match=r"super\(\).__init__"):
        Forgetful(None)()


def test_members_are_read_without_getattr(monkeypatch):
    model = network(danlu)
    monkeypatch.setattr(nn.Module, "__getattr__", None, raising=False)
    assert model.again.weight is model[1]._parameters["weight"] and model.scratch is model._buffers["scratch"]


def test_direct_writes_to_the_private_dicts_are_seen():
    layer, values = nn.Linear(1, 1), [danlu.full((1,), float(n)) for n in range(5)]
    parameters = layer._parameters
    parameters["weight"] = values[0]
    parameters.update(bias=values[1])
    parameters.setdefault("extra", values[2])
    assert layer.weight is values[0] and layer.bias is values[1] and layer.extra is values[2]
    parameters.popitem(), parameters.pop("bias")
    assert not hasattr(layer, "extra") and not hasattr(layer, "bias")
    layer._parameters = {"other": values[3]}
    parameters["weight"] = values[4]
    assert layer.other is values[3] and not hasattr(layer, "weight")
    layer._parameters.clear()
    assert not hasattr(layer, "other")


def test_a_shallow_copy_shares_the_dicts_and_stays_in_step():
    layer = nn.Linear(1, 1)
    twin = copy.copy(layer)
    layer.weight = nn.Parameter(danlu.ones(1, 1))
    assert twin.weight is layer.weight


def test_a_module_rebuilt_from_its_dict_sees_later_assignments():
    twin = nn.Linear.__new__(nn.Linear)
    vars(twin).update(copy.deepcopy(vars(nn.Linear(1, 1))))
    twin.weight = weight = nn.Parameter(danlu.ones(1, 1))
    assert twin.weight is weight


def test_a_subclass_with_its_own_getattr_is_asked():
    class Doubling(nn.Linear):
        def __getattr__(self, name):
            return 2 * super().__getattr__(name)

    layer = Doubling(1, 1)
    assert layer.weight.item() == 2 * layer._parameters["weight"].item()


def test_a_failing_property_reports_its_own_error():
    class Model(nn.Module):
        @property
        def width(self):
            return self.misspelt

    with pytest.raises(AttributeError, match="misspelt"):
        _ = Model().width


def test_a_model_is_freed_without_the_cycle_collector():
    gc.disable()
    try:
        model = network(danlu)
        weight = weakref.ref(model[0].weight)
        del model
        assert weight() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_keeps_ties_and_shares_nothing(clone):
    model = network(danlu)
    model[0].weight.requires_grad_(False).note = "kept"
    twin = clone(model)
    assert repr(twin) == repr(model) and twin[2][0].weight is twin[2][1].weight and twin.again is twin[1]
    assert type(twin[0].weight) is nn.Parameter and not twin[0].weight.requires_grad and twin[0].weight.note == "kept"
    twin[0].weight.zero_()
    twin[0]._parameters["bias"] = None
    assert model[0].weight.abs().sum() > 0 and twin[0].bias is None and model[0].bias is not None


@pytest.mark.parametrize(("writer", "reader"), [(danlu, torch), (torch, danlu)])
def test_a_whole_model_is_read_by_the_other_library(writer, reader):
    nn, file = writer.nn, io.BytesIO()
    layers = nn.utils.spectral_norm(nn.Linear(2, 4)), nn.TransformerEncoderLayer(4, 2, 4), nn.LSTM(4, 2)
    model = nn.Sequential(network(writer), nn.Conv1d(4, 4, 2), *layers).eval()
    writer.save(model, file)
    file.seek(0)
    twin = reader.load(file, weights_only=False)
    expected, found = model(noise(writer, 4, 2))[0], twin(noise(reader, 4, 2))[0]
    assert found.flatten().tolist() == pytest.approx(expected.flatten().tolist(), abs=1e-5)


def test_paths_lead_to_members():
    model = network(danlu)
    assert model.get_parameter("2.0.bias") is model[2][0].bias and model.get_buffer("scratch") is model.scratch
    model.set_submodule("2.1", nn.Tanh())
    assert type(model.get_submodule("2.1")) is nn.Tanh and model.get_submodule("") is model
    for call in (lambda: model.get_submodule("2.7"), lambda: model.get_buffer("0.weight")):
        with pytest.raises(AttributeError, match="has no"):
            call()
    with pytest.raises(AttributeError):
        model.set_submodule("2.new", nn.Tanh(), strict=True)


@pytest.mark.parametrize(
    "convert", ["double()", "half().float()", "bfloat16()", "to('cpu', lib.float64)", "to(lib.ones(1).double())"]
)
def test_conversion_keeps_parameter_objects_gradients_and_integers(convert):
    def program(lib):
        model = network(lib)
        weight = model[0].weight
        weight.grad = lib.ones(3, 2)
        return eval(f"model.{convert}") is model, model[0].weight is weight, weight.grad, model.state_dict()

    agree(program)


def test_to_refuses_integers_and_changes_layouts():
    with pytest.raises(TypeError, match="int64"):
        nn.Linear(1, 1).to(danlu.int64)
    assert nn.Conv2d(2, 2, 3).to(memory_format=danlu.channels_last).weight.stride() == (18, 1, 6, 2)


def test_a_meta_model_gets_memory_from_to_empty_only():
    model = nn.Linear(2, 3, device="meta")
    with pytest.raises(NotImplementedError, match="to_empty"):
        model.to("cpu")
    assert not model.to_empty(device="cpu").weight.is_meta and model.weight.requires_grad
    kept = model.weight
    assert model.to("meta").weight.is_meta and not kept.is_meta


def test_share_memory_moves_every_tensor():
    assert all(tensor.is_shared() for tensor in network(danlu).share_memory().state_dict().values())


def test_modes_and_gradients_reach_every_descendant():
    model = network(danlu)
    model(danlu.randn(4, 2)).sum().backward()
    model.zero_grad(set_to_none=False)
    assert all(not parameter.grad.any() for parameter in model.parameters())
    model.eval().requires_grad_(False).zero_grad()
    assert all(parameter.grad is None and not parameter.requires_grad for parameter in model.parameters())
    assert not any(module.training for module in model.modules())


def test_a_parameter_shares_memory_and_computes_plain_tensors():
    data = danlu.zeros(2)
    parameter = nn.Parameter(data)
    data += 1
    assert parameter.tolist() == [1, 1] and parameter.is_leaf and type(parameter * 2) is danlu.Tensor
    assert not isinstance(data, nn.Parameter | nn.Buffer)


def test_a_tensor_subclass_keeps_its_class_as_a_parameter():
    class Tagged(danlu.Tensor):
        pass

    parameter = nn.Parameter(danlu.ones(1).as_subclass(Tagged))
    assert type(parameter) is Tagged and isinstance(parameter, nn.Parameter)


def test_a_dict_that_is_assigned_as_the_parameters_stays_the_modules_own():
    layer, entries = nn.Linear(2, 2), {}
    layer._parameters = entries
    entries["scale"] = nn.Parameter(danlu.ones(1))
    assert layer.scale is entries["scale"]
    assert not hasattr(layer, "weight")


def test_a_twin_with_a_copy_of_the_attributes_sees_later_parameters():
    layer, twin = nn.Linear(2, 2), nn.Linear.__new__(nn.Linear)
    twin.__dict__ = layer.__dict__.copy()
    layer.bias = None
    assert twin.bias is None


def test_a_module_that_changes_its_class_asks_the_new_getattr():
    class Masked(nn.Linear):
        def __getattr__(self, name):
            return None if name == "bias" else super().__getattr__(name)

    layer = nn.Linear(2, 2)
    layer.__class__ = Masked
    assert layer.bias is None


def test_private_attributes_of_a_subclass_do_not_disturb_its_layer():
    layer = nn.LeakyReLU(0.5)
    layer._function, layer._settings = abs, {"mine": 1}
    assert layer(danlu.tensor(-2.0)).item() == -1
    assert repr(layer) == "LeakyReLU(negative_slope=0.5)"
