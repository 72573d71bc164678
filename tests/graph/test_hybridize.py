import copy
import dataclasses
import random
import warnings
from collections import namedtuple

import numpy as np
import pytest

import danlu
import danlu.nn.functional as F
from danlu import nn, optim
from danlu.testing import assert_close

pytestmark = pytest.mark.filterwarnings("error:hybridize")


def network():
    danlu.manual_seed(0)
    layers = nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(inplace=True), nn.Flatten(), nn.Dropout(0.3)
    return nn.Sequential(*layers, nn.Linear(256, 4))


def batch():
    return danlu.randn(5, 3, 6, 6), danlu.randint(4, (5,))


OPTIMIZERS = {
    "sgd": lambda params: optim.SGD(params, 0.01, momentum=0.9, weight_decay=0.01),
    "adamw": lambda params: optim.AdamW(params, eps=1e-3),
    "rmsprop": lambda params: optim.RMSprop(params, eps=1e-3, momentum=0.5),
}


@pytest.mark.parametrize("make", OPTIMIZERS.values(), ids=OPTIMIZERS)
@pytest.mark.parametrize("set_to_none", [True, False])
def test_a_whole_step_is_replayed_under_a_schedule(make, set_to_none):
    def train(wrap):
        model, calls = network(), []
        optimizer = make(model.parameters())
        schedule = optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=12)

        @wrap
        def step(x, target):
            calls.append(None)
            optimizer.zero_grad(set_to_none)
            loss = F.cross_entropy(model(x), target)
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            return loss

        losses = [(step(*batch()).detach(), schedule.step())[0] for _ in range(10)]
        tensors = [*model.state_dict().values(), *[p.grad for p in model.parameters()]]
        return len(calls), losses, tensors, [x._version for x in model.state_dict().values()]

    (calls, *found), (_, *expected) = train(danlu.hybridize), train(lambda step: step)
    assert calls == 3
    assert_close(found, expected)


@pytest.mark.parametrize("second_order", [False, True])
def test_replayed_forward_passes_are_differentiated_later(second_order):
    def gradients(model):
        inputs = [batch()[0].requires_grad_() for _ in range(5)]
        total = sum(model(x * 2).square().sum() for x in inputs)
        if second_order:
            total = sum(g.square().sum() for g in danlu.autograd.grad(total, inputs, create_graph=True))
        total.backward()
        return [x.grad for x in (*inputs, *model.parameters())]

    found = gradients(model := network().hybridize())
    assert "replayed for the last 3 calls" in model.explain()
    assert_close(found, gradients(network()), rtol=1e-3, atol=1e-3)


def test_a_replayed_update_spoils_what_was_saved_before_it():
    weight = danlu.ones(2, requires_grad=True)
    update = danlu.hybridize(danlu.no_grad()(lambda: weight.mul_(2)))
    assert update() is update() is weight
    loss = (weight * weight).sum()
    assert update() is weight and weight.tolist() == [8, 8]
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        loss.backward()


def test_gradients_accumulate_and_the_step_may_be_a_function_of_its_own():
    def train(wrap):
        model = network()
        optimizer = optim.SGD(model.parameters(), 0.01)
        accumulate = wrap(lambda x, target: F.cross_entropy(model(x), target).backward())
        step = wrap(lambda: (optimizer.step(), optimizer.zero_grad()))
        for number in range(18):
            accumulate(*batch())
            if number % 3 == 2:
                step()
        return list(model.parameters()), accumulate, step

    found, accumulate, step = train(danlu.hybridize)
    assert_close(found, train(lambda function: function)[0])
    assert accumulate._replayed and step._replayed


