"""Python state that changes behind a hybridized function, and calls that fail half-way."""

import gc
import types
import warnings
import weakref
from collections import defaultdict

import pytest

import danlu
import danlu.nn.functional as F
from danlu import nn, optim
from danlu.testing import assert_close
from danlu.utils.checkpoint import checkpoint

pytestmark = pytest.mark.filterwarnings("error:hybridize")


class Box:
    scale = 1.0

    def __call__(self, x):
        return self.scaled(x)

    def scaled(self, x):
        return x * self.doubled

    @property
    def doubled(self):
        return 2 * self.scale


class Slotted:
    __slots__ = ("scale",)


class Store:
    def __init__(self):
        self._entries = {"scale": 1.0}

    def __getattr__(self, name):
        return self._entries[name]


class Configured(nn.Module):
    def __init__(self, config=None):
        super().__init__()
        self.config = config

    def forward(self, x, batch=None):
        return x * (batch or self.config).scale


def routes():
    """Functions of `x`, each with a change that alters its result."""

    def setter(owner):
        owner.scale = 1.0
        return lambda: setattr(owner, "scale", 3.0)

    def offset(x):
        return x + shared.offset

    shared, slotted, module, kind, store = Box(), Slotted(), types.ModuleType("config"), type("Config", (), {}), Store()
    shared.offset, items, table, key, default = 0.0, [1.0], defaultdict(float, a=1.0), "a", Box()
    yield "two readers", lambda x: offset(x) * shared.scale, lambda: setattr(shared, "offset", 2.0)
    yield "method", (box := Box()), lambda: setattr(box, "scale", 3.0)
    yield "slot", lambda x: x * slotted.scale, setter(slotted)
    yield "python module", lambda x: x * module.scale, setter(module)
    yield "class", lambda x: x * kind.scale, setter(kind)
    yield "store", lambda x: x * store.scale, lambda: store._entries.update(scale=3.0)
    yield "list", lambda x: x * items[0], lambda: items.insert(0, 3.0)
    yield "dict", lambda x: x * table[key], lambda: table.update(a=3.0)
    yield "default", lambda x, box=default: x * box.scale, setter(default)
    yield "configuration", Configured(config := Box()), setter(config)
    hooked, steering = nn.Identity(), Box()
    hooked.register_forward_hook(lambda module, args, y: y * steering.scale)
    yield "hook", hooked, setter(steering)


@pytest.mark.parametrize("name", [name for name, *_ in routes()])
def test_a_variable_is_seen_however_the_code_reaches_it(name):
    function, change = next(rest for own, *rest in routes() if own == name)
    fast, x = danlu.hybridize(function), danlu.ones(2)
    before = [fast(x) for _ in range(4)][-1]
    assert getattr(fast, "_graph", fast)._replayed
    change()
    assert not danlu.equal(function(x), before)
    assert_close(fast(x), function(x))


def test_a_module_sees_the_fields_of_an_argument_and_keeps_none_that_it_met_once():
    model, batch, x = Configured().hybridize(), Box(), danlu.ones(1)
    for value in [1.0] * 4 + [2.0]:
        batch.scale = danlu.tensor([value]) if value > 1 else value
        assert model(x, batch).item() == value
    model(x, other := Box())
    weak = weakref.ref(other)
    del other
    gc.collect()
    assert weak() is None


class Decaying(optim.SGD):
    def step(self):
        for group in self.param_groups:
            group["params"][0].data.mul_(1 - group["lr"])
        super().step()


@pytest.mark.parametrize("way", ["subclass", "reads", "sets"])
def test_a_learning_rate_that_other_code_uses_is_not_left_behind(way):
    warnings.filterwarnings("ignore", "hybridize.*changes the settings")

    def train(wrap):
        weight = nn.Parameter(danlu.ones(2))
        optimizer = (Decaying if way == "subclass" else optim.SGD)([weight], 0.1)

        def plain(factor=1):
            optimizer.zero_grad()
            (weight.square().sum() * factor).backward()
            optimizer.step()

        def sets(lr):
            optimizer.param_groups[0]["lr"] = lr
            plain()

        step = wrap({"subclass": plain, "reads": lambda: plain(optimizer.param_groups[0]["lr"]), "sets": sets}[way])
        for lr in [0.1] * 4 + [0.02] * 4 + [0.1, 0.02] * 2:
            if way != "sets":
                optimizer.param_groups[0]["lr"] = lr
            step(*[lr] * (way == "sets"))
        return weight

    assert_close(train(danlu.hybridize), train(lambda function: function))


