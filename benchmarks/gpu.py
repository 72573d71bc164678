"""A race with PyTorch on a real GPU: a training step in float32 and under autocast, eager and hybridized."""

import statistics
import sys
import time

import torch

import danlu


def perceptron(nn):
    return nn.Sequential(nn.Linear(1024, 4096), nn.GELU(), nn.Linear(4096, 1000)), (512, 1024)


def convolutional(nn):
    layers = []
    for narrow, wide in ((3, 64), (64, 128), (128, 256)):
        layers += [nn.Conv2d(narrow, wide, 3, padding=1), nn.BatchNorm2d(wide), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(256 * 8 * 8, 1000)), (64, 3, 64, 64)


def transformer(nn):
    layers = [nn.TransformerEncoderLayer(512, 8, dropout=0.0, batch_first=True) for _ in range(4)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(128 * 512, 1000)), (32, 128, 512)


def milliseconds(library, network, narrow, mode=lambda step: step):
    """The median of 20 steps, after 10 that compile, choose kernels and capture graphs."""
    model, shape = network(library.nn)
    optimizer = library.optim.AdamW(model.cuda().parameters())
    x, labels, times = library.randn(shape).cuda(), library.randint(1000, shape[:1]).cuda(), []

    @mode
    def step(x, labels):
        optimizer.zero_grad()
        with library.autocast("cuda", library.bfloat16, enabled=narrow):
            loss = library.nn.functional.cross_entropy(model(x), labels)
        loss.backward()
        optimizer.step()

    for _ in range(30):
        start = time.perf_counter()
        step(x, labels)
        library.cuda.synchronize()
        times.append(time.perf_counter() - start)
    library.cuda.empty_cache()
    return 1000 * statistics.median(times[10:])


if __name__ == "__main__":
    if not (danlu.cuda.is_available() and torch.cuda.is_available()):
        sys.exit("This needs a GPU that both danlu (pip install 'danlu[cuda]') and PyTorch can use.")
    torch.backends.cudnn.allow_tf32 = False  # danlu never uses it
    print(f"{danlu.cuda.get_device_name()}, PyTorch {torch.__version__}\n")
    print("| network | precision | PyTorch, ms | danlu, ms | hybridized, ms |\n|---|---|---|---|---|")
    for network in (perceptron, convolutional, transformer):
        for narrow in (False, True):
            ours, theirs = (milliseconds(library, network, narrow) for library in (danlu, torch))
            replayed = milliseconds(danlu, network, narrow, danlu.hybridize)
            precision = "bfloat16" if narrow else "float32"
            print(f"| {network.__name__} | {precision} | {theirs:.1f} | {ours:.1f} | {replayed:.1f} |")
