"""Calls of `v2` transforms on whole samples. `vision_cases.py` records their results under torchvision."""

import numpy as np
from PIL import Image

NOISE = Image.fromarray(np.random.RandomState(2).randint(0, 256, (4, 5, 3)).astype(np.uint8)).resize((14, 10), 0)
CORNERS = [[1.5, 2, 9, 7.25], [10, 0, 14, 4], [5, 5, 5, 9]]


def cases(torch, vision):
    v2, tv = vision.transforms.v2, vision.tv_tensors

    def sample(format="XYXY", dtype=torch.float32):
        corners = tv.BoundingBoxes(CORNERS, format="XYXY", canvas_size=(10, 14), dtype=dtype)
        target = {
            "boxes": v2.ConvertBoundingBoxFormat(format)(corners),
            "labels": torch.tensor([1, 2, 3]),
            "masks": tv.Mask(v2.functional.pil_to_tensor(NOISE) // 64),
            "points": tv.KeyPoints([[3.0, 4.0], [12.5, 1.0]], canvas_size=(10, 14)),
        }
        return tv.Image(NOISE) / 255, target

    def flat(image, target):
        """All values, with the kinds and the shapes that hold them."""
        parts = [image, *target.values()] if isinstance(target, dict) else [image, target]
        parts = [v2.functional.pil_to_tensor(part) if isinstance(part, Image.Image) else part for part in parts]
        facts = [[len(type(part).__name__), *part.shape, *getattr(part, "canvas_size", ())] for part in parts]
        return torch.cat([torch.tensor(fact) for fact in facts] + [part.flatten().float() / 16 for part in parts])

    geometric = {
        "flips": v2.Compose([v2.RandomHorizontalFlip(0.9), v2.RandomVerticalFlip(0.9)]),
        "resize": v2.Resize(7),
        "resize the longer side": v2.Resize(None, max_size=9),
        "centre": v2.CenterCrop((6, 16)),
        "crop": v2.RandomCrop((12, 8), padding=(1, 0), pad_if_needed=True, fill={tv.Mask: 9, "others": 1}),
        "resized crop": v2.RandomResizedCrop((5, 6)),
        "rotation": v2.RandomRotation((20, 60), center=(4, 6)),
        "affine": v2.RandomAffine(20, (0.1, 0.2), (0.8, 1.1), (3, 9, 2, 7), v2.InterpolationMode.BILINEAR),
        "perspective": v2.RandomPerspective(0.6, 1.0),
        "elastic": v2.ElasticTransform(8.0, 0.7),
        "zoom": v2.RandomZoomOut(side_range=(1.2, 1.6), p=1.0),
        "overlap": v2.Compose([v2.RandomIoUCrop(sampler_options=[0.3]), v2.SanitizeBoundingBoxes()]),
        "jitter": v2.RandomOrder([v2.ScaleJitter((9, 7)), v2.RandomShortestSize([5, 6], 8), v2.RandomResize(4, 9)]),
        "choice": v2.RandomApply([v2.RandomChoice([v2.Pad(1), v2.Pad(2), v2.Pad(-2)], [1, 2, 3])], 0.9),
        "dtypes": v2.Compose([v2.ToImage(), v2.ToDtype({tv.Mask: torch.int64, "others": None}), v2.ToPureTensor()]),
    }
    table = {name: lambda transform=transform: flat(*transform(*sample())) for name, transform in geometric.items()}
    for format in ("XYWH", "CXCYWH"):
        for dtype in (torch.float32, torch.int64):
            steps = v2.Compose([v2.RandomHorizontalFlip(1.0), v2.CenterCrop(8), v2.Resize(16)])
            table[f"{format} {dtype.itemsize}"] = lambda a=(format, dtype), steps=steps: steps(*sample(*a))[1]["boxes"]
    photometric = {
        "colours": v2.Compose([v2.ColorJitter(0.3, 0.3, 0.3, 0.1), v2.RandomPhotometricDistort(p=0.9)]),
        "blur and noise": v2.Compose([v2.GaussianBlur(3), v2.GaussianNoise(), v2.RandomChannelPermutation()]),
        "tones": v2.Compose([v2.RandomPosterize(3, 0.9), v2.RandomInvert(0.9), v2.RandomGrayscale(0.9), v2.RGB()]),
        "erasing": v2.Compose([v2.Normalize([0.5], [0.3]), v2.RandomErasing(0.9, value="random")]),
    }
    table |= {name: lambda step=step: flat(step(*sample())[0], torch.ones(1)) for name, step in photometric.items()}
    training = [v2.RandomResizedCrop(6), v2.RandomHorizontalFlip(), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
    table["training"] = lambda: flat(v2.Compose([*training, v2.Normalize([0.4] * 3, [0.2] * 3)])(NOISE), torch.ones(1))
    for kind in (v2.RandAugment, v2.AutoAugment, v2.TrivialAugmentWide):
        table[kind.__name__] = lambda kind=kind: torch.cat([flat(kind()(NOISE), torch.ones(1)) for _ in range(6)])
    for kind in (v2.MixUp, v2.CutMix):
        mix = kind(alpha=2.0, num_classes=4)
        table[kind.__name__] = lambda mix=mix: flat(*mix(sample()[0][:, None], torch.tensor([3, 0, 1])))
    table["boxes on a grown canvas"] = lambda: v2.functional.rotate(sample()[1]["boxes"], 33, expand=True) / 16
    table["jpeg"] = lambda: v2.JPEG((20, 60))(tv.Image(NOISE))
    return {f"v2 {name}": case for name, case in table.items()}
