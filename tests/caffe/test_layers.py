import numpy as np
import pytest
from support.caffe_files import declared, layer

import danlu
from danlu.nn import functional

X = np.random.RandomState(0).randn(2, 4, 7, 10).astype(np.float32)

# type, bottoms, settings, shapes of the blobs
CASES = [
    (
        "Convolution",
        "x",
        "convolution_param { num_output: 6 kernel_size: 3 stride: 2 pad: 1 group: 2 }",
        [(6, 2, 3, 3), (6,)],
    ),
    (
        "Convolution",
        "x",
        "convolution_param { num_output: 2 kernel_h: 1 kernel_w: 3 dilation: 2 bias_term: false }",
        [(2, 4, 1, 3)],
    ),
    (
        "Deconvolution",
        "x",
        "convolution_param { num_output: 6 kernel_size: 4 stride: 2 pad: 1 group: 2 }",
        [(4, 3, 4, 4), (6,)],
    ),
    ("InnerProduct", "x", "inner_product_param { num_output: 3 }", [(3, 280), (3,)]),
    ("InnerProduct", "x", "inner_product_param { num_output: 3 axis: 2 }", [(3, 70), (3,)]),
    ("BatchNorm", "x", "batch_norm_param { eps: 0.1 }", [(4,), (4,), (1,)]),
    ("Scale", "x", "scale_param { bias_term: true }", [(4,), (4,)]),
    ("Scale", "x z", "scale_param { axis: 0 }", []),
    ("PReLU", "x", "", [(4,)]),
    ("Pooling", "x", "pooling_param { pool: MAX kernel_size: 3 stride: 2 }", []),
    ("Pooling", "x", "pooling_param { pool: AVE kernel_size: 3 stride: 2 pad: 1 }", []),
    ("Pooling", "x", "pooling_param { pool: AVE kernel_size: 2 stride: 2 pad: 1 }", []),
    ("Pooling", "x", "pooling_param { pool: AVE global_pooling: true }", []),
    ("LRN", "x", "lrn_param { local_size: 3 alpha: 0.5 beta: 0.6 }", []),
    ("ReLU", "x", "relu_param { negative_slope: 0.1 }", []),
    ("Power", "x", "power_param { power: 2 scale: 0.5 shift: 1 }", []),
    ("Eltwise", "x z", "eltwise_param { coeff: 2 coeff: -1 }", []),
    *(("Eltwise", "x z", f"eltwise_param {{ operation: {name} }}", []) for name in ("PROD", "MAX")),
    ("Concat", "x z", "concat_param { axis: 2 }", []),
    ("Reshape", "x", "reshape_param { shape { dim: 0 dim: 2 dim: -1 } }", []),
    *((kind, "x", "", []) for kind in ("Softmax", "Sigmoid", "TanH", "ELU", "AbsVal", "Flatten", "Dropout")),
]


@pytest.mark.parametrize(("kind", "bottoms", "settings", "shapes"), CASES)
def test_a_layer_gives_opencvs_output_and_passes_gradients(load, kind, bottoms, settings, shapes):
    cv2 = pytest.importorskip("cv2")
    blobs = [np.random.RandomState(seed).uniform(0.1, 1, shape) for seed, shape in enumerate(shapes)]
    text = declared("x", *X.shape) + layer("z", "TanH", "x") + layer("y", kind, bottoms, settings)
    net, x = load(text, {"y": blobs} if blobs else None).eval(), danlu.tensor(X, requires_grad=True)
    oracle = cv2.dnn.readNetFromCaffe("net.prototxt", "net.caffemodel" if blobs else "")
    oracle.setInput(X)
    y = net(x)["y"]
    np.testing.assert_allclose(y.detach().numpy(), oracle.forward("y"), rtol=1e-4, atol=1e-4)
    y.square().sum().backward()
    assert all(tensor.grad.any() for tensor in (x, *net.parameters()))


def test_a_norm_within_channels_counts_the_padding(load):
    net = load(
        declared("x", 1, 1, 2, 2) + layer("y", "LRN", "x", "lrn_param { local_size: 3 norm_region: WITHIN_CHANNEL }")
    )
    danlu.testing.assert_close(net(danlu.ones(1, 1, 2, 2))["y"], danlu.full((1, 1, 2, 2), (1 + 4 / 9) ** -0.75))