def test_a_counter_is_not_taken_for_the_method_of_the_same_name():
    trainer = types.SimpleNamespace(step=0, optimizer=optim.SGD([nn.Parameter(danlu.ones(1))], 0.1))
    function = danlu.hybridize(lambda: trainer.optimizer.step())
    for _ in range(5):
        function()
        trainer.step += 1
    assert function._replayed == 3


def test_freezing_and_thawing_between_calls_keeps_the_replay():
    model = nn.Linear(2, 2)
    step = danlu.hybridize(lambda x: model(x).sum().backward())
    for _ in range(6):
        model.requires_grad_(True).zero_grad()
        step(danlu.ones(2))
        model.requires_grad_(False)
    assert step._replayed == 4 and model.bias.grad.tolist() == [1, 1]


def test_a_step_that_switches_its_model_back_to_training_gives_no_warning():
    model = nn.Dropout(0.0)
    step = danlu.hybridize(lambda x: model.train()(x) + 1)
    for _ in range(4):
        for _ in range(3):
            step(danlu.ones(1))
        model.eval()
    assert step._replayed


@pytest.mark.parametrize("cause", ["a new number", "an attribute of Identity has changed", "among its arguments"])
def test_a_function_that_never_gets_to_replay_says_why(cause):
    model = nn.Identity()

    @danlu.hybridize
    def function(batch, number):
        y = model(batch["x"]) + 1
        if "arguments" in cause:
            batch["y"] = y
        return y

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for count in range(25):
            model.count = count * ("attribute" in cause)
            function(batch := {"x": danlu.ones(1)}, count * ("number" in cause))
            assert ("y" in batch) == ("arguments" in cause)
    assert [cause in str(warning.message) for warning in caught] == [True]


def test_each_argument_runs_its_own_hooks():
    function = danlu.hybridize(lambda x: x.square().sum().backward())
    with pytest.warns(UserWarning, match="hooks of an argument"):
        for factor in [1, 1, 1, 1, 5]:
            x = danlu.ones(1, requires_grad=True)
            x.register_hook(lambda g, factor=factor: g * factor)
            function(x)
            assert x.grad.item() == 2 * factor


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_that_leaves_the_generator_alone_is_replayed(reentrant):
    def gradient(x):
        checkpoint(danlu.sin, x, use_reentrant=reentrant, preserve_rng_state=False).sum().backward()

    fast = danlu.hybridize(gradient)
    for _ in range(4):
        fast(x := danlu.randn(3, requires_grad=True))
        assert_close(x.grad, x.detach().cos())
    assert fast._replayed


def test_an_empty_list_is_no_host_data():
    function = danlu.hybridize(lambda x: danlu.cat([danlu.tensor([]), x]))
    assert [function(danlu.full((1,), n / 2)).item() for n in range(4)] == [0, 0.5, 1, 1.5] and function._replayed


def test_a_call_that_only_allocates_is_replayed():
    function = danlu.hybridize(lambda: danlu.empty(3))
    assert [function().fill_(n).sum().item() for n in range(4)] == [0, 3, 6, 9] and function._replayed


@pytest.mark.parametrize("graph", [danlu.compile, danlu.hybridize])
@pytest.mark.parametrize("make", [optim.Adam, lambda params: optim.SGD(params, 0.1, momentum=0.9)])
def test_training_goes_on_after_a_first_step_that_fails(graph, make):
    def train(wrap):
        danlu.manual_seed(0)
        model = nn.Linear(2, 3)
        optimizer = make(model.parameters())

        @wrap
        def step(target):
            F.cross_entropy(model(danlu.ones(1, 2)), target).backward()
            optimizer.step()
            optimizer.zero_grad(set_to_none=False)

        with pytest.raises(IndexError):
            step(danlu.tensor([7]))
        for _ in range(4):
            step(danlu.tensor([1]))
        return model.weight

    assert_close(train(graph), train(lambda function: function))
