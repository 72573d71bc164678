"""Every layer against PyTorch's: initial weights, printing, output, gradients and state."""

import copy
import inspect
import pickle
import re
import typing

import pytest
import torch
from support.twins import agree, assert_same, noise, trained_once

import danlu
from danlu import nn

LINE, IMAGE, VOLUME = (2, 4, 7), (2, 4, 6, 5), (2, 4, 4, 5, 4)
BY_RANK = {1: LINE, 2: IMAGE, 3: VOLUME}
FAMILIES = [
    "Conv{}d(4, 6, 3)",
    "Conv{}d(4, 6, 2, 2, 1, 2, 2, False, 'reflect')",
    "Conv{}d(4, 2, 2, padding='same', padding_mode='circular')",
    "Conv{}d(4, 2, 3, padding='valid', padding_mode='replicate')",
    "ConvTranspose{}d(4, 6, 3, 2, 1, 1, 2, dilation=2)",
    "LazyConv{}d(6, 3, groups=2)",
    "LazyConvTranspose{}d(6, 2, 2, bias=False)",
    "MaxPool{}d(2)",
    "MaxPool{}d(3, 2, 1, return_indices=True, ceil_mode=True)",
    "AvgPool{}d(3, 2, 1, True, False)",
    "LPPool{}d(2, 2)",
    "AdaptiveMaxPool{}d(3, True)",
    "AdaptiveAvgPool{}d(3)",
    "BatchNorm{}d(4)",
    "BatchNorm{}d(4, momentum=None, bias=False)",
    "BatchNorm{}d(4, affine=False, track_running_stats=False)",
    "LazyBatchNorm{}d()",
    "InstanceNorm{}d(4)",
    "InstanceNorm{}d(4, affine=True, track_running_stats=True)",
    "LazyInstanceNorm{}d()",
    "ConstantPad{}d(2, 0.5)",
    *(f"{kind}Pad{{}}d(2)" for kind in ("Zero", "Reflection", "Replication", "Circular")),
]
ON_IMAGES = """
    Identity(3) | Linear(5, 3) | Linear(5, 3, False) | LazyLinear(3) | ReLU() | ReLU6() | SELU() | SiLU() | Mish()
    Hardsigmoid() | Hardswish() | ELU(2.0) | CELU(0.5) | LeakyReLU(0.2) | Threshold(0.1, 2) | Hardtanh(-0.5, 0.3)
    Hardtanh(min_value=0) | Sigmoid() | Tanh() | LogSigmoid() | Softsign() | Tanhshrink() | GELU() | GELU('tanh')
    GLU(1) | Softplus(2, 1) | Hardshrink(0.3) | Softshrink(0.3) | Softmax(1) | Softmin(2) | LogSoftmax(-1)
    Softmax2d() | PReLU() | PReLU(4, 0.1) | LayerNorm(5) | LayerNorm([6, 5], bias=False) | RMSNorm(5)
    LayerNorm(5, elementwise_affine=False) | GroupNorm(2, 4) | LocalResponseNorm(2, 0.5)
    PixelShuffle(2) | PixelUnshuffle(1) | ChannelShuffle(2) | Unfold(2, 1, 1, 2) | Flatten() | Unflatten(1, (2, -1))
    Upsample(scale_factor=2) | Upsample((3, 9), mode='bicubic') | UpsamplingNearest2d(4) | SyncBatchNorm(4)
    UpsamplingBilinear2d(scale_factor=(2, 1.5)) | AvgPool2d(2, divisor_override=3) | ZeroPad2d((1, 0, 2, -1))
    Dropout(0.0) | Dropout2d(1.0) | AlphaDropout(0.0) | FeatureAlphaDropout(0.0)
"""
LAYERS = [
    *((family.format(rank), shape) for family in FAMILIES for rank, shape in BY_RANK.items()),
    *((text.strip(), IMAGE) for text in re.split(r"[|\n]", ON_IMAGES.strip())),
    ("Dropout1d(0.0)", LINE),
    ("Dropout3d(0.0)", VOLUME),
    ("Fold((2, 8), 2)", LINE),
    ("InstanceNorm1d(4, affine=True)", (4, 7)),
    ("LazyConv2d(2, 3)", (4, 6, 5)),
]


def build(library, text):
    return eval(text, vars(library.nn) | {"library": library, "noise": noise})


@pytest.mark.parametrize(("text", "shape"), LAYERS)
def test_a_layer_starts_prints_and_trains_as_pytorchs_does(text, shape):
    def program(library):
        layer = build(library, text)
        printed = repr(layer)
        result = trained_once(library, layer, noise(library, *shape).requires_grad_())
        return printed, repr(layer), result, layer.eval()(noise(library, *shape, seed=1))

    agree(program)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(("text", "shape"), LAYERS[1::3])
