"""`caffe.load` and `load_solver`: networks and solvers as text, and caffemodels for a fixed network."""

from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from danlu import caffe
from danlu.caffe import _layers, _loading, _schema
from tools.fuzz.mutation import TEXT_EXTREMES, refusal, text_pieces

READERS = ("danlu.caffe",)
EXTREMES = [
    *TEXT_EXTREMES,
    *(f'"{kind}"'.encode() for kind in _layers.KINDS),
    *(value.encode() for values in _schema._ENUMS.values() for value in values.split()),
    *(f" {key}: 2 ".encode() for fields in _schema._SETTINGS.values() for key, *_ in _schema._FIELD.findall(fields)),
    *(b"#", b"<", b">", b"'", b"\\", b"\r", b'"\\377"', b"a { " * 1500),
]
NETWORK, WEIGHTS, SOLVER = _FORMS = range(3)
pieces = text_pieces

_INPUT = 'layer { name: "x" type: "Input" top: "x" input_param { shape { dim: 2 dim: 4 dim: 6 dim: 6 } } }\n'
_LABELS = 'input: "l" input_shape { dim: [2, 6, 6] }\n'
_FILLER = 'weight_filler { type: "gaussian" std: 0.5 } bias_filler { type: "uniform" min: 0 max: 1 }'
_LAYERS = [  # the type, the bottoms, the tops, and the rest
    ("Convolution", "x", "y", f"convolution_param {{ num_output: 2 kernel_size: 3 pad: 1 group: 2 {_FILLER} }}"),
    ("Deconvolution", "x", "y", 'convolution_param { num_output: 1 kernel_h: 2 kernel_w: 2 stride: 2 dilation: 1 '
     'weight_filler { type: "bilinear" } }'),
    ("InnerProduct", "x", "y", 'param { name: "w" lr_mult: 2 } inner_product_param { num_output: 2 axis: 1 '
     'transpose: true weight_filler { type: "msra" variance_norm: AVERAGE } }'),
    ("BatchNorm", "x", "x", "batch_norm_param { eps: 0.1 use_global_stats: false }"),
    ("Scale", "x", "y", "scale_param { axis: 1 num_axes: 1 bias_term: true }"),
    ("Scale", "x x", "y", "scale_param { axis: 0 }"),
    ("PReLU", "x", "y", "prelu_param { channel_shared: false } include { phase: TEST min_level: 0 }"),
    ("Pooling", "x", "y", "pooling_param { pool: AVE kernel_size: 3 stride: 2 pad: 1 round_mode: FLOOR }"),
    ("Pooling", "x", "y", "pooling_param { global_pooling: true }"),
    ("LRN", "x", "y", "lrn_param { local_size: 3 beta: 0.5 norm_region: ACROSS_CHANNELS }"),
    ("ReLU", "x", "y", 'relu_param { negative_slope: 0.1 } exclude { stage: "a" } propagate_down: false'),
    ("Power", "x", "y", "power_param { power: 2 scale: 1 shift: 1 }"),
    ("Softmax", "x", "y", "softmax_param { axis: 1 }"),
    ("Dropout", "x", "y", "dropout_param { dropout_ratio: 0.5 }"),
    ("Eltwise", "x x", "y", "eltwise_param { operation: SUM coeff: 1 coeff: -1 }"),
    ("Concat", "x x", "y", "concat_param { axis: 1 }"),
    ("Slice", "x", "y z", "slice_param { axis: 1 slice_point: 1 }"),
    ("Split", "x", "y z", ""),
    ("Silence", "x", "", ""),
    ("Flatten", "x", "y", "flatten_param { axis: 1 end_axis: -1 }"),
    ("Reshape", "x", "y", "reshape_param { shape { dim: 0 dim: -1 } axis: 0 num_axes: -1 }"),
    ("Accuracy", "x l", "y", "accuracy_param { top_k: 2 axis: 1 ignore_label: 1 }"),
    ("SoftmaxWithLoss", "x l", "y", "loss_weight: 2 loss_param { ignore_label: 1 normalization: VALID }"),
    ("SigmoidCrossEntropyLoss", "x x", "", "loss_param { normalize: true }"),
    ("EuclideanLoss", "x x", "y", ""),
]  # fmt: skip
_OLD = """input: "x" input_dim: 1 input_dim: 3 input_dim: 2 input_dim: 2 state { level: 1 stage: "a" }
layers { name: "a" type: INNER_PRODUCT bottom: "x" top: "y" blobs_lr: 1 inner_product_param { num_output: 2 } }"""
_SOLVERS = [
    'base_lr: 0.1 lr_policy: "step" gamma: 0.5 stepsize: 2 momentum: 0.9 weight_decay: 0.1 clip_gradients: 1',
    'base_lr: 1 type: "Adam" lr_policy: "poly" power: 2 max_iter: 9 momentum2: 0.9 delta: 1e-8 iter_size: 1',
    'base_lr: 1 solver_type: RMSPROP lr_policy: "multistep" gamma: 0.5 stepvalue: 1 regularization_type: "L2"',
    'base_lr: 1 solver_type: ADADELTA lr_policy: "inv" gamma: 0.5 power: 1 net: "exp" train_net: "sigmoid"',
]


def _layer(number: int, name: str = "a") -> str:
    kind, bottoms, tops, rest = _LAYERS[number]
    links = [f'bottom: "{blob}"' for blob in bottoms.split()] + [f'top: "{blob}"' for blob in tops.split()]
    return f'layer {{ name: "{name}" type: "{kind}" {" ".join(links)} {rest} }}\n'


_FIXED = _INPUT + _layer(0, "a") + _layer(2, "b") + _layer(3, "c") + _layer(4, "d")


def _caffemodel(old: bool) -> bytes:
    model = _schema.message("Model")
    for name, shapes in {b"a": [(2, 2, 3, 3), (2,)], b"c": [(4,), (4,), (1,)], b"d": [(4,), (4,)]}.items():
        layer: Any = (model.layers if old else model.layer).add(name=name)
        for shape in shapes:
            if old:
                sizes = dict(zip(("num", "channels", "height", "width"), (1, 1, 1, *shape)[-4:], strict=True))
                layer.blobs.add(double_data=[np.ones(shape).tobytes()], **sizes)
            else:
                layer.blobs.add(data=[np.ones(shape, "<f4").tobytes()]).shape.dim.extend(shape)
    return bytes(model.SerializeToString())


def seeds() -> list[bytes]:
    networks = [_LABELS + _INPUT + _layer(number) for number in range(len(_LAYERS))]
    forms = {
        NETWORK: [*(text.encode() for text in (*networks, _FIXED, _OLD)), _OLD.encode("utf-16")],
        WEIGHTS: [_caffemodel(old) for old in (False, True)],
        SOLVER: [text.encode() for text in _SOLVERS],
    }
    return [bytes([form]) + content for form, contents in forms.items() for content in contents]


def load(data: bytes, folder: Path) -> None:
    form, given, fixed = sum(data[:1]) % len(_FORMS), folder / "given", folder / "fixed"
    given.write_bytes(data[1:])
    fixed.write_text(_FIXED if form == WEIGHTS else _OLD)
    with mock.patch.object(_loading, "_MOST_WEIGHTS", 2**16):  # Filling all that is allowed takes seconds.
        if form == SOLVER:
            caffe.load_solver(given, caffe.load(fixed))
        else:
            caffe.load(*([fixed, given] if form == WEIGHTS else [given]))


def read(data: bytes, folder: Path) -> None:
    with refusal((ValueError, NotImplementedError), folder):
        load(data, folder)
