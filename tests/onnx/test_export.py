import collections
import io
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

import danlu
import danlu.nn.functional as F
from danlu import nn
from danlu._graph import nests
from danlu.export import Dim
from danlu.onnx import OnnxExporterError, export
from danlu.onnx._exporting import program
from danlu.vision import models, ops


def session(source):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    content = source.model_proto.SerializeToString() if hasattr(source, "model_proto") else source
    return onnxruntime.InferenceSession(content, options)


def assert_runs_alike(model, runtime, inputs):
    expected = []
    with danlu.no_grad():
        nests.flatten(model(*[x.clone() for x in inputs]), expected)
    results = runtime.run(None, {given.name: x.numpy() for given, x in zip(runtime.get_inputs(), inputs, strict=True)})
    for ours, theirs in zip([y.numpy() for y in expected if y is not None], results, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        np.testing.assert_allclose(theirs, ours, rtol=1e-3, atol=1e-4 * np.abs(ours).max(initial=0))


def assert_exports(model, shapes, *trials, **options):
    """`shapes` have a name for each dynamic axis. The first of `trials` gives the example's sizes."""
    danlu.manual_seed(0)

    def inputs(sizes):
        return tuple(danlu.randn([sizes.get(n, n) for n in shape]) for shape in shapes)

    axes = [{axis: n for axis, n in enumerate(shape) if isinstance(n, str)} for shape in shapes]
    runtime = session(export(model, inputs(trials[0]), dynamic_shapes=axes, **options))
    for sizes in trials:
        assert_runs_alike(model, runtime, inputs(sizes))


BATCHES = ({"n": 1}, {"n": 3})
SEQUENCES = ({"n": 2, "t": 5}, {"n": 1, "t": 1}, {"n": 3, "t": 9})


@pytest.mark.parametrize("name", ["resnet18", "mobilenet_v3_small", "squeezenet1_1"])
def test_a_zoo_classifier_gives_our_outputs_at_two_batch_sizes(name):
    assert_exports(models.get_model(name, num_classes=7).eval(), [("n", 3, 48, 48)], *BATCHES)


def test_a_vision_transformer_gives_our_outputs_at_two_batch_sizes():
    model = models.VisionTransformer(16, 4, 2, 2, 16, 32, num_classes=5).eval()
    nn.init.normal_(model.heads.head.weight)
    assert_exports(model, [("n", 3, 16, 16)], *BATCHES)


@pytest.mark.parametrize("opset", [11, 13, 17, 20])
def test_height_and_width_stay_symbolic_in_every_opset(opset):
    model = nn.Sequential(
        *(nn.Conv2d(3, 4, 3, 2, 1), nn.BatchNorm2d(4), nn.GELU(), nn.MaxPool2d(3, 2, ceil_mode=True)),
        *(nn.Upsample(scale_factor=2, mode="bilinear"), nn.ConvTranspose2d(4, 8, 3, 2, 1, 1), nn.GroupNorm(2, 8)),
        *(nn.PixelShuffle(2), nn.Softmax(1), nn.AdaptiveAvgPool2d(3), nn.Flatten(), nn.LayerNorm(18), nn.Hardswish()),
    ).eval()
    trials = {"n": 2, "h": 16, "w": 16}, {"n": 1, "h": 23, "w": 10}
    assert_exports(model, [("n", 3, "h", "w")], *trials, opset_version=opset)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_recurrent_layers_take_any_batch_and_length(kind):
    assert_exports(kind(3, 4, 2, batch_first=True, bidirectional=True).eval(), [("n", "t", 3)], *SEQUENCES)


def test_a_recurrent_cell_takes_any_batch():
    assert_exports(nn.LSTMCell(3, 4), [("n", 3)], *BATCHES)


def test_a_transformer_with_masks_takes_any_batch_and_length():
    network = nn.Transformer(8, 2, 1, 1, 16, batch_first=True).eval()

    def model(source, target):
        mask = nn.Transformer.generate_square_subsequent_mask(target.shape[1])
        padding = (source[..., 0] > 0) & (danlu.arange(source.shape[1]) > 0)
        return network(source, target, tgt_mask=mask, tgt_is_causal=True, src_key_padding_mask=padding)

    trials = [{**sizes, "s": sizes["t"] + 2} for sizes in SEQUENCES]
    assert_exports(model, [("n", "s", 8), ("n", "t", 8)], *trials)


def test_a_language_model_slices_its_tables_by_the_length():
    positions, causal, layer = danlu.randn(12, 8), danlu.ones(12, 12).tril(), nn.Linear(8, 24)

    def model(x):
        batch, length, _ = x.shape
        assert length <= 12
        q, k, v = (part.view(batch, length, 2, 4).transpose(1, 2) for part in layer(x + positions[:length]).split(8, 2))
        scores = (q @ k.mT).masked_fill(causal[:length, :length] == 0, -danlu.inf)
        y = scores.softmax(-1) @ v + F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return y.transpose(1, 2).contiguous().view(batch, length, 8)[:, -1]

    assert_exports(model, [("n", "t", 8)], *SEQUENCES)


def writes_through_views(x):
    y = x.clone()
    column = y[:, :, 0]
    y[:, 1:] += 1
    y.transpose(1, 2)[:, ::2].mul_(3)
    y[y < 0] = 0.5
    out = danlu.zeros(x.shape[0], 2)
    out[:, 1] = column.sum(1)
    return y, column, out


FUNCTIONS = {
    "writes": writes_through_views,
    "slices": lambda x: (x[:, :3], x[:, -4:], x[:, 1:-1], x[:, ::2], x.flip(1), x[-1]),
    "sizes as numbers": lambda x: (
        x / x.shape[1],
        x * x.shape[1] ** -0.5,
        x + danlu.full((), x.shape[0] // 2),
        x.var(2),
    ),
    "masks": lambda x: (x[x > 0], x[x > 0] + (2 * x)[x > 0], (x > 9).nonzero()),
    "indices": lambda x: x[danlu.arange(x.shape[0]), x[..., 0].argmax(1)],
    "a value as an index": lambda x: x[:, x[0, :, 0].argmax()],
    "rearranging": lambda x: (x.repeat(1, 2, 1), x.flatten(0, 1), danlu.cat([x, x], 1), (x @ x.mT).tril()),
    "diagonals": lambda x: (x.diagonal(1, 1, 2), x.roll(-2, 1), x.roll(1, 1)),
    "losses": lambda x: (F.cross_entropy(x, x.argmin(1), ignore_index=1, label_smoothing=0.1), F.huber_loss(x, x * x)),
    "patches": lambda x: F.fold(F.unfold(x[:, None], 2, padding=1), x.shape[1:], 2, padding=1),
    "samples": lambda x: F.grid_sample(x[:, None], x.unflatten(2, (2, 2)), align_corners=False),
    "a size that is 1 in the example": lambda x: (x[1:] + x[:1]).flatten(0, 1).flip(0),
    "repeats by values": lambda x: x.repeat_interleave((x[0, :, 0] > 0).long() * 2 + 1, 1),
    "exact distances": lambda x: danlu.cdist(x, x + 1, p=1) + danlu.cdist(x, x + 1),
    "distances": lambda x: danlu.cdist(x, x + 1, compute_mode="use_mm_for_euclid_dist"),
    "medians": lambda x: (x.median(), danlu.addbmm(x[0, :1], x.mT, x)),
    "divergences": lambda x: (F.binary_cross_entropy(x.sigmoid(), x.cos().abs()), danlu.xlogy(x.relu(), x.relu())),
    "output padding beyond the stride": lambda x: F.conv_transpose1d(
        x.mT, danlu.arange(24.0).view(4, 2, 3), danlu.ones(2), output_padding=1, dilation=2
    ),
    "einsum": lambda x: danlu.einsum("btc,bsc->bts", x, x),
}


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_functions_stay_right_at_other_sizes(function):
    assert_exports(function, [("n", "t", 4)], *SEQUENCES)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x[0, 0, 0].repeat(0), x.topk(0).values),
        lambda x: [F.interpolate(x, scale_factor=(1.1, 2.1), mode=mode) for mode in ("nearest", "bilinear")],
    ],
)
def test_empty_results_and_factors_that_pytorch_drops_are_right(function):
    assert_exports(function, [(2, 2, 5, 4)], {})


