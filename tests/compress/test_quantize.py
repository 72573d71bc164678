import copy
import io
import math
import pickle
from collections import Counter

import numpy as np
import pytest

import danlu
import danlu.nn.functional as F
from danlu import compress, nn
from danlu._core.modes import switched
from danlu.compress._stages import passed_on
from danlu.utils.data import DataLoader, TensorDataset
from danlu.vision.ops import FrozenBatchNorm2d


def unit(inputs, outputs, kernel=3, norm=nn.BatchNorm2d, **settings):
    layers = nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False, **settings), norm(outputs)
    )
    for x, low, high in (
        (layers[1].weight, -1, 2),
        (layers[1].running_mean, -0.2, 0.2),
        (layers[1].running_var, 0.2, 1),
    ):
        x.detach().uniform_(low, high)
    layers[1].weight.detach()[0] = 0
    layers[1].bias.detach().uniform_(0, 0.5)
    return layers


class Residual(nn.Module):
    def __init__(self, norm=nn.BatchNorm2d):
        super().__init__()
        self.stem, self.a, self.b = (unit(n, 16, norm=norm) for n in (3, 16, 16))
        self.c, self.side = unit(16, 24, stride=2, norm=norm), unit(16, 24, 1, stride=2, norm=norm)
        self.left, self.right = unit(24, 24, groups=24, norm=norm), unit(24, 8, 1, norm=norm)
        self.last, self.fc = nn.Conv2d(32, 16, 1), nn.Linear(16, 5)

    def forward(self, x):
        x = F.max_pool2d(self.stem(x).relu_(), 3, 2, 1)
        y = self.b(F.relu(self.a(x)))
        y += x
        x = y.relu_()
        x = F.relu(self.c(x) + self.side(x))
        x = danlu.cat([F.relu6(self.left(x)), self.right(x).relu()], 1)
        return self.fc(self.last(x).mean((2, 3)))


class Around(nn.Module):
    """Two convolutions, and any code between them."""

    def __init__(self, code):
        super().__init__()
        self.a, self.b, self.code = nn.Conv2d(3, 8, 3, padding=1), nn.Conv2d(8, 8, 1), code

    def forward(self, x):
        return self.code(self, self.a(x))


@pytest.fixture(autouse=True)
def seeded():
    danlu.manual_seed(0)


def images(count=4, size=12):
    return danlu.randn(count, 3, size, size)


def error(ours, theirs):
    return float(((ours - theirs).norm() / theirs.norm()).detach())


def operations(model, x):
    seen = Counter()

    def count(primitive, inputs, params, into):
        seen[primitive.name] += any(isinstance(y, danlu.Tensor) and y.ndim > 1 and len(y) == len(x) for y in inputs)
        return passed_on(primitive, inputs, params, into)

    with switched(interceptors=(count,)):
        model(x)
    return dict(+seen)


@pytest.mark.parametrize("norm", [nn.BatchNorm2d, FrozenBatchNorm2d])
def test_activations_stay_int8_through_norms_sums_pooling_and_concatenation(norm):
    model = Residual(norm)
    quantized = compress.quantize(model, [images(), images()])
    assert model.training
    expected = {"quantize": 2, "int8_product": 9, "max_pool_codes": 1, "cat": 1, "mean": 1}
    assert operations(quantized, images(7)) == expected
    for x in (images(1), images(3, 17)):
        assert error(quantized(x), model.eval()(x)) < 0.03
    assert quantized(images(0)).shape == (0, 5)


def _writes_residual(self, y):
    kept = y.sigmoid()
    z = (self.b(kept) + kept).relu()
    kept.zero_()
    return z


def _writes_what_was_pooled(self, y):
    y = y.relu()
    pooled = F.max_pool2d(y, 2)
    y.sub_(5)
    return self.b(pooled) + y.mean()


def _writes_through_a_view(self, y):
    y[:, :2] = 1
    return self.b(y)


def _writes_through_an_alias(self, y):
    y.detach().relu_()
    return self.b(y)


@pytest.mark.parametrize(
    "code",
    [
        _writes_residual,
        _writes_what_was_pooled,
        _writes_through_a_view,
        _writes_through_an_alias,
        lambda self, y: self.b(y.relu()) + y,
        lambda self, y: self.b(self.b(y + y)).view(len(y), -1),
        lambda self, y: self.b(y * -2).detach(),
        lambda self, y: self.b(y) * float(np.abs(y.detach().numpy()).mean()),
        lambda self, y: self.b(y) + self.b.weight.sum(),
        lambda self, y: self.b(F.silu(y, inplace=True)) + y,
        lambda self, y: self.b(F.max_pool2d(y, 2)) + y.amin(),
        lambda self, y: self.b(y) + danlu.arange(12.0),
    ],
)
def test_any_code_between_layers_keeps_its_meaning(code):
    model, x = Around(code), images()
    assert error(compress.quantize(model, x)(x), model(x)) < 0.03


