import pytest

import danlu
from danlu import nn


def network():
    stem = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout())
    return nn.Sequential(stem, nn.Flatten(), nn.Linear(4 * 6 * 6, 5))


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_a_summary_counts_each_layer(device, capsys):
    model = network().to(device)
    model[2].bias.requires_grad_(False)
    found = danlu.summary(model, danlu.zeros(2, 3, 8, 8))
    rows = {layer.name: (layer.shapes, layer.parameters, layer.flops, layer.output_bytes) for layer in found.layers}
    assert rows["0.0"] == ([(2, 4, 6, 6)], 112, 2 * 288 * 27, 288 * 4)
    assert rows["2"] == ([(2, 5)], 725, 2 * 10 * 144, 40)
    assert (found.parameters, found.trainable, found.flops) == (845, 840, 2 * 288 * 27 + 2880)
    assert (found.weight_bytes, found.activation_bytes) == ((845 + 8) * 4 + 8, 4 * 288 * 4 + 40)
    assert "    0.0 (Conv2d)" in capsys.readouterr().out


def test_a_summary_leaves_the_model_as_it_was_also_when_it_fails():
    model, x = network(), danlu.ones(2, 3, 8, 8)
    state = danlu.get_rng_state()
    assert len(danlu.summary(model, x.numpy(), depth=1, display=False).layers) == 4
    with pytest.raises(RuntimeError, match="features"):
        danlu.summary(model, x[..., 1:])
    assert (model.training, int(model[0][1].num_batches_tracked), len(model._forward_hooks)) == (True, 0, 0)
    assert danlu.equal(state, danlu.get_rng_state())


def test_a_shared_layer_has_a_row_for_each_call_and_counts_once():
    layer = nn.Linear(3, 3)
    found = danlu.summary(nn.Sequential(layer, layer, nn.LSTM(3, 2)), (danlu.ones(1, 3),), display=False)
    assert [row.shapes for row in found.layers[1:]] == [[(1, 3)], [(1, 3)], [(1, 2)] * 3]
    assert (found.parameters, found.layers[3].flops) == (12 + 56, 2 * 8 * 5)
    with pytest.raises(TypeError, match=r"danlu.zeros\(1, 3\)"):
        danlu.summary(layer, (1, 3))