def test_a_layer_survives_pickling_and_copying(text, shape):
    layer, x = build(danlu, text).eval(), noise(danlu, *shape)
    for twin in (pickle.loads(pickle.dumps(layer)), copy.deepcopy(layer)):
        outputs = []
        for each in (twin, copy.deepcopy(layer)):
            danlu.manual_seed(0)
            outputs.append(repr(each(x)))
        assert outputs[0] == outputs[1]


@pytest.mark.parametrize(
    "text",
    [
        "ReLU(True)", "ReLU6(True)", "ELU(2, True)", "Hardswish(True)", "RReLU(inplace=True)", "Dropout(0.1, True)",
        "FractionalMaxPool2d(2, 3)", "MaxUnpool3d(2)", "Bilinear(2, 3, 4)", "Embedding(4, 3, -1, 1.0, 1.0, True, True)",
        "EmbeddingBag(4, 3, 1.0, 1.0, True, 'sum', padding_idx=1)", "Transformer(4, 2, 2, 1, 8)",
        "RNNCell(3, 4, False, 'relu')",
        "LSTM(3, 4, 2, False, True, 0.1, True, 2)", "LinearCrossEntropyLoss(3, 4, out_features=(2,))",
        "TripletMarginWithDistanceLoss()", "ParameterList([library.ones(2, 3), 'a'])", "Sequential()", "ModuleList()",
        "ParameterDict({'b': library.ones(2, 3), 'a': 'x'})", "Parameter(library.ones(2))", "UninitializedParameter()",
        "ModuleList([ReLU(), ReLU(), Sequential(Tanh()), Sequential(Tanh()), ELU()])", "DataParallel(ReLU())",
        "Container(act=ReLU())",
    ],
)  # fmt: skip
def test_printing_is_pytorchs(text):
    agree(lambda library: repr(build(library, text)))


def test_every_class_of_pytorch_exists():
    theirs = {name for name, value in vars(torch.nn).items() if inspect.isclass(value)}
    assert theirs - set(nn.__all__) == {"LinearCrossEntropyOptions"}
    for name in theirs.intersection(nn.__all__):
        assert getattr(nn, name).__module__ == getattr(torch.nn, name).__module__.replace("torch", "danlu")


def test_the_annotations_of_every_class_can_be_evaluated():
    for name in nn.modules.__all__:
        assert typing.get_type_hints(getattr(nn, name))["training"] is bool


def test_cross_map_norm_is_the_local_response_norm_with_its_even_windows_one_channel_later():
    x = danlu.tensor([1.0, 2, 3]).view(1, 3, 1, 1)
    assert nn.CrossMapLRN2d(3, 0.5)(x).allclose(nn.LocalResponseNorm(3, 0.5)(x))
    assert nn.CrossMapLRN2d(2, 2, 1, 0)(x).flatten().tolist() == pytest.approx([1 / 5, 2 / 13, 3 / 9])


def test_settings_are_read_on_every_call():
    layer = nn.LeakyReLU(0.5)
    layer.negative_slope = 0.25
    assert layer(danlu.tensor([-4.0])).item() == -1


def test_in_place_activations_overwrite_their_input():
    for layer in (nn.ReLU(True), nn.SiLU(True), nn.Hardtanh(inplace=True), nn.ELU(inplace=True)):
        x = danlu.tensor([-2.0, 2.0])
        assert layer(x) is x and x.tolist() != [-2, 2]


def test_random_layers_act_only_in_training():
    x = -danlu.ones(4, 50, 2, 2)
    for layer in (nn.Dropout(), nn.Dropout2d(), nn.AlphaDropout(), nn.RReLU()):
        assert len(set(layer(x).flatten().tolist())) > 1
        assert len(set(layer.eval()(x).flatten().tolist())) == 1


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_unpooling_puts_the_maxima_back(rank):
    def program(library):
        x = noise(library, *BY_RANK[rank])
        pooled, indices = build(library, f"MaxPool{rank}d(2, return_indices=True)")(x)
        return build(library, f"MaxUnpool{rank}d(2)")(pooled, indices, x.shape)

    agree(program)


def test_fractional_pooling_uses_the_given_samples():
    text = "FractionalMaxPool2d(2, output_ratio=0.6, _random_samples=library.rand(2, 4, 2))"
    agree(lambda library: build(library, text)(noise(library, *IMAGE)))


def test_layers_of_two_inputs_agree():
    for text in ("Bilinear(7, 7, 3)", "CosineSimilarity(2)", "PairwiseDistance(1.5, keepdim=True)"):
        agree(lambda lib, text=text: trained_once(lib, build(lib, text), noise(lib, *LINE), noise(lib, *LINE, seed=1)))