def as_boxes(x):
    corners = x[:, :2].sigmoid() * 8
    return danlu.cat([corners, corners + 2 + x[:, 2:4].sigmoid() * 6], 1)


DETECTION = {
    "nms": lambda maps, x: ops.nms(as_boxes(x), x[:, 4], 0.3),
    "batched_nms": lambda maps, x: as_boxes(x)[ops.batched_nms(as_boxes(x), x[:, 4], (x[:, 0] > 0).long(), 0.3)[:4]],
    "nms of none": lambda maps, x: ops.nms(as_boxes(x)[x[:, 4] > 9], x[:, 4][x[:, 4] > 9], 0.3),
    "boxes": lambda maps, x: (ops.box_iou(as_boxes(x), as_boxes(-x)), ops.clip_boxes_to_image(as_boxes(x), (9, 7))),
    "roi_align": lambda maps, x: [ops.roi_align(maps, [as_boxes(x)], 3, 0.5, n, n > 0) for n in (-1, 2)],
    "roi_pool": lambda maps, x: ops.roi_pool(maps, [as_boxes(x)], 3, 0.5),
    "ps_roi_align": lambda maps, x: ops.ps_roi_align(maps, [as_boxes(x)], 2, 0.5, 2),
    "ps_roi_pool": lambda maps, x: ops.ps_roi_pool(maps, [as_boxes(x)], 2, 0.5),
    "pyramid": lambda maps, x: ops.MultiScaleRoIAlign(["a", "b"], 2, 2, canonical_scale=4, canonical_level=2)(
        {"a": maps, "b": maps[..., ::2, ::2]}, [as_boxes(x)], [(16, 16)]
    ),
    "deform_conv2d": lambda maps, x: ops.deform_conv2d(maps, maps[..., 1:, 1:], maps[0, :, :4, :].reshape(8, 8, 2, 2)),
}