def test_a_branch_that_calibration_never_took_still_works():
    model = Around(lambda self, y: self.b(y) if len(y) > 1 else y * self.b.weight.abs().mean())
    x = images()
    assert error(compress.quantize(model, x)(x[:1]), model(x[:1])) < 0.03


def test_a_hook_can_keep_an_activation():
    model, x, kept = Residual().eval(), images(), []
    quantized = compress.quantize(model, x)
    quantized.model.stem[0].register_forward_hook(lambda module, args, y: kept.append(y))
    quantized(x)
    assert error(kept[0], model.stem[0](x)) < 0.03


class Language(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.mix = nn.Embedding(20, 16), nn.Parameter(danlu.randn(16, 16) / 4)
        self.block, self.head = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), nn.Linear(16, 20)
        self.head.weight = self.table.weight

    def forward(self, tokens):
        return {"logits": self.head(self.block(self.table(tokens) @ self.mix))}


def test_a_transformer_is_quantized_but_for_its_tied_table():
    model, tokens = Language().eval(), danlu.randint(20, (4, 9))
    quantized = compress.quantize(model, {"tokens": tokens}, skip="block.linear2")
    attention = ["block.self_attn.in_proj_weight", "block.self_attn.out_proj.weight"]
    assert quantized.quantized_weights == ["mix", *attention, "block.linear1.weight"]
    assert error(quantized(tokens[:2, :5])["logits"], model(tokens[:2, :5])["logits"]) < 0.04


class Matrix(nn.Module):
    def __init__(self, code):
        super().__init__()
        self.w, self.b, self.code = nn.Parameter(danlu.randn(16, 16)), nn.Parameter(danlu.randn(16)), code

    def forward(self, x):
        return self.code(self, x)


@pytest.mark.parametrize(
    "code",
    [
        lambda self, x: x @ self.w.T + self.b,
        lambda self, x: danlu.addmm(self.b, x, self.w),
        lambda self, x: danlu.addmm(self.b, x, self.w.t()),
        lambda self, x: F.linear(x, self.w.t()),
        lambda self, x: x @ self.w.t() if len(x) > 1 else x @ self.w + self.w.t()[0],
    ],
)
def test_a_matrix_is_quantized_whichever_way_round_it_is_used(code):
    model, x = Matrix(code), danlu.randn(8, 16)
    quantized = compress.quantize(model, x)
    assert operations(quantized, x) == {"quantize": 1, "int8_product": 1}
    assert max(error(quantized(part), model(part)) for part in (x, x[:1])) < 0.03


def test_the_report_gives_size_speed_and_agreement():
    model = nn.Sequential(nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 4))
    x = danlu.randn(64, 256)
    quantized = compress.quantize(model, DataLoader(TensorDataset(x, danlu.zeros(64)), 16))
    report = quantized.compression_report
    assert report.original_bytes == 4 * sum(p.numel() for p in model.parameters()) > 3.8 * report.bytes
    assert report.agreement == float((model(x).argmax(1) == quantized(x).argmax(1)).float().mean()) > 0.9
    assert report.error == pytest.approx(error(quantized(x), model(x)), rel=1e-3)
    assert [line.split()[0] for line in str(report).splitlines()] == ["size", "speed", "agreement", "error"]
    assert compress.report(model, quantized).seconds is None


def test_the_mean_error_of_rounding_the_weights_is_taken_out():
    model, x = nn.Conv2d(32, 16, 3, padding=1), danlu.randint(250, 256, (8, 32, 2, 2)).float()
    quantized = compress.quantize(model, x)
    assert (quantized(x) - model(x)).mean((0, 2, 3)).abs().max() < 0.02 * quantized.model.weight_shift.abs().max()


@pytest.mark.parametrize("suffix", ["pt", "safetensors"])
def test_a_saved_model_gives_the_same_bits(tmp_path, suffix):
    quantized, x = compress.quantize(Residual(), images()), images()
    danlu.save(quantized.state_dict(), path := tmp_path / f"model.{suffix}")
    other = compress.quantize(Residual(), images())
    other.load_state_dict(danlu.load(path))
    for again in (
        compress.load(Residual(), path),
        other,
        copy.deepcopy(quantized),
        pickle.loads(pickle.dumps(quantized)),
    ):
        assert danlu.equal(again(x), quantized(x))