@pytest.mark.parametrize(
    "text",
    [
        "Embedding(5, 3)", "Embedding(5, 3, -1, 0.5, 1.0, True)", "EmbeddingBag(5, 3, mode='max', padding_idx=1)",
        "Embedding.from_pretrained(noise(library, 5, 3))", "EmbeddingBag.from_pretrained(noise(library, 5, 3), False)",
    ],
)  # fmt: skip
def test_embeddings_agree(text):
    agree(lambda library: trained_once(library, build(library, text), library.tensor([[4, 1, 1], [0, 2, 4]])))


def test_transposed_convolution_reaches_a_given_size():
    layer, x = nn.ConvTranspose2d(4, 1, 3, 2), danlu.ones(IMAGE)
    assert layer(x, output_size=(14, 11)).shape == layer(x, output_size=(2, 1, 14, 11)).shape == (2, 1, 14, 11)
    with pytest.raises(ValueError, match=r"from \[13, 11\] to \[14, 12\]"):
        layer(x, output_size=(15, 11))


def test_batch_norm_loads_a_state_without_a_batch_count():
    state = {key: value for key, value in nn.BatchNorm1d(2).state_dict().items() if "num_batches" not in key}
    assert nn.BatchNorm1d(2).load_state_dict(state) == ([], [])


def test_conversion_to_sync_batch_norm_shares_the_tensors():
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2).eval())
    weight = model[1].weight
    norm = nn.SyncBatchNorm.convert_sync_batchnorm(model)[1]
    assert type(norm) is nn.SyncBatchNorm and norm.weight is weight and not norm.training


def test_adaptive_softmax_agrees():
    def program(library):
        layer, x = library.nn.AdaptiveLogSoftmaxWithLoss(8, 10, [2, 5], 2.0, True), noise(library, 6, 8) * 3
        result = trained_once(library, layer, x, library.tensor([0, 9, 3, 1, 5, 4]))
        return result, layer.log_prob(x), layer.predict(x), layer(x[0], library.tensor(7))

    agree(program)


def test_convolution_gradients_as_functions_agree():
    def program(library):
        x, w, g = noise(library, *IMAGE), noise(library, 6, 2, 3, 3), noise(library, 2, 6, 3, 3)
        grad = library.nn.grad
        return grad.conv2d_input(IMAGE, w, g, 2, 1, groups=2), grad.conv2d_weight(x, w.shape, g, 2, 1, groups=2)

    agree(program)


def test_data_parallel_runs_the_module_and_prefixes_its_keys():
    model = nn.DataParallel(nn.Linear(2, 1))
    assert model(danlu.ones(3, 2)).equal(model.module(danlu.ones(3, 2)))
    assert list(model.state_dict()) == ["module.weight", "module.bias"]


@pytest.mark.parametrize(
    "text",
    [
        "Conv2d(3, 4, 1, groups=2)", "Conv2d(2, 2, 1, groups=0)", "Conv1d(1, 1, 1, 2, 'same')",
        "Conv1d(1, 1, 1, 1, 'x')",
        "Conv1d(1, 1, 1, padding_mode='x')", "ConvTranspose1d(1, 1, 1, padding_mode='reflect')", "Dropout(1.5)",
        "GroupNorm(3, 4)", "Embedding(3, 2, 3)", "Hardtanh(1, 0)", "FractionalMaxPool2d(2)", "Unflatten(0, 3)",
        "MultiheadAttention(5, 2)", "MultiMarginLoss(3)", "TripletMarginLoss(0)", "LSTM(2, 2, proj_size=2)",
        "GRU(2, 2, dropout=2)", "GRU(2, 0)", "RNN(2, 2, nonlinearity='x')", "AdaptiveLogSoftmaxWithLoss(2, 4, [3, 2])",
        "BatchNorm2d(2)(library.ones(2, 2))", "InstanceNorm1d(2, affine=True)(library.ones(1, 3, 4))",
        "TransformerEncoderLayer(4, 2, activation='x')", "Softmax2d()(library.ones(2, 2))",
    ],
)  # fmt: skip
def test_bad_settings_raise_pytorchs_exception_type(text):
    with pytest.raises(Exception) as theirs:
        build(torch, text)
    with pytest.raises(theirs.type):
        build(danlu, text)


def test_lazy_layer_keeps_its_parameter_objects_and_loads_before_its_first_call():
    lazy = nn.LazyLinear(3).double()
    weight, saved = lazy.weight, torch.nn.Linear(4, 3).double().state_dict()
    assert lazy.has_uninitialized_params() and nn.parameter.is_lazy(lazy.state_dict()["weight"])
    with pytest.raises(ValueError, match="no shape"):
        weight + 1
    lazy.load_state_dict({key: danlu.from_numpy(value.numpy()) for key, value in saved.items()})
    lazy(danlu.ones(4).double())
    assert type(lazy) is nn.Linear and lazy.in_features == 4 and lazy.weight is weight and type(weight) is nn.Parameter
    assert_same(lazy.state_dict(), saved)
    assert not lazy._forward_pre_hooks