@pytest.mark.parametrize("function", DETECTION.values(), ids=DETECTION)
def test_detection_operators_take_any_number_of_boxes(function):
    assert_exports(function, [(1, 8, 8, 8), ("k", 5)], {"k": 6}, {"k": 1}, {"k": 20})


@pytest.mark.parametrize("kind", ["FasterRCNN", "MaskRCNN"])
def test_a_whole_detector_exports(kind):
    danlu.manual_seed(0)
    masks = {"mask_roi_pool": ops.MultiScaleRoIAlign(["0"], 2, 2)} if kind == "MaskRCNN" else {}
    backbone = nn.Conv2d(3, 4, 8, 8)
    backbone.out_channels = 4
    model = getattr(models.detection, kind)(
        backbone,
        3,
        min_size=32,
        max_size=48,
        rpn_anchor_generator=models.detection.anchor_utils.AnchorGenerator(((8, 16),), ((1.0,),)),
        box_roi_pool=ops.MultiScaleRoIAlign(["0"], 2, 2),
        **masks,
    ).eval()
    runtime = session(export(model, ([danlu.rand(3, 20, 30)],)))
    assert_runs_alike(lambda image: model([image]), runtime, [danlu.rand(3, 20, 30)])


def test_a_pytorch_program_exports(tmp_path):
    script = "import torch, sys; torch.onnx.export(torch.nn.Linear(4, 2), (torch.ones(1, 4),), sys.argv[1])"
    (tmp_path / "script.py").write_text(script)
    subprocess.run([sys.executable, "-m", "danlu", "run", tmp_path / "script.py", tmp_path / "m.onnx"], check=True)
    assert [node.op_type for node in onnx.load(tmp_path / "m.onnx").graph.node] == ["Gemm"]