def test_blobs_are_cut_copied_and_dropped(load):
    cut = layer("cut", "Slice", "x", "slice_param { slice_point: 1 slice_point: 3 }", "a b c")
    net = load(declared("x", 1, 4) + cut + layer("s", "Split", "b", tops="d e") + layer("q", "Silence", "a e", tops=""))
    assert {name: y.tolist() for name, y in net(danlu.arange(4.0)[None]).items()} == {"c": [[3]], "d": [[1, 2]]}


def test_batch_norm_keeps_caffes_decaying_sums(load):
    net = load(
        declared("x", 2, 1)
        + layer("y", "BatchNorm", "x", "batch_norm_param { moving_average_fraction: 0.5 eps: 1e-12 }")
    )
    assert net.eval()(danlu.tensor([[3.0]]))["y"].item() == pytest.approx(3)
    for batch in ([[0.0], [2.0]], [[2.0], [6.0]]):
        assert net.train()(danlu.tensor(batch))["y"].flatten().tolist() == pytest.approx([-1, 1])
    assert [blob.item() for blob in net.buffers()] == pytest.approx([0.5 * 1 + 4, 0.5 * 2 + 8, 1.5])
    assert net.eval()(danlu.tensor([[9.0]]))["y"].item() == pytest.approx((9 - 3) / 6**0.5)


@pytest.mark.parametrize(
    ("rule", "divisor"), [("", 3), ("normalization: FULL", 4), ("normalize: false", 2), ("normalization: NONE", 1)]
)
def test_the_softmax_loss_ignores_a_label_and_divides_as_asked(load, rule, divisor):
    loss = layer("y", "SoftmaxWithLoss", "x t", f"loss_param {{ ignore_label: 9 {rule} }}")
    x, labels = danlu.randn(2, 3, 2), danlu.tensor([[0, 9], [2, 1]])
    total = functional.cross_entropy(x, labels, ignore_index=9, reduction="sum")
    danlu.testing.assert_close(
        load(layer("d", "Data", "", tops="x t") + loss)(x, labels.float()[:, None])["y"], total / divisor
    )


@pytest.mark.parametrize(
    ("kind", "settings", "targets", "expected"),
    [
        ("Accuracy", "", [2, 0], 0.5),
        ("Accuracy", "accuracy_param { top_k: 2 }", [1, 0], 0.5),  # A tie counts against the right class.
        ("Accuracy", "accuracy_param { ignore_label: 7 }", [2, 7], 1),
        ("EuclideanLoss", "", [[1, 1, 1], [0, 0, 2]], 6 / 4),
        ("SigmoidCrossEntropyLoss", "loss_param { ignore_label: 7 }", [[1, 7, 7], [0, 1, 0]], 4 * np.log(2) / 2),
    ],
)
def test_a_measure_has_its_formulas_value(load, kind, settings, targets, expected):
    net = load(layer("d", "Data", "", tops="x t") + layer("y", kind, "x t", settings))
    assert net(danlu.tensor([[0.0, 1, 2], [0, 0, 0]]), danlu.tensor(targets))["y"].item() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("filler", "mean", "deviation"),
    [
        ('type: "constant" value: 2', 2, 0),
        ('type: "gaussian" mean: 1 std: 0.1', 1, 0.1),
        ('type: "uniform" min: -1 max: 2', 0.5, 0.75**0.5),
        ('type: "xavier"', 0, 400**-0.5),
        ('type: "msra" variance_norm: FAN_OUT', 0, 800**-0.5),
        ('type: "bilinear"', 0.25, 0.1875),
    ],
)
def test_a_filler_draws_from_its_law(load, filler, mean, deviation):
    danlu.manual_seed(0)
    settings = f"convolution_param {{ num_output: 100 kernel_size: 4 weight_filler {{ {filler} }} }}"
    weight = load(declared("x", 1, 25, 4, 4) + layer("y", "Convolution", "x", settings)).y.weight
    assert weight.mean().item() == pytest.approx(mean, abs=0.02)
    assert weight.std().item() == pytest.approx(deviation, rel=0.02)
