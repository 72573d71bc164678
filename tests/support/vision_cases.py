"""Calls whose results under torchvision are kept in vision/transforms/recorded.npz.

To record them again, run this file where torch and torchvision are installed:

    cd tests && python -m support.vision_cases
"""

import io
import random
from pathlib import Path

import numpy as np
from PIL import Image

from support import vision_v2_cases

RECORDED = Path(__file__).parents[1] / "vision" / "transforms" / "recorded.npz"
BYTES = np.random.RandomState(0).randint(0, 256, (7, 10, 4)).astype(np.uint8)
FLOATS = np.random.RandomState(1).uniform(size=(5, 3, 4, 3)).astype(np.float32)


def cases(torch, vision):
    """Name -> a function without arguments, for either pair of libraries."""
    T, F, grid = vision.transforms, vision.transforms.functional, vision.utils.make_grid
    v2 = T.v2.functional
    picture = Image.fromarray(BYTES[..., :3])
    levels, batch = torch.tensor(BYTES[..., :3].transpose(2, 0, 1).copy()), torch.tensor(FLOATS)

    def saved(**settings):
        vision.utils.save_image(batch * 1.2 - 0.1, file := io.BytesIO(), "png", **settings)
        return Image.open(file)

    table = {
        "to_tensor of every byte": lambda: T.ToTensor()(np.arange(256, dtype=np.uint8).reshape(16, 16)),
        "to_tensor of doubles": lambda: T.ToTensor()(BYTES / 7),
        "normalize": lambda: T.Normalize([0.4, 0.5, 0.6], (0.2, 0.3, 0.25))(batch),
        "normalize by numbers": lambda: T.Normalize(0.5, 0.25)(batch[0]),
        "normalize by arrays": lambda: F.normalize(batch.double(), np.arange(3), torch.tensor([1.0, 2, 4])),
        "picture of floats": lambda: T.ToPILImage()(batch[0]),
        "picture of one plane": lambda: T.ToPILImage()(batch[0, 0]),
        "picture that stays float": lambda: T.ToPILImage("F")(batch[0, :1]),
        "picture of an array": lambda: T.ToPILImage("CMYK")(BYTES).convert("RGB"),
        "picture of integers": lambda: T.ToPILImage()(levels[:1].int()),
        "compose": lambda: T.Compose([T.PILToTensor(), T.Lambda(lambda x: x[1:]), T.ToPILImage()])(picture),
        "grid": lambda: grid(batch, nrow=3),
        "grid of a grey list": lambda: grid(list(batch[:, :1]), padding=1, pad_value=0.5),
        "grid of one plane": lambda: grid(batch[0, 0]),
        "grid normalized": lambda: grid(batch * 3, normalize=True, padding=0),
        "grid normalized each": lambda: grid(batch * 3, normalize=True, scale_each=True),
        "grid in a range": lambda: grid(batch, normalize=True, value_range=(0.2, 0.7)),
        "saved grid": lambda: saved(nrow=2),
        "pad with a colour": lambda: T.Pad(2, (1, 2, 3))(picture),
        "pad a tensor with a colour": lambda: v2.pad(batch[:2], [1, 2], [0.1, 0.2, 0.3]),
        "pad a palette": lambda: T.Pad(2, padding_mode="edge")(picture.quantize(5)).convert("RGB"),
        "resize by Pillow's constant": lambda: T.Resize(4, Image.Resampling.LANCZOS)(picture),
        "resize a batch": lambda: F.resize(batch[:2], [3, 5], antialias=False),
        "resize bytes as a picture": lambda: v2.resize(levels[None], [4, 6], T.InterpolationMode.BICUBIC),
        "bytes to floats": lambda: v2.to_dtype(v2.to_image(BYTES), scale=True),
        "floats to bytes": lambda: v2.to_dtype(batch, torch.uint8, scale=True),
        "grey to colour": lambda: v2.grayscale_to_rgb(batch[:2, :1]),
    }
    for mode in ("1", "L", "P", "I", "F", "LA", "RGB", "RGBA", "CMYK", "YCbCr"):
        table[f"to_tensor of {mode}"] = lambda mode=mode: T.ToTensor()(picture.convert(mode))
        table[f"pil_to_tensor of {mode}"] = lambda mode=mode: T.PILToTensor()(picture.convert(mode)).int()
    geometry = {
        "shorter side": T.Resize(5),
        "longest side": T.Resize(6, T.InterpolationMode.BICUBIC, max_size=7),
        "nearest": T.Resize((9, 4), T.InterpolationMode.NEAREST),
        "centre": T.CenterCrop((4, 5)),
        "centre of too little": T.CenterCrop((10, 7)),
        "crop beyond the edge": lambda image: F.crop(image, -1, 6, 4, 7),
        **{f"pad {mode}": T.Pad((1, 2, -1, 3), 9, mode) for mode in ("constant", "edge", "reflect", "symmetric")},
        "random flips": T.Compose([T.RandomHorizontalFlip(), T.RandomVerticalFlip(0.7)] * 3),
        "colour jitter": T.ColorJitter(0.4, (0.5, 1.5), 0.9),
        "hue": T.ColorJitter(hue=(-0.3, -0.1)),
        "grey": T.Grayscale(),
        "sometimes grey": T.Compose(
            [T.RandomApply([T.CenterCrop(5)], 0.1), T.RandomApply([T.RandomGrayscale(0.9)], 0.9)]
        ),
        "random crop": T.RandomCrop(6, padding=2),
        "random crop of too little": T.RandomCrop((9, 4), pad_if_needed=True),
        "random resized crop": T.RandomResizedCrop(4),
        "random resized crop that never fits": T.RandomResizedCrop(4, scale=(3, 4)),
        "rotation": T.RandomRotation(50, expand=True, fill=1),
        "smooth rotation": T.RandomRotation((20, 90), T.InterpolationMode.BILINEAR, center=(2, 3)),
        "affine": T.RandomAffine(30, (0.2, 0.3), (0.8, 1.3), (-9, 9, 5, 20), fill=(1, 0, 1)),
        "perspective": T.RandomPerspective(0.7, 1.0),
        "elastic": T.ElasticTransform(9.0, 0.5),
        "blur": T.GaussianBlur((3, 5)),
        "gamma": lambda image: F.adjust_gamma(image, 0.7, 0.9),
        "tones": T.Compose([T.RandomInvert(0.9), T.RandomSolarize(0.7, 0.9), T.RandomAutocontrast(0.9)]),
        "sharpness": T.RandomAdjustSharpness(2, 1.0),
        "ten crops": lambda image: T.TenCrop((3, 4))(image)[7],
        "order and choice": T.RandomOrder([T.CenterCrop(5), T.Pad(1), T.RandomChoice([T.Pad(2), T.Pad(3)], [1, 2])]),
    }
    large = picture.resize((36, 24), Image.Resampling.BICUBIC)
    corners = torch.tensor([[1.5, 1, 6, 5], [4, 0, 9, 3]])
    policies = {policy.value: T.AutoAugment(policy) for policy in T.AutoAugmentPolicy}
    for name, augment in {**policies, "rand": T.RandAugment(), "trivial": T.TrivialAugmentWide()}.items():
        table[f"augment {name}"] = lambda augment=augment: torch.stack(
            [F.pil_to_tensor(augment(large))[:, ::5, ::5] for _ in range(30)]
        )
    table |= {
        "fake data": lambda: vision.datasets.FakeData(5, (3, 4, 5), random_offset=2)[3][0],
        "drawn boxes": lambda: vision.utils.draw_bounding_boxes(levels, corners, colors=["red", (0, 9, 99)], fill=True),
        "drawn masks": lambda: vision.utils.draw_segmentation_masks(levels, levels[:2] > 99, 0.6, ["red", "#0000ff"]),
        "drawn points": lambda: vision.utils.draw_keypoints(
            levels / 255, corners.view(2, 2, 2), colors="red", radius=1
        ),
        "augmix": lambda: T.AugMix()(picture),
        "equalize": lambda: F.posterize(F.equalize(F.pil_to_tensor(large)), 5)[:, ::3],
        "erasing": lambda: T.Compose([T.RandomErasing(0.9, value="random"), T.RandomErasing(value=(1, 2, 3))] * 2)(
            levels / 9
        ),
        "whitening": lambda: T.LinearTransformation(torch.eye(36).flip(0) / 3, batch[0].flatten())(batch),
        "wider integers": lambda: T.ConvertImageDtype(torch.int16)(levels),
        "narrower integers": lambda: F.convert_image_dtype(levels.int() * 2**22, torch.uint8),
    }
    for name, transform in geometry.items():
        for kind, image in {"picture": picture, "bytes": levels, "floats": levels / 255}.items():
            table[f"{name}: {kind}"] = lambda transform=transform, image=image: transform(image)
    return table | vision_v2_cases.cases(torch, vision)


def result(torch, case):
    torch.manual_seed(0)
    random.seed(0)
    value = case()
    return np.asarray(value) if isinstance(value, Image.Image) else value.numpy()


if __name__ == "__main__":
    import torch
    import torchvision.transforms.v2

    np.savez_compressed(RECORDED, **{name: result(torch, case) for name, case in cases(torch, torchvision).items()})