def branches(x):
    if x.shape[0] > 3:
        return x + 1
    return x


FIXING = {
    "x.view(2, 12)": lambda x: x.view(2, 12),
    "x.view(len(x), -1)": lambda x: x.view(len(x), -1),
    "range(x.shape[0])": lambda x: sum(x[n] for n in range(x.shape[0])),
    "int(x.shape[0])": lambda x: x * int(x.shape[0]),
    "danlu.ones(2, 3, 4)": lambda x: x + danlu.ones(2, 3, 4),
    "for row in x": lambda x: [row for row in x],  # noqa: C416
    "x.split(2)": lambda x: x.split(2)[-1],
    "if x.shape[0] > 3": branches,
}


@pytest.mark.parametrize("line", FIXING)
def test_a_fixed_axis_fails_and_names_the_line(line, tmp_path):
    with pytest.raises(OnnxExporterError, match="dynamic axis 'batch' is fixed") as caught:
        export(FIXING[line], (danlu.randn(2, 3, 4),), tmp_path / "m.onnx", dynamic_axes={"x": {0: "batch"}})
    assert line in str(caught.value) and __file__ in str(caught.value)
    assert not list(tmp_path.iterdir())


def test_a_dim_bounds_the_sizes_at_which_the_file_must_be_right():
    x = danlu.randn(2, 3)
    assert_runs_alike(branches, session(export(branches, x, dynamic_shapes=[{0: Dim("n", max=3)}])), [x[:1]])
    with pytest.raises(OnnxExporterError, match="with n=4 the model"):
        export(branches, x, dynamic_shapes=[{0: Dim("n", max=4)}])
    with pytest.raises(ValueError, match="from 4 to inf, but the example has 2"):
        export(branches, x, dynamic_shapes=[{0: Dim("n", min=4)}])


def test_an_automatic_axis_is_dynamic_unless_the_model_fixes_it():
    layer, x = nn.Linear(4, 2), danlu.randn(1, 3, 5, 4)
    shapes = {"input": (Dim.AUTO, Dim.STATIC, Dim.DYNAMIC, Dim.AUTO)}
    runtime = session(export(layer, x, dynamic_shapes=shapes))
    assert [size if isinstance(size, int) else None for size in runtime.get_inputs()[0].shape] == [None, 3, None, 4]
    assert_runs_alike(layer, runtime, [danlu.randn(2, 3, 7, 4)])
    with pytest.raises(OnnxExporterError, match="fixed"):
        export(layer, x, dynamic_shapes=[{3: Dim.DYNAMIC}])


def test_entries_that_are_also_attributes_are_one_output_each():
    def model(x):
        result = collections.OrderedDict(logits=x + 1, hidden=x * 2)
        vars(result).update(result, attentions=None)
        return result

    assert len(export(model, danlu.ones(2)).model_proto.graph.output) == 2


def test_a_model_or_an_example_that_would_give_a_wrong_file_is_refused():
    with pytest.raises(ValueError, match="weight has no values yet"):
        export(lazy := nn.LazyLinear(3), danlu.ones(1, 4))
    assert lazy.has_uninitialized_params()
    with pytest.raises(TypeError, match="from_numpy"):
        export(nn.Linear(4, 2), np.ones((1, 4), np.float32))


