import pytest
from support.twins import agree, noise, trained_once

import danlu
from danlu import nn

NETWORKS = [
    "RNN(3, 4)", "RNN(3, 4, 2, 'relu', False, bidirectional=True)", "GRU(3, 4, batch_first=True)",
    "GRU(3, 4, 2, bias=False, bidirectional=True)", "LSTM(3, 4)", "LSTM(3, 4, 2, dropout=1.0)",
    "LSTM(3, 4, 2, batch_first=True, bidirectional=True, proj_size=2)",
]  # fmt: skip


def random_state(library, layer, *batch):
    count = layer.num_layers * (1 + layer.bidirectional)
    h = noise(library, count, *batch, layer.proj_size or 4, seed=1).requires_grad_()
    return (h, noise(library, count, *batch, 4, seed=2).requires_grad_()) if layer.mode == "LSTM" else h


@pytest.mark.parametrize("text", NETWORKS)
@pytest.mark.parametrize("form", ["batch", "state", "single", "packed", "sorted"])
def test_a_recurrent_network_agrees(text, form):
    def program(library):
        layer, x = eval(text, vars(library.nn)), noise(library, 5, 5, 3).requires_grad_()
        if form == "single":
            return trained_once(library, layer, x[0], random_state(library, layer))
        lengths = [2, 5, 1, 4, 3] if form == "packed" else [4, 4, 2, 1, 1]
        packed = library.nn.utils.rnn.pack_padded_sequence(x, lengths, enforce_sorted=form == "sorted")
        state = None if form in ("batch", "sorted") else random_state(library, layer, 5)
        return trained_once(library, layer, packed if form in ("packed", "sorted") else x, state), x.grad

    agree(program)


@pytest.mark.parametrize("text", ["RNNCell(3, 4)", "RNNCell(3, 4, False, 'relu')", "GRUCell(3, 4)", "LSTMCell(3, 4)"])
@pytest.mark.parametrize("batch", [(), (2,)])
def test_a_cell_agrees_over_two_steps(text, batch):
    def program(library):
        cell, x = eval(text, vars(library.nn)), noise(library, *batch, 3).requires_grad_()
        return trained_once(library, cell, x, cell(x))

    agree(program)


def test_the_functions_under_the_layers_agree():
    def program(library):
        layer, x = library.nn.LSTM(3, 4, 2, batch_first=True), noise(library, 2, 5, 3)
        state, weights = random_state(library, layer, 2), list(layer.parameters())
        padded = library.lstm(x, state, weights, True, 2, 0.0, False, False, True)
        packed = library.lstm(x[0], library.tensor([2, 2, 1]), state, weights, True, 2, 0.0, False, False)
        return padded, packed

    agree(program)


def test_replaced_weights_are_used():
    layer, x = nn.GRU(3, 4, bias=False), danlu.ones(2, 1, 3)
    del layer.weight_ih_l0
    layer.weight_ih_l0 = danlu.zeros(12, 3)
    assert not layer(x)[0].any()


def test_wrong_inputs_and_states_are_described():
    layer = nn.LSTM(3, 4)
    with pytest.raises(RuntimeError, match="5 features, but input_size is 3"):
        layer(danlu.ones(2, 1, 5))
    with pytest.raises(RuntimeError, match=r"must be \(1, 6, 4\) and \(1, 6, 4\), but is \(1, 2, 4\)"):
        layer(danlu.ones(2, 6, 3), danlu.ones(1, 2, 4))
    with pytest.raises(ValueError, match="float64"):
        layer(danlu.ones(2, 1, 3).double())
    with pytest.raises(RuntimeError, match="no steps"):
        layer(danlu.ones(0, 1, 3))


def test_the_checks_that_subclasses_call_know_the_shapes_of_the_state():
    layer, x = nn.LSTM(3, 4, 2, batch_first=True, proj_size=2), danlu.ones(5, 7, 3)
    h, c = danlu.rand(layer.get_expected_hidden_size(x, None)), danlu.rand(layer.get_expected_cell_size(x, None))
    assert (h.shape, c.shape) == ((2, 5, 2), (2, 5, 4))
    layer.check_forward_args(x, (h, c), None)
    with pytest.raises(RuntimeError, match="must be"):
        layer.check_forward_args(x[0], (h, c), danlu.tensor([4, 3]))
    with pytest.raises(RuntimeError, match="must be"):
        layer.check_hidden_size(h, c.shape)
    assert danlu.equal(layer.permute_hidden((h, c), danlu.arange(5).flip(0))[1], c.flip(1))


def test_the_flat_weights_are_the_named_ones():
    layer = nn.GRU(3, 4)
    layer._flat_weights = [*layer._flat_weights[:3], last := nn.Parameter(danlu.ones(12))]
    assert layer.bias_hh_l0 is last
