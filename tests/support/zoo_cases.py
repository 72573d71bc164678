"""Models whose layouts and results under torchvision and timm are kept in vision/models/recorded.json.

To record them again, run this file where torch, torchvision and timm are installed: python tests/support/zoo_cases.py
"""

import json
import zlib
from pathlib import Path

import numpy as np

RECORDED = Path(__file__).parents[1] / "vision" / "models" / "recorded.json"
FROM_TIMM = "dpn68 dpn68b dpn92 dpn98 dpn107 dpn131 inception_v4 legacy_xception nasnetalarge".split()
FAMILIES = "alexnet* vgg* res* wide* dense* squeeze* mobilenet* efficientnet* convnext* vit*".split()
POOL = np.random.RandomState(0).standard_normal(100_003).astype(np.float32)

# name, the image's height and width, arguments
RUNS = {
    "alexnet": ("alexnet", 63, 63, {}),
    "vgg": ("vgg11_bn", 32, 32, {}),
    "resnet": ("resnet18", 33, 40, {}),
    "resnext, dilated": ("resnext50_32x4d", 17, 20, {"replace_stride_with_dilation": [False, True, True]}),
    "densenet": ("densenet121", 29, 33, {"memory_efficient": True}),
    "squeezenet 1.0": ("squeezenet1_0", 40, 43, {}),
    "squeezenet 1.1": ("squeezenet1_1", 40, 43, {}),
    "mobilenet v2": ("mobilenet_v2", 33, 36, {"width_mult": 0.35}),
    "mobilenet v3": ("mobilenet_v3_large", 33, 36, {"reduced_tail": True, "dilated": True, "width_mult": 0.5}),
    "efficientnet": ("efficientnet_b0", 33, 36, {}),
    "efficientnet v2": ("efficientnet_v2_s", 33, 20, {}),
    "convnext": ("convnext_tiny", 32, 35, {}),
    "vit": ("vit_b_32", 64, 64, {"image_size": 64, "representation_size": 16}),
    "dpn": ("dpn68", 33, 36, {}),
    "dpn b": ("dpn68b", 17, 20, {}),
    "inception v4": ("inception_v4", 75, 110, {}),
    "xception": ("legacy_xception", 40, 43, {}),
    "nasnet": ("nasnetalarge", 47, 50, {}),
}
SEEDED = ["resnet18", "squeezenet1_1", "mobilenet_v3_small", "efficientnet_b0"]


def noise(name, shape):
    return np.resize(np.roll(POOL, zlib.crc32(name.encode()) % len(POOL)), shape)


def layout(torch, make, name):
    """A checksum of the state dict's names and shapes, and of the settings that it does not show."""
    with torch.device("meta"):
        model = make(name)
    facts = [(key, tuple(value.shape)) for key, value in model.state_dict().items()]
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d | torch.nn.LayerNorm):
            facts.append((layer.eps, getattr(layer, "momentum", None)))
        elif isinstance(layer, torch.nn.Conv2d):
            facts.append((layer.stride, layer.groups))
        elif getattr(layer, "p", 0):
            facts.append(round(layer.p, 9))
    return zlib.crc32(repr(facts).encode())


def results(torch, make, case):
    """The output, and eight sums of the norms of the parameters' gradients."""
    name, height, width, arguments = RUNS[case]
    with torch.device("meta"):
        model = make(name, num_classes=5, **arguments).eval()
    state = {}
    for key, blank in model.state_dict().items():
        values = noise(key, tuple(blank.shape))
        if blank.ndim > 1:
            values *= (1.5 * len(values) / values.size) ** 0.5
        else:
            values = values / 20 + (0.1 if "bias" in key or "mean" in key else 0.9)
        state[key] = torch.from_numpy(np.asarray(values)).to(blank.dtype)
    model.load_state_dict(state, assign=True)
    y = model(torch.from_numpy(noise("image", (1, 3, height, width))))
    y.square().sum().backward()
    norms = [float(parameter.grad[:64].norm()) for parameter in model.parameters()]
    return [*y[0].tolist(), *(sum(norms[start::8]) for start in range(8))]


def initial(torch, make, name):
    torch.manual_seed(0)
    return sum(float(parameter.detach().flatten()[-1]) for parameter in make(name).parameters())


def published(weights):
    """A checksum of what an enum's members promise."""
    facts = []
    for name, member in sorted(weights.__members__.items()):
        steps, meta = member.transforms(), member.meta
        facts += [name, member.name, member.url, meta["num_params"], meta["categories"]]
        facts += [steps.crop_size, steps.resize_size, steps.mean, steps.std, steps.interpolation.value]
    return zlib.crc32(repr(facts).encode())


def preprocessed(torch, weights):
    from PIL import Image

    pixels = np.random.RandomState(0).randint(0, 256, (40, 50, 3)).astype(np.uint8)
    images = Image.fromarray(pixels), torch.from_numpy(pixels).permute(2, 0, 1) / 255
    return [weights.transforms()(image)[:, 7, ::100].flatten().tolist() for image in images]


def resampled(torch, models):
    state = {"encoder.pos_embedding": torch.from_numpy(noise("positions", (1, 5, 2)))}
    return models.vision_transformer.interpolate_embeddings(12, 4, state)["encoder.pos_embedding"].flatten().tolist()


if __name__ == "__main__":
    import timm
    import torch
    from torchvision import models

    def make(name, **arguments):
        return (timm.create_model if name in FROM_TIMM else models.get_model)(name, **arguments)

    names = models.list_models(models, include=FAMILIES)
    record = {
        "layouts": {name: layout(torch, make, name) for name in names + FROM_TIMM},
        "published": {name: published(models.get_model_weights(name)) for name in names},
        "results": {case: results(torch, make, case) for case in RUNS},
        "initial": {name: initial(torch, make, name) for name in SEEDED},
        "preprocessed": preprocessed(torch, models.EfficientNet_B0_Weights.DEFAULT),
        "resampled": resampled(torch, models),
    }
    RECORDED.write_text("{\n" + ",\n".join(f'"{k}": {json.dumps(v)}' for k, v in record.items()) + "\n}\n")
