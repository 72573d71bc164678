"""What a pretrained classifier expects of its input, and what its outputs mean."""

import functools
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import danlu
from danlu import Tensor, nn
from danlu.vision.transforms import functional
from danlu.vision.transforms.functional import InterpolationMode


class ImageClassification(nn.Module):
    """Resize the shorter side, crop the centre, scale to [0, 1] and normalise. Takes a PIL image or (..., C, H, W)."""

    def __init__(
        self,
        *,
        crop_size: int,
        resize_size: int = 256,
        mean: Sequence[float] = (0.485, 0.456, 0.406),
        std: Sequence[float] = (0.229, 0.224, 0.225),
        interpolation: InterpolationMode = InterpolationMode.BILINEAR,
        antialias: bool | None = True,
    ) -> None:
        super().__init__()
        self.crop_size, self.resize_size = [crop_size], [resize_size]
        self.mean, self.std = list(mean), list(std)
        self.interpolation, self.antialias = interpolation, antialias

    def forward(self, img: Any) -> Tensor:
        small = functional.resize(img, self.resize_size, self.interpolation, antialias=self.antialias)
        centre = functional.center_crop(small, self.crop_size)
        x = centre if isinstance(centre, Tensor) else functional.pil_to_tensor(centre)
        return functional.normalize(functional.convert_image_dtype(x, danlu.float32), self.mean, self.std)

    def extra_repr(self) -> str:
        names = ("crop_size", "resize_size", "mean", "std", "interpolation")
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)


@functools.cache
def imagenet_categories() -> list[str]:
    return (Path(__file__).parent / "data" / "imagenet_classes.txt").read_text(encoding="utf-8").splitlines()


def described_by(config_file: Path) -> tuple[Callable[..., ImageClassification], dict[str, Any]]:
    """The preprocessing and the facts in the `config.json` that timm saves beside weights."""
    try:
        config = json.loads(config_file.read_bytes())
        settings = config.get("pretrained_cfg", config)
        crop = settings["input_size"][-1]
        transforms = functools.partial(
            ImageClassification,
            crop_size=crop,
            resize_size=int(crop / settings["crop_pct"]),
            mean=settings["mean"],
            std=settings["std"],
            interpolation=InterpolationMode(settings["interpolation"]),
        )
    except (ValueError, LookupError, TypeError, AttributeError, ZeroDivisionError) as error:
        raise ValueError(
            f"get_weight: {config_file} does not describe preprocessing as timm does ({error!r})."
        ) from None
    meta = {"architecture": config.get("architecture")}
    if isinstance(config.get("label_names"), list):
        meta["categories"] = config["label_names"]
    elif config.get("num_classes") == 1000 and "in1k" in str(settings.get("tag")):
        meta["categories"] = imagenet_categories()
    return transforms, meta
