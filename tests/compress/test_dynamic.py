import copy
import io
import math
import subprocess
import sys

import pytest

import danlu
from danlu import nn
from danlu.ao.nn.quantized import dynamic
from danlu.quantization import quantize_dynamic
from danlu.utils._pytree import tree_leaves

LAYERS = {
    "linear": lambda: nn.Linear(12, 7),
    "lstm": lambda: nn.LSTM(12, 9, 2, bidirectional=True, batch_first=True),
    "projecting lstm": lambda: nn.LSTM(12, 9, proj_size=5),
    "gru": lambda: nn.GRU(12, 9, bias=False),
    "rnn": lambda: nn.RNN(12, 9, nonlinearity="relu"),
    "lstm cell": lambda: nn.LSTMCell(12, 9),
    "gru cell": lambda: nn.GRUCell(12, 9),
    "rnn cell": lambda: nn.RNNCell(12, 9, bias=False),
}


@pytest.fixture(autouse=True)
def seeded():
    danlu.manual_seed(0)


def assert_near(ours, theirs):
    for a, b in zip(tree_leaves(ours), tree_leaves(theirs), strict=True):
        assert b is None or (a.shape == b.shape and (a - b).float().norm() <= 0.03 * b.float().norm())


@pytest.mark.parametrize("name", LAYERS)
def test_each_layer_stays_near_its_float_form_and_saves(name):
    layer = LAYERS[name]()
    quantized, x = quantize_dynamic(layer), danlu.randn(5, 12) if "cell" in name else danlu.randn(5, 3, 12)
    assert type(quantized) is getattr(dynamic, type(layer).__name__)
    assert repr(quantized).startswith("DynamicQuantized")
    assert {x.dtype for x in quantized.state_dict().values() if x.ndim > 1} == {danlu.int8}
    assert_near(quantized(x), layer(x))
    assert_near(quantized(x[0]), layer(x[0]))
    other = quantize_dynamic(LAYERS[name]())
    other.load_state_dict(quantized.state_dict())
    danlu.testing.assert_close(copy.deepcopy(other)(x), quantized(x), rtol=0, atol=0)


def test_packed_sequences_and_a_given_state_are_taken():
    layer, state = nn.GRU(4, 6, bidirectional=True), danlu.randn(2, 3, 6)
    packed = nn.utils.rnn.pack_sequence([danlu.randn(n, 4) for n in (2, 5, 3)], enforce_sorted=False)
    assert_near(quantize_dynamic(layer)(packed, state), layer(packed, state))


def test_layers_are_chosen_by_type_and_by_name():
    model = nn.Sequential(nn.Linear(2, 2), nn.Sequential(nn.Linear(2, 2), nn.GRU(2, 2)))

    def int8(spec, **options):
        result = quantize_dynamic(model, spec, danlu.qint8, **options)
        return [name for name, module in result.named_modules() if type(module).__module__ == dynamic.__name__]

    assert int8({nn.GRU}) == ["1.1"]
    assert int8({"1"}) == ["1.0", "1.1"]
    assert int8({nn.Linear: danlu.quantization.default_dynamic_qconfig, "0": None}) == ["1.0"]
    assert type(model[0]) is nn.Linear
    assert int8(None, inplace=True) == ["0", "1.0", "1.1"]
    assert type(model[0]) is dynamic.Linear


def test_nan_reaches_the_output():
    assert dynamic.Linear(3, 2)(danlu.tensor([1, math.nan, 0])).isnan().all()


def test_bad_input_is_named():
    with pytest.raises(NotImplementedError, match=r"only dtype is torch\.qint8"):
        quantize_dynamic(nn.Linear(2, 2), dtype=danlu.float16)
    with pytest.raises(ValueError, match="'head'"):
        quantize_dynamic(nn.Linear(2, 2), {"head"})
    with pytest.raises(RuntimeError, match="has 3 features"):
        dynamic.Linear(2, 2)(danlu.ones(1, 3))


def test_the_export_gives_our_outputs_in_onnx_runtime():
    runtime, file, x = pytest.importorskip("onnxruntime"), io.BytesIO(), danlu.randn(3, 2, 12)
    model = quantize_dynamic(nn.Sequential(nn.Linear(12, 8), nn.ReLU(), nn.LSTM(8, 4)))
    danlu.onnx.export(model, (x,), file, input_names=["x"])
    theirs = runtime.InferenceSession(file.getvalue()).run(None, {"x": x.numpy()})
    assert_near(tree_leaves(model(x)), list(map(danlu.tensor, theirs)))


def test_a_pytorch_program_finds_it_at_both_paths(tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import torch\n"
        "from torch.ao.quantization import QuantStub, quantize_dynamic\n"
        "assert quantize_dynamic is torch.quantization.quantize_dynamic\n"
        "print(quantize_dynamic(torch.nn.Linear(2, 3), {torch.nn.Linear}, dtype=torch.qint8)(torch.ones(2)).shape)\n"
    )
    result = subprocess.run([sys.executable, "-m", "danlu", "run", script], capture_output=True, text=True)
    assert result.stdout.strip() == "torch.Size([3])", result.stderr