CHANGES = {
    "eval": lambda model: model.eval(),
    "attribute": lambda model: setattr(model[1], "eps", 0.5),
    "child": lambda model: model.__setitem__(2, nn.Tanh()),
    "parameter": lambda model: setattr(model[5], "bias", nn.Parameter(danlu.ones(4))),
    "data": lambda model: setattr(model[5].bias, "data", danlu.ones(4)),
    "values": lambda model: model[5].weight.data.mul_(2),
    "freezing": lambda model: model.requires_grad_(False),
    "hook": lambda model: model[0].register_forward_hook(lambda module, args, y: y.abs()),
    "numpy": lambda model: model[5].weight.detach().numpy().fill(0.5),
    "sharing": lambda model: model[5].share_memory(),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_change_to_a_module_is_seen(change):
    def outputs(wrap):
        run, seen = wrap(model := network()), []
        for call in range(8):
            if call == 4:
                change(model)
            y = run(batch()[0])
            seen.append((y.detach(), y.requires_grad))
        return seen

    assert_close(outputs(danlu.hybridize), outputs(lambda model: model))


def test_arguments_modes_and_variables_are_guarded():
    scale, config = 2.0, dataclasses.make_dataclass("Config", ["shift"])(0)
    weight = danlu.eye(2, requires_grad=True)

    def function(x, y, power=1):
        x.add_(1)
        return (x + y) ** power @ weight * scale + config.shift

    def check(make, **keywords):
        for _ in range(4):
            found, expected = fast(*make(), **keywords), function(*make(), **keywords)
            assert_close(found, expected)
            assert found.requires_grad == expected.requires_grad
        assert fast._replayed

    def apart():
        return danlu.ones(2, 2), danlu.ones(2, 2)

    fast = danlu.hybridize(function)
    check(apart)
    check(apart, power=2)
    check(lambda: [danlu.ones(2, 2)] * 2)
    check(lambda: danlu.arange(8.0).view(2, 2, 2).unbind())
    check(lambda: (danlu.arange(4.0).view(2, 2).t(), danlu.ones(2)))
    scale = 3.0
    check(apart)
    config.shift = 1
    check(apart)
    for context in (danlu.no_grad(), danlu.autocast("cpu"), danlu.autocast("cpu", danlu.float16)):
        with context:
            check(apart)


def test_an_argument_that_is_also_captured_is_told_apart():
    captured = danlu.ones(1)
    function = danlu.hybridize(lambda x: x * 10 + captured)
    inputs = [captured] * 4 + [danlu.tensor([float(n)]) for n in range(4)] + [captured]
    assert [function(x).item() for x in inputs] == [11] * 4 + [1, 11, 21, 31, 11]


def test_slices_and_numpy_backed_batches_share_one_replay():
    data = danlu.from_numpy(np.arange(12, dtype=np.float32))
    function = danlu.hybridize(lambda x: (x[1:] * 2, x[:1]))
    results = [[y.item() for y in function(data[start : start + 2])] for start in range(0, 12, 2)]
    assert results == [[2 * start + 2, start] for start in range(0, 12, 2)]
    assert function._replayed


def test_nested_arguments_and_results_keep_their_types():
    Pair, Record = namedtuple("Pair", "a b"), dataclasses.make_dataclass("Record", ["value", "label"])
    function = danlu.hybridize(lambda batch: {"pair": Pair(batch["x"] + 1, [None]), "record": Record(batch["x"], "a")})
    for value in range(5):
        result = function({"x": (x := danlu.tensor([value]))})
        assert result["pair"].a.item() == value + 1 and result["pair"].b == [None]
        assert result["record"].value is x and result["record"].label == "a"
    assert function._replayed == 3


def test_every_kind_of_random_number_is_drawn_afresh():
    def function(x):
        noisy = x + danlu.randn_like(x)
        return danlu.bernoulli(noisy.sigmoid()), F.scaled_dot_product_attention(noisy, x, x, dropout_p=0.5)

    def draws(function):
        danlu.manual_seed(3)
        return [function(danlu.ones(1, 2, 8, 4).cumsum(2)) for _ in range(6)]

    assert_close(draws(fast := danlu.hybridize(function)), draws(function))
    assert fast._replayed == 4


class Doubling(danlu.autograd.Function):
    forward = staticmethod(lambda ctx, x: x * 2)
    backward = staticmethod(lambda ctx, g: g * 2)


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.count, self.log, self.state = 0, [], danlu.zeros(1)
        self.weight = nn.Parameter(danlu.ones(1))
        self.optimizer = optim.SGD([self.weight], 0.1)
        self.schedule = optim.lr_scheduler.StepLR(self.optimizer, 5)

    def reads(self, x):
        return x * 2 if x.sum() > 3 else x  # here

    def reads_an_argument(self, x):
        return danlu.ones(1) * (x.item() > 5)  # here

    def brings_data(self, x):
        return x + danlu.tensor([2.0])  # here

    def counts(self, x):
        self.count += 1  # here
        return x * (self.count > 6)

    def rebinds(self, x):
        self.state = self.state + x  # here
        return self.state

    def schedules(self, x):
        self.optimizer.step()
        self.schedule.step()  # here
        return x * self.optimizer.param_groups[0]["lr"]

    def seeds(self, x):
        danlu.manual_seed(0)  # here
        return F.dropout(x.expand(16))

    def uses_a_function(self, x):
        return Doubling.apply(x * self.weight)


@pytest.mark.parametrize("name", [name for name in vars(Stateful) if not name.startswith("_")])
def test_what_cannot_be_replayed_stays_right_with_one_warning(name):
    fast, plain = danlu.hybridize(getattr(Stateful(), name)), getattr(Stateful(), name)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for value in range(12):
            assert_close(fast(danlu.tensor([float(value)])), plain(danlu.tensor([float(value)])))
    (warning,) = caught
    assert "stays under compile" in str(warning.message)
    assert ("Doubling" if name == "uses_a_function" else "# here") in str(warning.message)


@pytest.mark.parametrize("draw", [random.random, np.random.rand])
def test_a_branch_on_a_random_number_of_the_host_is_an_obstacle(draw):
    function = danlu.hybridize(lambda x: x + 1 if draw() < 2 else x)
    with pytest.warns(UserWarning, match="random numbers"):
        for _ in range(3):
            function(danlu.ones(1))
    assert not function._replayed


def test_a_tensor_that_is_kept_aside_is_an_obstacle():
    kept = []
    function = danlu.hybridize(lambda x: (kept.append(x * 2), x + 1)[1])
    with pytest.warns(UserWarning, match="keeps a tensor"):
        for value in range(6):
            function(danlu.tensor([value]))
    assert [y.item() for y in kept] == [0, 2, 4, 6, 8, 10]


def test_a_module_can_leave_the_mode_and_its_copy_is_its_own():
    model, x = network().eval().hybridize(), batch()[0]
    expected = [model(x) for _ in range(4)][-1]
    twin = copy.deepcopy(model)
    nn.init.zeros_(twin[5].weight)
    assert not danlu.equal(twin(x), expected)
    assert_close(model.hybridize(False)(x), expected)
    with pytest.raises(RuntimeError, match="runs eagerly"):
        model.explain()