def test_an_axis_fixed_to_one_is_found_too():
    with pytest.raises(OnnxExporterError, match=r"(?s)'n' is fixed to 1 .*x.view\(1, 4\)"):
        export(lambda x: x.view(1, 4), (danlu.randn(1, 4),), dynamic_shapes=[{0: "n"}])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x if x.sum() > 0 else -x,
        lambda x: x if x.sum().item() > 0 else -x,
        lambda x: danlu.tensor(x.tolist()),
        lambda x: danlu.from_numpy(x.numpy()),
        lambda x: x[x > 0] if x[x > 0].numel() else x,
    ],
)
def test_a_decision_by_values_fails_and_names_the_line(function):
    with pytest.raises(OnnxExporterError, match="lambda x: "):
        export(function, (danlu.ones(3),))


def test_all_operators_without_a_counterpart_are_named_at_once():
    with pytest.raises(OnnxExporterError, match=r"(?s)lgamma, at .*digamma, at "):
        export(lambda x: x.lgamma() + x.digamma() + danlu.ones(3).erfinv(), (danlu.ones(3),))


class Caching(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.drop, self.norm, self.table = nn.Linear(4, 4), nn.Dropout(), nn.BatchNorm1d(4), None

    def forward(self, x, *, scale=1.0):
        self.table = danlu.arange(x.shape[0])[:, None]
        return {"y": self.drop(self.norm(self.layer(x))) * scale + self.table, "x": x}


def test_export_leaves_the_model_as_it_was_and_names_things_after_it():
    model, file = Caching(), io.BytesIO()
    options = {"kwargs": {"scale": 2.0}, "output_names": ["y"], "dynamic_axes": {"x": [0]}, "dynamo": False}
    assert export(model, danlu.randn(3, 4), file, **options) is None
    assert model.training and model.drop.training and model.table is None and model.norm.num_batches_tracked == 0
    graph = onnx.load_from_string(file.getvalue()).graph
    assert [x.name for x in (*graph.input, *graph.output)] == ["x", "y", "output_1"]
    assert {"layer.weight", "norm.running_var"} <= {x.name for x in graph.initializer}
    assert_runs_alike(lambda x: model.eval()(x, scale=2.0), session(file.getvalue()), [danlu.randn(5, 4)])


def test_a_hybridized_model_exports_and_verifies():
    layer = nn.Linear(4, 2)
    result = export(danlu.hybridize(layer), (x := danlu.randn(3, 4),), verify=True)(x)
    danlu.testing.assert_close(result[0], layer(x))


def test_without_export_params_the_weights_are_inputs():
    graph = export(nn.Linear(4, 2), (danlu.randn(1, 3, 4),), export_params=False).model_proto.graph
    assert [x.name for x in graph.input] == ["input", "weight", "bias"] and not graph.initializer


def test_weights_over_the_limit_go_to_a_second_file(tmp_path, monkeypatch):
    monkeypatch.setattr(program, "MOST_BYTES", 4000)
    model, x = nn.Sequential(nn.Linear(30, 40), nn.Linear(40, 50)), danlu.randn(2, 30)
    with pytest.raises(ValueError, match="over 2 GB"):
        export(model, (x,), tmp_path / "m.onnx", external_data=False)
    export(model, (x,), tmp_path / "m.onnx")
    assert (tmp_path / "m.onnx").stat().st_size < 4000 < (tmp_path / "m.onnx.data").stat().st_size
    assert_runs_alike(model, session(str(tmp_path / "m.onnx")), [x])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"dynamic_axes": {"image": [0]}}, ValueError, r"names \['image'\], but the inputs are \['input'\]"),
        ({"dynamic_axes": {"input": [2]}}, ValueError, "has 2 dimensions"),
        ({"input_names": ["a", "b"]}, ValueError, "2 names, but there are 1"),
        ({"input_names": ["a"], "output_names": ["a"]}, ValueError, "must differ"),
        ({"opset_version": 7}, ValueError, "opset_version must be from 11"),
        ({"report": True}, NotImplementedError, "report"),
    ],
)
def test_bad_arguments_are_named(options, error, message):
    with pytest.raises(error, match=message):
        export(nn.Linear(4, 2), (danlu.randn(3, 4),), **options)
