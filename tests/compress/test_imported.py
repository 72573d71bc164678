"""Models from files have no layers to look at, and take their inputs as *args."""

import pytest

import danlu
from danlu import compress, nn
from danlu.utils.data import TensorDataset


class TwoInputs(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.conv, self.norm = nn.Embedding(5, 64), nn.Conv2d(3, 64, 3), nn.BatchNorm2d(64)
        self.hidden, self.out = nn.Linear(64, 16), nn.Linear(16, 4)

    def forward(self, images, tokens):
        x = self.table(tokens) + self.norm(self.conv(images)).relu().mean((2, 3))[:, None]
        return self.out(self.hidden(x).relu())


@pytest.fixture
def inputs():
    danlu.manual_seed(0)
    return danlu.randn(6, 3, 5, 5), danlu.randint(5, (6, 2))


@pytest.fixture
def model(inputs, tmp_path):
    danlu.onnx.export(TwoInputs(), inputs, tmp_path / "m.onnx", dynamic_shapes=[{0: "n"}] * 2)
    return danlu.onnx.load(tmp_path / "m.onnx")


def test_no_input_is_taken_for_a_label_and_each_keeps_its_name(model, inputs):
    small = compress.quantize(model, [inputs])
    assert len(small.quantized_weights) == 3 and small.compression_report.error < 0.05
    for each in (model, small):
        danlu.testing.assert_close(danlu.predict(each, TensorDataset(*inputs)), each(*inputs))
        assert [x.name for x in danlu.onnx.export(each, inputs).model_proto.graph.input] == ["images", "tokens"]


def test_pruning_finds_the_weights_whatever_their_names(model, inputs):
    sparse = compress.prune(model, 0.5)
    matrices = {name: bool((x == 0).any()) for name, x in sparse.named_parameters() if x.ndim > 1}
    assert not matrices.pop("table.weight") and list(matrices.values()) == [True] * 3
    narrow = compress.prune(model, 0.5, [inputs], by="channel")
    assert narrow.hidden.bias.shape == (8,) and narrow(*inputs).shape == (6, 2, 4)


def test_quantize_dynamic_warns_that_it_finds_no_layer(model):
    with pytest.warns(UserWarning, match="stays in float32"):
        danlu.quantization.quantize_dynamic(model)
