"""What a page of the manual takes for granted. Each function is named after its page.

It makes files in the current folder and returns the names that the blocks use without defining them. Its argument is an
`ExitStack` that stays open while they run.
"""

import functools
import json
import os
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image

import danlu
from danlu import nn, optim


def _names(**others):
    return {"danlu": danlu, "nn": nn, "optim": optim, "F": nn.functional, **others}


def _classifying():
    model, x, y = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 3)), danlu.randn(8, 4), danlu.arange(8) % 3
    return _names(model=model, x=x, y=y, loader=[(x, y)] * 4)


def _picture(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (40, 48, 3), np.uint8)).save(path)


def autobatch(stack):
    layer = nn.Linear(3, 3)

    def model(tree):
        return layer(sum(map(model, tree))).tanh() if isinstance(tree, tuple) else tree

    leaf = danlu.randn(3)
    return _names(model=model, examples=[((leaf, leaf), danlu.tensor(0)), ((leaf, (leaf, leaf)), danlu.tensor(2))])


def graphs(stack):
    names = _classifying()
    optimizer = optim.SGD(names["model"].parameters(), lr=0.1)
    return names | {"optimizer": optimizer, "scheduler": optim.lr_scheduler.StepLR(optimizer, 1)}


def performance(stack):
    return _classifying() | {"loss_of": danlu.sum}


def training(stack):
    model = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 2))
    x, y = danlu.randn(8, 3, 4, 4), danlu.arange(8) % 2
    return {"model": model, "x": x, "y": y, "x_val": x, "y_val": y, "x_test": x, "y_test": y}


def compress(stack):
    def build():
        return nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 3))

    return _classifying() | {"MyModel": build}


def onnx(stack):
    """The page exports one model and then imports another under the same name: here that is an encoder."""

    class Encoder(nn.Embedding):
        def forward(self, input_ids, attention_mask, token_type_ids):
            return super().forward(input_ids + token_type_ids) * attention_mask[..., None]

    ids, load = danlu.ones(1, 3, dtype=danlu.int64), danlu.onnx.load
    names = ["input_ids", "attention_mask", "token_type_ids"]
    danlu.onnx.export(Encoder(4, 2), (ids, ids, ids), "encoder.onnx", input_names=names)
    stack.enter_context(mock.patch.object(danlu.onnx, "load", lambda path: load(path) and load("encoder.onnx")))
    return _names(model=nn.Linear(4, 2), example=danlu.randn(2, 4), input_ids=ids, mask=ids, types=ids)


def serving(stack):
    """The client is led to this server's own port, in place of 8000."""
    import tritonclient.http as triton

    from support import servers

    model = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
    danlu.onnx.export(model, danlu.zeros(1, 3, 224, 224), "pets.onnx", input_names=["images"], output_names=["logits"])
    port, client = stack.enter_context(servers.serving("pets.onnx")).port, triton.InferenceServerClient
    stack.enter_context(mock.patch.object(triton, "InferenceServerClient", lambda url: client(f"127.0.0.1:{port}")))
    return {}


def caffe(stack):
    from support.caffe_files import caffemodel, declared, layer

    convolution = layer("conv4-2", "Convolution", "data", "convolution_param { num_output: 2 kernel_size: 3 }")
    Path("det1.prototxt").write_text(declared("data", 1, 3, 12, 12) + convolution)
    Path("det1.caffemodel").write_bytes(caffemodel({"conv4-2": [np.ones((2, 3, 3, 3)), np.zeros(2)]}))
    Path("lenet_train_test.prototxt").write_text(
        layer("mnist", "Data", "", tops="data label")
        + layer("scores", "InnerProduct", "data", "inner_product_param { num_output: 3 }")
        + layer("accuracy", "Accuracy", "scores label", "include { phase: TEST }")
        + layer("loss", "SoftmaxWithLoss", "scores label")
    )
    Path("lenet_solver.prototxt").write_text('base_lr: 0.01 momentum: 0.9 lr_policy: "fixed"')
    return {"loader": _classifying()["loader"]}


def vision(stack):
    for path in ("photos/cat/1.jpg", "photos/dog/1.jpg", "bccd/JPEGImages/1.jpg"):
        _picture(path)
    box = "<bndbox><xmin>4</xmin><ymin>4</ymin><xmax>40</xmax><ymax>36</ymax></bndbox>"
    texts = {
        "ImageSets/Main/train.txt": "1\n",
        "Annotations/1.xml": f"<annotation><object><name>RBC</name>{box}</object></annotation>",
    }
    for name, text in texts.items():
        Path("bccd", name).parent.mkdir(parents=True)
        Path("bccd", name).write_text(text)
    return {}


def _repository(architecture):
    """A folder wins over the hub's repository of its name. The weights are zeros, and share one storage."""
    from danlu.vision import models

    folder = Path(f"timm/{architecture}.a1_in1k")
    folder.mkdir(parents=True)
    with danlu.device("meta"):
        state = models.get_model(architecture).state_dict()
    zeros = {name: danlu.zeros((), dtype=x.dtype).expand(x.shape) for name, x in state.items()}
    danlu.save(zeros, folder / "pytorch_model.bin")
    preprocessing = {"input_size": [3, 32, 32], "mean": [0.5] * 3, "std": [0.5] * 3, "crop_pct": 1.0}
    preprocessing |= {"interpolation": "bicubic", "tag": "a1_in1k"}
    config = {"architecture": architecture, "num_classes": 1000, "pretrained_cfg": preprocessing}
    (folder / "config.json").write_text(json.dumps(config))


def models(stack):
    _repository("resnet18")
    _picture("cat.jpg")
    return {}


def detection(stack):
    """The detector works on a shrunken image, with few proposals."""
    from danlu.vision.models import detection

    _repository("resnet50")
    few = {"min_size": 32, "rpn_post_nms_top_n_train": 8, "rpn_post_nms_top_n_test": 8}
    small = functools.partial(detection.fasterrcnn_resnet50_fpn, **few)
    stack.enter_context(mock.patch.object(detection, "fasterrcnn_resnet50_fpn", small))
    return {}


def distributed(stack):
    """A job of one rank."""
    from danlu._cli.launch import _free_port
    from danlu.utils import data

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.top = nn.Linear(4, 3)

        def forward(self, x):
            return self.top(x)

    table = danlu.distributed.ShardedEmbedding
    stack.enter_context(mock.patch.object(danlu.distributed, "ShardedEmbedding", lambda _, width: table(20, width)))
    os.environ.update(RANK="0", WORLD_SIZE="1", MASTER_ADDR="127.0.0.1", MASTER_PORT=str(_free_port()))
    names, net = _classifying(), Net()
    return names | {
        "net": net,
        "optimizer": optim.SGD(net.parameters(), lr=0.1),
        "dataset": data.TensorDataset(names["x"], names["y"]),
        "DataLoader": data.DataLoader,
        "DistributedSampler": data.DistributedSampler,
        "DistributedDataParallel": nn.parallel.DistributedDataParallel,
    }


def cuda(stack):
    from support import simulated_gpu

    stack.enter_context(simulated_gpu.gpus(kernels=False))
    return _names(net=nn.Linear(4, 2), x=danlu.randn(2, 4))


def architecture(stack):
    from danlu._core.primitive import Elementwise

    return {"Elementwise": Elementwise}
