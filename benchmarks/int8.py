"""int8 against float32 and against ONNX Runtime.

speed     ResNet-50 at 224 x 224: danlu's float32 and int8, and ONNX Runtime on its own int8 and on danlu's export
accuracy  ResNet-18 on CIFAR-10: size and test accuracy in float32 and int8. Without a checkpoint that exists, it first
          fine-tunes ImageNet weights on images of 128 x 128, and saves them there.
"""

from __future__ import annotations

import argparse
import itertools
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from harness import Worker, command_line, hold, positive, take_turns

WEIGHTS, SIDE = "timm/resnet18.a1_in1k", 128


def images(batch: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((batch, 3, 224, 224), np.float32)


def write_models(folder: Path) -> None:
    """The weights are random, which changes no time."""
    import onnxruntime
    from onnxruntime import quantization

    import danlu

    model, x = danlu.vision.models.resnet50().eval(), danlu.tensor(images(2))
    quantized = danlu.compress.quantize(model, x[:1])
    danlu.save(quantized.state_dict(), folder / "int8.pt")
    for name, module in (("float", model), ("exported", quantized)):
        danlu.onnx.export(module, (x,), folder / f"{name}.onnx", input_names=["x"], dynamic_axes={"x": [0]})

    options = onnxruntime.SessionOptions()  # to fold the batch norms, as its quantizer expects
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(folder / "folded.onnx")
    onnxruntime.InferenceSession(folder / "float.onnx", options)

    class Reader(quantization.CalibrationDataReader):
        batches = iter([{"x": images(1)}])

        def get_next(self):
            return next(self.batches, None)

    kinds = {"activation_type": quantization.QuantType.QUInt8, "weight_type": quantization.QuantType.QInt8}
    quantization.quantize_static(folder / "folded.onnx", folder / "own.onnx", Reader(), per_channel=True, **kinds)


def hold_danlu(state: Path | None, hybridize: bool, batch: int) -> None:
    """In a worker."""
    import danlu

    danlu.set_grad_enabled(False)
    model, x = danlu.vision.models.resnet50().eval(), danlu.tensor(images(batch))
    model = (model if state is None else danlu.compress.load(model, state)).hybridize(hybridize)
    for _ in range(4):
        model(x)
    hold(lambda: model(x))


def hold_runtime(path: Path, threads: int, batch: int) -> None:
    """In a worker."""
    import onnxruntime

    options, feed = onnxruntime.SessionOptions(), {"x": images(batch)}
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options)
    hold(lambda: session.run(None, feed))


def speed(options: argparse.Namespace) -> None:
    from danlu import _native

    print(f"danlu on {_native.isa} with {_native.int8.instructions()}, {options.threads} threads")
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        write_models(folder := Path(name))
        entrants = {
            "danlu int8, hybridized": ("hold_danlu", folder / "int8.pt", True),
            "danlu int8, eager": ("hold_danlu", folder / "int8.pt", False),
            "danlu float32, hybridized": ("hold_danlu", None, True),
            "ONNX Runtime, its own int8": ("hold_runtime", folder / "own.onnx", options.threads),
            "ONNX Runtime, danlu's export": ("hold_runtime", folder / "exported.onnx", options.threads),
        }
        workers = [stack.enter_context(Worker(label, options.threads)) for label in entrants]
        for batch in options.batches:
            for worker, (function, *arguments) in zip(workers, entrants.values(), strict=True):
                worker.call(f"int8.{function}", *arguments, batch)
            seconds = take_turns(workers, options.rounds, 0.3)
            print(f"\n{f'ResNet-50, batch {batch}':30} {'ms':>8} {'/ first':>8}")
            for label, own in zip(entrants, seconds, strict=True):
                print(f"{label:30} {own * 1e3:8.1f} {own / seconds[0]:8.2f}", flush=True)


def accuracy(options: argparse.Namespace) -> None:
    import danlu
    import danlu.nn.functional as F
    from danlu.vision import datasets, models

    danlu.manual_seed(0)
    danlu.set_num_threads(options.threads)
    settings = models.get_weight(WEIGHTS).transforms()
    mean, spread = (danlu.tensor(values)[:, None, None] for values in (settings.mean, settings.std))

    def batches(train: bool):
        data = datasets.CIFAR10(options.data, train=train)
        pixels, labels = danlu.tensor(data.data).permute(0, 3, 1, 2), danlu.tensor(data.targets)
        for rows in (danlu.randperm if train else danlu.arange)(len(labels))[: options.images].split(100):
            x = F.interpolate((pixels[rows] / 255 - mean) / spread, SIDE, mode="bilinear")
            yield danlu.where(danlu.rand(len(x), 1, 1, 1) < 0.5, x.flip(3), x) if train else x, labels[rows]

    known = options.checkpoint.exists()
    model = models.resnet18(weights=None if known else WEIGHTS)
    model.fc = danlu.nn.Linear(model.fc.in_features, 10)
    if known:
        model.load_state_dict(danlu.load(options.checkpoint))
    else:
        optimizer = danlu.optim.AdamW(model.parameters())
        steps = options.epochs * -(-options.images // 100)
        schedule = danlu.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, total_steps=max(steps, 4))
        danlu.fit(model, lambda: batches(True), optimizer=optimizer, scheduler=schedule, epochs=options.epochs)
        danlu.save(model.state_dict(), options.checkpoint)
    quantized = danlu.compress.quantize(model, itertools.islice(batches(True), 4))
    print(quantized.compression_report)
    for label, module in (("float32", model), ("int8", quantized)):
        figures = danlu.evaluate(module, batches(False), metrics="accuracy")
        print(f"{label:10} {figures['accuracy']:.2%} of the test images")


def main() -> None:
    parser = command_line(__doc__, rounds=5)
    parser.add_argument("part", choices=["speed", "accuracy"], nargs="?", default="speed")
    parser.add_argument("--batches", type=positive, nargs="+", default=[1, 16], help="speed: the batch sizes")
    parser.add_argument("--data", type=Path, help="accuracy: the folder that holds cifar-10-batches-py")
    parser.add_argument("--checkpoint", type=Path, help="accuracy: the float32 state dict, to read or to write")
    parser.add_argument("--epochs", type=positive, default=1, help="accuracy: of fine-tuning (default: %(default)s)")
    parser.add_argument("--images", type=positive, default=50_000, help="accuracy: the most to take from each split")
    options = parser.parse_args()
    if options.part == "accuracy" and None in (options.data, options.checkpoint):
        parser.error("accuracy needs --data and --checkpoint")
    (speed if options.part == "speed" else accuracy)(options)


if __name__ == "__main__":
    main()