def test_layers_without_calibration_load_too():
    def network():
        return nn.Sequential(nn.Linear(4, 8), nn.LSTM(8, 8))

    x = danlu.randn(5, 2, 4)
    dynamic = danlu.quantization.quantize_dynamic(network(), {nn.LSTM})
    for small in (dynamic, compress.quantize(dynamic, x)):
        assert danlu.equal(compress.load(network(), small.state_dict())(x)[0], small(x)[0])


def test_inputs_with_their_labels_are_told_from_a_tuple_of_batches():
    model, x, y = nn.Linear(4, 3), danlu.randn(40, 4), danlu.randint(3, (40,))
    grids = [compress.quantize(model, data).model.weight_input_grid for data in (x, (x, y), [x, y], x.split(20))]
    assert all(danlu.equal(grid, grids[0]) for grid in grids)


def test_a_state_that_does_not_fit_is_refused():
    state = compress.quantize(Residual(), images()).state_dict()
    with pytest.raises(RuntimeError, match="has the format 2"):
        compress.load(Residual(), state | {"int8_format": danlu.tensor(2)})
    with pytest.raises(RuntimeError, match=r"lacks model\.fc\.weight_scale"):
        compress.load(Residual(), {key: x for key, x in state.items() if key != "model.fc.weight_scale"})


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("mode", [danlu.compile, danlu.hybridize])
def test_graph_modes_give_the_eager_result_and_follow_new_weights(mode):
    quantized, other, x = compress.quantize(Residual(), images()), compress.quantize(Residual(), images()), images()
    wrapped, expected = mode(quantized), quantized(x)
    for _ in range(4):
        assert error(wrapped(x), expected) < 1e-3
    quantized.load_state_dict(other.state_dict())
    assert error(wrapped(x), other(x)) < 1e-3


def test_autocast_and_autobatch_round_it_change_nothing():
    quantized, x = compress.quantize(Residual(), images()), images(1)
    with danlu.autocast("cpu"):
        cast = quantized(x)
    with danlu.autobatch():
        batched = [quantized(x), quantized(x)]
    assert all(danlu.equal(y, quantized(x)) for y in (cast, *batched))


def test_the_export_is_qdq_and_runs_on_onnx_runtimes_integer_kernels(tmp_path):
    onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    quantized = compress.quantize(Residual(), images())
    axes = {"x": {0: "batch", 2: "height", 3: "width"}}
    danlu.onnx.export(quantized, (images(2, 16),), path := tmp_path / "q.onnx", input_names=["x"], dynamic_axes=axes)
    onnx.checker.check_model(path, full_check=True)
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    session = runtime.InferenceSession(path, options)
    assert Counter(node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node)["QLinearConv"] >= 7
    for x in (images(1), images(3, 15)):
        assert error(danlu.tensor(session.run(None, {"x": x.numpy()})[0]), quantized(x)) < 0.01


def test_an_exported_transformer_gives_our_outputs():
    runtime, file, tokens = pytest.importorskip("onnxruntime"), io.BytesIO(), danlu.randint(20, (4, 9))
    quantized = compress.quantize(Language(), tokens)
    danlu.onnx.export(quantized, (tokens,), file, input_names=["tokens"])
    (theirs,) = runtime.InferenceSession(file.getvalue()).run(None, {"tokens": tokens.numpy()})
    assert error(danlu.tensor(theirs), quantized(tokens)["logits"]) < 0.03


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda: compress.quantize(F.relu, images()), TypeError, "must be a Module"),
        (lambda: compress.quantize(Residual(), []), ValueError, "no batch"),
        (lambda: compress.quantize(Residual(), "photos/"), TypeError, "photos/"),
        (lambda: compress.quantize(Residual(), images() * math.inf), ValueError, "infinity to stem.0.weight"),
        (lambda: compress.quantize(Residual(), images()[:, :2]), RuntimeError, "has 2 channels"),
        (lambda: compress.quantize(Residual().double(), images()), ValueError, r"model.float\(\)"),
        (lambda: compress.quantize(Residual(), images(), skip="head"), ValueError, "'head'"),
        (lambda: compress.quantize(nn.ReLU(), images()), ValueError, "no convolution"),
        (lambda: compress.quantize(compress.quantize(Residual(), images()), images()), ValueError, "already"),
    ],
)
def test_bad_input_is_named(call, kind, words):
    with pytest.raises(kind, match=words):
        call()
