import pytest

import danlu
import danlu.nn.functional as F
from danlu import compress, nn
from danlu.vision.ops import FrozenBatchNorm2d


class Branches(nn.Module):
    def __init__(self, flatten=lambda x: x.flatten(1)):
        super().__init__()
        self.stem, self.norm, self.inner = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Conv2d(8, 12, 1)
        self.depthwise, self.back = nn.Conv2d(12, 12, 3, padding=1, groups=12), nn.Conv2d(12, 8, 1)
        self.up, self.gate, self.flatten = nn.ConvTranspose2d(8, 4, 1), nn.Conv2d(8, 8, 1), flatten
        self.hidden, self.out = nn.Linear(12 * 9, 16), nn.Linear(16, 5)

    def forward(self, x):
        x = self.norm(self.stem(x)).relu_()
        x = x + self.back(self.depthwise(self.inner(x).relu()))
        x = x * self.gate(F.adaptive_avg_pool2d(x, 1)).sigmoid()
        x = F.max_pool2d(danlu.cat([self.up(x), x], 1), 2)
        return self.out(self.hidden(self.flatten(x)).relu())


@pytest.fixture
def x():
    danlu.manual_seed(0)
    return danlu.randn(4, 3, 8, 8)


def test_the_channels_that_carry_nothing_go_and_the_outputs_stay(x):
    model = Branches().eval()
    with danlu.no_grad():
        for layer in (model.stem, model.norm, model.inner, model.depthwise, model.back, model.gate, model.hidden):
            layer.weight[1::2] = layer.bias[1::2] = 0
        model.up.weight[:, 1::2] = model.up.bias[1::2] = 0
    pruned = compress.prune(model, 0.5, x, by="channel")
    assert repr(pruned.depthwise) == repr(nn.Conv2d(6, 6, 3, padding=1, groups=6))
    assert (pruned.norm.num_features, pruned.up.in_channels, pruned.up.out_channels) == (4, 4, 2)
    assert (pruned.hidden.in_features, pruned.hidden.out_features, pruned.out.out_features) == (54, 8, 5)
    danlu.testing.assert_close(pruned(x), model(x))
    assert pruned.compression_report.bytes < 0.4 * pruned.compression_report.original_bytes
    assert model.stem.out_channels == len(model.stem.weight) == 8


class ByHand(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.slopes = nn.Conv2d(3, 8, 1), FrozenBatchNorm2d(8), nn.PReLU(8)
        self.first, self.second = nn.Parameter(danlu.randn(8, 6)), nn.Parameter(danlu.randn(5, 6))

    def forward(self, x):
        return (self.slopes(self.norm(self.conv(x))).mean((2, 3)) @ self.first).relu() @ self.second.T


def test_channels_are_followed_through_reshaped_vectors_and_plain_matrices(x):
    model = ByHand().requires_grad_(False)
    for vector in (model.slopes.weight, model.norm.weight):
        vector.uniform_(0.5, 1)
    model.conv.weight[::2] = model.conv.bias[::2] = model.first[::2] = model.first[:, ::2] = model.second[:, ::2] = 0
    pruned = compress.prune(model, 0.5, x, by="channel")
    assert (pruned.slopes.num_parameters, pruned.first.shape, pruned.second.shape) == (4, (4, 3), (5, 3))
    danlu.testing.assert_close(pruned(x), model(x))


def test_a_pruned_model_trains_saves_and_quantizes(x):
    pruned = compress.prune(Branches(), 0.25, x, by="channel")
    pruned(x).sum().backward()
    assert all(p.grad.shape == p.shape for p in pruned.parameters())
    for small in (pruned.eval(), compress.quantize(pruned, x)):
        assert danlu.equal(compress.load(Branches(), small.state_dict()).eval()(x), small(x))


def test_channels_stay_where_the_code_names_their_number_or_the_user_does(x):
    pruned = compress.prune(Branches(lambda x: x.reshape(-1, 108)), 0.5, x, by="channel", skip="hidden")
    assert (pruned.stem.out_channels, pruned.inner.out_channels, pruned.hidden.out_features) == (8, 6, 16)


def test_channels_stay_where_an_operation_mixes_them(x):
    model = nn.Sequential(nn.Conv2d(3, 8, 1), nn.Softmax(1), nn.Conv2d(8, 8, 1), nn.GELU(), nn.Conv2d(8, 2, 1))
    assert [layer.out_channels for layer in compress.prune(model, 0.5, x, by="channel")[::2]] == [8, 4, 2]


def test_the_smallest_weights_become_zero_whatever_a_layers_scale(x):
    model = nn.Sequential(nn.Linear(8, 50), nn.Linear(50, 8))
    model[1].weight.detach().mul_(1e-4)
    pruned = compress.prune(model, 0.75, x)
    assert pruned.compression_report.zeros == 0.75
    for old, new in zip(model, pruned, strict=True):
        gone = new.weight == 0
        assert 0.6 < gone.float().mean() < 0.9
        assert 0 < old.weight[gone].abs().max() <= new.weight[~gone].abs().min()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"amount": 50}, "from 0 to under 1"),
        ({"amount": 0.5, "by": "rows"}, "'rows'"),
        ({"amount": 0.5, "by": "channel"}, "needs batches"),
        ({"amount": 0.5, "by": "channel", "batches": danlu.ones(1, 4)}, "no channel"),
    ],
)
def test_bad_input_is_named(arguments, words):
    with pytest.raises(ValueError, match=words):
        compress.prune(nn.Linear(4, 4), **arguments)
