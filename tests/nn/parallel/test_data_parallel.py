import copy
from collections import namedtuple

import pytest

import danlu
from danlu import nn
from danlu.testing import assert_close

Result = namedtuple("Result", "scores extras")


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm, self.seen = nn.Linear(4, 3), nn.BatchNorm1d(3), []

    def forward(self, x, scale, *, shift):
        self.seen.append(len(x))
        self.norm(y := self.linear(x))
        return Result(y * scale + shift["by"], {"sum": y.sum(), "nothing": None})


@pytest.mark.parametrize(("rows", "parts"), [(30, [15, 15]), (3, [2, 1]), (1, [1])])
def test_a_batch_is_cut_for_two_devices_and_gives_the_gradients_of_one(monkeypatch, rows, parts):
    monkeypatch.setattr(danlu.cuda, "device_count", lambda: 2)
    alone, x, shift = Net().train(rows == 30), danlu.randn(rows, 4), danlu.randn(rows, 3)
    model = nn.DataParallel(copy.deepcopy(alone), ["cpu", "cpu"])
    expected, result = (net(x, 2, shift={"by": shift}) for net in (alone, model))
    for scores in (expected.scores, result.scores):
        scores.square().sum().backward()
    assert model.module.seen == parts and result.extras["nothing"] is None
    assert_close([result.scores, result.extras["sum"].sum()], [expected.scores, expected.extras["sum"]])
    assert_close(model.module.linear.weight.grad, alone.linear.weight.grad)
    assert model.module.norm.num_batches_tracked == (rows == 30)


def test_a_replica_lies_on_its_device_and_leaves_the_original_alone():
    net = Net()
    replica = nn.parallel.replicate(net, ["cpu", "meta"])[1]
    assert replica.linear.weight.is_meta and replica.norm.running_mean.is_meta and net.linear.weight.is_cpu
    with pytest.raises(TypeError, match="got a str"):
        nn.parallel.gather(["a", "b"], "cpu")
