import pickle

import pytest

import danlu
from danlu import nn


class Failing(nn.Module):
    def __init__(self, error):
        super().__init__()
        self.error = error

    def forward(self, x):
        raise self.error


class Net(nn.Module):
    def __init__(self, *blocks):
        super().__init__()
        self.blocks = nn.ModuleList(blocks)

    def forward(self, x):
        return self.blocks[-1](x)


def failure(model, x=None):
    try:
        model(x)
    except Exception as error:
        return error
    pytest.fail("nothing was raised")


def test_a_shape_error_names_the_layer_once():
    error = failure(Net(nn.ReLU(), nn.Sequential(nn.Linear(400, 120))), danlu.ones(4, 576))
    assert type(error) is RuntimeError and str(error).count("\n  in ") == 1
    assert str(error).startswith("linear: ") and str(error).endswith("\n  in Net.blocks.1.0.")
    assert str(pickle.loads(pickle.dumps(error))) == str(error)


def test_the_programs_own_exception_keeps_its_words_with_hooks_too():
    error = ValueError("bad")
    model = Net(Failing(error))
    model.blocks[0].register_forward_hook(lambda *_: None)
    assert failure(model) is error and str(error) == "bad" and error.__notes__ == ["  in Net.blocks.0."]


def test_an_exception_whose_arguments_are_data_keeps_them():
    error = failure(Net(Failing(KeyError("key"))))
    assert error.args == ("key",) and error.__notes__ == ["  in Net.blocks.0."]
    assert failure(Net(Failing(StopIteration("value")))).args == ("value",)


def test_an_exception_without_a_message_gets_the_path():
    assert failure(Net(Failing(AssertionError()))).__notes__ == ["  in Net.blocks.0."]


def test_a_module_that_is_not_a_child_is_named_with_its_caller():
    stranger, caller = Failing(ValueError("bad")), nn.Module()
    caller.forward = lambda x: stranger(x)
    assert failure(Net(caller)).__notes__ == ["  in Failing, called by Net.blocks.0."]


def test_a_missing_forward_is_named():
    assert "ModuleList was called, but has no forward()" in str(failure(nn.ModuleList()))
